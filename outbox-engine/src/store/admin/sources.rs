//! The sources that workers have reported on.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::record::record;
use crate::convert::millis;
use crate::store::Result;
use crate::store::inbox::FORGET_AFTER;
use crate::store::sql::{Tx, flag, values};

record! {
    /// A source, such as a Kafka topic, that a worker has had within the last day.
    #[derive(Clone, Debug, Deserialize, Serialize)]
    pub struct SourceInfo {
        /// Its name, such as `kafka/orders`.
        name: String => &str,
        /// The service whose workers have it.
        service: String => &str,
        /// Whether a live worker has it.
        #[serde(rename = "live", deserialize_with = "flag")]
        is_live: bool => bool,
        /// How many messages waited in the other system a few seconds ago, if a live worker can tell.
        lag: Option<u64> => Option<u64>,
        /// How long ago a worker last stored a message, or found none waiting.
        #[serde(rename = "since_progress_ms")]
        since_progress: i64 => Duration,
    }
}

pub(super) async fn read_sources(tx: &mut Tx<'_>) -> Result<Vec<SourceInfo>> {
    let sources = "
        SELECT name, service, expires_at >= {now} AS live, CASE WHEN expires_at >= {now} THEN lag END AS lag,
               {now} - moved_at AS since_progress_ms
        FROM outbox_sources WHERE expires_at >= {now} - $1 ORDER BY name, service";
    tx.fetch(sources, values![millis(FORGET_AFTER)]).await
}
