//! Maintenance that any worker may do, and several may do at once.

mod dedupe_keys;
mod events;
mod held;
mod held_handlers;
mod instances;
mod missing;
mod routes;
mod turns;

use std::time::Duration;

use serde::Deserialize;

#[cfg(feature = "testing")]
pub(super) use dedupe_keys::FREE_KEYS;
pub(crate) use held::Released;
pub(crate) use turns::TurnCheck;

use super::dead_letters::HANDLER_IS_LATE_BY;
use super::error::Result;
use super::sql::{Sql, values};
use crate::convert::millis;
use crate::queue::PROTOCOL;
use crate::queue::chunk::WorkerId;

/// Rows changed by one transaction, so that none holds its locks for long.
pub(super) const BATCH: i64 = 1000;
/// A batch of events to delete ends once their payloads reach this size.
pub(super) const BATCH_BYTES: i64 = 16 << 20;
/// A subscription whose handler has been missing for this long is retired.
const MISSING_FOR_GOOD: Duration = Duration::from_secs(7 * 24 * 3600);

/// Something that needs doing. `id` is a subscription's, unless it says otherwise.
#[derive(Debug, Deserialize)]
#[serde(tag = "task", rename_all = "lowercase")]
pub(crate) enum Task {
    /// A worker has not renewed its lease.
    Overdue {
        id: WorkerId,
        #[serde(rename = "number")]
        lease_ms: i64,
    },
    /// Jobs are owned by a worker that has no lease.
    Orphans,
    /// A subscription has jobs that were in several crashes.
    Suspects {
        id: i64,
        #[serde(rename = "number")]
        fewest_crashes: i64,
    },
    /// No live worker has the handler, and nobody has noted that yet.
    Absent(Unattended),
    /// It has been absent for the whole grace.
    Missing(Unattended),
    /// It has been missing for seven days.
    Abandoned(Unattended),
    /// It was absent, and this worker has it.
    Returned { id: i64 },
    /// It has waited for the workers of an older protocol, and none is left.
    Held { id: i64 },
    /// The same, where the handler is held and not its routes.
    #[serde(rename = "held handler")]
    HeldHandler { id: i64 },
    /// Jobs wait for a worker that takes their event's type and version, as this one does.
    Parked {
        id: i64,
        #[serde(rename = "number")]
        version: i64,
        #[serde(rename = "name")]
        event_type: String,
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
    /// The life of some dedupe keys has ended.
    Expired,
    /// Events that died as unhandled have a handler now.
    Revivable {
        #[serde(rename = "name")]
        event_type: String,
        #[serde(rename = "number")]
        since: i64,
    },
}

/// A subscription of this worker's service whose handler no live worker has.
#[derive(Debug, Deserialize)]
pub(crate) struct Unattended {
    pub id: i64,
    pub handler_id: String,
    #[serde(rename = "name")]
    pub queue: String,
}

/// Who looks for tasks, and for which.
pub(crate) struct Search<'s> {
    pub worker: WorkerId,
    pub service: &'s str,
    pub missing_grace: Duration,
    /// Looking for orphans can be costly.
    pub with_orphans: bool,
}

/// Where to look for tasks.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Area {
    /// The next three, in one read.
    Usual,
    Leases,
    Handlers,
    Events,
    /// Only a worker that has patterns finds any here.
    Patterns,
}

#[derive(Clone)]
pub(crate) struct Maintenance {
    sql: Sql,
}

impl Maintenance {
    pub(super) fn new(sql: Sql) -> Self {
        Self { sql }
    }

    /// It only reads, so an idle worker writes nothing.
    pub async fn tasks(&self, search: &Search<'_>, area: Area) -> Result<Vec<Task>> {
        let Search { worker, service, missing_grace, with_orphans } = *search;
        let [grace, for_good, late_by] =
            [missing_grace, MISSING_FOR_GOOD, HANDLER_IS_LATE_BY].map(millis);
        let sql = match area {
            Area::Usual => concat!(
                include_str!("tasks/handlers.sql"),
                "UNION ALL\n",
                include_str!("tasks/leases.sql"),
                "UNION ALL\n",
                include_str!("tasks/events.sql")
            ),
            Area::Leases => include_str!("tasks/leases.sql"),
            Area::Handlers => include_str!("tasks/handlers.sql"),
            Area::Events => include_str!("tasks/events.sql"),
            Area::Patterns => {
                let sql = include_str!("tasks/patterns.sql");
                return self.sql.read(sql, values![worker, late_by]).await;
            }
        };
        let values = values![worker, service, grace, for_good, late_by, with_orphans, PROTOCOL];
        self.sql.read(sql, values).await
    }
}
