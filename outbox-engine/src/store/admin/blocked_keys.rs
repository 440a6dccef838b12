//! Ordering keys that a failed job holds up.

use outbox_core::engine_api::{EventId, JobId};
use serde::Deserialize;

use super::AdminStore;
use crate::store::Result;
use crate::store::sql::{flag, values};

/// A key whose first job has failed, with others behind it.
#[derive(Debug, Deserialize)]
pub(crate) struct BlockedKey {
    pub handler_id: String,
    pub key: String,
    #[serde(deserialize_with = "flag")]
    pub dead: bool,
    pub behind: u64,
    row: i64,
    nonce: i64,
    job_name: String,
}

impl BlockedKey {
    pub fn first_job(&self) -> JobId {
        JobId {
            event: EventId { row: self.row, nonce: self.nonce },
            handler: self.job_name.clone(),
        }
    }
}

impl AdminStore {
    pub async fn blocked_keys(&self, limit: i64) -> Result<Vec<BlockedKey>> {
        let blocked = "
            SELECT handler_id, job_name, j.ordering_key AS key, state = 'dead' AS dead, e.id AS \"row\", nonce,
                   (SELECT CAST(sum(size) AS bigint) FROM outbox_jobs
                    WHERE ordering_key = j.ordering_key AND subscription_id = j.subscription_id AND id > j.id) AS behind
            FROM (SELECT id, subscription_id, ordering_key, state, events FROM outbox_jobs head
                  WHERE (state = 'dead' OR state = 'ready' AND attempts > 0) AND ordering_key IS NOT NULL
                    AND EXISTS (SELECT 1 FROM outbox_jobs WHERE ordering_key = head.ordering_key
                                AND subscription_id = head.subscription_id AND id > head.id)
                  ORDER BY state LIMIT $1) AS j
            JOIN outbox_subscriptions s ON s.id = j.subscription_id
            JOIN outbox_events e ON e.id = (SELECT value FROM {each:j.events} AS member WHERE member.key = 0)
            ORDER BY state, j.id";
        self.sql.read(blocked, values![limit]).await
    }
}
