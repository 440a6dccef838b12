//! Reads what workers report of their work, since a job that is done leaves no row.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::AdminStore;
use super::record::record;
use crate::convert::millis;
use crate::store::Result;
use crate::store::sql::values;

/// A handler that has not published a type for this long is taken to have stopped.
const MAX_EMISSION_AGE: Duration = Duration::from_secs(30 * 24 * 3600);

record! {
    /// What all workers did in one minute.
    #[derive(Clone, Debug, Deserialize, Serialize)]
    pub struct ActivityMinute {
        /// Which minute it is: 0 is the current one.
        minutes_ago: i64 => u64,
        /// Jobs that succeeded.
        done: i64 => u64,
        /// Attempts that failed.
        failed: i64 => u64,
        /// The longest wait of a due event or job.
        #[serde(rename = "lag_ms")]
        lag: i64 => Duration,
    }
}

record! {
    /// A type of event that a handler was seen to publish.
    #[derive(Clone, Debug, Deserialize, Serialize)]
    pub struct Emission {
        /// The handler that published it.
        handler_id: String => &str,
        /// The type of the published event.
        event_type: String => &str,
    }
}

impl AdminStore {
    /// Those of the last so many minutes in which anything happened.
    pub async fn activity(&self, minutes: i64) -> Result<Vec<ActivityMinute>> {
        let activity = "
            SELECT {now} / 60000 - minute AS minutes_ago, CAST(sum(done) AS bigint) AS done,
                   CAST(sum(failed) AS bigint) AS failed, max(lag_ms) AS lag_ms
            FROM outbox_activity WHERE minute > {now} / 60000 - $1 GROUP BY minute";
        self.sql.read(activity, values![minutes]).await
    }

    pub async fn emissions(&self) -> Result<Vec<Emission>> {
        let recent = "SELECT handler_id, event_type
                      FROM outbox_emissions JOIN outbox_subscriptions s ON s.id = subscription_id
                      WHERE seen_at > {now} - $1 AND successor_id IS NULL ORDER BY event_type";
        self.sql.read(recent, values![millis(MAX_EMISSION_AGE)]).await
    }
}
