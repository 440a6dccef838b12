//! Finding what needs upkeep, and the chores that concern events.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

use super::BATCH;
use crate::store::model::to_usize;
use crate::store::sql::{Access, values};
use crate::store::{Result, Store, WorkerId, millis};

/// A subscription whose handler has been missing for this long is retired.
const MISSING_FOR_GOOD: Duration = Duration::from_secs(7 * 24 * 3600);
/// An unhandled event is revived if a handler appears within this time.
pub(in crate::store) const HANDLER_IS_LATE_BY: Duration = Duration::from_secs(3600);

/// Makes dead events pending again.
pub(in crate::store) const REVIVE: &str = "
    UPDATE outbox_events
    SET status = 'pending', available_at = {timestamp}, processed_at = NULL, last_error = NULL
    WHERE id IN (SELECT value FROM {each:$1}) AND status || '' = 'dead'";

#[derive(Debug, Deserialize)]
#[serde(tag = "chore", rename_all = "lowercase")]
pub(crate) enum Chore {
    /// A worker has not renewed its lease.
    Overdue {
        id: WorkerId,
        #[serde(rename = "number")]
        lease_ms: i64,
    },
    /// Jobs are held by a worker that has no lease.
    Orphans,
    /// A subscription has jobs that were in several crashes.
    Suspects {
        id: i64,
        #[serde(rename = "number")]
        fewest_crashes: i64,
    },
    /// No live worker has the handler, and nobody has noted that yet.
    Absent {
        id: i64,
        #[serde(rename = "name")]
        queue: String,
    },
    /// It has been absent for the whole grace.
    Missing {
        id: i64,
        #[serde(rename = "name")]
        queue: String,
    },
    /// It has been missing for seven days.
    Abandoned {
        id: i64,
        #[serde(rename = "name")]
        queue: String,
    },
    /// It was absent, and this worker has it.
    Returned { id: i64 },
    /// Jobs wait for a worker that takes their event's type and version, as this one does.
    Parked {
        id: i64,
        #[serde(rename = "number")]
        version: i64,
        #[serde(rename = "name")]
        needs: String,
    },
    /// Neither the last record nor a live worker has the handler take this event type.
    Dropped {
        id: i64,
        #[serde(rename = "name")]
        event_type: String,
    },
    /// Jobs wait for an event type that was dropped.
    Unrouted {
        id: i64,
        #[serde(rename = "name")]
        event_type: String,
    },
    /// Events that were parked as unhandled have a handler now.
    Revivable {
        #[serde(rename = "name")]
        event_type: String,
        #[serde(rename = "number")]
        since: i64,
    },
}

impl Store {
    pub async fn chores(
        &self,
        worker: WorkerId,
        service: &str,
        grace: Duration,
        with_orphans: bool,
    ) -> Result<Vec<Chore>> {
        let limits = [grace, MISSING_FOR_GOOD, HANDLER_IS_LATE_BY].map(millis);
        self.read(
            include_str!("chores.sql"),
            values![worker, service, limits[0], limits[1], limits[2], with_orphans],
        )
        .await
    }

    /// Revives the oldest batch of the events that were parked, each type since its time. They join
    /// the order at its end, and all types go together, as one handler may keep an order across them.
    pub async fn revive_events(&self, types: &BTreeMap<String, i64>) -> Result<u64> {
        #[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
        struct Parked {
            at: i64,
            id: i64,
        }
        let mut tx = self.begin(Access::Write).await?;
        tx.execute("SELECT {lock:order}", &[]).await?;
        let mut oldest: Vec<Parked> = Vec::new();
        for (event_type, &since) in types {
            let parked = "SELECT {ms:processed_at} AS at, id FROM outbox_events
                          WHERE status = 'dead' AND event_type = $1 AND processed_at >= {timestamp:$2}
                          ORDER BY processed_at, id LIMIT $3";
            oldest.extend(tx.fetch(parked, values![event_type.as_str(), since, BATCH]).await?);
        }
        oldest.sort_unstable();
        let rows: Vec<i64> = oldest.iter().take(to_usize(BATCH)).map(|event| event.id).collect();
        let revived = tx.execute(REVIVE, values![rows.as_slice()]).await?;
        tx.commit().await?;
        Ok(revived)
    }

    pub async fn unpark(&self, subscription: i64, needs: &str, version: i64) -> Result<u64> {
        let unpark = "UPDATE outbox_jobs SET state = 'ready', needs = NULL, due_at = {now}
                      WHERE id IN (SELECT id FROM outbox_jobs
                                   WHERE state = 'parked' AND subscription_id = $1 AND needs = $2
                                     AND needs_version <= $3
                                   LIMIT $4 {skip_locked})";
        self.write(unpark, values![subscription, needs, version, BATCH]).await
    }

    pub async fn drop_route(&self, subscription: i64, event_type: &str) -> Result<u64> {
        let drop =
            "DELETE FROM outbox_routes WHERE subscription_id = $1 AND event_type = $2 AND dropped";
        self.write(drop, values![subscription, event_type]).await
    }

    pub async fn bury_unrouted(&self, subscription: i64, event_type: &str) -> Result<u64> {
        let bury = "UPDATE outbox_jobs
                    SET state = 'dead', needs = NULL, due_at = {now},
                        error = 'the handler no longer takes ' || $2
                    WHERE id IN (SELECT id FROM outbox_jobs
                                 WHERE state = 'parked' AND subscription_id = $1 AND needs = $2
                                 LIMIT $3 {skip_locked})";
        self.write(bury, values![subscription, event_type, BATCH]).await
    }
}
