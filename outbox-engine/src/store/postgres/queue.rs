//! The hot path: one call of a function for each step.

use std::time::Duration;

use async_trait::async_trait;
use serde::Serialize;
use sqlx::postgres::PgRow;
use sqlx::{FromRow, Row};

use super::connections::stored_text;
use super::parameters::Parameter::{Bool, Float, Int, Ints, Text};
use super::{Postgres, direct_claim};
use crate::convert::{duration, to_i64, to_usize};
use crate::queue::backoff::BackoffList;
use crate::queue::chunk::WorkerId;
use crate::queue::claim::{Claim, ClaimedChunk, DirectClaim, Grant, Policy, Request};
use crate::queue::fan_out::Relayed;
use crate::queue::look_ahead::{Group, Position, Survey, Window};
use crate::queue::settle::Settlement;
use crate::store::error::Result;
use crate::store::events::EventRow;
use crate::store::roles::{Detail, JobQueue, Payloads};

pub(super) const MAX_RELAY_BATCH: usize = 1000;

#[derive(Serialize)]
struct RequestSince<'r> {
    #[serde(flatten)]
    request: &'r Request,
    /// The subscription's low watermark.
    since: i64,
}

#[async_trait]
impl JobQueue for Postgres {
    async fn relay(&self, chosen: &[i64]) -> Result<Relayed> {
        Ok(self.call_relay(chosen, "", Detail::Typed).await?.0)
    }

    async fn relay_and_claim(
        &self,
        claim: &DirectClaim,
        detail: Detail,
    ) -> Result<(Relayed, Vec<Grant>, Payloads)> {
        let (relayed, row) = self.call_relay(&[], &serde_json::to_string(claim)?, detail).await?;
        let claimed = stored_text(&row, "claimed")?.map(direct_claim::read).transpose()?;
        let (grants, payloads) = claimed.unwrap_or_default();
        Ok((relayed, grants, payloads))
    }

    async fn survey(&self, window: Window) -> Result<Survey> {
        let since = self.watermarks.lock().events(self.connections.failures());
        let Position(due_us, id) = match window {
            Window::After(position, _) => position,
            Window::Oldest(_) | Window::Newest(_) => Position((since * 1e6) as i64, 0),
        };
        let query = "SELECT * FROM outbox_v2_survey($1, $2, $3, $4)";
        let from_end = matches!(window, Window::Newest(_));
        let parameters = [Int(due_us), Int(id), Int(to_i64(window.events())), Bool(from_end)];
        let lossy = |text: Option<&[u8]>| String::from_utf8_lossy(text.unwrap_or_default()).into();
        let mut survey = Survey::default();
        for row in self.connections.fetch(query, &parameters).await? {
            let group = Group {
                event_type: lossy(stored_text(&row, "group_type")?),
                tenant: lossy(stored_text(&row, "group_tenant")?),
                priority: row.try_get("group_priority")?,
            };
            let events: Vec<i64> = row.try_get("events")?;
            let end = Position(row.try_get("last_due_us")?, events.last().copied().unwrap_or(0));
            (survey.end, survey.now_us) = (survey.end.max(end), row.try_get("now_us")?);
            survey.groups.push((group, events));
        }
        Ok(survey)
    }

    async fn claim(&self, claim: &Claim, detail: Detail) -> Result<(Vec<Grant>, Payloads)> {
        let query = "SELECT * FROM outbox_v2_claim($1, $2, $3, $4::jsonb, $5)";
        let requests = self.begin_scans(&claim.requests)?;
        let parameters = [
            Int(self.sender),
            Int(claim.worker),
            Int(claim.generation),
            Text(&requests),
            Bool(detail == Detail::Raw),
        ];

        let (mut grants, mut chunks, mut payloads) = (Vec::new(), Vec::new(), Payloads::new());
        for row in self.connections.fetch(query, &parameters).await? {
            if let Some(id) = row.try_get("chunk")? {
                chunks.push(ClaimedChunk {
                    id,
                    events: row.try_get("chunk_events")?,
                    keyed: row.try_get("keyed")?,
                    tenant: row.try_get("chunk_tenant")?,
                    priority: row.try_get("chunk_priority")?,
                    replay: row.try_get("chunk_replay")?,
                    relayed_at: row.try_get("chunk_relayed_at")?,
                    due_at: row.try_get("chunk_due_at")?,
                    attempts: row.try_get("chunk_attempts")?,
                    crashes: row.try_get("chunk_crashes")?,
                });
            } else if row.try_get::<Option<i64>, _>("subscription")?.is_some() {
                let request = claim.requests.get(grants.len()).ok_or(sqlx::Error::RowNotFound)?;
                grants.push(self.grant(request, std::mem::take(&mut chunks), &row)?);
            } else if let Some(Ok(json)) = stored_text(&row, "loaded")?.map(str::from_utf8) {
                // If one of them is not UTF-8, they are left to `load`, which can tell which.
                let rows: Vec<EventRow> = serde_json::from_str(json)?;
                payloads = rows.into_iter().map(EventRow::into_payload).collect::<Result<_>>()?;
            }
        }
        Ok((grants, payloads))
    }

    async fn load(&self, events: &[i64], max_bytes: usize, detail: Detail) -> Result<Payloads> {
        let query = "SELECT * FROM outbox_v2_load($1, $2, $3)";
        let parameters = [Ints(events), Int(to_i64(max_bytes)), Bool(detail == Detail::Raw)];
        let mut payloads = Payloads::with_capacity(events.len());
        for row in self.connections.fetch(query, &parameters).await? {
            payloads.extend([event_row(&row)?.into_payload()?]);
        }
        Ok(payloads)
    }

