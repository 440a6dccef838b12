//! What a database has to provide. Callers set the deadlines, so every call may be cancelled.

use std::convert::Infallible;
use std::time::Duration;

use async_trait::async_trait;
use outbox_core::__private::AnyTransaction;

use super::Result;
use super::model::*;
use super::sql::{Access, Row, Value};

#[async_trait]
pub(super) trait Backend: Send + Sync {
    /// Whether it lives in this process, with one writer at a time.
    fn is_embedded(&self) -> bool;

    fn transaction_slots(&self) -> usize;

    /// The dialect's SQL for `{word}` or `{word:argument}` in a shared statement.
    fn spell(&self, word: &str, argument: &str) -> Option<String>;

    /// Opens a transaction for shared statements.
    async fn begin(&self, access: Access) -> Result<Box<dyn Session + '_>>;

    /// Turns one batch of due events into jobs, in one transaction.
    async fn relay(&self) -> Result<Relayed>;

    /// Marks the runs at the head of each queue as offered, unless they were within `again`.
    async fn offer(&self, again: Duration) -> Result<Offered>;

    /// Looks for ready jobs that `offer` has passed over. Returns whether it will now see more.
    async fn survey_offers(&self) -> Result<bool>;

    /// Grants nothing to a worker that has lost its lease.
    async fn claim(&self, claim: &Claim) -> Result<Vec<Grant>>;

    async fn load(&self, events: &[i64], most_bytes: usize) -> Result<Vec<LoadedEvent>>;

    /// Ignores runs that are no longer the worker's. Safe to repeat.
    async fn settle(&self, worker: WorkerId, settlements: &[Settlement]) -> Result<()>;

    /// For each of the subscriptions that has ready jobs, when the first is due.
    async fn survey(&self, subscriptions: &[i64]) -> Result<Vec<(i64, Duration)>>;

    /// Returns whether the worker still has its lease.
    async fn renew(&self, worker: WorkerId) -> Result<bool>;

    /// Whether a worker that is overdue in the database has renewed its lease by other means.
    fn is_renewing(&self, worker: WorkerId, lease: Duration) -> Result<bool>;

    /// Clears what `renew` keeps outside the database.
    fn forget(&self, worker: WorkerId) -> Result<()>;

    /// The backend's own housekeeping, once a second.
    async fn tidy(&self) -> Result<()>;

    /// Ends handlers' transactions whose jobs have moved on, and returns how many.
    async fn end_stale_transactions(&self) -> Result<u64>;

    /// Passes on hints until the connection fails or leaves a probe unanswered for `deadline`.
    async fn listen(&self, deadline: Duration, hear: &(dyn Fn(Hint) + Sync)) -> Result<Infallible>;

    async fn begin_job(&self, jobs: &JobFence) -> Result<Box<dyn JobTransaction>>;

    fn close(&self);
}

/// A transaction of shared statements. Dropping it rolls it back.
#[async_trait]
pub(super) trait Session: Send {
    /// Returns the rows, and how many were changed.
    async fn run(&mut self, sql: String, values: &[Value]) -> Result<(Vec<Row>, u64)>;

    async fn commit(self: Box<Self>) -> Result<()>;
}

pub(crate) enum Commit {
    /// If the run continues, it may come with the next job's transaction, already begun.
    Done(Option<Box<dyn JobTransaction>>),
    /// The jobs are no longer this worker's.
    Lost,
    /// The database would not commit what the handler did.
    Refused(String),
}

/// The transaction lent to a handler. Dropping it closes its connection.
#[async_trait]
pub(crate) trait JobTransaction: Send {
    fn lend(&mut self) -> AnyTransaction<'_>;

    /// An error means that the connection failed, and it is unknown whether the commit happened.
    async fn commit(self: Box<Self>, jobs: &JobFence) -> Result<Commit>;

    async fn roll_back(self: Box<Self>) -> Result<()>;
}
