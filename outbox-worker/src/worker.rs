use std::fmt;

use outbox_core::Database;
use outbox_core::engine_api::AnyPool;
use outbox_engine::worker_api::{self, Plan, Until};
use sqlx::Pool;

use crate::{Builder, Error};

/// Relays events and runs the handlers that are linked into this program.
///
/// ```no_run
/// # #[derive(Clone)] struct Mailer;
/// # async fn example(pool: sqlx::PgPool, shutdown: impl Future<Output = ()>) -> Result<(), outbox_worker::Error> {
/// let worker = outbox_worker::Worker::builder(pool).state(Mailer).build().await?;
/// worker.run(shutdown).await
/// # }
/// ```
///
/// Handlers run on the Tokio runtime that calls [`run`](Self::run). The lease, timeouts and all
/// bookkeeping run on a thread of the worker's own, so handlers that block cannot stop them.
///
/// The worker opens its own connections with the pool's options and `after_connect` hook: about
/// six for itself, and for `tx` handlers as many as the pool's `max_connections`.
pub struct Worker(Plan);

impl Worker {
    /// Starts setting up a worker on a `PgPool` or a `SqlitePool`.
    pub fn builder<DB: Database>(pool: Pool<DB>) -> Builder {
        Builder::new(AnyPool::new(pool))
    }

    pub(crate) fn new(plan: Plan) -> Self {
        Self(plan)
    }

    /// Tells, for as long as the worker runs, whether it is live and ready.
    #[cfg(feature = "telemetry")]
    pub fn health(&self) -> crate::Health {
        crate::Health::new(self.0.health())
    }

    /// Works until `shutdown` resolves, then gives running jobs the shutdown grace and hands the
    /// rest back. Dropping the future stops the worker too, without the grace.
    ///
    /// # Errors
    ///
    /// If the worker itself breaks, or the schema stops serving its release. It waits out a database or a Redis that is away.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        self.run_until(Until::Stopped, shutdown).await
    }

    /// Works until no event is due and no job is left that this worker could run without outside
    /// action. It waits for retries, but not for delayed events.
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run).
    pub async fn run_until_idle(self) -> Result<(), Error> {
        self.run_until(Until::Idle, std::future::pending()).await
    }

    pub(crate) async fn run_until(
        self,
        until: Until,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        worker_api::run(self.0, until, shutdown).await
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Worker")
            .field("settings", self.0.settings())
            .finish_non_exhaustive()
    }
}
