//! The worker's own connections to Postgres. Every setting lasts for one transaction, so that a
//! pooler can hand the session to anybody.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use sqlx::postgres::PgRow;
use sqlx::{
    AssertSqlSafe, Column, ConnectOptions, Either, Executor, PgConnection, PgPool, Row as _,
    TypeInfo,
};

use super::connecting::{SessionSettings, with_cause};
use crate::convert::millis;
use crate::store::connections::{IdleConnections, InUse, single_use};
use crate::store::error::{Result, StoreError, within};
use crate::store::sql::{Access, Row, Session, Value, bind};

pub(super) struct Connections {
    pool: PgPool,
    deadline: Duration,
    /// A worker has no use for a standby. Somebody who only looks has.
    needs_writes: bool,
    pub idle: IdleConnections<Connection>,
    failures: AtomicU64,
}

pub(super) struct Connection {
    inner: PgConnection,
    settings: SessionSettings,
}

impl Connection {
    /// The server gives up on a statement a little before this side would. That frees its process,
    /// and brings back the cause.
    fn transaction_settings(&self, deadline: Duration) -> String {
        self.settings.limit_statements(deadline * 4 / 5) + self.settings.pass_any_bytes()
    }
}

/// Counts as a failure when dropped, which covers both errors and missed deadlines.
struct Attempt<'l>(Option<&'l Connections>);

impl Attempt<'_> {
    fn was_answered(&mut self) {
        self.0 = None;
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if let Some(connections) = self.0 {
            connections.failures.fetch_add(1, Ordering::Relaxed);
        }
    }
}

impl Connections {
    pub fn new(pool: &PgPool, deadline: Duration, needs_writes: bool) -> Self {
        Self {
            pool: pool.clone(),
            deadline,
            needs_writes,
            idle: IdleConnections::default(),
            failures: AtomicU64::new(0),
        }
    }

    /// Changes whenever the server may have restarted.
    pub fn failures(&self) -> u64 {
        self.failures.load(Ordering::Relaxed)
    }

    async fn take(&self) -> Result<InUse<Connection>> {
        if let Some(connection) = self.idle.take() {
            return Ok(connection);
        }
        let options = (*self.pool.connect_options()).clone().disable_statement_logging();
        let pool = single_use(&self.pool, options.clone());
        let mut inner = with_cause(&options, self.deadline, pool.acquire()).await?.detach();
        let settings = SessionSettings::read(&mut inner).await?;
        if self.needs_writes {
            settings.require_writable()?;
        }
        Ok(self.idle.adopt(Connection { inner, settings }))
    }

    /// Runs `sql` as a transaction of its own, in one round trip and within the deadline. Values are
    /// written into it by [`super::literals`].
    pub async fn fetch(&self, sql: &str) -> Result<Vec<PgRow>> {
        self.fetch_within(self.deadline, sql).await
    }

    pub async fn fetch_one(&self, sql: &str) -> Result<PgRow> {
        Ok(self.fetch(sql).await?.pop().ok_or(sqlx::Error::RowNotFound)?)
    }

    pub async fn fetch_within(&self, deadline: Duration, sql: &str) -> Result<Vec<PgRow>> {
        within(deadline, self.run(deadline, sql)).await
    }

    async fn run(&self, deadline: Duration, sql: &str) -> Result<Vec<PgRow>> {
        let mut attempt = Attempt(Some(self));
        let mut connection = self.take().await?;
        // The functions take a lock and then look, which needs a fresh snapshot for each statement.
        let settings = connection.transaction_settings(deadline);
        let message = format!("SET TRANSACTION ISOLATION LEVEL READ COMMITTED;{settings}{sql}");
        let rows =
            connection.inner.fetch_all(AssertSqlSafe(message)).await.map_err(StoreError::from);
        if !rows.as_ref().is_err_and(StoreError::is_outage) {
            sqlx::Connection::shrink_buffers(&mut connection.inner);
            connection.release();
            attempt.was_answered();
        }
        rows
    }

    pub async fn begin(&self, access: Access, lease: Duration) -> Result<PgSession<'_>> {
        let attempt = Attempt(Some(self));
        let mut connection = self.take().await?;
        let level = if access == Access::Snapshot { "REPEATABLE READ" } else { "READ COMMITTED" };
        // The last timeout frees the locks of a process that freezes half way.
        let begin = format!(
            "BEGIN ISOLATION LEVEL {level}; {} SET LOCAL jit = off;
             SET LOCAL idle_in_transaction_session_timeout = {}",
            connection.transaction_settings(self.deadline),
            millis(lease)
        );
        connection.inner.execute(AssertSqlSafe(begin)).await?;
        Ok(PgSession { connection, attempt })
    }
}

pub(super) struct PgSession<'l> {
    connection: InUse<Connection>,
    attempt: Attempt<'l>,
}

impl PgSession<'_> {
    async fn fetch(&mut self, sql: String, values: &[Value]) -> Result<(Vec<Row>, u64)> {
        // Planned afresh each time: a plan kept from when the tables were empty would scan them.
        let query = bind!(sqlx::query(AssertSqlSafe(sql)).persistent(false), values);
        let mut results = self.connection.inner.fetch_many(query);
        let (mut rows, mut changed) = (Vec::new(), 0);
        while let Some(result) = results.try_next().await? {
            match result {
                Either::Left(done) => changed += done.rows_affected(),
                Either::Right(row) => rows.push(columns(&row)?),
            }
        }
        Ok((rows, changed))
    }
}

#[async_trait]
impl Session for PgSession<'_> {
    async fn run(&mut self, sql: String, values: &[Value]) -> Result<(Vec<Row>, u64)> {
        let result = self.fetch(sql, values).await;
        if result.as_ref().is_err_and(|error| !error.is_outage()) {
            self.connection.close_alone();
            self.attempt.was_answered();
        }
        result
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        self.connection.inner.execute("COMMIT").await?;
        self.attempt.was_answered();
        self.connection.release();
        Ok(())
    }
}

/// A column of text as it is stored, which in a SQL_ASCII database need not be UTF-8.
pub(super) fn stored_text<I>(row: &PgRow, column: I) -> sqlx::Result<Option<&[u8]>>
where
    I: sqlx::ColumnIndex<PgRow>,
{
    let value = row.try_get_raw(column)?;
    if sqlx::ValueRef::is_null(&value) {
        return Ok(None);
    }
    value.as_bytes().map(Some).map_err(sqlx::Error::Decode)
}

fn columns(row: &PgRow) -> sqlx::Result<Row> {
    let cell = |column: &sqlx::postgres::PgColumn| {
        let place = column.ordinal();
        let value = match column.type_info().name() {
            "BOOL" => row.try_get::<Option<bool>, _>(place)?.map(i64::from).into(),
            "INT4" => row.try_get::<Option<i32>, _>(place)?.into(),
            "INT8" => row.try_get::<Option<i64>, _>(place)?.into(),
            "TEXT" => stored_text(row, place)?.map(String::from_utf8_lossy).into(),
            _ => row.try_get::<Option<String>, _>(place)?.into(),
        };
        Ok((column.name().to_owned(), value))
    };
    row.columns().iter().map(cell).collect()
}
