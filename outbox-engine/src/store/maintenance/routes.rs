//! Following a deploy that changes which event types and versions a handler takes.

use super::{BATCH, Maintenance};
use crate::store::error::Result;
use crate::store::reactions;
use crate::store::sql::values;

impl Maintenance {
    /// Frees a batch of the jobs that wait for a reader of this type, up to this version.
    pub async fn unpark(&self, subscription: i64, event_type: &str, version: i64) -> Result<u64> {
        let unpark = "UPDATE outbox_jobs SET state = 'ready', needs = NULL, due_at = {now}
                      WHERE id IN (SELECT id FROM outbox_jobs
                                   WHERE state = 'parked' AND subscription_id = $1 AND needs = $2
                                     AND needs_version <= $3
                                   LIMIT $4 {skip_locked})";
        self.sql.write_batch(unpark, values![subscription, event_type, version], BATCH).await
    }

    pub async fn drop_route(&self, subscription: i64, event_type: &str) -> Result<u64> {
        let drop =
            "DELETE FROM outbox_routes WHERE subscription_id = $1 AND event_type = $2 AND dropped";
        self.sql.write(drop, values![subscription, event_type]).await
    }

    /// Makes dead a batch of the jobs that wait for a reader which will never come.
    pub async fn fail_unrouted(&self, subscription: i64, event_type: &str) -> Result<u64> {
        let fail = "UPDATE outbox_jobs
                    SET state = 'dead', needs = NULL, due_at = {now},
                        error = 'the handler no longer takes ' || $2
                    WHERE id IN (SELECT id FROM outbox_jobs
                                 WHERE state = 'parked' AND subscription_id = $1 AND needs = $2
                                 LIMIT $3 {skip_locked})";
        let (mut tx, batch) = self.sql.begin_batch("failing unrouted jobs", BATCH).await?;
        reactions::lock_their_keys(&mut tx).await?;
        let chunks = tx.execute(fail, values![subscription, event_type, batch]).await?;
        tx.commit().await?;
        Ok(chunks)
    }
}
