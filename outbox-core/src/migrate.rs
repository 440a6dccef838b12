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
                    "schema" "advisory" "fan_out" "relay" "look_ahead" "offer" "cut" "turns" "claim" "load" "settle" "sequences"
                    "erase" "locks" "tables" "tenants" "direct_claim" "windows" "debounce" "processes" "protocol_1" "holds" "reactions" "sources" "history" "notify" "grants"),
            ],
            #[cfg(feature = "sqlite")]
            Self::Sqlite => &[
                migration!(1, "sqlite/0001": "tables"),
                migration!(2, "sqlite/0002": "tables" "tenants" "windows" "processes" "protocol_1" "holds" "reactions" "sources" "history" "offsets"),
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
/// `_sqlx_migrations`. If the tables exist without their rows, as after `pg_dump --schema-only` or a
/// `TRUNCATE`, it restores the rows that the outbox needs.
///
/// On Postgres it takes the first outbox on the `search_path`, and makes one only if there is none.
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

/// Runs the migrations newer than the recorded version. `$tables` lists those tables and views of
/// the outbox that tell its version.
#[cfg(any(feature = "postgres", feature = "sqlite"))]
macro_rules! apply {
    ($tx:ident, $kind:expr, $tables:literal) => {{
        let tables: Vec<String> =
            sqlx::query_scalar($tables).persistent(false).fetch_all(&mut *$tx).await?;
        let has = |name: &str| tables.iter().any(|table| table == name);
        let version = || {
            sqlx::query_scalar("SELECT coalesce(max(version), 0) FROM outbox_migrations")
                .persistent(false)
        };
        let mut applied: i64 = 0;
        if has("outbox_migrations") {
            applied = version().fetch_one(&mut *$tx).await?;
        }
        if has("outbox_migrations") && applied == 0 {
            // The schema was copied without its rows, or its tables were emptied.
            let restore = if has("outbox_migration_rows") {
                "INSERT INTO outbox_migrations (version, oldest_protocol)
                 SELECT version, oldest_protocol FROM outbox_migration_rows"
            } else {
                "INSERT INTO outbox_migrations (version) VALUES (1)"
            };
            sqlx::Executor::execute(&mut *$tx, restore).await?;
            applied = version().fetch_one(&mut *$tx).await?;
        }
        for migration in $kind.migrations().iter().filter(|migration| migration.version > applied) {
            sqlx::Executor::execute(&mut *$tx, migration.sql).await?;
        }
    }};
}

#[cfg(feature = "postgres")]
async fn migrate_postgres(pool: &sqlx::PgPool) -> sqlx::Result<()> {
    // The lock's key is "outbox" in ASCII. The timeout frees it if its holder freezes.
    let begin = "BEGIN ISOLATION LEVEL READ COMMITTED;
                 SET LOCAL idle_in_transaction_session_timeout = '10s';
                 SELECT pg_advisory_xact_lock(122550254464888)";
    let mut tx = pool.begin_with(begin).await?;
    // Read as a table, since `to_regclass` answers from a cache that predates the lock. Only the first
    // outbox on the search path counts.
    apply!(
        tx,
        DatabaseKind::Postgres,
        "SELECT relname::text FROM pg_class
         WHERE relname IN ('outbox_migrations', 'outbox_migration_rows') AND relnamespace = (
             SELECT relnamespace FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
             WHERE relname = 'outbox_migrations' AND nspname = ANY (current_schemas(false))
             ORDER BY array_position(current_schemas(false), nspname) LIMIT 1)"
    );
    restore_installation(&mut tx).await?;
    tx.commit().await
}

/// Gives an outbox that has lost its row in `outbox_installation` a new one, if this role may.
#[cfg(feature = "postgres")]
async fn restore_installation(connection: &mut sqlx::PgConnection) -> sqlx::Result<()> {
    let may_restore = "SELECT has_table_privilege('outbox_installation', 'SELECT')
                          AND has_table_privilege('outbox_installation', 'INSERT')";
    for condition in [may_restore, "SELECT NOT EXISTS (SELECT FROM outbox_installation)"] {
        if !sqlx::query_scalar(condition).persistent(false).fetch_one(&mut *connection).await? {
            return Ok(());
        }
    }
    let restore = "INSERT INTO outbox_installation DEFAULT VALUES";
    sqlx::Executor::execute(connection, restore).await.map(drop)
}

#[cfg(feature = "sqlite")]
async fn migrate_sqlite(pool: &sqlx::SqlitePool) -> sqlx::Result<()> {
    async fn attempt(pool: &sqlx::SqlitePool) -> sqlx::Result<()> {
        sqlx::query("PRAGMA journal_mode = WAL").execute(pool).await?;
        let mut tx = pool.begin_with("BEGIN IMMEDIATE").await?;
        apply!(
            tx,
            DatabaseKind::Sqlite,
            "SELECT name FROM sqlite_master WHERE name IN ('outbox_migrations', 'outbox_migration_rows')"
        );
        tx.commit().await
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
