//! A claim, by `queue::limits` and `queue::claim`.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::chunks::{self, select_chunks};
use super::connections::{Connections, SqliteSession};
use crate::convert::{duration, to_i64};
use crate::queue::backoff::BackoffList;
use crate::queue::claim::{Claim, ClaimedChunk, Cutter, Grant, Policy, Request};
use crate::queue::limits::Limits;
use crate::queue::state::JobState;
use crate::store::error::Result;
use crate::store::sql::{Access, flag, values};

/// How many waiting chunks are read at a time.
const PAGE: usize = 32;

#[derive(Deserialize)]
struct Options {
    attempts: i64,
    backoff_ms: i64,
    backoff_list: Option<String>,
    timeout_ms: i64,
    concurrency: Option<i64>,
    running_calls: i64,
    rate_step_ns: Option<i64>,
    rate_next_ns: i64,
    #[serde(deserialize_with = "flag")]
    paused: bool,
    now: i64,
}

pub(super) async fn claim(connections: &Connections, claim: &Claim) -> Result<Vec<Grant>> {
    let mut tx = connections.open(Access::Write).await?;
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

async fn grant(
    tx: &mut SqliteSession<'_>,
    claim: &Claim,
    request: &Request,
) -> Result<Option<Grant>> {
    let (subscription, state) = (request.subscription, request.source_state().name());
    let options = "
        SELECT attempts, backoff_ms, timeout_ms, concurrency, rate_step_ns, rate_next_ns, {now} AS now,
               id IN outbox_paused AS paused, backoff_list,
               CASE WHEN concurrency IS NULL THEN 0
                    ELSE (SELECT count(DISTINCT coalesce(owner || ' ' || call, id)) FROM outbox_jobs
                          WHERE state = 'running' AND subscription_id = $1
                            AND (owner = $2 AND call = $3) IS NOT TRUE)
               END AS running_calls
        FROM outbox_subscriptions WHERE id = $1";
    let filling = request.batch.map(|filling| filling.call);
    let Some(options) =
        tx.fetch::<Options>(options, values![subscription, claim.worker, filling]).await?.pop()
    else {
        return Ok(None);
    };
    let Options { paused, concurrency, running_calls, rate_step_ns, rate_next_ns, now, .. } =
        options;
    let limits = Limits { paused, concurrency, running_calls, rate_step_ns, rate_next_ns };
    let allowance = limits.allow(request, now);

    let mut cutter = Cutter::new(claim, request, limits.is_limited(), allowance);
    let mut claimed = Vec::new();
    while cutter.jobs_wanted() > 0 {
        let due = select_chunks!(
            "FROM outbox_jobs j
             WHERE state = $1 AND subscription_id = $2 AND due_at <= $3 AND ($4 IS NULL OR crashes <= $4)
             ORDER BY due_at, id LIMIT $5"
        );
        let page = to_i64(cutter.jobs_wanted().min(PAGE));
        let due =
            chunks::read(tx, due, values![state, subscription, now, request.max_crashes, page])
                .await?;
        if due.is_empty() {
            break;
        }
        let pieces: Vec<_> = due.into_iter().flat_map(|waiting| cutter.cut(waiting)).collect();
        chunks::write(tx, &pieces).await?;
        claimed.extend(
            pieces.iter().filter(|piece| piece.state == JobState::Running).map(ClaimedChunk::of),
        );
    }
    let jobs = claimed.iter().map(|chunk| chunk.events.len()).sum();
    if let Some(next) = limits.rate_after(jobs, now) {
        let spend = "UPDATE outbox_subscriptions SET rate_next_ns = $2 WHERE id = $1";
        tx.execute(spend, values![subscription, next]).await?;
    }

    #[derive(Deserialize)]
    struct Next {
        due_at: i64,
    }
    let next = "SELECT due_at FROM outbox_jobs WHERE state = $1 AND subscription_id = $2 ORDER BY due_at LIMIT 1";
    let next = tx.fetch::<Next>(next, values![state, subscription]).await?.pop();
    Ok(Some(Grant {
        subscription,
        chunks: claimed,
        policy: Policy {
            attempts: options.attempts,
            backoff: duration(options.backoff_ms),
            backoff_list: BackoffList::read(options.backoff_list.as_deref())?,
            timeout: duration(options.timeout_ms),
            limited: limits.is_limited(),
        },
        refused_for: allowance.refused_for,
        next_due: next.map(|next| duration(next.due_at - now)),
        offer_again: false,
    }))
}
