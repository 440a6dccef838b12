//! What each tenant has waiting.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::event_counts::count_events_of;
use super::record::record;
use super::{AdminStore, EventCounts, JobCounts, Precision};
use crate::store::Result;
use crate::store::sql::{Access, Tx, flag, values};

const MAX_TENANTS_LISTED: i64 = 10;

record! {
    /// How much one tenant has waiting, over all handlers.
    #[derive(Clone, Debug, Deserialize, Serialize)]
    pub struct TenantBacklog {
        /// The tenant.
        tenant: String => &str,
        /// Its open jobs.
        backlog: i64 => u64,
        /// Those of them that workers have claimed.
        running: i64 => u64,
        /// Those of them that have failed before.
        retrying: i64 => u64,
        /// Its dead jobs.
        dead: i64 => u64,
        /// How long the first of its open jobs has been due.
        #[serde(rename = "waited_ms")]
        waited: i64 => Duration,
        /// Whether it is paused for a handler at which it has jobs.
        #[serde(rename = "paused", deserialize_with = "flag")]
        is_paused: bool => bool,
    }
}

record! {
    /// One tenant's part of the outbox. It serializes as `status --tenant --json` prints it.
    #[derive(Clone, Debug, Serialize)]
    pub struct TenantStatus {
        /// The tenant.
        tenant: String => &str,
        /// Whether it is paused for every handler.
        #[serde(rename = "paused")]
        is_paused: bool => bool,
        /// Its kept events, by status.
        events: EventCounts => &EventCounts,
        /// Its jobs at all handlers.
        jobs: JobCounts => &JobCounts,
        /// Each handler at which it has jobs or a pause of its own, by id.
        handlers: Vec<TenantJobs> => &[TenantJobs],
    }
}

record! {
    /// One tenant's jobs at one handler.
    #[derive(Clone, Debug, Deserialize, Serialize)]
    pub struct TenantJobs {
        /// The handler's id.
        #[serde(rename = "id")]
        handler_id: String => &str,
        /// The open jobs.
        backlog: i64 => u64,
        /// Those of them that workers have claimed.
        running: i64 => u64,
        /// Those of them that have failed before.
        retrying: i64 => u64,
        /// The dead jobs.
        dead: i64 => u64,
        /// How long the first of the open jobs has been due.
        #[serde(rename = "waited_ms")]
        waited: i64 => Duration,
        /// Whether the tenant is paused for this handler, or for all.
        #[serde(rename = "paused", deserialize_with = "flag")]
        is_paused: bool => bool,
    }
}

/// A query whose columns start with the counts over a group of the chunks `j`.
macro_rules! counts {
    ($rest:literal) => {
        concat!(
            "SELECT CAST(coalesce(sum(size) FILTER (WHERE state NOT IN ('dead', 'missing')), 0) AS bigint) AS backlog,
                    CAST(coalesce(sum(size) FILTER (WHERE state = 'running'), 0) AS bigint) AS running,
                    CAST(coalesce(sum(size) FILTER (WHERE state NOT IN ('dead', 'missing') AND j.attempts > 0), 0)
                         AS bigint) AS retrying,
                    CAST(coalesce(sum(size) FILTER (WHERE state IN ('dead', 'missing')), 0) AS bigint) AS dead,
                    coalesce({now} - min(due_at) FILTER (WHERE state NOT IN ('dead', 'missing') AND due_at < {now}),
                             0) AS waited_ms,
                    count(*) FILTER (WHERE {tenant_paused:j}) > 0 AS paused, ",
            $rest
        )
    };
}

/// The tenants with the most open jobs, and then those with the most dead ones.
pub(super) async fn largest_backlogs(tx: &mut Tx<'_>) -> Result<Vec<TenantBacklog>> {
    let largest = counts!(
        "tenant FROM outbox_jobs j WHERE tenant <> '' AND size > 0
         GROUP BY tenant ORDER BY backlog DESC, dead DESC, tenant LIMIT $1"
    );
    tx.fetch(largest, values![MAX_TENANTS_LISTED]).await
}

/// In milliseconds.
pub(super) async fn lag_within_tenant_limits(tx: &mut Tx<'_>, handler: &str) -> Result<i64> {
    let lag = tx.column::<i64>(include_str!("tenant_lag.sql"), values![handler]).await?.pop();
    Ok(lag.unwrap_or(0).max(0))
}

impl AdminStore {
    pub async fn tenant_status(&self, tenant: &str, precision: Precision) -> Result<TenantStatus> {
        // A pause stands in as an empty chunk, so that its handler is listed.
        let by_handler = counts!(
            "s.handler_id AS id
             FROM (SELECT subscription_id, tenant, state, size, attempts, due_at FROM outbox_jobs
                   WHERE tenant = $1
                   UNION ALL
                   SELECT subscription_id, tenant, 'dead', 0, 0, 0 FROM outbox_paused_tenants
                   WHERE tenant = $1) AS j
             JOIN outbox_subscriptions o ON o.id = j.subscription_id
             JOIN outbox_subscriptions s ON s.id = coalesce(o.successor_id, o.id)
             GROUP BY s.handler_id ORDER BY s.handler_id"
        );
        let for_all = "SELECT subscription_id FROM outbox_paused_tenants WHERE tenant = $1 AND subscription_id = 0";
        let mut tx = self.sql.begin(Access::Snapshot).await?;
        let handlers: Vec<TenantJobs> = tx.fetch(by_handler, values![tenant]).await?;
        let is_paused = !tx.column::<i64>(for_all, values![tenant]).await?.is_empty();
        let events = count_events_of(&mut tx, tenant, precision).await?;
        tx.commit().await?;
        let sum = |count: fn(&TenantJobs) -> i64| handlers.iter().map(count).sum();
        let jobs = JobCounts { open: sum(|one| one.backlog), dead: sum(|one| one.dead) };
        Ok(TenantStatus { tenant: tenant.to_owned(), is_paused, events, jobs, handlers })
    }
}
