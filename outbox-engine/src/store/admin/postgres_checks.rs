//! What `doctor` asks a Postgres server about itself.

use std::fmt;
use std::time::Duration;

use serde::Deserialize;

use crate::convert::millis;
use crate::store::Result;
use crate::store::sql::{Sql, flag, values};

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

/// A transaction that holds up the outbox's statements.
#[derive(Debug, Deserialize)]
pub(crate) struct LockHolder {
    /// Tells it from the next one of its session.
    pub transaction: String,
    /// `None` for one that was prepared.
    pub pid: Option<i64>,
    pub name: String,
    /// Completes "it holds …".
    pub what: String,
    #[serde(deserialize_with = "flag")]
    pub has_table: bool,
    /// It is running a statement, as far as this role can see.
    #[serde(deserialize_with = "flag")]
    pub is_busy: bool,
    /// Some table of the outbox cannot even be read.
    #[serde(deserialize_with = "flag")]
    pub stops_reads: bool,
}

/// A sequence whose next id is not above those in use.
#[derive(Debug, Deserialize)]
pub(crate) struct SequenceBehind {
    name: String,
    next_id: i64,
    highest_id: i64,
    /// The statement that mends it.
    pub remedy: String,
}

impl fmt::Display for SequenceBehind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, next_id, highest_id, .. } = self;
        write!(
            formatter,
            "the sequence {name} is behind: its next id is {next_id} and {highest_id} is in use, so new \
             rows are refused, dropped or out of order"
        )
    }
}

/// Where the search path leads.
#[derive(Debug, Deserialize)]
pub(crate) struct Location {
    /// The schema of the outbox that is used.
    pub schema: String,
    /// The first schema that the search path names, as it is written there.
    pub first: String,
    #[serde(deserialize_with = "flag")]
    pub is_first: bool,
}

impl PostgresChecks<'_> {
    pub async fn lock_holders(&self) -> Result<Vec<LockHolder>> {
        self.sql.read(include_str!("lock_holders.sql"), &[]).await
    }

    pub async fn sequences_behind(&self) -> Result<Vec<SequenceBehind>> {
        self.sql.read("SELECT * FROM outbox_sequences_behind()", &[]).await
    }

    /// The first schema may not exist, or be closed to this role. `"$user"` counts only if it is usable.
    pub async fn location(&self) -> Result<Location> {
        let location = r#"
            SELECT nspname::text AS schema, coalesce(first, quote_ident(current_schema())) AS first,
                   nspname = current_schema() AND (first IS NULL OR nspname = current_user
                       OR nspname IN (lower(first), replace(btrim(first, '"'), '""', '"'))) AS is_first
            FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace LEFT JOIN (
                SELECT entry[1] AS first
                FROM regexp_matches(current_setting('search_path'), '(?:"[^"]*")+|[^,\s]+', 'g') AS entry
                WHERE btrim(entry[1], '"') NOT IN ('$user', 'pg_temp') LIMIT 1) AS path ON TRUE
            WHERE pg_class.oid = 'outbox_migrations'::regclass"#;
        Ok(self.sql.read(location, &[]).await?.pop().ok_or(sqlx::Error::RowNotFound)?)
    }

    /// Why the server takes no writes, if it takes none.
    pub async fn why_read_only(&self) -> Result<Option<String>> {
        let why = "SELECT CASE WHEN pg_is_in_recovery() THEN 'it is a standby'
                               WHEN current_setting('default_transaction_read_only')::boolean
                               THEN 'default_transaction_read_only is on' END";
        self.sql.scalar(why, &[]).await
    }

    /// The migration leaves this index out beside a large backlog.
    pub async fn has_index_of_wide_chunks(&self) -> Result<bool> {
        let index = "SELECT count(*) FROM pg_index WHERE indexrelid = to_regclass('outbox_jobs_wide') AND indisvalid";
        Ok(self.sql.scalar::<i64>(index, &[]).await? > 0)
    }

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
