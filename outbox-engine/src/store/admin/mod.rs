//! The SQL of operators: what they read and what they change. It is written once for every database.

mod activity;
mod backfill;
mod blocked_keys;
mod dead_actions;
mod dead_causes;
mod dead_events;
mod dead_jobs;
mod erase;
mod event_counts;
mod event_list;
mod event_states;
mod events;
mod handler_details;
mod handlers;
mod instance;
mod instance_lists;
mod instance_timers;
mod outcome;
mod pause;
mod postgres_checks;
mod processes;
mod reacted;
mod record;
mod schema;
mod sources;
mod status;
mod streaks;
mod tenant_pauses;
mod tenants;
mod workers;

pub use activity::{ActivityMinute, Emission};
pub use backfill::BackfillReport;
pub(crate) use blocked_keys::BlockedKey;
pub(crate) use dead_actions::DeadAction;
pub use dead_causes::{DeadJobCause, Review};
pub(crate) use dead_events::DeadEventFilter;
pub use dead_events::{DeadEvent, DeadEventType};
pub(crate) use dead_jobs::DeadJobFilter;
pub use dead_jobs::{DeadJob, Page};
pub(crate) use erase::TenantEvents;
pub use event_counts::EventCounts;
pub(crate) use event_counts::Precision;
pub(crate) use event_list::EventFilter;
pub use event_states::EventState;
pub(crate) use events::event_of;
pub use events::{EventDetails, EventStatus, EventSummary, Failure, JobInfo, JobState};
pub use handler_details::{HandlerDetails, HandlerOptions, HandlerWork, OpenJob};
pub(crate) use handlers::HandlerSubscription;
pub use handlers::{HandlerInfo, HandlerState};
pub use instance::{HistoryEntry, InstanceDetails, InstanceSummary, PendingStep, TimerInfo};
pub(crate) use instance_lists::{InstanceFilter, Trouble};
pub(crate) use outcome::EventProgress;
pub use outcome::Outcome;
pub(crate) use postgres_checks::{Location, LockHolder, PostgresChecks};
pub(crate) use processes::IDLE_AFTER;
pub use processes::{ProcessInfo, StepInfo};
pub use schema::SchemaInfo;
pub use sources::SourceInfo;
pub use status::{JobCounts, Status};
pub(crate) use streaks::FailureStreak;
pub use tenant_pauses::PausedTenant;
pub use tenants::{TenantBacklog, TenantJobs, TenantStatus};
pub use workers::WorkerInfo;

use std::sync::Arc;
use std::time::Duration;

use super::error::Result;
use super::roles::LeaseFiles;
use super::sql::Sql;
use crate::queue::chunk::WorkerId;

/// Rows changed by one transaction, so that none holds its locks for long.
const BATCH: i64 = 1000;

#[derive(Clone)]
pub(crate) struct AdminStore {
    sql: Sql,
    lease_files: Option<Arc<dyn LeaseFiles>>,
    has_postgres_catalog: bool,
}

impl AdminStore {
    pub(super) fn new(
        sql: Sql,
        lease_files: Option<Arc<dyn LeaseFiles>>,
        has_postgres_catalog: bool,
    ) -> Self {
        Self { sql, lease_files, has_postgres_catalog }
    }

    /// `None` on another database.
    pub fn postgres_checks(&self) -> Option<PostgresChecks<'_>> {
        self.has_postgres_catalog.then_some(PostgresChecks { sql: &self.sql })
    }

    /// Whether a worker that is overdue in the database has touched its lease file in time.
    fn has_fresh_lease_file(&self, worker: WorkerId, lease: Duration) -> Result<bool> {
        self.lease_files.as_ref().map_or(Ok(false), |files| files.is_fresh(worker, lease))
    }

    pub async fn ping(&self) -> Result<()> {
        self.sql.scalar::<i64>("SELECT CAST(1 AS bigint)", &[]).await.map(drop)
    }
}
