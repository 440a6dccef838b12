//! Postgres. The hot path is in the functions of `outbox-core/migrations/postgres/0002`.

mod connecting;
mod connections;
mod direct_claim;
mod job_transaction;
mod notifications;
mod offers;
mod opener;
mod parameters;
mod queue;
mod watermarks;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use sqlx::{PgPool, Row};

use super::error::{Result, StoreError, require_protocol, within};
use super::roles::{
    LeaseRenewal, Notification, Notifications, Profile, ServerMaintenance, Sessions,
};
use super::sql::{Access, Dialect, Session};
use super::{Backend, BatchSize, Demands};
use crate::convert::to_usize;
use crate::queue::chunk::WorkerId;
use connections::{Connections, Purpose};
use job_transaction::PgJobTransactions;
use parameters::Parameter::{Int, Text};
use watermarks::Watermarks;

struct Postgres {
    pool: PgPool,
    lease: Duration,
    deadline: Duration,
    connections: Connections,
    /// Kept apart, so that the lease is renewed even when the server has no connection to spare.
    lease_connection: Connections,
    transactions: Arc<PgJobTransactions>,
    watermarks: Mutex<Watermarks>,
    relay_batch: BatchSize,
    /// As of the last renewal.
    server_started: Mutex<Option<i64>>,
    /// Marks this process's notifications, which it has no need to hear.
    sender: i64,
}

pub(super) fn backend(pool: &PgPool, demands: Demands) -> Backend {
    let Demands { lease, statement: deadline, needs_writes, .. } = demands;
    let purpose = if needs_writes { Purpose::HotPath } else { Purpose::Any };
    let transactions = Arc::new(PgJobTransactions::new(pool, lease, deadline));
    let postgres = Arc::new(Postgres {
        pool: pool.clone(),
        lease,
        deadline,
        connections: Connections::new(pool, deadline, purpose),
        // A renewal gives up in time for another try within the lease.
        lease_connection: Connections::new(pool, lease / 3, Purpose::Writing),
        transactions: transactions.clone(),
        watermarks: Mutex::default(),
        relay_batch: BatchSize::new(queue::MAX_RELAY_BATCH),
        server_started: Mutex::default(),
        sender: fastrand::i64(0..),
    });
    let transaction_slots = to_usize(pool.options().get_max_connections().into()).max(1);
    Backend {
        profile: Profile { has_outages: true, single_writer: false, transaction_slots, deadline },
        dialect: postgres.clone(),
        queue: postgres.clone(),
        transactions,
        renewal: postgres.clone(),
        notifications: postgres.clone(),
        lease_files: None,
        offers: Some(postgres.clone()),
        server: Some(postgres),
        has_postgres_catalog: true,
    }
}

