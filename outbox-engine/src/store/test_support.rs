//! What only the test kit does to an outbox.

use std::time::Duration;

use outbox_core::engine_api::SIGNAL_PREFIX;
use serde::Deserialize;

use super::Store;
use super::error::Result;
use super::maintenance::FREE_KEYS;
use super::sql::{Access, Sql, json, values};
use crate::convert::millis;
use crate::queue::process::Signal;

/// Added to a failed job's wait for the rest of a test's run, so that how often it is tried does
/// not depend on the machine's speed. It is far more than any real wait.
pub(crate) const EXTRA_WAIT: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// A timer of a process that has not fired.
#[derive(Debug, Deserialize)]
pub struct PendingTimer {
    /// The row of its event.
    pub event: i64,
    /// The name of its process.
    pub process: String,
    #[serde(deserialize_with = "json")]
    signal: Signal,
    wait_ms: i64,
}

impl PendingTimer {
    /// The id of its instance.
    pub fn instance(&self) -> &str {
        &self.signal.instance
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.signal.timer.as_deref().unwrap_or_default()
    }

    /// What it was set to, to the nearest second.
    pub fn wait_seconds(&self) -> i64 {
        (self.wait_ms + 500) / 1000
    }
}

pub(crate) struct TestSupport<'s> {
    sql: &'s Sql,
}

impl<'s> TestSupport<'s> {
    pub fn of(store: &'s Store) -> Self {
        Self { sql: &store.sql }
    }

    pub async fn lift_limits(&self) -> Result<()> {
        let lift = "UPDATE outbox_subscriptions SET concurrency = NULL, rate_step_ns = NULL,
                                                    tenant_concurrency = NULL, tenant_rate_step_ns = NULL";
        self.sql.write(lift, &[]).await.map(drop)
    }

    pub async fn remove_extra_wait(&self) -> Result<()> {
        let remove = "UPDATE outbox_jobs SET due_at = due_at - $1 WHERE due_at > {now} + $1 / 2";
        self.sql.write(remove, values![millis(EXTRA_WAIT)]).await.map(drop)
    }

    /// Makes everything that waits due this much sooner.
    pub async fn bring_forward(&self, by: Duration) -> Result<()> {
        let mut tx = self.sql.begin(Access::Write).await?;
        for sql in [
            "UPDATE outbox_events SET created_at = {earlier:created_at}, available_at = {earlier:available_at}
             WHERE status = 'pending'",
            "UPDATE outbox_events SET created_at = {earlier:created_at}
             WHERE status <> 'pending' AND dedupe_ms IS NOT NULL",
            "UPDATE outbox_jobs SET due_at = CASE WHEN due_at > $1 THEN due_at - $1 ELSE 0 END",
            "UPDATE outbox_debounces SET due_at = {earlier:due_at}, deadline = {earlier:deadline}",
            "UPDATE outbox_dedupe_expiries SET expires_at = expires_at - $1",
        ] {
            tx.execute(sql, values![millis(by)]).await?;
        }
        tx.commit().await?;
        self.free_dedupe_keys().await
    }

    /// Frees every dedupe key that a worker would have freed by now.
    pub async fn free_dedupe_keys(&self) -> Result<()> {
        let expired = "SELECT event_id FROM outbox_dedupe_expiries WHERE expires_at <= {now}";
        let events: Vec<i64> = self.sql.column(expired, &[]).await?;
        if !events.is_empty() {
            self.sql.write(FREE_KEYS, values![events.as_slice()]).await?;
        }
        Ok(())
    }

    /// The timers that are set and not due, oldest first.
    pub async fn timers(&self) -> Result<Vec<PendingTimer>> {
        let timers = "SELECT id AS event, substr(event_type, length($1) + 1) AS process, payload AS signal,
                             {due_ms} - {ms:created_at} AS wait_ms
                      FROM outbox_events
                      WHERE status = 'pending' AND NOT {is_due} AND substr(event_type, 1, length($1)) = $1 ORDER BY id";
        self.sql.read(timers, values![SIGNAL_PREFIX]).await
    }

    pub async fn make_due(&self, event: i64) -> Result<()> {
        self.sql
            .write("UPDATE outbox_events SET available_at = NULL WHERE id = $1", values![event])
            .await
            .map(drop)
    }

    pub async fn dead_rows(&self) -> Result<Vec<i64>> {
        self.sql.column("SELECT id FROM outbox_events WHERE status = 'dead' ORDER BY id", &[]).await
    }

    pub async fn rows_of_type(&self, event_type: &str) -> Result<Vec<i64>> {
        self.sql
            .column(
                "SELECT id FROM outbox_events WHERE event_type = $1 ORDER BY id",
                values![event_type],
            )
            .await
    }
}
