//! The transaction of a `tx` handler. It holds the write lock throughout, so its jobs are marked
//! done at the start: nobody can take them meanwhile, and if SQLite rolls back by itself the mark
//! goes too. As on Postgres, BEGIN and COMMIT are sent around a sqlx `Transaction` that is kept.

use std::time::Duration;

use async_trait::async_trait;
use outbox_core::engine_api::AnyTransaction;
use sqlx::{Executor, Sqlite, Transaction};

use super::connections::{Connections, run_portable};
use super::write_lock::WriteLock;
use crate::queue::settle::JobFence;
use crate::store::connections::{InUse, single_use};
use crate::store::error::{Result, StoreError, within};
use crate::store::roles::{Commit, JobTransaction, Plan};
use crate::store::sql::{Row, Value};

const SLOW: Duration = Duration::from_secs(1);

const FINISH: &str = "
    UPDATE outbox_jobs
    SET events = (SELECT json_group_array(value) FROM json_each(events)
                  WHERE value NOT IN (SELECT value FROM json_each($4)))
    WHERE id = $1 AND owner = $2 AND generation = $3
      AND NOT EXISTS (SELECT value FROM json_each($4) EXCEPT SELECT value FROM json_each(events))";

struct SqliteJob {
    connection: InUse<Transaction<'static, Sqlite>>,
    write_lock: WriteLock,
    deadline: Duration,
    is_ours: bool,
}

pub(super) async fn begin(
    connections: &Connections,
    jobs: &JobFence,
    deadline: Duration,
) -> Result<Box<dyn JobTransaction>> {
    let mut connection = match connections.idle_for_jobs.take() {
        Some(connection) => connection,
        None => {
            let options = (*connections.pool.connect_options()).clone();
            let mut transaction = single_use(&connections.pool, options).begin().await?;
            transaction.execute("COMMIT").await?;
            connections.idle_for_jobs.adopt(transaction)
        }
    };
    let write_lock = connections.writers.begin(&mut connection).await?;
    let mut is_ours = true;
    for chunk in &jobs.chunks {
        let finish = sqlx::query(FINISH)
            .bind(chunk.id)
            .bind(jobs.worker)
            .bind(chunk.generation)
            .bind(serde_json::to_string(&chunk.events)?);
        is_ours &= finish.execute(&mut **connection).await?.rows_affected() == 1;
    }
    Ok(Box::new(SqliteJob { connection, write_lock, deadline, is_ours }))
}

impl SqliteJob {
    /// A connection whose statement fails is closed, which rolls back whatever it had left open.
    async fn end(mut self, statement: &'static str) -> sqlx::Result<()> {
        let held = self.write_lock.held_for();
        if held > SLOW {
            tracing::warn!(
                ?held,
                "a slow `tx` handler kept SQLite's write lock from every other writer"
            );
        }
        self.connection.execute(statement).await?;
        self.connection.release();
        Ok(())
    }
}

#[async_trait]
impl JobTransaction for SqliteJob {
    fn lend(&mut self) -> AnyTransaction<'_> {
        AnyTransaction::Sqlite(&mut self.connection)
    }

    async fn take_back(&mut self) -> Result<()> {
        // Some errors end the transaction, and the next statement would then commit by itself.
        match self.connection.execute("BEGIN").await {
            Ok(_) => Err(StoreError::RolledBack),
            Err(sqlx::Error::Database(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    async fn run(&mut self, sql: String, values: &[Value], _: Plan) -> Result<Vec<Row>> {
        Ok(run_portable(&mut self.connection, sql, values).await?.0)
    }

    async fn commit(self: Box<Self>, jobs: &JobFence) -> Result<Commit> {
        if !self.is_ours {
            self.roll_back().await?;
            return Ok(Commit::Lost);
        }
        let deadline = self.deadline.max(jobs.timeout);
        Ok(match within(deadline, async { Ok(self.end("COMMIT").await) }).await? {
            Ok(()) => Commit::Done(None),
            Err(error) => Commit::Refused(format!("the transaction did not commit: {error}")),
        })
    }

    async fn roll_back(self: Box<Self>) -> Result<()> {
        // Past the deadline the connection is closed, which rolls back too.
        if let Ok(Err(error)) = tokio::time::timeout(self.deadline, self.end("ROLLBACK")).await {
            tracing::debug!(%error, "SQLite had rolled back by itself");
        }
        Ok(())
    }
}
