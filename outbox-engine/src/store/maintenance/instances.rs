//! Deleting the instances of processes that are over.

use std::time::Duration;

use super::{BATCH, Maintenance};
use crate::convert::millis;
use crate::store::error::Result;
use crate::store::sql::values;

/// Selects instances that have not been open for `$1` milliseconds, and have no job that waits or has failed.
macro_rules! over {
    ($before:literal, $after:literal) => {
        concat!(
            $before,
            "SELECT process, id FROM outbox_instances i
             WHERE status IN ('finished', 'cancelled', 'waiting') AND status <> ''
               AND process IN (SELECT process FROM outbox_subscriptions) AND status_since <= {now} - $1
               AND NOT EXISTS (SELECT 1 FROM outbox_instance_jobs j WHERE j.process = i.process AND j.instance_id = i.id)",
            $after
        )
    };
}

impl Maintenance {
    /// Deletes a batch of those that are past retention. Returns whether there were any.
    pub async fn prune_instances(&self, retention: Duration) -> Result<bool> {
        let retention = millis(retention);
        // Looking first keeps an idle pruner off SQLite's write lock.
        let any = over!("SELECT 1 WHERE EXISTS (", ")");
        if self.sql.column::<i64>(any, values![retention]).await?.is_empty() {
            return Ok(false);
        }
        let delete = over!(
            "DELETE FROM outbox_instances WHERE (process, id) IN (",
            " LIMIT $2 {skip_locked})"
        );
        Ok(self.sql.write_batch(delete, values![retention], BATCH).await? > 0)
    }
}
