//! The outbox as a whole: its handlers, its workers, and how much each has to do.

use serde::{Deserialize, Serialize};

use super::census::{EventCounts, Precision, count_events};
use crate::store::sql::{Access, Tx, flag, values};
use crate::store::{Result, Store, WorkerId, duration};

/// All of it as of one moment.
#[derive(Debug, Serialize)]
pub(crate) struct Overview {
    pub events: EventCounts,
    pub jobs: JobCounts,
    pub handlers: Vec<HandlerInfo>,
    pub workers: Vec<WorkerInfo>,
}

#[derive(Debug, Serialize)]
pub(crate) struct JobCounts {
    pub open: i64,
    pub dead: i64,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct HandlerInfo {
    #[serde(skip_serializing)]
    pub subscription: i64,
    pub id: String,
    /// Several are joined by commas.
    pub event_type: String,
    pub queue: String,
    pub service: String,
    #[serde(deserialize_with = "flag")]
    pub missing: bool,
    #[serde(deserialize_with = "flag")]
    pub paused: bool,
    #[serde(deserialize_with = "flag")]
    pub retired: bool,
    /// A cron expression and its time zone.
    pub schedule: Option<String>,
    /// Live workers that serve it.
    pub workers: i64,
    /// Its open jobs. The next three are among them.
    pub backlog: i64,
    pub retrying: i64,
    /// Behind another job of their key.
    pub blocked: i64,
    /// Waiting for a worker that can read their event.
    pub parked: i64,
    pub dead: i64,
    /// How long the first job that could start has been waiting.
    pub lag_ms: i64,
    /// The age of its oldest open job.
    pub oldest_ms: Option<i64>,
}

impl HandlerInfo {
    /// What keeps it from working as usual.
    pub fn condition(&self) -> Option<&'static str> {
        let conditions = [
            (self.retired, "retired"),
            (self.missing, "missing"),
            (self.paused, "paused"),
            (self.workers == 0, "no worker"),
        ];
        conditions.into_iter().find_map(|(holds, name)| holds.then_some(name))
    }

    pub fn event_types(&self) -> impl Iterator<Item = &str> {
        self.event_type.split_terminator(',')
    }
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct WorkerInfo {
    #[serde(skip_serializing)]
    id: WorkerId,
    #[serde(skip_serializing)]
    lease_ms: i64,
    #[serde(skip_serializing)]
    silent_ms: i64,
    pub service: String,
    pub host: String,
    pub pid: i64,
    #[serde(deserialize_with = "flag")]
    pub relays: bool,
    #[serde(deserialize_with = "flag")]
    pub uses_redis: bool,
    pub uptime_ms: i64,
    /// Those that it serves, joined by commas.
    pub queues: String,
    /// The jobs that it holds.
    pub jobs: i64,
}

/// The subscription that a name stands for, or one that was merged into it.
#[derive(Debug, Deserialize)]
pub(crate) struct Named {
    pub subscription: i64,
    /// How many event types it gets new jobs for.
    pub routes: i64,
    pub jobs: i64,
    #[serde(deserialize_with = "flag")]
    pub ordered: bool,
}

impl Store {
    pub async fn overview(&self, precision: Precision) -> Result<Overview> {
        let mut tx = self.begin(Access::Snapshot).await?;
        let workers = self.live_workers(&mut tx).await?;
        let handlers = handlers(&mut tx, &workers).await?;
        let events = count_events(&mut tx, precision).await?;
        tx.commit().await?;
        let sum = |count: fn(&HandlerInfo) -> i64| handlers.iter().map(count).sum();
        let jobs = JobCounts { open: sum(|one| one.backlog), dead: sum(|one| one.dead) };
        Ok(Overview { events, jobs, handlers, workers })
    }

    pub async fn handlers(&self) -> Result<Vec<HandlerInfo>> {
        let mut tx = self.begin(Access::Read).await?;
        let workers = self.live_workers(&mut tx).await?;
        let handlers = handlers(&mut tx, &workers).await?;
        tx.commit().await?;
        Ok(handlers)
    }

    pub async fn workers(&self) -> Result<Vec<WorkerInfo>> {
        let mut tx = self.begin(Access::Read).await?;
        let workers = self.live_workers(&mut tx).await?;
        tx.commit().await?;
        Ok(workers)
    }

    /// The row of a worker that died stays until another is there to remove it.
    async fn live_workers(&self, tx: &mut Tx<'_>) -> Result<Vec<WorkerInfo>> {
        let workers = "
            SELECT id, service, host, pid, relays, uses_redis, lease_ms, {now} - seen_at AS silent_ms,
                   {now} - started_at AS uptime_ms, CAST(coalesce(jobs, 0) AS bigint) AS jobs,
                   (SELECT coalesce(string_agg(queue, ',' ORDER BY queue), '') FROM (
                        SELECT DISTINCT queue FROM outbox_worker_handlers
                        JOIN outbox_subscriptions s ON s.id = subscription_id
                        WHERE worker_id = w.id AND serves) AS served) AS queues
            FROM outbox_workers w LEFT JOIN (
                SELECT owner, sum(size) AS jobs FROM outbox_jobs WHERE state = 'running' GROUP BY owner
            ) AS held ON owner = w.id
            ORDER BY service, host, pid";
        let mut live = Vec::new();
        for worker in tx.fetch::<WorkerInfo>(workers, &[]).await? {
            if worker.silent_ms <= worker.lease_ms
                || self.backend.is_renewing(worker.id, duration(worker.lease_ms))?
            {
                live.push(worker);
            }
        }
        Ok(live)
    }

    pub async fn count_with_key(&self, key: &str) -> Result<i64> {
        self.scalar("SELECT count(*) FROM outbox_events WHERE ordering_key = $1", values![key])
            .await
    }

    /// Empty if the name is no handler's id or alias.
    pub async fn named(&self, name: &str) -> Result<Vec<Named>> {
        let named = "
            SELECT s.id AS subscription, s.ordered,
                   (SELECT count(*) FROM outbox_routes WHERE subscription_id = s.id AND NOT dropped) AS routes,
                   (SELECT CAST(coalesce(sum(size), 0) AS bigint) FROM outbox_jobs
                    WHERE subscription_id = s.id) AS jobs
            FROM outbox_handler_names n
            JOIN outbox_subscriptions s ON n.subscription_id IN (s.id, s.successor_id)
            WHERE name = $1";
        self.read(named, values![name]).await
    }
}

async fn handlers(tx: &mut Tx<'_>, live: &[WorkerInfo]) -> Result<Vec<HandlerInfo>> {
    let live: Vec<i64> = live.iter().map(|worker| worker.id).collect();
    let mut handlers: Vec<HandlerInfo> =
        tx.fetch(include_str!("handlers.sql"), values![live.as_slice()]).await?;
    for handler in &mut handlers {
        handler.oldest_ms = handler.oldest_ms.map(|age| age.max(0));
    }
    Ok(handlers)
}
