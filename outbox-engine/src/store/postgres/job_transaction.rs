//! The transaction of a `tx` handler, in fewer round trips than one written by hand.
//!
//! Each connection sits in one sqlx `Transaction` for life, and BEGIN and COMMIT are sent around
//! sqlx. That lets the end of a job, its COMMIT and the next BEGIN travel in one message, so no
//! client can freeze while it holds the job's row. Only numbers, and names that the server quoted,
//! are written into these statements.

use std::time::Duration;

use async_trait::async_trait;
use outbox_core::engine_api::AnyTransaction;
use sqlx::postgres::{PgDatabaseError, PgSeverity};
use sqlx::{AssertSqlSafe, Executor, PgPool, Postgres, Row, Transaction};

use super::connecting::{SessionSettings, with_cause};
use super::connections::run_portable;
use super::opener::Opener;
use crate::queue::settle::JobFence;
use crate::store::connections::{IdleConnections, InUse, single_use};
use crate::store::error::{Result, StoreError, within};
use crate::store::roles::{Commit, JobTransaction, JobTransactions, Plan};
use crate::store::sql::{self, Value};

/// A transaction names its job in `application_name`. One whose job has moved on belongs to a frozen
/// worker or a timed-out handler, and may hold locks that the job's next run needs.
pub(super) const END_STALE: &str = "
    SELECT pg_terminate_backend(pid) FROM (
        SELECT pid, string_to_array(application_name, ' ') AS word FROM pg_stat_activity
        WHERE datname = current_database() AND pg_has_role(usesysid, 'USAGE')
          AND application_name ~ ('^outbox ' || 'outbox_jobs'::regclass::oid || '( [0-9]{1,18}){3}$')
          AND xact_start < statement_timestamp() - interval '200 ms'
        OFFSET 0
    ) AS session
    WHERE (SELECT owner % 1000000000 = word[3]::bigint AND generation = word[5]::bigint
           FROM outbox_jobs WHERE id = word[4]::bigint) IS NOT TRUE";

/// Gives this outbox's mark, and the statements that undo a handler's `SET LOCAL ROLE` or
/// `search_path` once its deferred triggers have run.
const DESCRIBE_SESSION: &str = "
    SELECT 'outbox_jobs'::regclass::oid::text,
           format('SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL ROLE %L; SET LOCAL search_path = %s;',
                  current_setting('role'),
                  (SELECT string_agg(quote_ident(name), ', ') FROM unnest(current_schemas(false)) AS name))";

struct JobConnection {
    transaction: Transaction<'static, Postgres>,
    /// Tells this outbox from one in another schema.
    table: String,
    restore: String,
    /// Whether `restore` has run since the transaction was last lent.
    is_restored: bool,
    settings: SessionSettings,
    /// The statements that began the current transaction.
    opening: String,
    deadline: Duration,
}

impl JobConnection {
    async fn open(template: PgPool, deadline: Duration) -> Result<Self> {
        let options = template.connect_options();
        let pool = single_use(&template, (*options).clone());
        let mut transaction = with_cause(&options, deadline, pool.begin()).await?;
        let settings = SessionSettings::read(&mut transaction).await?;
        settings.require_writable()?;
        let row = transaction.fetch_one(DESCRIBE_SESSION).await?;
        transaction.execute("COMMIT").await?;
        Ok(Self {
            transaction,
            table: row.try_get(0)?,
            restore: row.try_get(1)?,
            is_restored: false,
            settings,
            opening: String::new(),
            deadline,
        })
    }

    async fn begin(&mut self, jobs: &JobFence, lease: Duration) -> sqlx::Result<()> {
        // The timeouts are the last resort, for when no other worker may end this session.
        let (settings, timeout) = (&self.settings, jobs.timeout + lease);
        let mut sql = format!(
            "BEGIN; {}{}",
            settings.limit_idling(timeout),
            settings.limit_statements(timeout)
        );
        if let Some(chunk) = jobs.chunks.first() {
            // The name has room for 63 bytes.
            let worker = jobs.worker % 1_000_000_000;
            let name = format!("outbox {} {worker} {} {}", self.table, chunk.id, chunk.generation);
            sql += &format!("SET LOCAL application_name = '{name}'");
        }
        self.opening.clone_from(&sql);
        self.transaction.execute(AssertSqlSafe(sql)).await.map(drop)
    }
}

pub(super) struct PgJobTransactions {
    template: PgPool,
    idle: IdleConnections<JobConnection>,
    opener: Opener,
    lease: Duration,
    deadline: Duration,
}

impl PgJobTransactions {
    pub fn new(template: &PgPool, lease: Duration, deadline: Duration) -> Self {
        let (idle, opener) = Default::default();
        Self { template: template.clone(), idle, opener, lease, deadline }
    }

