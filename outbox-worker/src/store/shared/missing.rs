//! The life of a subscription whose handler has gone: absent, missing, and then back or retired.

use super::BATCH;
use crate::store::sql::{Access, Tx, values};
use crate::store::{CRASHES_TO_SUSPECT, Result, Store};

impl Store {
    pub async fn note_absent(&self, subscription: i64) -> Result<u64> {
        let note = "UPDATE outbox_subscriptions SET absent_since = {now} WHERE id = $1 AND absent_since IS NULL";
        self.write(note, values![subscription]).await
    }

    /// Returns the handler's id to the one worker that is first to declare it missing.
    pub async fn declare_missing(&self, subscription: i64) -> Result<Option<String>> {
        let declare = "UPDATE outbox_subscriptions SET missing_since = {now}
                       WHERE id = $1 AND absent_since IS NOT NULL AND missing_since IS NULL
                       RETURNING handler_id";
        let mut tx = self.begin(Access::Write).await?;
        let handler = tx.column(declare, values![subscription]).await?.pop();
        tx.commit().await?;
        Ok(handler)
    }

    /// Makes a batch of a missing handler's jobs dead.
    pub async fn bury_missing(&self, subscription: i64) -> Result<u64> {
        let bury = "
            UPDATE outbox_jobs SET state = 'missing', needs = NULL, due_at = {now}, error = (
                SELECT 'handler ' || handler_id || ' is missing from the workers of service ' || service
                    || ': deploy it again, give its successor aliases = [\"' || handler_id
                    || '\"], or run `handlers retire ' || handler_id || '`'
                FROM outbox_subscriptions WHERE id = $1)
            WHERE id IN (SELECT id FROM outbox_jobs
                         WHERE subscription_id = $1 AND state IN ('ready', 'suspect', 'blocked', 'parked')
                         LIMIT $2 {skip_locked})
              AND EXISTS (SELECT 1 FROM outbox_subscriptions WHERE id = $1 AND missing_since IS NOT NULL)";
        self.write(bury, values![subscription, BATCH]).await
    }

    /// Revives a batch of the jobs that died for want of a handler that is back.
    pub async fn revive_missing(&self, subscription: i64) -> Result<u64> {
        let mut tx = self.begin(Access::Write).await?;
        let back = "UPDATE outbox_subscriptions SET absent_since = NULL, missing_since = NULL
                    WHERE id = $1 AND absent_since IS NOT NULL";
        tx.execute(back, values![subscription]).await?;
        tx.commit().await?;

        let mut tx = self.begin(Access::Write).await?;
        tx.execute("SELECT {lock:order}", &[]).await?;
        let buried =
            "SELECT id FROM outbox_jobs WHERE state = 'missing' AND subscription_id = $1 LIMIT $2";
        let runs: Vec<i64> = tx.column(buried, values![subscription, BATCH]).await?;
        let revived = reopen(&mut tx, &runs).await?;
        tx.commit().await?;
        Ok(revived)
    }
}

/// Puts dead runs back in line, each in its old place within its key. Needs the order lock.
pub(in crate::store) async fn reopen(tx: &mut Tx<'_>, runs: &[i64]) -> Result<u64> {
    let reopen = "
        UPDATE outbox_jobs SET due_at = {now}, offered_at = NULL, error = NULL, state = CASE
            WHEN id > (SELECT id FROM outbox_jobs head
                       WHERE head.ordering_key = outbox_jobs.ordering_key
                         AND head.subscription_id BETWEEN outbox_jobs.subscription_id AND outbox_jobs.subscription_id
                       ORDER BY subscription_id, id LIMIT 1) THEN 'blocked'
            WHEN crashes >= $2 THEN 'suspect' ELSE 'ready' END
        WHERE id IN (SELECT value FROM {each:$1}) AND state || '' IN ('dead', 'missing')";
    tx.execute(reopen, values![runs, CRASHES_TO_SUSPECT]).await
}
