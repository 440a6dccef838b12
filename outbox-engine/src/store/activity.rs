//! What workers report for the dashboard and `doctor`, since a job that is done leaves no row.

use super::error::Result;
use super::sql::{Access, Sql, values};

const KEPT_MINUTES: i64 = 25 * 60;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Activity {
    pub done: i64,
    /// Attempts, not jobs.
    pub failed: i64,
}

/// One handler's work in this process, as the columns of `outbox_handler_activity`.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub(crate) struct Workload {
    pub done: i64,
    pub failed: i64,
    pub calls: i64,
    pub run_us: i64,
    pub claimed: i64,
    pub wait_ms: i64,
    pub max_wait_ms: i64,
}

impl Workload {
    pub fn note_claim(&mut self, jobs: i64, wait_ms: i64) {
        self.claimed += jobs;
        self.wait_ms = self.wait_ms.saturating_add(wait_ms.saturating_mul(jobs));
        self.max_wait_ms = self.max_wait_ms.max(wait_ms);
    }

    /// Takes out what has been reported.
    pub fn deduct(&mut self, reported: Self) {
        self.done -= reported.done;
        self.failed -= reported.failed;
        self.calls -= reported.calls;
        self.run_us -= reported.run_us;
        self.claimed -= reported.claimed;
        self.wait_ms -= reported.wait_ms;
        // A longer wait has come since, and is still to be reported.
        if self.max_wait_ms == reported.max_wait_ms {
            self.max_wait_ms = 0;
        }
    }
}

/// One handler's attempts in this process.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Streak {
    successes: u64,
    /// Since the last success.
    failures: u64,
}

impl Streak {
    pub fn note_success(&mut self) {
        *self = Self { successes: self.successes + 1, failures: 0 };
    }

    pub fn note_failure(&mut self) {
        self.failures += 1;
    }

    /// What has happened since it was `before`.
    pub fn since(self, before: Self) -> Self {
        let successes = self.successes - before.successes;
        Self {
            successes,
            failures: self.failures - if successes > 0 { 0 } else { before.failures },
        }
    }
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

    /// Adds to each subscription's row for the current minute.
    pub async fn add_workloads(&self, news: &[(i64, Workload)]) -> Result<()> {
        let add = "
            INSERT INTO outbox_handler_activity AS old
                (minute, subscription_id, done, failed, calls, run_us, claimed, wait_ms, max_wait_ms)
            SELECT {now} / 60000, CAST(value ->> 0 AS bigint), CAST(value -> 1 ->> 'done' AS bigint),
                   CAST(value -> 1 ->> 'failed' AS bigint), CAST(value -> 1 ->> 'calls' AS bigint),
                   CAST(value -> 1 ->> 'run_us' AS bigint), CAST(value -> 1 ->> 'claimed' AS bigint),
                   CAST(value -> 1 ->> 'wait_ms' AS bigint), CAST(value -> 1 ->> 'max_wait_ms' AS bigint)
            FROM {json_rows:$1} WHERE TRUE ORDER BY 2
            ON CONFLICT (minute, subscription_id) DO UPDATE
            SET done = old.done + excluded.done, failed = old.failed + excluded.failed,
                calls = old.calls + excluded.calls, run_us = old.run_us + excluded.run_us,
                claimed = old.claimed + excluded.claimed, wait_ms = old.wait_ms + excluded.wait_ms,
                max_wait_ms = CASE WHEN old.max_wait_ms > excluded.max_wait_ms THEN old.max_wait_ms
                                   ELSE excluded.max_wait_ms END";
        let forget = "DELETE FROM outbox_handler_activity WHERE (minute, subscription_id) IN (
                          SELECT minute, subscription_id FROM outbox_handler_activity
                          WHERE minute < {now} / 60000 - $1 LIMIT 1000 {skip_locked})";
        let mut tx = self.sql.begin(Access::Write).await?;
        tx.execute(add, values![serde_json::to_string(news)?.as_str()]).await?;
        tx.execute(forget, values![KEPT_MINUTES]).await?;
        tx.commit().await
    }

    /// Adds what is new to each subscription's streak of failures. A success in any worker ends it.
    pub async fn add_streaks(&self, news: &[(i64, Streak)]) -> Result<()> {
        let rows = news.iter().map(|(id, new)| (id, new.failures, new.successes > 0));
        let rows = serde_json::to_string(&rows.collect::<Vec<_>>())?;
        // All workers lock the rows in one order.
        let add = "
            INSERT INTO outbox_streaks AS old (subscription_id, failures, restarted, began_at, reported_at)
            SELECT CAST(value ->> 0 AS bigint), CAST(value ->> 1 AS bigint), CAST(value ->> 2 AS boolean),
                   {now}, {now}
            FROM {json_rows:$1} WHERE TRUE ORDER BY 1
            ON CONFLICT (subscription_id) DO UPDATE
            SET failures = excluded.failures + CASE WHEN excluded.restarted THEN 0 ELSE old.failures END,
                began_at = CASE WHEN excluded.restarted OR old.failures = 0 THEN {now} ELSE old.began_at END,
                restarted = excluded.restarted, reported_at = {now}";
        self.sql.write(add, values![rows.as_str()]).await.map(drop)
    }

    /// Notes that a subscription's handler has published an event of this type.
    pub async fn note_emission(&self, subscription: i64, event_type: &str) -> Result<()> {
        let note = "INSERT INTO outbox_emissions (subscription_id, event_type, seen_at) VALUES ($1, $2, {now})
                    ON CONFLICT (subscription_id, event_type) DO UPDATE SET seen_at = {now}";
        self.sql.write(note, values![subscription, event_type]).await.map(drop)
    }
}
