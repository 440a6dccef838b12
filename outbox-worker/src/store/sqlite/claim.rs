//! The same rules as Postgres's `outbox_claim`.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::Sqlite;
use super::link::SqliteSession;
use crate::store::Result;
use crate::store::model::*;
use crate::store::sql::{Access, flag, ids, values};

/// Unused allowance of a `rate` that is kept, to make up for the time between claims.
const RATE_SLACK_NS: i64 = 20_000_000;

#[derive(Deserialize)]
struct Options {
    attempts: i64,
    backoff_ms: i64,
    timeout_ms: i64,
    /// Runs that its `concurrency` still allows.
    room: Option<i64>,
    rate_step_ns: Option<i64>,
    rate_next_ns: i64,
    #[serde(deserialize_with = "flag")]
    paused: bool,
    now: i64,
}

#[derive(Deserialize)]
struct Waiting {
    id: i64,
    #[serde(deserialize_with = "ids")]
    events: Vec<i64>,
    #[serde(deserialize_with = "flag")]
    keyed: bool,
    replay: Option<i64>,
    attempts: i64,
    crashes: i64,
}

impl Sqlite {
    pub(super) async fn claim_runs(&self, claim: &Claim) -> Result<Vec<Grant>> {
        let mut tx = self.open(Access::Write).await?;
        let mut grants = Vec::new();
        let lease = "SELECT id FROM outbox_workers WHERE id = $1";
        if !tx.fetch::<IgnoredAny>(lease, values![claim.worker]).await?.is_empty() {
            for request in &claim.requests {
                grants.extend(grant(&mut tx, claim, request).await?);
            }
        }
        tx.end().await?;
        Ok(grants)
    }
}

async fn grant(
    tx: &mut SqliteSession<'_>,
    claim: &Claim,
    request: &Request,
) -> Result<Option<Grant>> {
    let subscription = request.subscription;
    let read_options = "
        SELECT attempts, backoff_ms, timeout_ms, rate_step_ns, rate_next_ns, {now} AS now,
               id IN outbox_paused AS paused,
               CASE WHEN concurrency IS NOT NULL THEN concurrency -
                   (SELECT count(*) FROM outbox_jobs WHERE state = 'running' AND subscription_id = $1)
               END AS room
        FROM outbox_subscriptions WHERE id = $1";
    let Some(options) = tx.fetch::<Options>(read_options, values![subscription]).await?.pop()
    else {
        return Ok(None);
    };
    let limited = options.room.is_some() || options.rate_step_ns.is_some();
    let mut room = options.room.map_or(request.want, to_usize);
    let mut refused_ms = (room == 0).then_some(50);
    let mut wanted = request.want;
    let mut rate_from = options.rate_next_ns;
    if options.paused {
        (room, refused_ms) = (0, Some(1000));
    } else if let Some(step) = options.rate_step_ns {
        let now = options.now * 1_000_000;
        rate_from = rate_from.clamp(now - RATE_SLACK_NS, now.saturating_add(step));
        if rate_from > now {
            wanted = 0;
            refused_ms = Some((rate_from - now) / 1_000_000 + 1);
        } else {
            wanted = wanted.min(to_usize((now - rate_from) / step + 1));
        }
    }

    let source = if request.suspect.is_some() { "suspect" } else { "ready" };
    let (mut runs, mut taken) = (Vec::new(), 0);
    while taken < wanted && room > 0 {
        let head = "SELECT id, events, ordering_key IS NOT NULL AS keyed, replay, attempts, crashes
                    FROM outbox_jobs
                    WHERE state = $1 AND subscription_id = $2 AND due_at <= $3
                      AND ($4 IS NULL OR crashes <= $4)
                    ORDER BY due_at, id LIMIT $5";
        let page = to_i64((wanted - taken).min(32));
        let waiting: Vec<Waiting> = tx
            .fetch(head, values![source, subscription, options.now, request.suspect, page])
            .await?;
        if waiting.is_empty() {
            break;
        }
        let mut pieces = Vec::new();
        for run in waiting {
            if taken >= wanted || room == 0 {
                break;
            }
            let piece = match (limited && !request.batch, run.keyed) {
                (true, _) => 1,
                (false, true) => request.chain,
                (false, false) => request.piece,
            };
            let most = if run.keyed { piece } else { piece * room };
            let (mine, left) = run.events.split_at(run.events.len().min(wanted - taken).min(most));
            taken += mine.len();
            // A run with nothing left in it is handed out too, to be settled like any other.
            for start in (0..mine.len().max(1)).step_by(piece) {
                let events = mine[start..mine.len().min(start + piece)].to_vec();
                pieces.push(json!([run.id, start, "running", events]));
                let Waiting { keyed, replay, attempts, crashes, .. } = run;
                runs.push(ClaimedRun {
                    id: run.id + to_i64(start),
                    events,
                    keyed,
                    replay,
                    attempts,
                    crashes,
                });
                room -= 1;
            }
            if !left.is_empty() {
                pieces.push(json!([
                    run.id,
                    mine.len(),
                    if run.keyed { "blocked" } else { source },
                    left
                ]));
            }
        }
        let cut = "
            INSERT INTO outbox_jobs (id, subscription_id, events, first_event, last_event, due_at,
                                     crashes, replay, ordering_key, state, owner, generation)
            SELECT j.id + (value ->> 1), subscription_id, value -> 3, first_event, last_event, due_at,
                   crashes, replay, ordering_key, value ->> 2,
                   iif(value ->> 2 = 'running', $2, NULL), iif(value ->> 2 = 'running', $3, NULL)
            FROM json_each($1) CROSS JOIN outbox_jobs j ON j.id = value ->> 0 WHERE true
            ON CONFLICT (id) DO UPDATE SET events = excluded.events, state = excluded.state,
                                           owner = excluded.owner, generation = excluded.generation";
        let pieces = serde_json::to_string(&pieces)?;
        tx.execute(cut, values![pieces.as_str(), claim.worker, claim.generation]).await?;
    }

    if let Some(step) = options.rate_step_ns.filter(|_| taken > 0) {
        let spend = "UPDATE outbox_subscriptions SET rate_next_ns = $2 WHERE id = $1";
        tx.execute(spend, values![subscription, rate_from.saturating_add(step * to_i64(taken))])
            .await?;
    }

    #[derive(Deserialize)]
    struct Next {
        due_at: i64,
    }
    let next = "SELECT due_at FROM outbox_jobs WHERE state = $1 AND subscription_id = $2
                ORDER BY due_at LIMIT 1";
    let next = tx.fetch::<Next>(next, values![source, subscription]).await?.pop();
    Ok(Some(Grant {
        subscription,
        runs,
        policy: Policy {
            attempts: options.attempts,
            backoff: duration(options.backoff_ms),
            timeout: duration(options.timeout_ms),
            limited,
        },
        refused_for: refused_ms.map(duration),
        next_due: next.map(|next| duration(next.due_at - options.now)),
        offer_again: false,
        events: Vec::new(),
    }))
}
