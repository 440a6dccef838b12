//! The recorded handlers: listing them, finding one by name, and retiring one.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};

use super::record::{record, states};
use super::tenants::lag_within_tenant_limits;
use super::{AdminStore, WorkerInfo};
use crate::queue::selector::covers;
use crate::store::sql::{Access, Tx, flag, values};
use crate::store::{Result, registry};

/// Joins the names of services in one column. No name has a control character.
const SEPARATOR: &str = "\n";

fn services<'de, D: Deserializer<'de>>(column: D) -> std::result::Result<Vec<String>, D::Error> {
    let joined = Option::<String>::deserialize(column)?.unwrap_or_default();
    Ok(joined.split_terminator(SEPARATOR).map(str::to_owned).collect())
}

record! {
    /// A recorded handler, and how much it has to do.
    #[derive(Clone, Debug, Deserialize, Serialize)]
    pub struct HandlerInfo {
        /// The handler's id.
        id: String => &str,
        /// Several are joined by commas.
        event_type: String,
        /// The queue that it is on.
        queue: String => &str,
        /// The service that recorded it last.
        service: String => &str,
        /// The other services that link the same function, and so share its jobs.
        #[serde(deserialize_with = "services")]
        shared_with: Vec<String> => &[String],
        /// Where it sends events, such as `BullMQ`, if it is no function of a worker.
        #[serde(skip_serializing)]
        sink: Option<String> => Option<&str>,
        /// Whether its service's workers no longer have it, so that its jobs go dead.
        #[serde(rename = "missing", deserialize_with = "flag")]
        is_missing: bool => bool,
        /// Whether it or its queue is paused.
        #[serde(rename = "paused", deserialize_with = "flag")]
        is_paused: bool => bool,
        /// Whether it gets no more jobs.
        #[serde(rename = "retired", deserialize_with = "flag")]
        is_retired: bool => bool,
        /// Whether it needs a newer protocol than some workers may have, so that its jobs are held.
        #[serde(deserialize_with = "flag")]
        waits_for_upgrade: bool => bool,
        /// Its cron expression and time zone, if it runs on a schedule.
        schedule: Option<String> => Option<&str>,
        /// The id of the handler whose dead jobs it takes, if it has `#[on_dead]`.
        #[serde(skip_serializing_if = "Option::is_none")]
        on_dead: Option<String> => Option<&str>,
        /// The process whose steps it runs. One has a further handler for each target of `on_dead`.
        #[serde(skip_serializing_if = "Option::is_none")]
        process: Option<String> => Option<&str>,
        /// Whether its success discards that handler's dead job.
        #[serde(deserialize_with = "flag", skip_serializing_if = "std::ops::Not::not")]
        discards: bool => bool,
        /// The types of the dead jobs that it takes, joined by commas, or `*`.
        #[serde(skip_serializing)]
        reaction_types: Option<String>,
        /// How many of one tenant's jobs may run at once, if that is limited.
        #[serde(skip_serializing_if = "Option::is_none")]
        tenant_concurrency: Option<u32> => Option<u32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        tenant_rate_step_ns: Option<u64>,
        /// How many live workers serve it.
        workers: i64 => u64,
        /// Its open jobs, which include the retrying, blocked, parked and held ones.
        backlog: i64 => u64,
        /// Open jobs that have failed before.
        retrying: i64 => u64,
        /// Jobs that wait behind another job of their ordering key.
        blocked: i64 => u64,
        /// Jobs that wait for a worker that can read their event.
        parked: i64 => u64,
        /// Jobs that wait until no worker of an older protocol is alive.
        held: i64 => u64,
        /// Jobs that wait because their tenant is paused.
        paused_backlog: i64 => u64,
        /// The retrying jobs of paused tenants.
        #[serde(skip_serializing)]
        paused_retrying: i64,
        /// Whether any of its jobs has a tenant.
        #[serde(skip_serializing, deserialize_with = "flag")]
        has_tenants: bool,
        /// Whether it has a `tenant_concurrency` or a `tenant_rate`.
        #[serde(skip_serializing, deserialize_with = "flag")]
        limits_tenants: bool,
        /// Its dead jobs.
        dead: i64 => u64,
        /// How long the first job that could start has been waiting. One that waits for its
        /// tenant's pause, or for its tenant's own limit, could not.
        #[serde(rename = "lag_ms")]
        lag: i64 => Duration,
        /// The age of its oldest open job, leaving out those of paused tenants.
        #[serde(rename = "oldest_ms")]
        oldest: Option<i64> => Option<Duration>,
    }
}

states! {
    /// Whether a handler works. If several apply, it is the first in this list.
    pub enum HandlerState {
        /// It gets no more jobs.
        Retired = "retired",
        /// Its service's workers no longer have it.
        Missing = "missing",
        /// It or its queue is paused.
        Paused = "paused",
        /// Its jobs are held until no worker of an older protocol is alive.
        Held = "held for an upgrade",
        /// No live worker serves it.
        NoWorker = "no worker",
        /// Its jobs run.
        Working = "working",
    }
}

impl HandlerInfo {
    /// Whether it works, or what keeps it from working.
    pub fn state(&self) -> HandlerState {
        match self {
            Self { is_retired: true, .. } => HandlerState::Retired,
            Self { is_missing: true, .. } => HandlerState::Missing,
            Self { is_paused: true, .. } => HandlerState::Paused,
            Self { waits_for_upgrade: true, .. } => HandlerState::Held,
            Self { workers: 0, .. } => HandlerState::NoWorker,
            _ => HandlerState::Working,
        }
    }

