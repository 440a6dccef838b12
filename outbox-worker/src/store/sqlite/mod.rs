//! SQLite. With one writer at a time, each step is plain reads and writes under `BEGIN IMMEDIATE`.

mod claim;
mod job_transaction;
mod leases;
mod link;
mod load;
mod relay;
mod settle;
mod turn;

use std::convert::Infallible;
use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;
use sqlx::SqlitePool;

use super::Result;
use super::backend::{Backend, JobTransaction, Session};
use super::model::*;
use super::sql::{Access, values};
use link::Links;

const NOW: &str = "CAST(round(unixepoch('subsec') * 1000) AS INTEGER)";
/// Nothing tells SQLite's readers of a commit, so this is how soon one is noticed.
const WATCH_EVERY: Duration = Duration::from_millis(25);

pub(super) struct Sqlite {
    links: Links,
}

impl Sqlite {
    pub fn new(pool: &SqlitePool) -> Self {
        Self { links: Links::new(pool) }
    }
}

#[async_trait]
impl Backend for Sqlite {
    fn is_embedded(&self) -> bool {
        true
    }

    fn transaction_slots(&self) -> usize {
        1
    }

    fn spell(&self, word: &str, argument: &str) -> Option<String> {
        Some(match (word, argument) {
            ("now", _) => NOW.into(),
            ("ms", time) => format!("CAST(round(unixepoch({time}, 'subsec') * 1000) AS INTEGER)"),
            ("timestamp", "") => "datetime('now', 'subsec')".into(),
            ("timestamp", ms) => format!("datetime(({ms}) / 1000.0, 'unixepoch', 'subsec')"),
            ("is_due", _) => format!("due_ms <= {NOW}"),
            ("due" | "due_ms", _) => "due_ms".into(),
            ("each", ids) => format!("json_each({ids})"),
            ("ids" | "json", list) => list.into(),
            ("gather", id) => format!("json_group_array({id} ORDER BY {id})"),
            ("new_run", order) => format!(
                "((SELECT coalesce(max(id), 0) FROM outbox_jobs) / 256 + row_number() OVER (ORDER BY {order})) * 256"
            ),
            ("earlier", time) => {
                format!("datetime({time}, 'auto', printf('-%.3f seconds', $1 / 1000.0), 'subsec')")
            }
            ("skip_locked", _) => String::new(),
            ("lock", _) => "true".into(),
            _ => return None,
        })
    }

    async fn begin(&self, access: Access) -> Result<Box<dyn Session + '_>> {
        Ok(Box::new(self.open(access).await?))
    }

    async fn relay(&self) -> Result<Relayed> {
        self.relay_batch().await
    }

    async fn offer(&self, _: Duration) -> Result<Offered> {
        Err(sqlx::Error::Configuration("jobs in SQLite are never offered through Redis".into())
            .into())
    }

    async fn survey_offers(&self) -> Result<bool> {
        Ok(false)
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
        #[derive(Deserialize)]
        struct Head {
            subscription: i64,
            due_in: Option<i64>,
        }
        let sql = "SELECT value AS subscription,
                          (SELECT min(due_at) FROM outbox_jobs
                           WHERE state = 'ready' AND subscription_id = value) - {now} AS due_in
                   FROM json_each($1)";
        let heads: Vec<Head> = self.read(sql, values![subscriptions]).await?;
        Ok(heads
            .iter()
            .filter_map(|head| Some((head.subscription, duration(head.due_in?))))
            .collect())
    }

    async fn renew(&self, worker: WorkerId) -> Result<bool> {
        self.links.take().await?.release();
        leases::touch(self.links.file(), worker)?;
        let sql = "SELECT id FROM outbox_workers WHERE id = $1";
        Ok(!self.read::<serde::de::IgnoredAny>(sql, values![worker]).await?.is_empty())
    }

    fn is_renewing(&self, worker: WorkerId, lease: Duration) -> Result<bool> {
        Ok(leases::is_fresh(self.links.file(), worker, lease)?)
    }

    fn forget(&self, worker: WorkerId) -> Result<()> {
        Ok(leases::remove(self.links.file(), worker)?)
    }

    async fn tidy(&self) -> Result<()> {
        self.links.idle.close_unused();
        Ok(())
    }

    async fn end_stale_transactions(&self) -> Result<u64> {
        Ok(0)
    }

    async fn listen(&self, deadline: Duration, hear: &(dyn Fn(Hint) + Sync)) -> Result<Infallible> {
        let mut connection = self.links.take().await?;
        let mut seen = None;
        loop {
            let read = sqlx::query_scalar("PRAGMA data_version").fetch_one(&mut *connection);
            let version: i64 = super::within(deadline, async { Ok(read.await?) }).await?;
            if seen.replace(version) != Some(version) {
                hear(Hint::Anything);
            }
            tokio::time::sleep(WATCH_EVERY).await;
        }
    }

    async fn begin_job(&self, jobs: &JobFence) -> Result<Box<dyn JobTransaction>> {
        job_transaction::begin(&self.links, jobs).await
    }

    fn close(&self) {
        self.links.idle.close();
        self.links.job_connections.close();
    }
}
