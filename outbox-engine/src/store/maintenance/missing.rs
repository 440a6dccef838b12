//! The life of a subscription whose handler has gone: absent, missing, and then back or retired.

use super::{BATCH, Maintenance};
use crate::store::dead_letters::reopen;
use crate::store::error::Result;
use crate::store::registry;
use crate::store::sql::values;

impl Maintenance {
    pub async fn note_absent(&self, subscription: i64) -> Result<u64> {
        let note = "UPDATE outbox_subscriptions SET absent_since = {now} WHERE id = $1 AND absent_since IS NULL";
        self.sql.write(note, values![subscription]).await
    }

    /// Returns whether this worker is the first to declare the handler missing.
    pub async fn declare_missing(&self, subscription: i64) -> Result<bool> {
        let declare = "UPDATE outbox_subscriptions SET missing_since = {now}
                       WHERE id = $1 AND absent_since IS NOT NULL AND missing_since IS NULL";
        Ok(self.sql.write(declare, values![subscription]).await? > 0)
    }

    /// Makes a batch of a missing handler's jobs dead.
    pub async fn fail_missing(&self, subscription: i64) -> Result<u64> {
        let fail = "
            UPDATE outbox_jobs SET state = 'missing', needs = NULL, due_at = {now}, error = (
                SELECT 'handler ' || handler_id || ' is missing from the workers of service ' || service
                    || ': deploy it again, give its successor aliases = [\"' || handler_id
                    || '\"], or run `handlers retire ' || handler_id || '`'
                FROM outbox_subscriptions WHERE id = $1)
            WHERE id IN (SELECT id FROM outbox_jobs
                         WHERE subscription_id = $1 AND state IN ('ready', 'suspect', 'blocked', 'parked')
                         LIMIT $2 {skip_locked})
              AND EXISTS (SELECT 1 FROM outbox_subscriptions WHERE id = $1 AND missing_since IS NOT NULL)";
        self.sql.write_batch(fail, values![subscription], BATCH).await
    }

    /// Revives a batch of the jobs that died for want of a handler that is back.
    pub async fn revive_missing(&self, subscription: i64) -> Result<u64> {
        let back = "UPDATE outbox_subscriptions SET absent_since = NULL, missing_since = NULL
                    WHERE id = $1 AND absent_since IS NOT NULL";
        self.sql.write(back, values![subscription]).await?;

        let (mut tx, batch) = self.sql.begin_batch("reviving jobs", BATCH).await?;
        tx.lock_keys(&[subscription]).await?;
        let missing =
            "SELECT id FROM outbox_jobs WHERE state = 'missing' AND subscription_id = $1 LIMIT $2";
        let chunks: Vec<i64> = tx.column(missing, values![subscription, batch]).await?;
        let revived = reopen(&mut tx, &chunks).await?;
        tx.commit().await?;
        Ok(revived)
    }

    /// Returns whether this worker is the first to retire it.
    pub async fn retire(&self, subscription: i64) -> Result<bool> {
        Ok(registry::retire(&self.sql, subscription).await?.is_some())
    }
}
