//! A test kit: the real outbox and your real handlers, with nothing running in the background.
//!
//! ```standalone_crate
//! use std::time::Duration;
//!
//! use outbox_core::{DomainEvent, HandlerResult, on_domain_event, publish};
//! use outbox_worker::testing::TestOutbox;
//!
//! #[derive(serde::Serialize, serde::Deserialize, DomainEvent)]
//! #[domain_event("trial.started")]
//! struct TrialStarted;
//!
//! #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize, DomainEvent)]
//! #[domain_event("trial.ended")]
//! struct TrialEnded;
//!
//! #[on_domain_event("trial.started")]
//! async fn end_later(_: TrialStarted, tx: &mut sqlx::Transaction<'_, sqlx::Sqlite>) -> HandlerResult {
//!     publish(tx, &TrialEnded).delay(Duration::from_secs(30 * 86_400)).await?;
//!     Ok(())
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> anyhow::Result<()> {
//! let outbox = TestOutbox::in_memory().build().await?;
//! outbox.publish(&TrialStarted).await?;
//! outbox.run_until_idle().await?;
//! assert_eq!(outbox.published::<TrialEnded>().await?, [TrialEnded]);
//! # Ok(()) }
//! ```

mod builder;
mod context;
mod death;
mod every_order;
mod failure;
mod instance;
mod orders;
mod raw_event;

use std::fmt;
use std::time::Duration;

use outbox_core::engine_api::{Readable, StoredEvent, raw_event};
use outbox_core::{Database, DomainEvent, RawEvent, current_tx, publish, unit_of_work};
use outbox_engine::worker_api::InlineWorker;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::Pool;

pub use builder::TestBuilder;
pub use context::ContextBuilder;
pub use death::DeathBuilder;
pub use every_order::{EveryOrder, OrdersTried, every_order};
pub use failure::Failure;
pub use instance::Instance;
pub use raw_event::RawEventBuilder;

use crate::{Error, ErrorKind};

/// An outbox whose handlers run only when the test says so, one job at a time, in the test's task.
///
/// Jobs run in the order of their events. Backoff has no jitter, and `rate` and `concurrency` hold
/// nothing back, nor do a tenant's.
pub struct TestOutbox<DB: Database> {
    pool: Pool<DB>,
    worker: InlineWorker,
    /// A database in memory lasts as long as one connection to it does.
    _anchor: Mutex<Option<DB::Connection>>,
}

#[cfg(feature = "sqlite")]
impl TestOutbox<sqlx::Sqlite> {
    /// Starts setting one up on a SQLite database of its own, in memory.
    ///
    /// There, reading a table waits for any transaction that has written to it. So a `tx` handler
    /// reads what it wrote through its `tx`, and not through the pool.
    pub fn in_memory() -> TestBuilder<sqlx::Sqlite> {
        let name = format!("file:outbox-test-{:016x}", fastrand::u64(..));
        let options = sqlx::sqlite::SqliteConnectOptions::new().filename(name);
        let pool = Pool::connect_lazy_with(options.in_memory(true).shared_cache(true));
        TestBuilder::new(pool, true)
    }
}

impl<DB: Database> TestOutbox<DB> {
    /// Starts setting one up on a database that the test has to itself, such as `#[sqlx::test]` makes.
    pub fn on(pool: Pool<DB>) -> TestBuilder<DB> {
        TestBuilder::new(pool, false)
    }

    /// The pool, for the code under test.
    pub fn pool(&self) -> &Pool<DB> {
        &self.pool
    }

    /// Publishes an event in a transaction of its own.
    pub async fn publish<E: DomainEvent + Serialize>(&self, event: &E) -> Result<(), Error> {
        let work = async {
            publish(&mut current_tx::<DB>()?, event).await?;
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(())
        };
        unit_of_work(&self.pool, work).await.map_err(|error| Error::new(ErrorKind::Database, error))
    }

    /// Every committed event of this type, be it handled, not yet due or superseded, oldest first.
    pub async fn published<E: DomainEvent + DeserializeOwned>(&self) -> Result<Vec<E>, Error> {
        self.worker.events_of_type(E::NAME).await?.iter().map(|event| decode(event)).collect()
    }

    /// The same, but only those of this tenant. An empty one gives those that have none.
    pub async fn published_for<E>(&self, tenant: &str) -> Result<Vec<E>, Error>
    where
        E: DomainEvent + DeserializeOwned,
    {
        let mut events = self.worker.events_of_type(E::NAME).await?;
        events.retain(|event| event.tenant.as_deref().unwrap_or_default() == tenant);
        events.iter().map(|event| decode(event)).collect()
    }

    /// Every committed event of a type as it is stored, with its tenant, priority and headers. The
    /// type needs no Rust type, as when `publish_raw` wrote it.
    pub async fn published_raw(&self, event_type: &str) -> Result<Vec<RawEvent>, Error> {
        Ok(self.worker.events_of_type(event_type).await?.into_iter().map(raw_event).collect())
    }

    /// The events that the runs so far found no handler for, oldest first. A worker parks those as
    /// dead, unless their type has `allow_unhandled`.
    ///
    /// Every handler that is linked into the test counts, even one that
    /// [`handlers`](TestBuilder::handlers) leaves out. Jobs for BullMQ are listed, as no relay has
    /// their queue. A test that has no handler at all relays nothing, and so lists nothing.
    pub async fn unhandled(&self) -> Result<Vec<RawEvent>, Error> {
        Ok(self.worker.dead_events().await?.into_iter().map(raw_event).collect())
    }

    /// Runs every job that is due, and those of the events that they publish. An event that no
    /// handler takes is no error here: see [`unhandled`](Self::unhandled).
    ///
    /// # Errors
    ///
    /// A handler failed, panicked or timed out. The other jobs have still run.
    pub async fn run_until_idle(&self) -> Result<(), Error> {
        match &self.run_allowing_failures().await?[..] {
            [] => Ok(()),
            [failure] => Err(Error::new(ErrorKind::HandlerFailed, failure)),
            [first, others @ ..] => Err(Error::new(
                ErrorKind::HandlerFailed,
                format!("{first} (and {} more)", others.len()),
            )),
        }
    }

    /// The same, but returns the attempts that failed. A job gets one attempt in each call: to
    /// reach the next, [`advance`](Self::advance) over its backoff.
    pub async fn run_allowing_failures(&self) -> Result<Vec<Failure>, Error> {
        Ok(self.worker.run_until_idle().await?.into_iter().map(Failure).collect())
    }

    /// Moves the outbox's clock on, over delays, timers, backoff, schedules, debounces and `dedupe_for`, and
    /// runs nothing. The system's clock and the database's stay as they are. At most 50 years in all.
    ///
    /// Ticks that one call skips over count as missed, so only the latest gets a job. A timer that
    /// is set by a later step counts from the moved clock, so each call fires one link of a chain.
    pub async fn advance(&self, by: Duration) -> Result<(), Error> {
        self.worker.advance(by).await
    }
}

fn decode<E: DomainEvent + DeserializeOwned>(event: &StoredEvent) -> Result<E, Error> {
    E::read(event).map_err(|error| Error::new(ErrorKind::InvalidInput, error))
}

impl<DB: Database> fmt::Debug for TestOutbox<DB> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("TestOutbox")
            .field("advanced", &self.worker.advanced())
            .finish_non_exhaustive()
    }
}
