//! The only code that knows which database is in use: SQLite, or Postgres with the `postgres` feature.

use anyhow::{Context, Result, ensure};

pub use dialect::Db;

/// A pool of connections to [`Db`].
pub type Pool = sqlx::Pool<Db>;

/// A transaction on [`Db`].
pub type Tx<'c> = sqlx::Transaction<'c, Db>;

/// Connects, and creates the tables that are missing.
pub async fn open(url: &str) -> Result<Pool> {
    let schemes = <Db as sqlx::Database>::URL_SCHEMES;
    ensure!(
        url.split_once(':').is_some_and(|(scheme, _)| schemes.contains(&scheme)),
        "this build takes a {}:// URL; the feature `postgres` chooses the database",
        schemes[0]
    );
    let pool = dialect::connect(url).await.context("cannot connect to the database")?;
    migrate(&pool).await?;
    Ok(pool)
}

/// Creates the outbox's tables and the shop's. Several processes may call it at once.
pub async fn migrate(pool: &Pool) -> Result<()> {
    outbox_core::migrate(pool).await?;
    let mut tx = pool.begin_with(dialect::BEGIN_ALONE).await?;
    sqlx::raw_sql(include_str!("schema.sql")).execute(&mut *tx).await?;
    Ok(tx.commit().await?)
}

/// Begins a transaction that will write.
pub async fn begin(pool: &Pool) -> sqlx::Result<Tx<'static>> {
    pool.begin_with(dialect::BEGIN).await
}

#[cfg(not(feature = "postgres"))]
mod dialect {
    use std::time::Duration;

    use sqlx::sqlite::SqliteConnectOptions;

    /// The shop's database.
    pub type Db = sqlx::Sqlite;

    /// A transaction that takes the write lock later fails, rather than waits, if another has it.
    pub const BEGIN: &str = "BEGIN IMMEDIATE";
    pub const BEGIN_ALONE: &str = BEGIN;

    pub async fn connect(url: &str) -> sqlx::Result<super::Pool> {
        let options = url.parse::<SqliteConnectOptions>()?.create_if_missing(true);
        super::Pool::connect_with(options.busy_timeout(Duration::from_secs(20))).await
    }
}

#[cfg(feature = "postgres")]
mod dialect {
    /// The shop's database.
    pub type Db = sqlx::Postgres;

    pub const BEGIN: &str = "BEGIN";
    /// Two `CREATE TABLE IF NOT EXISTS` at once can collide.
    pub const BEGIN_ALONE: &str = "BEGIN; SELECT pg_advisory_xact_lock(hashtext('shop'))";

    pub async fn connect(url: &str) -> sqlx::Result<super::Pool> {
        super::Pool::connect(url).await
    }
}
