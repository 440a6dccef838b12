//! The worker's own connections to Postgres.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::query::Query;
use sqlx::{
    AssertSqlSafe, Column, ConnectOptions, Connection, Either, Executor, PgConnection, PgPool,
    Postgres, Row as _, TypeInfo,
};

use crate::convert::millis;
use crate::store::connections::{IdleConnections, InUse, single_use};
use crate::store::error::{Result, within};
use crate::store::sql::{Access, Row, Session, Value, bind};

/// The functions take a lock and then look, which needs a fresh snapshot for each statement.
const READ_COMMITTED: &str = "
    SELECT set_config('default_transaction_isolation', 'read committed', false)
    WHERE current_setting('default_transaction_isolation') <> 'read committed'";

type PgQuery<'q> = Query<'q, Postgres, PgArguments>;

pub(super) struct Connections {
    pool: PgPool,
    deadline: Duration,
    pub idle: IdleConnections<PgConnection>,
    failures: AtomicU64,
}

/// Counts as a failure when dropped, which covers both errors and missed deadlines.
struct Attempt<'l>(Option<&'l Connections>);

impl Attempt<'_> {
    fn succeeded(mut self) {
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
    pub fn new(pool: &PgPool, deadline: Duration) -> Self {
        Self {
            pool: pool.clone(),
            deadline,
            idle: IdleConnections::default(),
            failures: AtomicU64::new(0),
        }
    }

    /// Changes whenever the server may have restarted.
    pub fn failures(&self) -> u64 {
        self.failures.load(Ordering::Relaxed)
    }

    async fn take(&self) -> Result<InUse<PgConnection>> {
        if let Some(connection) = self.idle.take() {
            return Ok(connection);
        }
        let options = (*self.pool.connect_options()).clone().disable_statement_logging();
        let mut connection = single_use(&self.pool, options).acquire().await?.detach();
        connection.execute(READ_COMMITTED).await?;
        Ok(self.idle.adopt(connection))
    }

    /// Runs one statement as a transaction of its own, within the deadline.
    pub async fn fetch(&self, query: PgQuery<'_>) -> Result<Vec<PgRow>> {
        self.fetch_within(self.deadline, query).await
    }

    pub async fn fetch_one(&self, query: PgQuery<'_>) -> Result<PgRow> {
        Ok(self.fetch(query).await?.pop().ok_or(sqlx::Error::RowNotFound)?)
    }

    pub async fn fetch_within(&self, deadline: Duration, query: PgQuery<'_>) -> Result<Vec<PgRow>> {
        within(deadline, self.run(query)).await
    }

    async fn run(&self, query: PgQuery<'_>) -> Result<Vec<PgRow>> {
        let attempt = Attempt(Some(self));
        let mut connection = self.take().await?;
        let rows = query.fetch_all(&mut *connection).await?;
        connection.shrink_buffers();
        connection.release();
        attempt.succeeded();
        Ok(rows)
    }

    pub async fn begin(&self, access: Access, lease: Duration) -> Result<PgSession<'_>> {
        let attempt = Attempt(Some(self));
        let mut connection = self.take().await?;
        let mode = if access == Access::Snapshot { "ISOLATION LEVEL REPEATABLE READ" } else { "" };
        // The timeout frees the locks of a process that freezes half way.
        let begin = format!(
            "BEGIN {mode}; SET LOCAL jit = off; SET LOCAL idle_in_transaction_session_timeout = {}",
            millis(lease)
        );
        connection.execute(AssertSqlSafe(begin)).await?;
        Ok(PgSession { connection, attempt })
    }
}

pub(super) struct PgSession<'l> {
    connection: InUse<PgConnection>,
    attempt: Attempt<'l>,
}

#[async_trait]
impl Session for PgSession<'_> {
    async fn run(&mut self, sql: String, values: &[Value]) -> Result<(Vec<Row>, u64)> {
        // Planned afresh each time: a plan kept from when the tables were empty would scan them.
        let query = bind!(sqlx::query(AssertSqlSafe(sql)).persistent(false), values);
        let mut results = self.connection.fetch_many(query);
        let (mut rows, mut changed) = (Vec::new(), 0);
        while let Some(result) = results.try_next().await? {
            match result {
                Either::Left(done) => changed += done.rows_affected(),
                Either::Right(row) => rows.push(columns(&row)?),
            }
        }
        Ok((rows, changed))
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        self.connection.execute("COMMIT").await?;
        self.connection.release();
        self.attempt.succeeded();
        Ok(())
    }
}

fn columns(row: &PgRow) -> sqlx::Result<Row> {
    let cell = |column: &sqlx::postgres::PgColumn| {
        let place = column.ordinal();
        let value = match column.type_info().name() {
            "BOOL" => row.try_get::<Option<bool>, _>(place)?.map(i64::from).into(),
            "INT4" => row.try_get::<Option<i32>, _>(place)?.into(),
            "INT8" => row.try_get::<Option<i64>, _>(place)?.into(),
            _ => row.try_get::<Option<String>, _>(place)?.into(),
        };
        Ok((column.name().to_owned(), value))
    };
    row.columns().iter().map(cell).collect()
}
