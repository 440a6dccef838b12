//! What only the test kit does to an outbox.

use std::time::Duration;

use crate::store::sql::{Access, values};
use crate::store::{Result, Store, millis};

/// Added to a failed job's wait for the rest of a test's run, so that how often it is tried does
/// not depend on the machine's speed. It is far more than any real wait.
pub(crate) const HELD_BACK: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

impl Store {
    pub async fn lift_limits(&self) -> Result<()> {
        let lift = "UPDATE outbox_subscriptions SET concurrency = NULL, rate_step_ns = NULL";
        self.write(lift, &[]).await.map(drop)
    }

    pub async fn release_held_back(&self) -> Result<()> {
        let release = "UPDATE outbox_jobs SET due_at = due_at - $1 WHERE due_at > {now} + $1 / 2";
        self.write(release, values![millis(HELD_BACK)]).await.map(drop)
    }

    /// Makes everything that waits due this much sooner.
    pub async fn bring_forward(&self, by: Duration) -> Result<()> {
        let mut tx = self.begin(Access::Write).await?;
        for sql in [
            "UPDATE outbox_events SET created_at = {earlier:created_at}, available_at = {earlier:available_at}
             WHERE status = 'pending'",
            "UPDATE outbox_jobs SET due_at = CASE WHEN due_at > $1 THEN due_at - $1 ELSE 0 END",
        ] {
            tx.execute(sql, values![millis(by)]).await?;
        }
        tx.commit().await
    }

    pub async fn rows_of_type(&self, event_type: &str) -> Result<Vec<i64>> {
        self.column("SELECT id FROM outbox_events WHERE event_type = $1", values![event_type]).await
    }
}