#[async_trait]
impl Dialect for Postgres {
    fn spell(&self, word: &str, argument: &str) -> Option<String> {
        Some(match (word, argument) {
            ("now", _) => "outbox_now()".into(),
            ("ms", time) => format!("outbox_ms({time})"),
            ("timestamp", "") => "statement_timestamp()".into(),
            ("timestamp", ms) => format!("to_timestamp(({ms}) / 1000.0)"),
            ("is_due", _) => "greatest(available_at, created_at) <= statement_timestamp()".into(),
            // The planner has no statistics of this, and takes only a range with two ends for narrow.
            ("is_delayed", _) => "(greatest(available_at, created_at) > statement_timestamp()
                                   AND greatest(available_at, created_at) <= 'infinity')"
                .into(),
            ("due", _) => "greatest(available_at, created_at)".into(),
            ("due_ms", _) => {
                "outbox_ms(least(greatest(available_at, created_at), '9999-01-01'))".into()
            }
            ("each", ids) => format!("outbox_each({ids})"),
            ("json_rows", array) => format!("jsonb_array_elements(CAST({array} AS jsonb))"),
            ("ids", list) => format!("outbox_ids({list})"),
            ("json", ids) => format!("to_json({ids})::text"),
            ("gather", id_in_order) => format!("array_agg({id_in_order})"),
            ("new_chunk", _) => "nextval('outbox_jobs_id_seq')".into(),
            ("earlier", time) => format!("{time} - $1 * interval '1 ms'"),
            ("with_own_ids", _) => "OVERRIDING SYSTEM VALUE".into(),
            ("use_up_ids", table) => format!(
                "count(nextval('{table}_id_seq')) FROM generate_series(1, (SELECT max(id) FROM {table}))"
            ),
            // The function deals with the empty chunks too, and what it returns is never NULL.
            ("remove_jobs", _) => {
                "SELECT 0 WHERE outbox_v2_remove_jobs(outbox_ids($1), '{}', '{}') IS NULL".into()
            }
            ("lock_instance", _) => {
                "SELECT *, outbox_now() AS now FROM outbox_v2_lock_instance($1, $2, $3)".into()
            }
            // The sender 0 is nobody, so this worker hears it too.
            ("announce", subscription) => {
                format!("pg_notify('outbox_jobs', '0:' || {subscription}) IS NULL")
            }
            ("skip_locked", _) => "FOR UPDATE SKIP LOCKED".into(),
            ("for_update", table) => format!("FOR UPDATE OF {table}"),
            ("lock", name) => format!("outbox_v2_lock_{name}() IS NULL"),
            ("lock_keys", list) => format!("outbox_v2_lock_keys(outbox_ids({list})) IS NULL"),
            _ => return None,
        })
    }

    async fn begin(&self, access: Access) -> Result<Box<dyn Session + '_>> {
        Ok(Box::new(self.connections.begin(access, self.lease).await?))
    }

    fn close_idle(&self, unused_for: Duration) {
        self.connections.idle.close(unused_for);
        self.transactions.close_idle(unused_for);
        // The lease's connection is kept however rare the renewals are, until the store closes.
        if unused_for.is_zero() {
            self.lease_connection.idle.close(unused_for);
        }
    }
}

#[async_trait]
impl LeaseRenewal for Postgres {
    async fn renew(&self, worker: WorkerId, trouble: &str) -> Result<bool> {
        // Not waiting for the disk keeps a slow one from costing the lease.
        let renew = "
            WITH renewed AS (
                UPDATE outbox_workers SET seen_at = outbox_now(), trouble = $2 WHERE id = $1
                RETURNING set_config('synchronous_commit', 'off', true))
            SELECT EXISTS (SELECT FROM renewed), coalesce(max(coalesce(oldest_protocol, version)), 0),
                   outbox_ms(pg_postmaster_start_time())
            FROM outbox_migrations";
        let row = self.lease_connection.fetch_one(renew, &[Int(worker), Text(trouble)]).await?;
        require_protocol(row.try_get(1)?)?;
        // A pooler keeps this connection alive through a restart, which ends those of running jobs.
        let started = row.try_get(2)?;
        if self.server_started.lock().replace(started).is_some_and(|before| before != started) {
            return Err(StoreError::Restarted);
        }
        Ok(row.try_get(0)?)
    }
}

#[async_trait]
impl Notifications for Postgres {
    async fn listen(&self, hear: &(dyn Fn(Notification) + Sync)) -> Result<Infallible> {
        notifications::listen(&self.pool, self.sender, self.deadline, hear).await
    }

    async fn sessions(&self) -> Result<Sessions> {
        within(self.deadline, connecting::probe_sessions(&self.pool)).await
    }
}

#[async_trait]
impl ServerMaintenance for Postgres {
    async fn end_stale_transactions(&self) -> Result<u64> {
        let ended = self.connections.fetch(job_transaction::END_STALE, &[]).await?;
        Ok(ended.len() as u64)
    }

    async fn advance_relay_watermark(&self) -> Result<()> {
        watermarks::advance_events(&self.watermarks, &self.connections).await
    }
}
