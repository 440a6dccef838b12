//! Handlers whose every attempt fails.

use std::time::Duration;

use serde::Deserialize;

use super::AdminStore;
use crate::convert::millis;
use crate::store::Result;
use crate::store::sql::values;

/// The attempts that a handler has failed since its last success.
#[derive(Debug, Deserialize)]
pub(crate) struct FailureStreak {
    pub handler_id: String,
    pub failures: u64,
    pub first_ms_ago: i64,
    pub last_ms_ago: i64,
    /// That of the job which is retried last, or else of the one that died last.
    pub error: Option<String>,
}

impl AdminStore {
    /// The streaks of at least this many failures, of which the last was within this time.
    pub async fn failure_streaks(
        &self,
        failures: u64,
        within: Duration,
    ) -> Result<Vec<FailureStreak>> {
        let streaks = "
            SELECT handler_id, failures, {now} - began_at AS first_ms_ago, {now} - reported_at AS last_ms_ago,
                   coalesce((SELECT error FROM outbox_jobs WHERE state = 'ready' AND subscription_id = s.id
                             ORDER BY due_at DESC LIMIT 1),
                            (SELECT error FROM outbox_jobs WHERE state = 'dead' AND subscription_id = s.id
                             ORDER BY due_at DESC LIMIT 1)) AS error
            FROM outbox_streaks JOIN outbox_subscriptions s ON s.id = outbox_streaks.subscription_id
            WHERE failures >= $1 AND reported_at >= {now} - $2 AND NOT retired ORDER BY handler_id";
        self.sql.read(streaks, values![failures.cast_signed(), millis(within)]).await
    }
}
