//! One connection to either database, for plain SQL.

use std::time::Duration;

use anyhow::{Context, Result};
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{AssertSqlSafe, Connection as _, Executor, FromRow, PgConnection, SqliteConnection};
use tokio::time::timeout;

const DEADLINE: Duration = Duration::from_secs(60);

/// The business tables. No effect has a unique constraint, so one that is doubled shows.
pub const TABLES: &str = "
    CREATE TABLE facts (id bigint NOT NULL, kind text NOT NULL, account bigint NOT NULL,
                        version bigint NOT NULL);
    CREATE TABLE accounts (id bigint PRIMARY KEY, version bigint NOT NULL);
    CREATE TABLE reactions (reaction text NOT NULL, id bigint NOT NULL);
    CREATE TABLE editor (edits bigint NOT NULL);
    INSERT INTO editor VALUES (0);
    CREATE TABLE edits (id bigint NOT NULL, document bigint NOT NULL, is_draft bigint NOT NULL);
    CREATE TABLE alerts (id bigint NOT NULL, topic bigint NOT NULL, life_ms bigint NOT NULL,
                         is_written bigint NOT NULL, began_ms bigint NOT NULL, ended_ms bigint NOT NULL);
    CREATE TABLE orders (id bigint NOT NULL, plan bigint NOT NULL);
    CREATE TABLE order_effects (id bigint NOT NULL, effect text NOT NULL);
    CREATE TABLE bookings (id bigint NOT NULL);
    CREATE TABLE receipts (id bigint NOT NULL);";

/// A connection.
#[derive(Debug)]
pub enum Connection {
    /// To Postgres.
    Postgres(PgConnection),
    /// To SQLite.
    Sqlite(SqliteConnection),
}

/// Evaluates the same code for either kind of [`Connection`].
#[macro_export]
macro_rules! on_either {
    ($connection:expr, $name:ident => $body:expr) => {
        match $connection {
            $crate::database::Connection::Postgres($name) => $body,
            $crate::database::Connection::Sqlite($name) => $body,
        }
    };
}

impl Connection {
    /// Connects to a `postgres://` or `sqlite://` URL.
    pub async fn open(url: &str) -> Result<Self> {
        Ok(if url.starts_with("sqlite:") {
            Self::Sqlite(within(SqliteConnection::connect(url)).await?)
        } else {
            Self::Postgres(within(PgConnection::connect(url)).await?)
        })
    }

    /// Runs statements.
    pub async fn execute(&mut self, sql: &str) -> Result<()> {
        on_either!(self, link => within(link.execute(AssertSqlSafe(sql))).await.map(drop))
    }

    /// Runs a query.
    pub async fn rows<T>(&mut self, sql: &'static str) -> Result<Vec<T>>
    where
        T: for<'r> FromRow<'r, PgRow> + for<'r> FromRow<'r, SqliteRow> + Send + Unpin,
    {
        on_either!(self, link => within(sqlx::query_as(sql).fetch_all(link)).await)
    }

    /// Runs a query for one number.
    pub async fn number(&mut self, sql: &'static str) -> Result<i64> {
        Ok(self.rows::<(i64,)>(sql).await?.pop().context("the query gave no row")?.0)
    }
}

async fn within<T>(call: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    Ok(timeout(DEADLINE, call).await.context("the database did not answer")??)
}
