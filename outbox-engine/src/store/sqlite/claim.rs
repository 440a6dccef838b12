//! A claim, by `crate::backlog`.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::backlog::StoredBacklog;
use super::connections::{Connections, SqliteSession};
use crate::backlog::{Taken, count_jobs, take};
use crate::convert::duration;
use crate::queue::backoff::BackoffList;
use crate::queue::claim::{Claim, Grant, Policy, Request};
use crate::queue::demand::Demand;
use crate::queue::limits::Limits;
use crate::store::error::Result;
use crate::store::sql::{Access, flag, values};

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
    tenant_concurrency: Option<i64>,
    tenant_rate_step_ns: Option<i64>,
    #[serde(deserialize_with = "flag")]
    has_paused_tenants: bool,
    #[serde(deserialize_with = "flag")]
    has_turns: bool,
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
    let subscription = request.subscription;
    let options = "
        SELECT attempts, backoff_ms, timeout_ms, concurrency, rate_step_ns, rate_next_ns, {now} AS now,
               id IN outbox_paused AS paused, backoff_list, tenant_concurrency, tenant_rate_step_ns,
               EXISTS (SELECT 1 FROM outbox_paused_tenants WHERE subscription_id IN (0, $1)) AS has_paused_tenants,
               EXISTS (SELECT 1 FROM outbox_turns WHERE subscription_id = $1) AS has_turns,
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
    let limits = Limits {
        paused: options.paused,
        concurrency: options.concurrency,
        running_calls: options.running_calls,
        rate_step_ns: options.rate_step_ns,
        rate_next_ns: options.rate_next_ns,
        tenant_concurrency: options.tenant_concurrency,
        tenant_rate_step_ns: options.tenant_rate_step_ns,
        has_paused_tenants: options.has_paused_tenants,
    };
    let demand = Demand { claim, request, limits, now: options.now };
    let mut backlog = StoredBacklog { tx, demand, has_turns: options.has_turns };
    let Taken { chunks, takes_turns } = take(&demand, &mut backlog).await?;
    let next_due = backlog.next_due(takes_turns).await?;
    if let Some(next) = limits.rate_after(count_jobs(&chunks), demand.now) {
        let spend = "UPDATE outbox_subscriptions SET rate_next_ns = $2 WHERE id = $1";
        tx.execute(spend, values![subscription, next]).await?;
    }

    Ok(Some(Grant {
        at: demand.now,
        subscription,
        chunks,
        policy: Policy {
            attempts: options.attempts,
            backoff: duration(options.backoff_ms),
            backoff_list: BackoffList::read(options.backoff_list.as_deref())?,
            timeout: duration(options.timeout_ms),
            limited: limits.is_limited(),
            has_concurrency: limits.concurrency.is_some(),
        },
        refused_for: demand.allowance().refused_for,
        next_due: next_due.map(|due| duration(due - demand.now)),
        offer_again: false,
        takes_turns,
    }))
}
