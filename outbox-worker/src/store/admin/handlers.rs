//! The recorded handlers: listing them, finding one by name, and retiring one.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::record::{record, states};
use super::{AdminStore, WorkerInfo};
use crate::store::Result;
use crate::store::sql::{Access, Tx, flag, values};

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
        /// The service that recorded it.
        service: String => &str,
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
        /// Its cron expression and time zone, if it runs on a schedule.
        schedule: Option<String> => Option<&str>,
        /// How many live workers serve it.
        workers: i64 => u64,
        /// Its open jobs, which include the retrying, blocked and parked ones.
        backlog: i64 => u64,
        /// Open jobs that have failed before.
        retrying: i64 => u64,
        /// Jobs that wait behind another job of their ordering key.
        blocked: i64 => u64,
        /// Jobs that wait for a worker that can read their event.
        parked: i64 => u64,
        /// Its dead jobs.
        dead: i64 => u64,
        /// How long the first job that could start has been waiting.
        #[serde(rename = "lag_ms")]
        lag: i64 => Duration,
        /// The age of its oldest open job.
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
            Self { workers: 0, .. } => HandlerState::NoWorker,
            _ => HandlerState::Working,
        }
    }

    /// The event types that it takes, in order of name.
    pub fn event_types(&self) -> impl Iterator<Item = &str> {
        self.event_type.split_terminator(',')
    }
}

/// The subscription that a handler's name stands for, or one that was merged into it.
#[derive(Debug, Deserialize)]
pub(crate) struct HandlerSubscription {
    pub subscription: i64,
    /// How many event types it gets new jobs for.
    pub routes: u64,
    pub jobs: u64,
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
                    WHERE subscription_id = s.id) AS jobs
            FROM outbox_handler_names n
            JOIN outbox_subscriptions s ON n.subscription_id IN (s.id, s.successor_id)
            WHERE name = $1";
        self.sql.read(named, values![name]).await
    }

    pub async fn queues(&self) -> Result<Vec<String>> {
        self.sql.column("SELECT DISTINCT queue FROM outbox_subscriptions ORDER BY queue", &[]).await
    }

    /// Ends a subscription: it gets no new jobs. Returns its handler's id, unless it had ended before.
    pub async fn retire(&self, subscription: i64) -> Result<Option<String>> {
        let mut tx = self.sql.begin(Access::Write).await?;
        tx.execute("SELECT {lock:registry}", &[]).await?;
        tx.execute("DELETE FROM outbox_routes WHERE subscription_id = $1", values![subscription])
            .await?;
        let retire = "UPDATE outbox_subscriptions SET retired = TRUE WHERE id = $1 AND NOT retired
                      RETURNING handler_id";
        let handler = tx.column(retire, values![subscription]).await?.pop();
        tx.commit().await?;
        Ok(handler)
    }
}

pub(super) async fn read_handlers(
    tx: &mut Tx<'_>,
    live: &[WorkerInfo],
) -> Result<Vec<HandlerInfo>> {
    let live: Vec<i64> = live.iter().map(|worker| worker.id).collect();
    let mut handlers: Vec<HandlerInfo> =
        tx.fetch(include_str!("handlers.sql"), values![live.as_slice()]).await?;
    for handler in &mut handlers {
        handler.oldest = handler.oldest.map(|age| age.max(0));
    }
    Ok(handlers)
}
