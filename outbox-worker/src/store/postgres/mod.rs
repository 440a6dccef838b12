//! Postgres. The hot path is in the functions that the migration creates.

mod floors;
mod flow;
mod job_transaction;
mod link;
mod listen;

use std::convert::Infallible;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use sqlx::PgPool;

use super::Result;
use super::backend::{Backend, JobTransaction, Session};
use super::connections::Idle;
use super::model::*;
use super::sql::Access;
use floors::Floors;
use link::Links;

pub(super) struct Postgres {
    pool: PgPool,
    lease: Duration,
    links: Links,
    /// Kept apart, so that the lease is renewed even when the server has no connection to spare.
    lease_link: Links,
    job_connections: Idle<job_transaction::JobConnection>,
    floors: Mutex<Floors>,
    /// Marks this process's notifications, which it has no need to hear.
    sender: i64,
}

impl Postgres {
    pub fn new(pool: &PgPool, lease: Duration) -> Self {
        Self {
            pool: pool.clone(),
            lease,
            links: Links::new(pool),
            lease_link: Links::new(pool),
            job_connections: Idle::default(),
            floors: Mutex::default(),
            sender: fastrand::i64(0..),
        }
    }
}

#[async_trait]
impl Backend for Postgres {
    fn is_embedded(&self) -> bool {
        false
    }

    fn transaction_slots(&self) -> usize {
        to_usize(self.pool.options().get_max_connections().into()).max(1)
    }

    fn spell(&self, word: &str, argument: &str) -> Option<String> {
        Some(match (word, argument) {
            ("now", _) => "outbox_now()".into(),
            ("ms", time) => format!("outbox_ms({time})"),
            ("timestamp", "") => "statement_timestamp()".into(),
            ("timestamp", ms) => format!("to_timestamp(({ms}) / 1000.0)"),
            ("is_due", _) => "greatest(available_at, created_at) <= statement_timestamp()".into(),
            ("due", _) => "greatest(available_at, created_at)".into(),
            ("due_ms", _) => {
                "outbox_ms(least(greatest(available_at, created_at), '9999-01-01'))".into()
            }
            ("each", ids) => format!("outbox_each({ids})"),
            ("ids", list) => format!("outbox_ids({list})"),
            ("json", ids) => format!("to_json({ids})::text"),
            ("gather", id) => format!("array_agg({id} ORDER BY {id})"),
            ("new_run", _) => "nextval('outbox_jobs_id_seq')".into(),
            ("earlier", time) => format!("{time} - $1 * interval '1 ms'"),
            ("skip_locked", _) => "FOR UPDATE SKIP LOCKED".into(),
            ("lock", name) => format!("outbox_lock_{name}() IS NULL"),
            _ => return None,
        })
    }

    async fn begin(&self, access: Access) -> Result<Box<dyn Session + '_>> {
        Ok(Box::new(self.links.begin(access, self.lease).await?))
    }

    async fn relay(&self) -> Result<Relayed> {
        self.relay_batch().await
    }

    async fn offer(&self, again: Duration) -> Result<Offered> {
        self.offer_heads(again).await
    }

    async fn survey_offers(&self) -> Result<bool> {
        self.lower_offer_floor().await
    }

    async fn claim(&self, claim: &Claim) -> Result<Vec<Grant>> {
        self.claim_runs(claim).await
    }

    async fn load(&self, events: &[i64], most_bytes: usize) -> Result<Vec<LoadedEvent>> {
        self.load_events(events, most_bytes).await
    }

    async fn settle(&self, worker: WorkerId, settlements: &[Settlement]) -> Result<()> {
        self.settle_runs(worker, settlements).await
    }

    async fn survey(&self, subscriptions: &[i64]) -> Result<Vec<(i64, Duration)>> {
        self.survey_heads(subscriptions).await
    }

    async fn renew(&self, worker: WorkerId) -> Result<bool> {
        // Not waiting for the disk keeps a slow one from costing the lease.
        let renew = "UPDATE outbox_workers SET seen_at = outbox_now() WHERE id = $1
                     RETURNING set_config('synchronous_commit', 'off', true)";
        Ok(!self.lease_link.fetch(sqlx::query(renew).bind(worker)).await?.is_empty())
    }

    fn is_renewing(&self, _: WorkerId, _: Duration) -> Result<bool> {
        Ok(false)
    }

    fn forget(&self, _: WorkerId) -> Result<()> {
        Ok(())
    }

    async fn tidy(&self) -> Result<()> {
        self.links.idle.close_unused();
        self.job_connections.close_unused();
        self.advance_relay_floor().await
    }

    async fn end_stale_transactions(&self) -> Result<u64> {
        let ended = self.links.fetch(sqlx::query(job_transaction::END_STALE)).await?;
        Ok(ended.len() as u64)
    }

    async fn listen(&self, deadline: Duration, hear: &(dyn Fn(Hint) + Sync)) -> Result<Infallible> {
        listen::listen(&self.pool, self.sender, deadline, hear).await
    }

    async fn begin_job(&self, jobs: &JobFence) -> Result<Box<dyn JobTransaction>> {
        job_transaction::begin(&self.pool, &self.job_connections, jobs, self.lease).await
    }

    fn close(&self) {
        self.links.idle.close();
        self.lease_link.idle.close();
        self.job_connections.close();
    }
}
