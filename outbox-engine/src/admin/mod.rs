//! [`Admin`], which does from code what the commands do, and the types that it takes and returns.

mod backfill;
mod bulk;
mod dead_events;
mod dead_jobs;
mod diagnosis;
mod doctor;
mod erase;
mod events;
mod findings;
mod handler_findings;
mod handlers;
mod locks;
mod obstacles;
mod pause;
mod processes;
mod schema;
mod status;
mod tenants;
mod wait;

use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use outbox_core::Database;
use outbox_core::engine_api::AnyPool;
use sqlx::Pool;
use tokio::sync::{Semaphore, SemaphorePermit};

pub use crate::queue::process::{HistoryKind, InstanceStatus};
use crate::store::Store;
use crate::store::admin::AdminStore;
pub use crate::store::admin::{
    ActivityMinute, BackfillReport, DeadEvent, DeadEventType, DeadJob, DeadJobCause, Emission,
    EventCounts, EventDetails, EventState, EventStatus, EventSummary, Failure, HandlerDetails,
    HandlerInfo, HandlerOptions, HandlerState, HandlerWork, HistoryEntry, InstanceDetails,
    InstanceSummary, JobCounts, JobInfo, JobState, OpenJob, Outcome, Page, PausedTenant,
    PendingStep, ProcessInfo, Review, SchemaInfo, SourceInfo, Status, StepInfo, TenantBacklog,
    TenantJobs, TenantStatus, TimerInfo, WorkerInfo,
};
use crate::{Error, ErrorKind};
pub use backfill::Backfill;
pub use bulk::BulkAction;
pub use dead_events::DeadEvents;
pub use dead_jobs::DeadJobs;
pub use doctor::Doctor;
pub use erase::Erase;
pub use events::{EventQuery, EventSearch, FoundEvents};
pub use findings::{Diagnosis, Finding, Level};
pub use handlers::Retired;
pub use obstacles::Obstacle;
pub use pause::{Resumed, Target};
pub use processes::Instances;
pub(crate) use schema::{announce_location, migrate, require_schema};
pub use status::StatusQuery;
pub use tenants::TenantQuery;

const MAX_CONNECTIONS: usize = 4;
const DEFAULT_STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);

type Result<T> = std::result::Result<T, Error>;
/// What awaiting a builder gives.
type Pending<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + Send + 'a>>;

/// Inspects and operates an outbox. The commands and the dashboard are built on it.
///
/// ```no_run
/// # use outbox_engine as outbox_worker;
/// # async fn example(pool: sqlx::PgPool) -> Result<(), outbox_worker::Error> {
/// let admin = outbox_worker::Admin::new(pool);
/// if admin.status().await?.jobs().dead() > 0 {
///     admin.dead_jobs().error_contains("timed out").retry().await?;
/// }
/// # Ok(()) }
/// ```
///
/// It opens up to four connections of its own as it needs them, with the pool's options, so it works
/// while the pool is exhausted. Its clones share them, and they close when the last clone is dropped.
/// On SQLite it keeps none between operations. Only [`migrate`](Self::migrate) and [`erase`](Self::erase) of a whole key use the pool itself.
#[derive(Clone)]
pub struct Admin {
    pool: AnyPool,
    store: Store,
    statement_timeout: Duration,
    connections: Arc<Semaphore>,
}

/// The store, with the right to use one connection.
struct StoreGuard<'a> {
    store: &'a Store,
    _permit: SemaphorePermit<'a>,
}

impl Admin {
    /// For the outbox in a `PgPool`'s or a `SqlitePool`'s database. It does not connect yet.
    pub fn new<DB: Database>(pool: Pool<DB>) -> Self {
        let pool = AnyPool::new(pool);
        Self {
            store: Store::with_deadline(&pool, DEFAULT_STATEMENT_TIMEOUT),
            pool,
            statement_timeout: DEFAULT_STATEMENT_TIMEOUT,
            connections: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
        }
    }

    /// How long to wait for a connection, and for each statement. One minute by default.
    /// [`migrate`](Self::migrate) and [`erase`](Self::erase) of a whole key always get ten minutes.
    #[must_use]
    pub fn statement_timeout(self, timeout: Duration) -> Self {
        let store = Store::with_deadline(&self.pool, timeout);
        Self { store, statement_timeout: timeout, ..self }
    }

    /// An operation calls this once and passes the guard on: a second call could wait for the first.
    async fn store(&self) -> Result<StoreGuard<'_>> {
        match tokio::time::timeout(self.statement_timeout, self.connections.acquire()).await {
            Ok(Ok(permit)) => Ok(StoreGuard { store: &self.store, _permit: permit }),
            Ok(Err(closed)) => Err(Error::new(ErrorKind::Internal, closed)),
            Err(_) => {
                let waited = humantime::format_duration(self.statement_timeout);
                let message =
                    format!("other operations held all {MAX_CONNECTIONS} connections for {waited}");
                Err(Error::new(ErrorKind::TimedOut, message))
            }
        }
    }
}

impl Deref for StoreGuard<'_> {
    type Target = AdminStore;

    fn deref(&self) -> &AdminStore {
        &self.store.admin
    }
}

impl Drop for StoreGuard<'_> {
    /// A connection to SQLite stays with its file when another takes that name, as in a restore. It would
    /// show and change what nobody else sees.
    fn drop(&mut self) {
        if self.store.profile.single_writer {
            self.store.close_idle(Duration::ZERO);
        }
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Admin")
            .field("statement_timeout", &self.statement_timeout)
            .finish_non_exhaustive()
    }
}

fn invalid_input(message: impl fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

fn not_found(message: impl fmt::Display) -> Error {
    Error::new(ErrorKind::NotFound, message)
}
