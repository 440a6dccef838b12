//! All of the worker's SQL.
//!
//! A [`Backend`] holds what each database does in its own way: the hot path, leases and handlers'
//! transactions. The rest, in [`shared`], is written once in a SQL that both understand. [`Store`]
//! joins the two and gives every call a deadline.

pub(crate) mod admin;
mod backend;
mod connections;
mod error;
mod model;
#[cfg(feature = "postgres")]
mod postgres;
mod shared;
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use outbox_core::__private::AnyPool;

use backend::Backend;
pub(crate) use backend::{Commit, JobTransaction};
pub(crate) use error::{Result, StoreError};
pub(crate) use model::*;
pub(crate) use shared::*;

#[derive(Clone)]
pub(crate) struct Store {
    backend: Arc<dyn Backend>,
    lease: Duration,
    deadline: Duration,
}

/// For start-up and commands, which no one retries.
const PATIENT: Duration = Duration::from_secs(60);

impl Store {
    /// Connections are opened as needed, with the pool's options but outside it, so that handlers
    /// which hold the whole pool hold up nothing here. They belong to the runtime that opens them.
    pub fn new(pool: &AnyPool, lease: Duration) -> Self {
        let backend: Arc<dyn Backend> = match *pool {
            #[cfg(feature = "postgres")]
            AnyPool::Postgres(ref pool) => Arc::new(postgres::Postgres::new(pool, lease)),
            #[cfg(feature = "sqlite")]
            AnyPool::Sqlite(ref pool) => Arc::new(sqlite::Sqlite::new(pool)),
        };
        // An embedded database is never away, only busy, and that is a wait.
        let deadline = if backend.is_embedded() {
            PATIENT
        } else {
            (lease / 2).clamp(Duration::from_secs(2), Duration::from_secs(10))
        };
        Self { backend, lease, deadline }
    }

    pub fn patient(pool: &AnyPool) -> Self {
        Self { deadline: PATIENT, ..Self::new(pool, Duration::from_secs(10)) }
    }

    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    pub fn is_embedded(&self) -> bool {
        self.backend.is_embedded()
    }

    pub fn deadline(&self) -> Duration {
        self.deadline
    }

    /// How many handlers' transactions can be open at once.
    pub fn transaction_slots(&self) -> usize {
        self.backend.transaction_slots()
    }

    pub async fn relay(&self) -> Result<Relayed> {
        within(self.deadline, self.backend.relay()).await
    }

    pub async fn offer(&self, again: Duration) -> Result<Offered> {
        within(self.deadline, self.backend.offer(again)).await
    }

    pub async fn survey_offers(&self) -> Result<bool> {
        within(self.deadline, self.backend.survey_offers()).await
    }

    pub async fn claim(&self, claim: &Claim) -> Result<Vec<Grant>> {
        within(self.deadline, self.backend.claim(claim)).await
    }

    pub async fn load(&self, events: &[i64], most_bytes: usize) -> Result<Vec<LoadedEvent>> {
        within(self.deadline, self.backend.load(events, most_bytes)).await
    }

    pub async fn settle(&self, worker: WorkerId, settlements: &[Settlement]) -> Result<()> {
        within(self.deadline, self.backend.settle(worker, settlements)).await
    }

    pub async fn survey(&self, subscriptions: &[i64]) -> Result<Vec<(i64, Duration)>> {
        within(self.deadline, self.backend.survey(subscriptions)).await
    }

    /// Gives up in time for another try within the lease.
    pub async fn renew(&self, worker: WorkerId) -> Result<bool> {
        let deadline = if self.is_embedded() { self.deadline } else { self.lease / 3 };
        within(deadline, self.backend.renew(worker)).await
    }

    pub async fn tidy(&self) -> Result<()> {
        within(PATIENT, self.backend.tidy()).await
    }

    pub async fn end_stale_transactions(&self) -> Result<u64> {
        within(self.deadline, self.backend.end_stale_transactions()).await
    }

    pub async fn listen(&self, hear: &(dyn Fn(Hint) + Sync)) -> Result<Infallible> {
        self.backend.listen(self.deadline, hear).await
    }

    pub async fn begin_job(&self, jobs: &JobFence) -> Result<Box<dyn JobTransaction>> {
        within(self.deadline, self.backend.begin_job(jobs)).await
    }

    pub async fn commit_job(&self, tx: Box<dyn JobTransaction>, jobs: &JobFence) -> Result<Commit> {
        // Deferred constraints run now, and they are the handler's work.
        within(self.deadline.max(jobs.timeout), tx.commit(jobs)).await
    }

    /// An error means that the connection had failed. A query that the handler left running is no
    /// such failure: past the deadline its connection is closed, which rolls back too.
    pub async fn roll_back_job(&self, tx: Box<dyn JobTransaction>) -> Result<()> {
        tokio::time::timeout(self.deadline, tx.roll_back()).await.unwrap_or(Ok(()))
    }

    /// Closes the idle connections, which sqlx can only do inside a runtime.
    pub fn close(&self) {
        self.backend.close();
    }
}

async fn within<T>(deadline: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(deadline, call).await.map_err(|_| StoreError::TimedOut(deadline))?
}
