//! A throw-away database, behind one type for both kinds.

use std::path::Path;

use anyhow::{Context, Result};
use outbox_core::OpenTransaction;
use sqlx::pool::PoolOptions;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, Connection, PgConnection, Postgres, Sqlite, Transaction};
use url::Url;

use crate::wait::PATIENCE;

const CONNECTIONS: u32 = 4;

/// A pool of either kind. See [`on_pool!`](crate::on_pool).
#[derive(Clone, Debug)]
pub enum Pool {
    /// A Postgres pool.
    Postgres(sqlx::PgPool),
    /// A SQLite pool.
    Sqlite(sqlx::SqlitePool),
}

/// Evaluates one expression with the typed pool of a [`Database`]: `on_pool!(db, pool => …)`.
#[macro_export]
macro_rules! on_pool {
    ($database:expr, $pool:ident => $body:expr) => {
        match $database.pool() {
            $crate::Pool::Postgres($pool) => $body,
            $crate::Pool::Sqlite($pool) => $body,
        }
    };
}

/// An empty database that one test has to itself.
#[derive(Debug)]
pub struct Database {
    url: String,
    pool: Pool,
    /// The Postgres server's URL, and this database's name on it.
    hosted: Option<(String, String)>,
}

impl Database {
    /// Without a Postgres server, a SQLite file is made in `folder` by the first connection, ours or a worker's.
    pub(crate) async fn create(server: Option<String>, folder: &Path) -> Result<Self> {
        let Some(server) = server else {
            let file = folder.join("outbox.db");
            let url = format!("sqlite://{}", file.display());
            let options = SqliteConnectOptions::new()
                .filename(file)
                .create_if_missing(true)
                .busy_timeout(PATIENCE);
            let pool = Pool::Sqlite(pool_options().connect_lazy_with(options));
            return Ok(Self { url, pool, hosted: None });
        };
        let name = format!("outbox_test_{:016x}", fastrand::u64(..));
        let mut url = Url::parse(&server).context("TEST_DATABASE_URL is not a URL")?;
        url.set_path(&name);
        administer(&server, format!("CREATE DATABASE {name}")).await?;
        let pool = Pool::Postgres(pool_options().connect_lazy(url.as_str())?);
        Ok(Self { url: url.into(), pool, hosted: Some((server, name)) })
    }

    pub(crate) async fn destroy(self) -> Result<()> {
        on_pool!(self, pool => tokio::time::timeout(PATIENCE, pool.close()).await)
            .context("a connection of the test was never returned")?;
        match self.hosted {
            Some((server, name)) => {
                administer(&server, format!("DROP DATABASE {name} WITH (FORCE)")).await
            }
            None => Ok(()),
        }
    }

    /// What a worker takes as `DATABASE_URL`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The application's pool.
    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Picks what fits this database, such as a dialect's SQL.
    pub fn pick<T>(&self, postgres: T, sqlite: T) -> T {
        match self.pool {
            Pool::Postgres(_) => postgres,
            Pool::Sqlite(_) => sqlite,
        }
    }

    /// Creates the outbox's tables.
    pub async fn migrate(&self) -> Result<()> {
        Ok(on_pool!(self, pool => outbox_core::migrate(pool).await)?)
    }

    /// Begins a business transaction.
    pub async fn begin(&self) -> Result<Tx> {
        Ok(match &self.pool {
            Pool::Postgres(pool) => Tx::Postgres(pool.begin().await?),
            Pool::Sqlite(pool) => Tx::Sqlite(pool.begin_with("BEGIN IMMEDIATE").await?),
        })
    }

    /// Runs one or more statements.
    pub async fn execute(&self, sql: &str) -> sqlx::Result<()> {
        on_pool!(self, pool => sqlx::raw_sql(AssertSqlSafe(sql)).execute(pool).await.map(drop))
    }

    /// The number of rows in `from`: a table, and perhaps a `WHERE` clause.
    pub async fn count(&self, from: &str) -> Result<i64> {
        let sql = AssertSqlSafe(format!("SELECT count(*) FROM {from}"));
        Ok(on_pool!(self, pool => sqlx::query_scalar(sql).fetch_one(pool).await)?)
    }

    /// The rows of a query for one text column.
    pub async fn texts(&self, sql: &str) -> Result<Vec<String>> {
        Ok(on_pool!(self, pool => sqlx::query_scalar(AssertSqlSafe(sql)).fetch_all(pool).await)?)
    }
}

fn pool_options<DB: sqlx::Database>() -> PoolOptions<DB> {
    PoolOptions::new().max_connections(CONNECTIONS).acquire_timeout(PATIENCE)
}

async fn administer(server: &str, sql: String) -> Result<()> {
    let work = async {
        let mut connection = PgConnection::connect(server).await?;
        sqlx::raw_sql(AssertSqlSafe(sql.as_str())).execute(&mut connection).await?;
        connection.close().await
    };
    let failed = || format!("cannot {sql} on the server of TEST_DATABASE_URL");
    tokio::time::timeout(PATIENCE, work).await.with_context(failed)?.with_context(failed)
}

/// A transaction of either kind.
#[derive(Debug)]
pub enum Tx {
    /// A Postgres transaction.
    Postgres(Transaction<'static, Postgres>),
    /// A SQLite transaction.
    Sqlite(Transaction<'static, Sqlite>),
}

impl Tx {
    /// What `publish` takes.
    pub fn open(&mut self) -> &mut dyn OpenTransaction {
        match self {
            Self::Postgres(tx) => tx,
            Self::Sqlite(tx) => tx,
        }
    }

    /// Commits.
    pub async fn commit(self) -> sqlx::Result<()> {
        match self {
            Self::Postgres(tx) => tx.commit().await,
            Self::Sqlite(tx) => tx.commit().await,
        }
    }

    /// Rolls back.
    pub async fn rollback(self) -> sqlx::Result<()> {
        match self {
            Self::Postgres(tx) => tx.rollback().await,
            Self::Sqlite(tx) => tx.rollback().await,
        }
    }
}