    /// The time between two starts of one tenant's jobs, if it has a `tenant_rate`.
    pub fn tenant_rate_step(&self) -> Option<Duration> {
        self.tenant_rate_step_ns.map(Duration::from_nanos)
    }

    /// Whether it has failed jobs that will run again without anyone resuming their tenant.
    pub(crate) fn is_retrying(&self) -> bool {
        self.retrying > self.paused_retrying
    }

    /// Whether a dead job of `target` could be of a type that this reaction takes.
    pub(crate) fn can_react_to(&self, target: &Self) -> bool {
        let mut types = self.reaction_types.iter().flat_map(|types| types.split(','));
        types.any(|own| own == "*" || target.on_dead.is_some() || target.takes(own))
    }

    /// The event types and patterns that it takes, in order of name. None if it has a schedule, or
    /// takes another handler's dead jobs.
    pub fn event_types(&self) -> impl Iterator<Item = &str> {
        self.event_type.split_terminator(',')
    }

    /// Whether it takes this event type, by name or by a pattern.
    pub fn takes(&self, event_type: &str) -> bool {
        self.event_types().any(|own| covers(own, event_type))
    }
}

/// The subscription that a handler's name stands for, or one that was merged into it.
#[derive(Debug, Deserialize)]
pub(crate) struct HandlerSubscription {
    pub subscription: i64,
    /// How many event types it gets new jobs for.
    pub routes: u64,
    pub jobs: u64,
    /// How many registered workers have the handler.
    pub workers: u64,
    #[serde(deserialize_with = "flag")]
    pub ordered: bool,
}

impl AdminStore {
    pub async fn handlers(&self) -> Result<Vec<HandlerInfo>> {
        let mut tx = self.sql.begin(Access::Read).await?;
        let workers = self.live_workers(&mut tx).await?;
        let handlers = read_handlers(&mut tx, &workers).await?;
        tx.commit().await?;
        Ok(handlers)
    }

    /// Empty if the name is no handler's id or alias.
    pub async fn subscriptions_of(&self, name: &str) -> Result<Vec<HandlerSubscription>> {
        let named = "
            SELECT s.id AS subscription, s.ordered,
                   (SELECT count(*) FROM outbox_routes WHERE subscription_id = s.id AND NOT dropped) AS routes,
                   (SELECT CAST(coalesce(sum(size), 0) AS bigint) FROM outbox_jobs
                    WHERE subscription_id = s.id) AS jobs,
                   (SELECT count(DISTINCT worker_id) FROM outbox_worker_handlers
                    WHERE subscription_id = s.id) AS workers
            FROM outbox_handler_ids n
            JOIN outbox_subscriptions s ON n.subscription_id IN (s.id, s.successor_id)
            WHERE name = $1";
        self.sql.read(named, values![name]).await
    }

    /// Only their ids, which reads no jobs.
    pub async fn subscription_ids(&self, name: &str) -> Result<Vec<i64>> {
        let named = "SELECT s.id FROM outbox_handler_ids n
                     JOIN outbox_subscriptions s ON n.subscription_id IN (s.id, s.successor_id) WHERE name = $1";
        self.sql.column(named, values![name]).await
    }

    pub async fn queues(&self) -> Result<Vec<String>> {
        self.sql.column("SELECT DISTINCT queue FROM outbox_subscriptions ORDER BY queue", &[]).await
    }

    /// Ends a subscription: it gets no new jobs. Returns its handler's id, unless it had ended before.
    pub async fn retire(&self, subscription: i64) -> Result<Option<String>> {
        registry::retire(&self.sql, subscription).await
    }

    /// Of the newest events, the types that no route takes but `*`, and that do not allow being unhandled.
    pub async fn types_only_for_catch_all(
        &self,
        newest: i64,
        max_types: i64,
    ) -> Result<Vec<String>> {
        let types = "
            SELECT name FROM (
                SELECT DISTINCT CAST(event_type AS text) AS name FROM (
                    SELECT event_type, allow_unhandled FROM outbox_events ORDER BY id DESC LIMIT $1
                ) AS newest WHERE NOT allow_unhandled
            ) AS seen
            WHERE EXISTS (SELECT 1 FROM {all_routes} AS r WHERE r.event_type = '*' AND {matches:r,name})
              AND NOT EXISTS (SELECT 1 FROM {all_routes} AS r
                              WHERE r.event_type <> '*' AND (r.event_type = name OR {matches:r,name}))
            ORDER BY name LIMIT $2";
        self.sql.column(types, values![newest, max_types]).await
    }
}

pub(super) async fn read_handlers(
    tx: &mut Tx<'_>,
    live: &[WorkerInfo],
) -> Result<Vec<HandlerInfo>> {
    let live: Vec<i64> = live.iter().map(|worker| worker.id).collect();
    let mut handlers: Vec<HandlerInfo> =
        tx.fetch(include_str!("handlers.sql"), values![live.as_slice(), SEPARATOR]).await?;
    for handler in &mut handlers {
        handler.oldest = handler.oldest.map(|age| age.max(0));
        if handler.limits_tenants && handler.lag > 0 {
            handler.lag = lag_within_tenant_limits(tx, &handler.id).await?;
        }
    }
    Ok(handlers)
}
