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
mod failure;

use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use outbox_core::__private::Readable;
use outbox_core::{Database, DomainEvent, current_tx, publish, unit_of_work};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::Pool;

pub use builder::TestBuilder;
pub use context::ContextBuilder;
pub use failure::Failure;

use crate::Error;
use crate::runtime::{Inline, Plan};
use crate::store::Store;

/// A round runs every job that is due, so only a chain of events or one key's jobs takes many.
const MOST_ROUNDS: usize = 10_000;
const LONGEST_ADVANCE: Duration = Duration::from_secs(50 * 365 * 24 * 3600);

/// An outbox whose handlers run only when the test says so, one job at a time, in the test's task.
///
/// Jobs run in the order of their events. Backoff has no jitter, and `rate` and `concurrency` hold
/// nothing back.
pub struct TestOutbox<DB: Database> {
    pool: Pool<DB>,
    plan: Plan,
    random: Option<Mutex<Rng>>,
    advanced: Mutex<Duration>,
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
        unit_of_work(&self.pool, work)
            .await
            .map_err(|error| Error::new(crate::ErrorKind::Database, error))
    }

    /// Every committed event of this type, handled or not and due or not, oldest first.
    pub async fn published<E: DomainEvent + DeserializeOwned>(&self) -> Result<Vec<E>, Error> {
        let store = self.store();
        let mut loaded = store.load(&store.rows_of_type(E::NAME).await?, usize::MAX).await?;
        loaded.sort_by_key(|event| event.id.row);
        let events = loaded.iter().filter_map(|loaded| loaded.event.as_ref());
        events
            .map(|event| {
                E::read(event).map_err(|error| Error::new(crate::ErrorKind::InvalidInput, error))
            })
            .collect()
    }

    /// Runs every job that is due, and those of the events that they publish.
    ///
    /// # Errors
    ///
    /// A handler failed, panicked or timed out. The other jobs have still run.
    pub async fn run_until_idle(&self) -> Result<(), Error> {
        match &self.run_allowing_failures().await?[..] {
            [] => Ok(()),
            [failure] => Err(Error::new(crate::ErrorKind::HandlerFailed, failure)),
            [first, others @ ..] => Err(Error::new(
                crate::ErrorKind::HandlerFailed,
                format!("{first} (and {} more)", others.len()),
            )),
        }
    }

    /// The same, but returns the attempts that failed. A job gets one attempt in each call: to
    /// reach the next, [`advance`](Self::advance) over its backoff.
    pub async fn run_allowing_failures(&self) -> Result<Vec<Failure>, Error> {
        let (store, Plan { enrolment, provisions, .. }) = (self.store(), &self.plan);
        #[cfg(feature = "schedules")]
        {
            let ahead = *self.advanced.lock();
            crate::runtime::schedules::make_due_ticks(&store, enrolment, ahead).await?;
        }
        let random = self.random.as_ref().map(|random| random.lock().fork());
        let mut inline = Inline::enrol(&store, enrolment, provisions, random).await?;
        let mut is_busy = true;
        for _ in 0..MOST_ROUNDS {
            while store.relay().await?.more {}
            is_busy = inline.round().await?;
            if !is_busy {
                break;
            }
        }
        inline.resign().await?;
        store.release_held_back().await?;
        if is_busy {
            let cause = "handlers publish in a circle, or one key has that many jobs";
            return Err(Error::new(
                crate::ErrorKind::HandlerFailed,
                format!("not idle after {MOST_ROUNDS} rounds: {cause}"),
            ));
        }
        Ok(inline.setbacks.into_iter().map(Failure).collect())
    }

    /// Moves the outbox's clock on, over delays, backoff and schedules, and runs nothing. The
    /// system's clock and the database's stay as they are. At most 50 years in all.
    ///
    /// Ticks that one call skips over count as missed, so only the latest gets a job.
    pub async fn advance(&self, by: Duration) -> Result<(), Error> {
        if self.advanced.lock().saturating_add(by) > LONGEST_ADVANCE {
            return Err(Error::new(
                crate::ErrorKind::InvalidInput,
                "a test's clock can be advanced by 50 years at most",
            ));
        }
        self.store().bring_forward(by).await?;
        *self.advanced.lock() += by;
        Ok(())
    }

    /// A new one for each call, so that no connection outlives the call and keeps a test's
    /// database from being dropped.
    fn store(&self) -> Store {
        Store::patient(&self.plan.pool)
    }
}

impl<DB: Database> fmt::Debug for TestOutbox<DB> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("TestOutbox")
            .field("advanced", &*self.advanced.lock())
            .finish_non_exhaustive()
    }
}
