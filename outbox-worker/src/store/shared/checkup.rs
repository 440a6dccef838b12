//! What a diagnosis needs besides the overview.

use std::time::Duration;

use outbox_core::__private::{EventId, JobId};
use serde::Deserialize;

use crate::store::sql::{flag, values};
use crate::store::{Result, Store, millis};

/// A key whose first job has failed, with others behind it.
#[derive(Debug, Deserialize)]
pub(crate) struct BlockedKey {
    pub handler_id: String,
    pub key: String,
    #[serde(deserialize_with = "flag")]
    pub dead: bool,
    pub behind: i64,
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

#[derive(Debug, Deserialize)]
pub(crate) struct OldTransaction {
    /// `None` for one that was prepared.
    pub pid: Option<i64>,
    pub name: String,
    pub age_ms: i64,
}

impl Store {
    pub async fn blocked_keys(&self, most: i64) -> Result<Vec<BlockedKey>> {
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
        self.read(blocked, values![most]).await
    }

    /// SQLite does not tell of them. Postgres hides those of other roles, without `pg_read_all_stats`.
    pub async fn old_transactions(&self, age: Duration) -> Result<Vec<OldTransaction>> {
        let old = "
            SELECT pid, name, {now} - {ms:began} AS age_ms FROM (
                SELECT pid, usename || ' ' || application_name AS name, xact_start AS began FROM pg_stat_activity
                WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
                UNION ALL
                SELECT NULL, gid, prepared FROM pg_prepared_xacts WHERE database = current_database()
            ) AS open WHERE {ms:began} <= {now} - $1 ORDER BY began LIMIT 10";
        if self.is_embedded() { Ok(Vec::new()) } else { self.read(old, values![millis(age)]).await }
    }

    /// The settings of Postgres that are off, and that the outbox relies on.
    pub async fn settings_turned_off(&self) -> Result<Vec<String>> {
        let off = "SELECT name FROM pg_settings
                   WHERE name IN ('autovacuum', 'fsync', 'synchronous_commit') AND setting = 'off'";
        if self.is_embedded() { Ok(Vec::new()) } else { self.column(off, &[]).await }
    }

    /// How many connections Postgres has, and how many it allows.
    pub async fn connections(&self) -> Result<Option<(i64, i64)>> {
        if self.is_embedded() {
            return Ok(None);
        }
        let used = self.scalar("SELECT sum(numbackends) FROM pg_stat_database", &[]).await?;
        let most = self.scalar("SELECT current_setting('max_connections')::bigint", &[]).await?;
        Ok(Some((used, most)))
    }
}
