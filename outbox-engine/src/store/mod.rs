//! All of the engine's SQL, in one part for each role.
//!
//! What each database does in its own way is behind the traits of [`roles`], in `postgres/` and
//! `sqlite/`. All else is written once, in the portable SQL of [`sql`].

mod activity;
pub(crate) mod admin;
mod batch_size;
mod connections;
mod dead_letters;
mod error;
mod events;
mod inbox;
pub(crate) mod instances;
pub(crate) mod leases;
pub(crate) mod maintenance;
mod moment;
mod new_jobs;
#[cfg(feature = "postgres")]
mod postgres;
mod priority;
pub(crate) mod reactions;
pub(crate) mod registry;
pub(crate) mod roles;
#[cfg(all(test, feature = "postgres", feature = "sqlite"))]
mod rule_tests;
#[cfg(feature = "schedules")]
pub(crate) mod schedules;
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(feature = "testing")]
pub(crate) mod test_support;

use std::sync::Arc;
use std::time::Duration;

use outbox_core::engine_api::AnyPool;

pub(crate) use activity::{Activity, ActivityLog, Streak, Workload};
pub(crate) use batch_size::BatchSize;
pub(crate) use dead_letters::cause_of;
pub(crate) use error::{Result, StoreError, require_protocol};
pub(crate) use inbox::SourceReport;
use roles::{
    JobQueue, JobTransactions, LeaseFiles, LeaseRenewal, Notifications, Offers, Profile,
    ServerMaintenance,
};
use sql::{Dialect, Sql};

/// For start-up and commands, which nobody retries, and for SQLite, where a delay is only a wait.
const LONG_DEADLINE: Duration = Duration::from_secs(60);

/// One outbox.
///
/// Connections are opened as needed, with the pool's options but outside it, so that handlers which
/// hold the whole pool hold up nothing here. They belong to the runtime that opens them.
#[derive(Clone)]
pub(crate) struct Store {
    pub profile: Profile,
    pub queue: Arc<dyn JobQueue>,
    pub transactions: Arc<dyn JobTransactions>,
    pub notifications: Arc<dyn Notifications>,
    /// `None` if the database's jobs cannot be offered through Redis.
    pub offers: Option<Arc<dyn Offers>>,
    /// `None` if the database is no server.
    pub server: Option<Arc<dyn ServerMaintenance>>,
    pub registry: registry::Registry,
    pub leases: leases::Leases,
    pub maintenance: maintenance::Maintenance,
    #[cfg(feature = "schedules")]
    pub schedules: schedules::Schedules,
    pub reactions: reactions::Reactions,
    pub instances: instances::Instances,
    pub inbox: inbox::Inbox,
    pub activity: ActivityLog,
    pub admin: admin::AdminStore,
    sql: Sql,
}

/// What one database provides.
struct Backend {
    profile: Profile,
    dialect: Arc<dyn Dialect>,
    queue: Arc<dyn JobQueue>,
    transactions: Arc<dyn JobTransactions>,
    renewal: Arc<dyn LeaseRenewal>,
    notifications: Arc<dyn Notifications>,
    lease_files: Option<Arc<dyn LeaseFiles>>,
    offers: Option<Arc<dyn Offers>>,
    server: Option<Arc<dyn ServerMaintenance>>,
    /// `doctor` can ask `pg_settings` and `pg_stat_activity`.
    has_postgres_catalog: bool,
}

/// What a store asks of its database.
#[derive(Clone, Copy)]
struct Demands {
    lease: Duration,
    /// For one statement on a server.
    #[cfg(feature = "postgres")]
    statement: Duration,
    /// A connection that takes no writes is refused.
    #[cfg(feature = "postgres")]
    needs_writes: bool,
    /// For one statement in a file, which is mostly the wait for the write lock.
    #[cfg(feature = "sqlite")]
    write_lock: Duration,
}

impl Store {
    /// For a running worker, which gives up on a server in time to try again within its lease.
    pub fn for_worker(pool: &AnyPool, lease: Duration) -> Self {
        let demands = Demands {
            lease,
            #[cfg(feature = "postgres")]
            statement: (lease / 2).clamp(Duration::from_secs(2), Duration::from_secs(10)),
            #[cfg(feature = "postgres")]
            needs_writes: true,
            #[cfg(feature = "sqlite")]
            write_lock: LONG_DEADLINE,
        };
        Self::new(pool, demands)
    }

    /// For start-up and the test kit.
    pub fn patient(pool: &AnyPool) -> Self {
        Self::with_deadline(pool, LONG_DEADLINE)
    }

    pub fn with_deadline(pool: &AnyPool, deadline: Duration) -> Self {
        let demands = Demands {
            lease: Duration::from_secs(10),
            #[cfg(feature = "postgres")]
            statement: deadline,
            #[cfg(feature = "postgres")]
            needs_writes: false,
            #[cfg(feature = "sqlite")]
            write_lock: deadline,
        };
        Self::new(pool, demands)
    }

    fn new(pool: &AnyPool, demands: Demands) -> Self {
        let backend: Backend = match *pool {
            #[cfg(feature = "postgres")]
            AnyPool::Postgres(ref pool) => postgres::backend(pool, demands),
            #[cfg(feature = "sqlite")]
            AnyPool::Sqlite(ref pool) => sqlite::backend(pool, demands),
        };
        let Backend { profile, dialect, renewal, lease_files, .. } = backend;
        let sql = Sql { dialect, deadline: profile.deadline, batch_sizes: Arc::default() };
        Self {
            profile,
            queue: backend.queue,
            transactions: backend.transactions,
            notifications: backend.notifications,
            offers: backend.offers,
            registry: registry::Registry::new(sql.clone()),
            admin: admin::AdminStore::new(
                sql.clone(),
                lease_files.clone(),
                backend.has_postgres_catalog,
            ),
            leases: leases::Leases::new(sql.clone(), renewal, lease_files, demands.lease),
            server: backend.server,
            maintenance: maintenance::Maintenance::new(sql.clone()),
            #[cfg(feature = "schedules")]
            schedules: schedules::Schedules::new(sql.clone()),
            reactions: reactions::Reactions::new(sql.clone()),
            instances: instances::Instances::new(sql.clone()),
            inbox: inbox::Inbox::new(sql.clone()),
            activity: ActivityLog::new(sql.clone()),
            sql,
        }
    }

    /// Closes the connections that have been idle for this long. sqlx needs a runtime for that.
    pub fn close_idle(&self, unused_for: Duration) {
        self.sql.dialect.close_idle(unused_for);
    }
}
