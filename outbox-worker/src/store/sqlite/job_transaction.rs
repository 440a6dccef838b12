//! The transaction of a `tx` handler. It holds the write lock throughout, so its jobs are marked
//! done at the start: nobody can take them meanwhile, and if SQLite rolls back by itself the mark
//! goes too. As on Postgres, BEGIN and COMMIT are sent around a sqlx `Transaction` that is kept.

use std::time::Duration;

use async_trait::async_trait;
use outbox_core::__private::AnyTransaction;
use sqlx::{Executor, Sqlite, Transaction};

use super::link::Links;
use super::turn::Turn;
use crate::store::backend::JobTransaction;
use crate::store::connections::{Held, single_use};
use crate::store::{Commit, JobFence, Result};

const SLOW: Duration = Duration::from_secs(1);

const FINISH: &str = "
    UPDATE outbox_jobs
    SET events = (SELECT json_group_array(value) FROM json_each(events)
                  WHERE value NOT IN (SELECT value FROM json_each($4)))
    WHERE id = $1 AND owner = $2 AND generation = $3
      AND NOT EXISTS (SELECT value FROM json_each($4) EXCEPT SELECT value FROM json_each(events))";

struct SqliteJob {
    connection: Held<Transaction<'static, Sqlite>>,
    turn: Turn,
    is_ours: bool,
}

pub(super) async fn begin(links: &Links, jobs: &JobFence) -> Result<Box<dyn JobTransaction>> {
    let mut connection = match links.job_connections.take() {
        Some(connection) => connection,
        None => {
            let options = (*links.pool.connect_options()).clone();
            let mut transaction = single_use(&links.pool, options).begin().await?;
            transaction.execute("COMMIT").await?;
            links.job_connections.adopt(transaction)
        }
    };
    let turn = links.turns.begin(&mut connection).await?;
    let mut is_ours = true;
    for run in &jobs.runs {
        let finish = sqlx::query(FINISH)
            .bind(run.id)
            .bind(jobs.worker)
            .bind(run.generation)
            .bind(serde_json::to_string(&run.events)?);
        is_ours &= finish.execute(&mut **connection).await?.rows_affected() == 1;
    }
    Ok(Box::new(SqliteJob { connection, turn, is_ours }))
}

impl SqliteJob {
    /// A connection whose statement fails is closed, which rolls back whatever it had left open.
    async fn end(mut self, statement: &'static str) -> sqlx::Result<()> {
        let held = self.turn.held_for();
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

    async fn commit(self: Box<Self>, _: &JobFence) -> Result<Commit> {
        if !self.is_ours {
            self.roll_back().await?;
            return Ok(Commit::Lost);
        }
        Ok(match self.end("COMMIT").await {
            Ok(()) => Commit::Done(None),
            Err(error) => Commit::Refused(format!("the transaction did not commit: {error}")),
        })
    }

    async fn roll_back(self: Box<Self>) -> Result<()> {
        if let Err(error) = self.end("ROLLBACK").await {
            tracing::debug!(%error, "SQLite had rolled back by itself");
        }
        Ok(())
    }
}
