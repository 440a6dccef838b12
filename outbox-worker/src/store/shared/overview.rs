//! What the commands show of the outbox as a whole.

use serde::{Deserialize, Serialize};

use crate::store::sql::{flag, values};
use crate::store::{Result, Store};

#[derive(Debug, Deserialize)]
pub(crate) struct Counts {
    pub pending_events: i64,
    pub dispatched_events: i64,
    pub dead_events: i64,
    pub open_jobs: i64,
    pub dead_jobs: i64,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct HandlerInfo {
    pub id: String,
    /// Several are joined by commas.
    pub event_type: String,
    pub queue: String,
    pub service: String,
    #[serde(deserialize_with = "flag")]
    pub missing: bool,
    #[serde(deserialize_with = "flag")]
    pub paused: bool,
    /// A cron expression and its time zone.
    pub schedule: Option<String>,
    /// Live workers that serve it.
    pub workers: i64,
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
    pub async fn counts(&self) -> Result<Counts> {
        let counts = "
            SELECT pending AS pending_events, dead AS dead_events, kept - pending - dead AS dispatched_events,
                   (SELECT CAST(coalesce(sum(size), 0) AS bigint) FROM outbox_jobs
                    WHERE state NOT IN ('dead', 'missing')) AS open_jobs,
                   (SELECT CAST(coalesce(sum(size), 0) AS bigint) FROM outbox_jobs
                    WHERE state IN ('dead', 'missing')) AS dead_jobs
            FROM (SELECT count(*) AS kept FROM outbox_events) AS kept,
                 (SELECT count(*) AS pending FROM outbox_events WHERE status = 'pending') AS pending,
                 (SELECT count(*) AS dead FROM outbox_events WHERE status = 'dead') AS dead";
        Ok(self.read(counts, &[]).await?.pop().ok_or(sqlx::Error::RowNotFound)?)
    }

    pub async fn count_with_key(&self, key: &str) -> Result<i64> {
        self.scalar("SELECT count(*) FROM outbox_events WHERE ordering_key = $1", values![key])
            .await
    }

    pub async fn handlers(&self) -> Result<Vec<HandlerInfo>> {
        let handlers = "
            SELECT handler_id AS id, queue, service, missing_since IS NOT NULL AS missing,
                   id IN (SELECT id FROM outbox_paused) AS paused, schedule || ' ' || time_zone AS schedule,
                   (SELECT coalesce(string_agg(event_type, ',' ORDER BY event_type), '') FROM outbox_routes
                    WHERE subscription_id = s.id AND NOT dropped) AS event_type,
                   (SELECT count(DISTINCT worker_id) FROM outbox_worker_handlers
                    WHERE subscription_id = s.id AND serves) AS workers
            FROM outbox_subscriptions s WHERE NOT retired ORDER BY handler_id";
        self.read(handlers, &[]).await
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
