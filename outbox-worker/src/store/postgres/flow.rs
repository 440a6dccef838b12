//! Calls to the functions that move events and jobs.

use std::time::Duration;

use outbox_core::__private::EventId;
use serde::{Deserialize, Serialize};
use sqlx::Row;
use sqlx::postgres::PgRow;

use super::Postgres;
use crate::store::Result;
use crate::store::model::*;

const RELAY_BATCH: i32 = 1000;
/// How many runs of one subscription are on offer at a time.
const OFFER_WINDOW: i32 = 512;

#[derive(Serialize)]
struct FlooredRequest<'r> {
    #[serde(flatten)]
    request: &'r Request,
    since: i64,
}

/// A row of `outbox_load`.
#[derive(Deserialize)]
struct EventRow {
    id: i64,
    nonce: i64,
    event_type: String,
    bytes: i64,
    payload: Option<String>,
    extras: Option<String>,
}

impl EventRow {
    fn loaded(self) -> Result<LoadedEvent> {
        let id = EventId { row: self.id, nonce: self.nonce };
        let stored = |payload| stored_event(id, self.event_type, payload, self.extras.as_deref());
        let event = self.payload.map(stored).transpose()?;
        Ok(LoadedEvent { id, bytes: to_usize(self.bytes), event })
    }
}

impl Postgres {
    pub(super) async fn relay_batch(&self) -> Result<Relayed> {
        let since = self.floors.lock().events(self.links.failures());
        let query = sqlx::query("SELECT * FROM outbox_relay($1, $2, $3)")
            .bind(self.sender)
            .bind(RELAY_BATCH)
            .bind(since);
        let row = self.links.fetch(query).await?.pop().ok_or(sqlx::Error::RowNotFound)?;
        let relayed = Relayed {
            unsubscribed: or_default(&row, "unsubscribed")?,
            events: to_usize(or_default(&row, "relayed")?),
            more: or_default(&row, "more")?,
            subscriptions: or_default(&row, "subscriptions")?,
            unhandled: or_default(&row, "unhandled")?,
            next_due: row.try_get::<Option<i64>, _>("next_in_ms")?.map(duration),
        };
        if relayed.events > 0 {
            self.floors.lock().note_relayed();
        }
        Ok(relayed)
    }

    pub(super) async fn offer_heads(&self, again: Duration) -> Result<Offered> {
        let since = self.floors.lock().offers.begin_scan();
        let query = sqlx::query("SELECT * FROM outbox_offer($1, $2, $3)")
            .bind(OFFER_WINDOW)
            .bind(millis(again))
            .bind(since);
        let mut offered = Offered::default();
        for row in self.links.fetch(query).await? {
            if let Some(run) = row.try_get("job")? {
                offered.runs.push(Offer {
                    subscription: row.try_get("subscription")?,
                    run,
                    jobs: to_usize(row.try_get("jobs")?),
                    afresh: row.try_get("afresh")?,
                });
            } else {
                let (first_due, now) = first_due(&row)?;
                self.floors.lock().offers.end_scan(first_due, now);
                offered.next_due = first_due.map(|due| duration(due - now));
            }
        }
        Ok(offered)
    }

