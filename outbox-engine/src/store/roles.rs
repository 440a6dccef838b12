//! What each database does in its own way, as one narrow trait for each role.
//!
//! Every call keeps a deadline of its own, and may be cancelled at any point.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use async_trait::async_trait;
use outbox_core::engine_api::AnyTransaction;

use super::error::Result;
use super::sql::{Row, Value};
use crate::queue::chunk::WorkerId;
use crate::queue::claim::{Claim, DirectClaim, Grant};
use crate::queue::fan_out::Relayed;
use crate::queue::look_ahead::{Survey, Window};
use crate::queue::settle::{JobFence, Settlement};
use crate::scheduler::payload::Payload;

/// Payloads by their event's row.
pub(crate) type Payloads = HashMap<i64, Payload>;

/// The hot path, by the rules in `crate::queue`.
#[async_trait]
pub(crate) trait JobQueue: Send + Sync {
    /// Turns one batch of due events into jobs, in one transaction: the oldest, or if any are `chosen`
    /// those of them that would overtake no event of their ordering key.
    async fn relay(&self, chosen: &[i64]) -> Result<Relayed>;

    /// The same for the oldest. The grants are what `claim` got, and some payloads come along.
    async fn relay_and_claim(
        &self,
        _claim: &DirectClaim,
        _detail: Detail,
    ) -> Result<(Relayed, Vec<Grant>, Payloads)> {
        Ok((self.relay(&[]).await?, Vec::new(), Payloads::new()))
    }

    /// Reads which groups some due events are of. It locks nothing.
    async fn survey(&self, window: Window) -> Result<Survey>;

    /// One grant for each request, or none for a worker that has lost its lease. Some payloads may
    /// come along, to save a round trip.
    async fn claim(&self, claim: &Claim, detail: Detail) -> Result<(Vec<Grant>, Payloads)>;

    /// Leaves out the events that have been deleted, and the text of those over `max_bytes`.
    async fn load(&self, events: &[i64], max_bytes: usize, detail: Detail) -> Result<Payloads>;

    /// Ignores chunks that are no longer the worker's. Safe to repeat.
    async fn settle(&self, worker: WorkerId, settlements: &[Settlement]) -> Result<()>;

    /// For each of the subscriptions that has ready jobs, how long until the first is due.
    async fn first_due(&self, subscriptions: &[i64]) -> Result<Vec<(i64, Duration)>>;
}

/// How much of an event to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Detail {
    /// What a typed handler can see.
    Typed,
    /// Also the key, the time and the priority, which only a `RawEvent` shows.
    Raw,
}

#[async_trait]
pub(crate) trait JobTransactions: Send + Sync {
    async fn begin(&self, jobs: &JobFence) -> Result<Box<dyn JobTransaction>>;
}

/// The transaction lent to a handler. Dropping it closes its connection.
#[async_trait]
pub(crate) trait JobTransaction: Send {
    fn lend(&mut self) -> AnyTransaction<'_>;

    /// Readies it for statements of the engine's own, whatever role and settings the handler has left.
    async fn take_back(&mut self) -> Result<()>;

    /// Runs a statement of the engine's own, and gives its rows.
    async fn run(&mut self, sql: String, values: &[Value], plan: Plan) -> Result<Vec<Row>>;

    /// Commits what the handler wrote together with "these jobs are done". An error means that the
    /// database failed and not the handler. It may then be unknown whether the commit happened.
    async fn commit(self: Box<Self>, jobs: &JobFence) -> Result<Commit>;

    /// An error means that the connection had failed, or has turned out to be read-only.
    async fn roll_back(self: Box<Self>) -> Result<()>;
}

/// Whether the server may keep a statement's plan. One that was made for empty tables can be ruinous.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Plan {
    /// For a statement that has only one, at least after [`JobTransaction::take_back`].
    Kept,
    Fresh,
}