    pub fn close_idle(&self, unused_for: Duration) {
        self.idle.close(unused_for);
    }

    async fn connection_in(&self, jobs: &JobFence) -> Result<InUse<JobConnection>> {
        if let Some(mut connection) = self.idle.take() {
            match connection.begin(jobs, self.lease).await {
                Ok(()) => return Ok(connection),
                Err(error) => {
                    tracing::debug!(%error, "an idle connection had closed; opening another")
                }
            }
        }
        let connecting = JobConnection::open(self.template.clone(), self.deadline);
        let mut connection = self.opener.open(&self.idle, connecting).await?;
        connection.begin(jobs, self.lease).await?;
        Ok(connection)
    }
}

#[async_trait]
impl JobTransactions for PgJobTransactions {
    async fn begin(&self, jobs: &JobFence) -> Result<Box<dyn JobTransaction>> {
        Ok(Box::new(within(self.deadline, self.connection_in(jobs)).await?))
    }
}

#[async_trait]
impl JobTransaction for InUse<JobConnection> {
    fn lend(&mut self) -> AnyTransaction<'_> {
        self.is_restored = false;
        AnyTransaction::Postgres(&mut self.transaction)
    }

    async fn take_back(&mut self) -> Result<()> {
        let sql = format!("{} SET LOCAL enable_seqscan = off; SET LOCAL jit = off", self.restore);
        self.transaction.execute(AssertSqlSafe(sql)).await?;
        self.is_restored = true;
        Ok(())
    }

    async fn run(&mut self, sql: String, values: &[Value], plan: Plan) -> Result<Vec<sql::Row>> {
        Ok(run_portable(&mut self.transaction, sql, values, plan).await?.0)
    }

    async fn commit(mut self: Box<Self>, jobs: &JobFence) -> Result<Commit> {
        let mut sql = if self.is_restored { String::new() } else { self.restore.clone() };
        for chunk in &jobs.chunks {
            let (worker, id, generation) = (jobs.worker, chunk.id, chunk.generation);
            let events = format!("{:?}", chunk.events);
            let events = events.trim_matches(['[', ']']);
            sql += &format!("CALL outbox_v2_finish({worker}, {id}, {generation}, '{{{events}}}');");
        }
        sql += "COMMIT;";
        if jobs.continues {
            sql += &self.opening;
        }
        // Deferred constraints run now, and they are the handler's work.
        let deadline = self.deadline.max(jobs.timeout);
        let committing = async { Ok(self.transaction.execute(AssertSqlSafe(sql)).await) };
        let Err(error) = within(deadline, committing).await? else {
            if jobs.continues {
                return Ok(Commit::Done(Some(self)));
            }
            self.release();
            return Ok(Commit::Done(None));
        };
        let Some(refusal) = refusal(&error) else { return Err(error.into()) };
        let is_ours = refusal.r#where().is_some_and(|place| place.contains("outbox_v2_finish"));
        let commit = match refusal.code() {
            // Under REPEATABLE READ, a change to the chunk's row is a conflict that the handler had no part in.
            "OBX01" | "40001" if is_ours => Commit::Lost,
            // Nor is it the handler's doing if the outbox's own table is locked.
            "55P03" | "57014" | "40P01" if is_ours => {
                self.roll_back().await?;
                return Err(error.into());
            }
            "25P02" => Commit::Refused(
                "the handler returned Ok after a statement in its transaction had failed".into(),
            ),
            _ => Commit::Refused(format!("the transaction did not commit: {}", refusal.message())),
        };
        self.roll_back().await?;
        Ok(commit)
    }

    async fn roll_back(mut self: Box<Self>) -> Result<()> {
        // Behind a pooler, or after a reload of its settings, a connection can turn read-only.
        let roll_back = "ROLLBACK; SELECT WHERE current_setting('transaction_read_only') = 'on'";
        match tokio::time::timeout(self.deadline, self.transaction.fetch_all(roll_back)).await {
            Ok(Ok(read_only)) if read_only.is_empty() => self.release(),
            Ok(Ok(_)) => return Err(StoreError::ReadOnly),
            Ok(Err(error)) if refusal(&error).is_none() => return Err(error.into()),
            // A query that the handler gave up on still runs, or has failed late. Closing the
            // connection rolls back too.
            Ok(Err(_)) | Err(_) => {}
        }
        Ok(())
    }
}

/// The error of a statement, as opposed to that of a connection or a server.
fn refusal(error: &sqlx::Error) -> Option<&PgDatabaseError> {
    let error = error.as_database_error()?.try_downcast_ref::<PgDatabaseError>()?;
    (error.severity() == PgSeverity::Error).then_some(error)
}
