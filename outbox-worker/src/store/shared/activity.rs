//! What workers report for the dashboard, since a job that is done leaves no row.

use std::time::Duration;

use serde::Deserialize;

use super::census::{DEAD_EVENTS, count, relay_lag_ms};
use crate::store::sql::{Access, values};
use crate::store::{Result, Store, millis};

const KEPT_MINUTES: i64 = 25 * 60;
/// A handler that has not published a type for this long is taken to have stopped.
const EMISSIONS_KEPT: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
pub(crate) struct Activity {
    pub done: i64,
    /// Attempts, not jobs.
    pub failed: i64,
    pub lag_ms: i64,
}

#[derive(Deserialize)]
pub(crate) struct Minute {
    /// 0 is the current one.
    pub minutes_ago: i64,
    #[serde(flatten)]
    pub activity: Activity,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Emission {
    pub subscription: i64,
    pub event_type: String,
}

impl Store {
    /// How long the first pending event has been due, in milliseconds, and how many are dead.
    pub async fn relay_state(&self) -> Result<(i64, i64)> {
        let mut tx = self.begin(Access::Read).await?;
        let state = (relay_lag_ms(&mut tx).await?, count(&mut tx, DEAD_EVENTS).await?);
        tx.commit().await?;
        Ok(state)
    }

    pub async fn report_activity(&self, reporter: i64, activity: Activity) -> Result<()> {
        let mut tx = self.begin(Access::Write).await?;
        let add = "
            INSERT INTO outbox_activity AS old (minute, reporter, done, failed, lag_ms)
            VALUES ({now} / 60000, $1, $2, $3, $4) ON CONFLICT (minute, reporter) DO UPDATE
            SET done = old.done + $2, failed = old.failed + $3,
                lag_ms = CASE WHEN old.lag_ms > $4 THEN old.lag_ms ELSE $4 END";
        tx.execute(add, values![reporter, activity.done, activity.failed, activity.lag_ms]).await?;
        let forget = "DELETE FROM outbox_activity WHERE (minute, reporter) IN (
                          SELECT minute, reporter FROM outbox_activity WHERE minute < {now} / 60000 - $1
                          LIMIT 1000 {skip_locked})";
        tx.execute(forget, values![KEPT_MINUTES]).await?;
        tx.commit().await
    }

    /// Those of the last so many minutes in which anything happened.
    pub async fn activity(&self, minutes: i64) -> Result<Vec<Minute>> {
        let activity = "
            SELECT {now} / 60000 - minute AS minutes_ago, CAST(sum(done) AS bigint) AS done,
                   CAST(sum(failed) AS bigint) AS failed, max(lag_ms) AS lag_ms
            FROM outbox_activity WHERE minute > {now} / 60000 - $1 GROUP BY minute";
        self.read(activity, values![minutes]).await
    }

    pub async fn report_emission(&self, subscription: i64, event_type: &str) -> Result<()> {
        let note = "INSERT INTO outbox_emissions (subscription_id, event_type, seen_at) VALUES ($1, $2, {now})
                    ON CONFLICT (subscription_id, event_type) DO UPDATE SET seen_at = {now}";
        self.write(note, values![subscription, event_type]).await.map(drop)
    }

    pub async fn emissions(&self) -> Result<Vec<Emission>> {
        let recent = "SELECT subscription_id AS subscription, event_type FROM outbox_emissions
                      WHERE seen_at > {now} - $1 ORDER BY event_type";
        self.read(recent, values![millis(EMISSIONS_KEPT)]).await
    }
}