pub(crate) enum Commit {
    /// If the chunk continues, this may have the next job's transaction, already begun.
    Done(Option<Box<dyn JobTransaction>>),
    /// The jobs are no longer this worker's.
    Lost,
    /// The database would not commit what the handler did.
    Refused(String),
}

#[async_trait]
pub(crate) trait LeaseRenewal: Send + Sync {
    /// Returns whether the worker still has its lease. Fails if the schema no longer serves this
    /// program's protocol. `trouble` is what keeps the worker from working, for `doctor` to read.
    async fn renew(&self, worker: WorkerId, trouble: &str) -> Result<bool>;
}

/// Signs of life that are kept outside the database, where its one write lock may be held for longer
/// than a lease. A worker's row then looks overdue, and only this tells whether it is.
pub(crate) trait LeaseFiles: Send + Sync {
    fn is_fresh(&self, worker: WorkerId, lease: Duration) -> Result<bool>;

    /// What the worker said at its last renewal. Empty if all is well.
    fn trouble(&self, worker: WorkerId) -> Result<String>;

    fn remove(&self, worker: WorkerId) -> Result<()>;
}

#[async_trait]
pub(crate) trait Notifications: Send + Sync {
    /// Passes on what other connections announce, until its own connection fails.
    async fn listen(&self, hear: &(dyn Fn(Notification) + Sync)) -> Result<Infallible>;

    /// Also fails if something on the way to the database would keep statements from working.
    async fn sessions(&self) -> Result<Sessions>;
}

/// Whether a connection keeps its session, as listening needs it to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sessions {
    Own,
    /// A pooler hands one out for each transaction.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code, reason = "SQLite has no poolers"))]
    Shared,
}

/// News from another connection. It may be lost, so everything is polled for as well.
#[derive(Debug)]
pub(crate) enum Notification {
    #[cfg(feature = "postgres")]
    Events,
    /// These subscriptions have new jobs.
    #[cfg(feature = "postgres")]
    Jobs(Vec<i64>),
    Anything,
}

/// Chooses the chunks to offer through Redis.
#[async_trait]
pub(crate) trait Offers: Send + Sync {
    /// Marks the chunks at the head of each queue as offered, unless they were within `again_after`.
    async fn offer(&self, again_after: Duration) -> Result<Offered>;

    /// Looks for ready jobs that `offer` has passed over. Returns whether it will now see more.
    async fn rescan(&self) -> Result<bool>;

    /// Sets this outbox apart from all others that share a Redis, even from a copy of itself.
    async fn installation(&self) -> Result<String>;
}

#[derive(Debug, Default)]
pub(crate) struct Offered {
    pub chunks: Vec<Offer>,
    /// Zero while chunks wait to be claimed.
    pub next_due: Option<Duration>,
}

#[derive(Debug)]
#[cfg_attr(
    not(all(feature = "redis", feature = "postgres")),
    allow(dead_code, reason = "only Redis reads one")
)]
pub(crate) struct Offer {
    pub subscription: i64,
    pub chunk: i64,
    pub jobs: usize,
    /// It comes with all of its subscription's offers, so the earlier ones can go.
    pub afresh: bool,
}

/// The maintenance that only a database server needs.
#[async_trait]
pub(crate) trait ServerMaintenance: Send + Sync {
    /// Ends handlers' transactions whose jobs have moved on, and returns how many.
    async fn end_stale_transactions(&self) -> Result<u64>;

    /// Lets the relay's scans start later, past the events that are no longer pending.
    async fn advance_relay_watermark(&self) -> Result<()>;
}

/// How a database behaves, as far as the services have to know.
#[derive(Clone, Copy)]
pub(crate) struct Profile {
    /// It can be away or fall silent. One that cannot is only ever busy, which is nobody's failure.
    pub has_outages: bool,
    /// Every write holds up all the others, the application's too.
    pub single_writer: bool,
    /// How many handlers' transactions can be open at once.
    pub transaction_slots: usize,
    /// How long one statement may take.
    pub deadline: Duration,
}