    pub(super) async fn claim_runs(&self, claim: &Claim) -> Result<Vec<Grant>> {
        let requests: Vec<_> = {
            let mut floors = self.floors.lock();
            let mut floor = |request: &Request| match request.suspect {
                Some(_) => 0,
                None => floors.claims(request.subscription).begin_scan(),
            };
            claim
                .requests
                .iter()
                .map(|request| FlooredRequest { request, since: floor(request) })
                .collect()
        };
        let query = sqlx::query("SELECT * FROM outbox_claim($1, $2, $3, $4::jsonb)")
            .bind(self.sender)
            .bind(claim.worker)
            .bind(claim.generation)
            .bind(serde_json::to_string(&requests)?);

        let (mut grants, mut runs) = (Vec::new(), Vec::new());
        for row in self.links.fetch(query).await? {
            if let Some(id) = row.try_get("job")? {
                runs.push(ClaimedRun {
                    id,
                    events: row.try_get("members")?,
                    keyed: row.try_get("keyed")?,
                    replay: row.try_get("replayed")?,
                    attempts: row.try_get("spent")?,
                    crashes: row.try_get("crashed")?,
                });
                continue;
            }
            let Some(subscription) = row.try_get("subscription")? else {
                if let (Some(Grant { events, .. }), Some(json)) =
                    (grants.last_mut(), row.try_get("loaded")?)
                {
                    let rows: Vec<EventRow> = serde_json::from_str(json)?;
                    *events = rows.into_iter().map(EventRow::loaded).collect::<Result<_>>()?;
                }
                continue;
            };
            let (first_due, now) = first_due(&row)?;
            if let Some(FlooredRequest { request, .. }) = requests.get(grants.len())
                && request.suspect.is_none()
                && request.offers.is_none()
            {
                self.floors.lock().claims(subscription).end_scan(first_due, now);
            }
            grants.push(Grant {
                subscription,
                runs: std::mem::take(&mut runs),
                policy: Policy {
                    attempts: row.try_get("max_attempts")?,
                    backoff: duration(row.try_get("backoff")?),
                    timeout: duration(row.try_get("timeout")?),
                    limited: row.try_get("limited")?,
                },
                refused_for: row.try_get::<Option<i64>, _>("refused_ms")?.map(duration),
                next_due: first_due.map(|due| duration(due - now)),
                offer_again: row.try_get("offer_again")?,
                events: Vec::new(),
            });
        }
        Ok(grants)
    }

    pub(super) async fn settle_runs(
        &self,
        worker: WorkerId,
        settlements: &[Settlement],
    ) -> Result<()> {
        // `outbox_erase` locks runs in this order too, so the two cannot deadlock.
        let mut in_order: Vec<_> = settlements.iter().collect();
        in_order.sort_by_key(|settlement| settlement.job);
        let query = sqlx::query("SELECT * FROM outbox_settle($1, $2, $3::jsonb)")
            .bind(self.sender)
            .bind(worker)
            .bind(serde_json::to_string(&in_order)?);
        for row in self.links.fetch(query).await? {
            if let Some(due) = row.try_get("returned_to")? {
                self.floors.lock().lower_all_jobs(due);
            }
        }
        Ok(())
    }

    pub(super) async fn survey_heads(&self, subscriptions: &[i64]) -> Result<Vec<(i64, Duration)>> {
        let query = sqlx::query("SELECT * FROM outbox_survey($1)").bind(subscriptions);
        let head = |row: PgRow| {
            let (subscription, due, now): (i64, i64, i64) = sqlx::FromRow::from_row(&row)?;
            self.floors.lock().claims(subscription).lower(due);
            Ok((subscription, duration(due - now)))
        };
        self.links.fetch(query).await?.into_iter().map(head).collect()
    }

    pub(super) async fn load_events(
        &self,
        ids: &[i64],
        most_bytes: usize,
    ) -> Result<Vec<LoadedEvent>> {
        let query =
            sqlx::query("SELECT * FROM outbox_load($1, $2)").bind(ids).bind(to_i64(most_bytes));
        let event = |row: PgRow| {
            let (id, nonce, event_type, bytes, payload, extras) = sqlx::FromRow::from_row(&row)?;
            EventRow { id, nonce, event_type, bytes, payload, extras }.loaded()
        };
        self.links.fetch(query).await?.into_iter().map(event).collect()
    }
}

fn or_default<'r, T>(row: &'r PgRow, column: &str) -> sqlx::Result<T>
where
    T: Default + sqlx::Decode<'r, sqlx::Postgres> + sqlx::Type<sqlx::Postgres>,
{
    Ok(row.try_get::<Option<T>, _>(column)?.unwrap_or_default())
}

/// When the first job is due, and the database's time.
fn first_due(row: &PgRow) -> sqlx::Result<(Option<i64>, i64)> {
    Ok((row.try_get("first_due")?, row.try_get("at_ms")?))
}
