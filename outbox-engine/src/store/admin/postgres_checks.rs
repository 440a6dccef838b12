//! What `doctor` asks a Postgres server about itself.

use std::time::Duration;

use serde::Deserialize;

use crate::convert::millis;
use crate::store::Result;
use crate::store::sql::Sql;
use crate::store::sql::values;

pub(crate) struct PostgresChecks<'s> {
    pub(super) sql: &'s Sql,
}

#[derive(Debug, Deserialize)]
pub(crate) struct OldTransaction {
    /// `None` for one that was prepared.
    pub pid: Option<i64>,
    pub name: String,
    pub age_ms: i64,
}

impl PostgresChecks<'_> {
    /// Postgres hides the transactions of other roles, without `pg_read_all_stats`.
    pub async fn old_transactions(&self, age: Duration) -> Result<Vec<OldTransaction>> {
        let old = "
            SELECT pid, name, {now} - {ms:began} AS age_ms FROM (
                SELECT pid, usename || ' ' || application_name AS name, xact_start AS began FROM pg_stat_activity
                WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
                UNION ALL
                SELECT NULL, gid, prepared FROM pg_prepared_xacts WHERE database = current_database()
            ) AS open WHERE {ms:began} <= {now} - $1 ORDER BY began LIMIT 10";
        self.sql.read(old, values![millis(age)]).await
    }

    /// The settings of Postgres that are off, and that the outbox relies on.
    pub async fn settings_turned_off(&self) -> Result<Vec<String>> {
        let off = "SELECT name FROM pg_settings
                   WHERE name IN ('autovacuum', 'fsync', 'synchronous_commit') AND setting = 'off'";
        self.sql.column(off, &[]).await
    }

    /// How many connections Postgres has, and how many it allows.
    pub async fn connections(&self) -> Result<(u64, u64)> {
        let used = self.sql.scalar("SELECT sum(numbackends) FROM pg_stat_database", &[]).await?;
        let max = self.sql.scalar("SELECT current_setting('max_connections')::bigint", &[]).await?;
        Ok((used, max))
    }
}
