//! The schema, and its own version table.

use std::time::Duration;

use sqlx::Pool;

use crate::connection::{AnyPool, Database, DatabaseKind};

const DEADLINE: Duration = Duration::from_secs(600);

/// One version of the schema.
#[derive(Clone, Copy, Debug)]
pub struct Migration {
    version: i64,
    sql: &'static str,
}

impl Migration {
    /// Its number, from 1.
    pub fn version(&self) -> i64 {
        self.version
    }

    /// Its statements, to be run in one transaction. They record the version too, so [`migrate`]
    /// and the worker skip what your own migration tool has applied.
    pub fn sql(&self) -> &'static str {
        self.sql
    }
}

/// Every migration for a database, oldest first.
///
/// ```
/// for migration in outbox_core::migrations::<sqlx::Postgres>() {
///     println!("-- version {}\n{}", migration.version(), migration.sql());
/// }
/// ```
pub fn migrations<DB: Database>() -> &'static [Migration] {
    DB::KIND.migrations()
}

/// Joins the files of a folder under `migrations`, in the given order.
#[cfg(any(feature = "postgres", feature = "sqlite"))]
macro_rules! migration {
    ($version:literal, $folder:literal: $($file:literal)+) => {
        Migration {
            version: $version,
            sql: concat!($(include_str!(concat!("../migrations/", $folder, "/", $file, ".sql"))),+),
        }
    };
}

#[doc(hidden)]
impl DatabaseKind {
    pub fn migrations(self) -> &'static [Migration] {
        match self {
            #[cfg(feature = "postgres")]
            Self::Postgres => &[
                migration!(1, "postgres/0001": "tables" "helpers" "relay" "claim" "settle" "erase"),
                migration!(2, "postgres/0002":
                    "schema" "relay" "offer" "claim" "settle" "locks" "tables" "protocol_1" "notify" "grants"),
            ],
            #[cfg(feature = "sqlite")]
            Self::Sqlite => &[
                migration!(1, "sqlite/0001": "tables"),
                migration!(2, "sqlite/0002": "tables" "protocol_1" "offsets"),
            ],
        }
    }
}

/// Why the schema could not be brought up to date. Nothing was changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum MigrateError {
    /// The database failed a statement.
    #[error("cannot migrate the outbox: {0}")]
    Database(#[from] sqlx::Error),

    /// The database did not finish within ten minutes.
    #[error("cannot migrate the outbox: the database did not finish within ten minutes")]
    TimedOut,
}

/// Creates the outbox's tables, or brings them up to date. It puts a SQLite file in WAL mode.
///
/// Any number of processes may call it at once. When there is nothing to do it only reads, so it
/// needs no right to change the schema. Versions are kept in `outbox_migrations`, apart from your
/// `_sqlx_migrations`.
pub async fn migrate<DB: Database>(pool: &Pool<DB>) -> Result<(), MigrateError> {
    AnyPool::new(pool.clone()).migrate().await
}

#[doc(hidden)]
impl AnyPool {
    pub async fn migrate(&self) -> Result<(), MigrateError> {
        let migrating = async {
            match *self {
                #[cfg(feature = "postgres")]
                Self::Postgres(ref pool) => migrate_postgres(pool).await,
                #[cfg(feature = "sqlite")]
                Self::Sqlite(ref pool) => migrate_sqlite(pool).await,
            }
        };
        let migrated: Result<sqlx::Result<()>, _> = tokio::time::timeout(DEADLINE, migrating).await;
        Ok(migrated.map_err(|_| MigrateError::TimedOut)??)
    }
}

/// Runs, and commits, the migrations newer than the recorded version.
#[cfg(any(feature = "postgres", feature = "sqlite"))]
macro_rules! apply {
    ($tx:ident, $kind:expr, $has_version_table:literal) => {{
        let mut applied: i64 = 0;
        if sqlx::query_scalar($has_version_table).persistent(false).fetch_one(&mut *$tx).await? {
            applied = sqlx::query_scalar("SELECT coalesce(max(version), 0) FROM outbox_migrations")
                .persistent(false)
                .fetch_one(&mut *$tx)
                .await?;
        }
        for migration in $kind.migrations().iter().filter(|migration| migration.version > applied) {
            sqlx::Executor::execute(&mut *$tx, migration.sql).await?;
        }
        $tx.commit().await
    }};
}

#[cfg(feature = "postgres")]
async fn migrate_postgres(pool: &sqlx::PgPool) -> sqlx::Result<()> {
    // The lock's key is "outbox" in ASCII. The timeout frees it if its holder freezes.
    let begin = "BEGIN ISOLATION LEVEL READ COMMITTED;
                 SET LOCAL idle_in_transaction_session_timeout = '10s';
                 SELECT pg_advisory_xact_lock(122550254464888)";
    let mut tx = pool.begin_with(begin).await?;
    // Read as a table, since `to_regclass` answers from a cache that predates the lock.
    apply!(
        tx,
        DatabaseKind::Postgres,
        "SELECT EXISTS (SELECT FROM pg_tables
                        WHERE tablename = 'outbox_migrations'
                          AND schemaname = ANY (current_schemas(false)))"
    )
}

#[cfg(feature = "sqlite")]
async fn migrate_sqlite(pool: &sqlx::SqlitePool) -> sqlx::Result<()> {
    async fn attempt(pool: &sqlx::SqlitePool) -> sqlx::Result<()> {
        sqlx::query("PRAGMA journal_mode = WAL").execute(pool).await?;
        let mut tx = pool.begin_with("BEGIN IMMEDIATE").await?;
        apply!(
            tx,
            DatabaseKind::Sqlite,
            "SELECT EXISTS (SELECT 1 FROM sqlite_master WHERE name = 'outbox_migrations')"
        )
    }
    loop {
        match attempt(pool).await {
            Err(error) if is_sqlite_busy(&error) => {
                tokio::time::sleep(Duration::from_millis(20)).await
            }
            result => return result,
        }
    }
}

/// Whether another connection holds a lock that this one needs: SQLITE_BUSY or SQLITE_LOCKED.
#[cfg(feature = "sqlite")]
#[doc(hidden)]
pub fn is_sqlite_busy(error: &sqlx::Error) -> bool {
    let code = error.as_database_error().and_then(|error| error.code()?.parse::<u32>().ok());
    code.is_some_and(|extended| matches!(extended & 0xff, 5 | 6))
}