    async fn settle(&self, worker: WorkerId, settlements: &[Settlement]) -> Result<()> {
        // `outbox_erase` locks chunks in this order too, so the two cannot deadlock.
        let mut in_order: Vec<_> = settlements.iter().collect();
        in_order.sort_by_key(|settlement| settlement.chunk);
        let query = "SELECT * FROM outbox_v2_settle($1, $2, $3::jsonb)";
        let settlements = serde_json::to_string(&in_order)?;
        let parameters = [Int(self.sender), Int(worker), Text(&settlements)];
        if let Some(due) =
            self.connections.fetch_one(query, &parameters).await?.try_get("returned_to")?
        {
            self.watermarks.lock().lower_all_jobs(due);
        }
        Ok(())
    }

    async fn first_due(&self, subscriptions: &[i64]) -> Result<Vec<(i64, Duration)>> {
        let query = "SELECT * FROM outbox_v2_first_due($1)";
        let head = |row: PgRow| {
            let (subscription, due, now): (i64, i64, i64) = FromRow::from_row(&row)?;
            self.watermarks.lock().claims(subscription).lower(due);
            Ok((subscription, duration(due - now)))
        };
        self.connections.fetch(query, &[Ints(subscriptions)]).await?.into_iter().map(head).collect()
    }
}

impl Postgres {
    async fn call_relay(
        &self,
        chosen: &[i64],
        direct_claim: &str,
        detail: Detail,
    ) -> Result<(Relayed, PgRow)> {
        let since = self.watermarks.lock().events(self.connections.failures());
        let query = "SELECT * FROM outbox_v2_relay($1, $2::integer, $3, $4, $5, $6)";
        let batch = self.relay_batch.get();
        let parameters = [
            Int(self.sender),
            Int(to_i64(batch)),
            Float(since),
            Ints(&chosen[..chosen.len().min(batch)]),
            Text(direct_claim),
            Bool(detail == Detail::Raw),
        ];
        let row = self.relay_batch.adjust(self.connections.fetch_one(query, &parameters)).await?;
        let relayed = Relayed {
            unsubscribed: or_default(&row, "unsubscribed")?,
            events: to_usize(or_default(&row, "relayed")?),
            more: or_default(&row, "more")?,
            keeps_order: or_default(&row, "keep_order")?,
            subscriptions: or_default(&row, "subscriptions")?,
            unhandled: or_default(&row, "unhandled")?,
            next_due: row.try_get::<Option<i64>, _>("next_in_ms")?.map(duration),
        };
        if relayed.events > 0 {
            self.watermarks.lock().note_relayed();
        }
        Ok((relayed, row))
    }

    /// The requests as JSON, each with the place where its scan starts.
    fn begin_scans(&self, requests: &[Request]) -> serde_json::Result<String> {
        let mut watermarks = self.watermarks.lock();
        let with_since = |request| RequestSince {
            request,
            since: match Request::is_for_suspects(request) {
                true => 0,
                false => watermarks.claims(request.subscription).begin_scan(),
            },
        };
        serde_json::to_string(&requests.iter().map(with_since).collect::<Vec<_>>())
    }

    /// Reads the row that ends one subscription's answer.
    fn grant(&self, request: &Request, chunks: Vec<ClaimedChunk>, row: &PgRow) -> Result<Grant> {
        let (first_due, now): (Option<i64>, i64) =
            (row.try_get("first_due")?, row.try_get("at_ms")?);
        let takes_turns: bool = row.try_get("takes_turns")?;
        if !request.is_for_suspects() && (request.offers.is_none() || takes_turns) {
            self.watermarks.lock().claims(request.subscription).end_scan(first_due, now);
        }
        Ok(Grant {
            at: now,
            subscription: request.subscription,
            chunks,
            policy: Policy {
                attempts: row.try_get("max_attempts")?,
                backoff: duration(row.try_get("backoff")?),
                backoff_list: BackoffList::read(row.try_get("backoffs")?)?,
                timeout: duration(row.try_get("timeout")?),
                limited: row.try_get("limited")?,
                has_concurrency: row.try_get("has_concurrency")?,
            },
            refused_for: row.try_get::<Option<i64>, _>("refused_ms")?.map(duration),
            next_due: first_due.map(|due| duration(due - now)),
            offer_again: row.try_get("offer_again")?,
            takes_turns,
        })
    }
}

/// The function fixes the types, so they are not checked again for each row.
fn event_row(row: &PgRow) -> sqlx::Result<EventRow> {
    let lossy = |text| String::from_utf8_lossy(text).into_owned();
    let payload = stored_text(row, 4)?.map(str::from_utf8);
    Ok(EventRow {
        id: row.try_get_unchecked(0)?,
        nonce: row.try_get_unchecked(1)?,
        event_type: stored_text(row, 2)?.map(lossy).unwrap_or_default(),
        bytes: row.try_get_unchecked(3)?,
        payload: payload.map(|text| text.unwrap_or_default().to_owned()),
        is_not_utf8: matches!(payload, Some(Err(_))),
        extras: stored_text(row, 5)?.map(lossy),
        relayed_at: row.try_get_unchecked(6)?,
    })
}

fn or_default<'r, T>(row: &'r PgRow, column: &str) -> sqlx::Result<T>
where
    T: Default + sqlx::Decode<'r, sqlx::Postgres> + sqlx::Type<sqlx::Postgres>,
{
    Ok(row.try_get::<Option<T>, _>(column)?.unwrap_or_default())
}
