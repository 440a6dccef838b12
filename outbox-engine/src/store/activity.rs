//! What workers report for the dashboard, since a job that is done leaves no row.

use super::error::Result;
use super::sql::{Access, Sql, values};

const KEPT_MINUTES: i64 = 25 * 60;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Activity {
    pub done: i64,
    /// Attempts, not jobs.
    pub failed: i64,
}

#[derive(Clone)]
pub(crate) struct ActivityLog {
    sql: Sql,
}

impl ActivityLog {
    pub(super) fn new(sql: Sql) -> Self {
        Self { sql }
    }

    /// Adds to this process's row for the current minute.
    pub async fn add(&self, reporter: i64, activity: Activity, lag_ms: i64) -> Result<()> {
        let mut tx = self.sql.begin(Access::Write).await?;
        let add = "
            INSERT INTO outbox_activity AS old (minute, reporter, done, failed, lag_ms)
            VALUES ({now} / 60000, $1, $2, $3, $4) ON CONFLICT (minute, reporter) DO UPDATE
            SET done = old.done + $2, failed = old.failed + $3,
                lag_ms = CASE WHEN old.lag_ms > $4 THEN old.lag_ms ELSE $4 END";
        tx.execute(add, values![reporter, activity.done, activity.failed, lag_ms]).await?;
        let forget = "DELETE FROM outbox_activity WHERE (minute, reporter) IN (
                          SELECT minute, reporter FROM outbox_activity WHERE minute < {now} / 60000 - $1
                          LIMIT 1000 {skip_locked})";
        tx.execute(forget, values![KEPT_MINUTES]).await?;
        tx.commit().await
    }

    /// Notes that a subscription's handler has published an event of this type.
    pub async fn note_emission(&self, subscription: i64, event_type: &str) -> Result<()> {
        let note = "INSERT INTO outbox_emissions (subscription_id, event_type, seen_at) VALUES ($1, $2, {now})
                    ON CONFLICT (subscription_id, event_type) DO UPDATE SET seen_at = {now}";
        self.sql.write(note, values![subscription, event_type]).await.map(drop)
    }
}
