//! The worker's own connections to Postgres. No statement changes a session, as a pooler may hand
//! that to anybody.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use sqlx::postgres::{PgConnectOptions, PgRow};
use sqlx::{
    AssertSqlSafe, Column, ConnectOptions, Either, Executor, PgConnection, PgPool, Row as _,
    TypeInfo,
};

use super::connecting::{SessionSettings, with_cause};
use super::opener::Opener;
use super::parameters::{Parameter, bound, written_out};
use crate::store::connections::{IdleConnections, InUse, single_use};
use crate::store::error::{Result, StoreError, within};
use crate::store::roles::Plan;
use crate::store::sql::{Access, Row, Session, Value, bind};

pub(super) struct Connections {
    pool: PgPool,
    deadline: Duration,
    purpose: Purpose,
    pub idle: IdleConnections<Connection>,
    opener: Opener,
    failures: AtomicU64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// It may only look, so a standby will do.
    Any,
    Writing,
    /// The same, and so often that it is worth a suited connection.
    HotPath,
}

pub(super) struct Connection {
    inner: PgConnection,
    /// The user's, whatever the connection was opened with.
    settings: SessionSettings,
    /// It started out with the settings that the hot path needs, which can so use prepared statements.
    is_suited: bool,
}

/// The server gives up on a statement a little before this side would. That frees its process, and
/// brings back the cause.
fn server_timeout(deadline: Duration) -> Duration {
    deadline * 4 / 5
}

impl Connection {
    async fn open(template: PgPool, deadline: Duration, purpose: Purpose) -> Result<Self> {
        let options = (*template.connect_options()).clone().disable_statement_logging();
        let (inner, settings) = connect(&template, options.clone(), deadline).await?;
        if purpose != Purpose::Any {
            settings.require_writable()?;
        }
        let timeout = server_timeout(deadline);
        let mut connection = Self { is_suited: settings.suit(timeout), inner, settings };
        if purpose == Purpose::HotPath && !connection.is_suited {
            match connect(&template, connection.settings.suitable(options, timeout), deadline).await
            {
                Ok((suited, settings)) if settings.suit(timeout) => {
                    connection.is_suited = true;
                    sqlx::Connection::close(std::mem::replace(&mut connection.inner, suited))
                        .await?;
                }
                Ok(_) => {}
                Err(error) => tracing::debug!(%error, "each statement will bring its own settings"),
            }
        }
        Ok(connection)
    }

    fn transaction_settings(&self, deadline: Duration) -> String {
        self.settings.limit_statements(server_timeout(deadline)) + self.settings.pass_any_bytes()
    }
}

async fn connect(
    template: &PgPool,
    options: PgConnectOptions,
    deadline: Duration,
) -> Result<(PgConnection, SessionSettings)> {
    let pool = single_use(template, options.clone());
    let mut connection = with_cause(&options, deadline, pool.acquire()).await?.detach();
    let settings = SessionSettings::read(&mut connection).await?;
    Ok((connection, settings))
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
    pub fn new(pool: &PgPool, deadline: Duration, purpose: Purpose) -> Self {
        Self {
            pool: pool.clone(),
            deadline,
            purpose,
            idle: IdleConnections::default(),
            opener: Opener::default(),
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
        let connecting = Connection::open(self.pool.clone(), self.deadline, self.purpose);
        self.opener.open(&self.idle, connecting).await
    }

    /// Runs one statement as a transaction of its own, in one round trip and within the deadline.
    pub async fn fetch(
        &self,
        sql: &'static str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<PgRow>> {
        self.fetch_within(self.deadline, sql, parameters).await
    }

    pub async fn fetch_one(
        &self,
        sql: &'static str,
        parameters: &[Parameter<'_>],
    ) -> Result<PgRow> {
        Ok(self.fetch(sql, parameters).await?.pop().ok_or(sqlx::Error::RowNotFound)?)
    }

    pub async fn fetch_within(
        &self,
        deadline: Duration,
        sql: &'static str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<PgRow>> {
        within(deadline, self.run(deadline, sql, parameters)).await
    }

    async fn run(
        &self,
        deadline: Duration,
        sql: &'static str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<PgRow>> {
        let mut attempt = Attempt(Some(self));
        let mut connection = self.take().await?;
        let rows = if connection.is_suited && deadline == self.deadline {
            bound(sql, parameters).fetch_all(&mut connection.inner).await
        } else {
            // The functions take a lock and then look, which needs a fresh snapshot for each statement.
            let message = format!(
                "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {}",
                connection.transaction_settings(deadline)
            );
            connection.inner.fetch_all(AssertSqlSafe(message + &written_out(sql, parameters))).await
        };
        let rows = rows.map_err(StoreError::from);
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
            "BEGIN ISOLATION LEVEL {level}; {} SET LOCAL jit = off; {}",
            connection.transaction_settings(self.deadline),
            connection.settings.limit_idling(lease)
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
        run_portable(&mut self.connection.inner, sql, values, Plan::Fresh).await
    }
}

/// Returns the rows, and how many were changed.
pub(super) async fn run_portable(
    connection: &mut PgConnection,
    sql: String,
    values: &[Value],
    plan: Plan,
) -> Result<(Vec<Row>, u64)> {
    let query = bind!(sqlx::query(AssertSqlSafe(sql)).persistent(plan == Plan::Kept), values);
    let mut results = connection.fetch_many(query);
    let (mut rows, mut changed) = (Vec::new(), 0);
    while let Some(result) = results.try_next().await? {
        match result {
            Either::Left(done) => changed += done.rows_affected(),
            Either::Right(row) => rows.push(columns(&row)?),
        }
    }
    Ok((rows, changed))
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
