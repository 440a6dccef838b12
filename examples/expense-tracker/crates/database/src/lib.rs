//! The only code that knows which database is in use: SQLite, or Postgres with the `postgres`
//! feature. The other crates write SQL that both understand.

use anyhow::{Context, ensure};
use sqlx::AssertSqlSafe;

#[cfg_attr(feature = "postgres", path = "postgres.rs")]
#[cfg_attr(not(feature = "postgres"), path = "sqlite.rs")]
mod dialect;

pub use dialect::Db;

/// A pool of connections to [`Db`].
pub type Pool = sqlx::Pool<Db>;

/// A transaction on [`Db`].
pub type Tx<'c> = sqlx::Transaction<'c, Db>;

/// A part of a long list.
#[derive(Clone, Copy, Debug)]
pub struct Page {
    /// The most rows to return.
    pub limit: i64,
    /// How many rows to skip.
    pub offset: i64,
}

impl Page {
    /// The whole list.
    pub const ALL: Self = Self { limit: i64::MAX, offset: 0 };
}

/// Connects, creating a missing SQLite file.
pub async fn connect(url: &str) -> anyhow::Result<Pool> {
    let scheme = url.split(':').next().unwrap_or_default();
    ensure!(<Db as sqlx::Database>::URL_SCHEMES.contains(&scheme), dialect::WRONG_SCHEME);
    dialect::connect(url).await.context("cannot connect to the database")
}

/// Creates the outbox's tables and those of the given schemas, in which `$SERIAL_KEY` stands for
/// a primary key that numbers itself. Several processes may call it at once.
pub async fn migrate(pool: &Pool, schemas: &[&'static str]) -> anyhow::Result<()> {
    outbox_core::migrate(pool).await?;
    let mut tx = pool.begin_with(dialect::BEGIN_ALONE).await?;
    for schema in schemas {
        let statements = schema.replace("$SERIAL_KEY", dialect::SERIAL_KEY);
        sqlx::raw_sql(AssertSqlSafe(statements)).execute(&mut *tx).await?;
    }
    Ok(tx.commit().await?)
}
