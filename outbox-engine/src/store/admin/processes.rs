//! The recorded processes, and how many instances each has under way.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::AdminStore;
use super::record::record;
use crate::convert::millis;
use crate::store::Result;
use crate::store::sql::{Access, Tx, json, values};

/// An open instance with no timer is idle once nothing has come for it for this long.
pub(crate) const IDLE_AFTER: Duration = Duration::from_secs(24 * 3600);

record! {
    /// A recorded process. Instances that have ended are not counted.
    #[derive(Clone, Debug, Deserialize, Serialize)]
    pub struct ProcessInfo {
        /// Its name.
        name: String => &str,
        /// Instances that have started and not ended.
        open: i64 => u64,
        /// Ids that events have come for, and that have not started.
        waiting: i64 => u64,
        /// Instances that have a dead job.
        stuck: i64 => u64,
        /// Open instances that have no timer, and have had no event for a day.
        idle: i64 => u64,
        /// Its steps, as they are written.
        #[serde(deserialize_with = "json")]
        steps: Vec<StepInfo> => &[StepInfo],
    }
}

record! {
    /// A method of a process.
    #[derive(Clone, Debug, Deserialize, Serialize)]
    pub struct StepInfo {
        /// Its attribute: `start`, `on`, `on_late`, `on_timer`, `on_dead` or `on_cancel`.
        kind: String => &str,
        /// Its name.
        method: String => &str,
        /// The type of its event, or the name of its timer. Empty for `on_cancel`.
        trigger: String => &str,
        /// For `on_dead`, the id of the handler whose dead jobs it takes.
        on_dead: Option<String> => Option<&str>,
    }
}

impl AdminStore {
    pub async fn processes(&self) -> Result<Vec<ProcessInfo>> {
        let mut tx = self.sql.begin(Access::Snapshot).await?;
        let processes = read_processes(&mut tx).await?;
        tx.commit().await?;
        Ok(processes)
    }

    /// With those that are retired, as their instances are kept.
    pub async fn process_names(&self) -> Result<Vec<String>> {
        let names = "SELECT DISTINCT process FROM outbox_subscriptions WHERE process IS NOT NULL ORDER BY 1";
        self.sql.column(names, &[]).await
    }
}

pub(super) async fn read_processes(tx: &mut Tx<'_>) -> Result<Vec<ProcessInfo>> {
    let processes = "
        SELECT process AS name, steps,
               (SELECT count(*) FROM outbox_instances
                WHERE status = 'open' AND status <> '' AND process = s.process) AS open,
               (SELECT count(*) FROM outbox_instances
                WHERE status = 'waiting' AND status <> '' AND process = s.process)
               + (SELECT count(DISTINCT instance_id) FROM outbox_instance_jobs j
                  WHERE j.process = s.process AND place IS NULL AND NOT EXISTS (
                      SELECT 1 FROM outbox_instances i WHERE i.process = j.process AND i.id = j.instance_id)) AS waiting,
               (SELECT count(DISTINCT instance_id) FROM outbox_instance_jobs
                WHERE process = s.process AND state || '' = 'dead') AS stuck,
               (SELECT count(*) FROM outbox_instances
                WHERE status = 'open' AND timers = '{}' AND status_since <= {now} - $1
                  AND updated_at <= {now} - $1 AND process || '' = s.process) AS idle
        FROM outbox_subscriptions s WHERE steps IS NOT NULL AND NOT retired ORDER BY process";
    tx.fetch(processes, values![millis(IDLE_AFTER)]).await
}
