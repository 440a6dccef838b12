//! SQLite. With one writer at a time, each step of the hot path reads rows, applies the rules of
//! `crate::queue`, and writes the result, all under `BEGIN IMMEDIATE`.

mod backlog;
mod chunks;
mod claim;
mod connections;
mod job_transaction;
mod lease_files;
mod load;
mod look_ahead;
mod pace;
mod relay;
mod settle;
mod write_lock;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;
use sqlx::SqlitePool;

use super::error::{Result, require_protocol, within};
use super::roles::{
    Detail, JobQueue, JobTransaction, JobTransactions, LeaseFiles, LeaseRenewal, Notification,
    Notifications, Payloads, Profile, Sessions,
};
use super::sql::{flag, values};
use super::{Backend, Demands};
use crate::convert::duration;
use crate::queue::chunk::WorkerId;
use crate::queue::claim::{Claim, Grant};
use crate::queue::fan_out::Relayed;
use crate::queue::look_ahead::{Survey, Window};
use crate::queue::settle::{JobFence, Settlement};
use connections::Connections;

/// Nothing tells SQLite's readers of a commit, so this is how soon one is noticed.
const WATCH_EVERY: Duration = Duration::from_millis(25);

struct Sqlite {
    connections: Arc<Connections>,
    deadline: Duration,
}

pub(super) fn backend(pool: &SqlitePool, demands: Demands) -> Backend {
    let (connections, deadline) = (Arc::new(Connections::new(pool)), demands.write_lock);
    let sqlite = Arc::new(Sqlite { connections: connections.clone(), deadline });
    Backend {
        profile: Profile {
            has_outages: false,
            single_writer: true,
            transaction_slots: 1,
            deadline,
        },
        dialect: connections,
        queue: sqlite.clone(),
        transactions: sqlite.clone(),
        renewal: sqlite.clone(),
        notifications: sqlite.clone(),
        lease_files: Some(sqlite),
        offers: None,
        server: None,
        has_postgres_catalog: false,
    }
}

#[async_trait]
impl JobQueue for Sqlite {
    async fn relay(&self, chosen: &[i64]) -> Result<Relayed> {
        within(self.deadline, relay::relay(&self.connections, chosen)).await
    }

    async fn survey(&self, window: Window) -> Result<Survey> {
        within(self.deadline, look_ahead::survey(&self.connections, window)).await
    }

    async fn claim(&self, claim: &Claim, _: Detail) -> Result<(Vec<Grant>, Payloads)> {
        Ok((within(self.deadline, claim::claim(&self.connections, claim)).await?, Payloads::new()))
    }

    async fn load(&self, events: &[i64], max_bytes: usize, detail: Detail) -> Result<Payloads> {
        within(self.deadline, load::load(&self.connections, events, max_bytes, detail)).await
    }

    async fn settle(&self, worker: WorkerId, settlements: &[Settlement]) -> Result<()> {
        within(self.deadline, settle::settle(&self.connections, worker, settlements)).await
    }

    async fn first_due(&self, subscriptions: &[i64]) -> Result<Vec<(i64, Duration)>> {
        #[derive(Deserialize)]
        struct Head {
            subscription: i64,
            due_in: Option<i64>,
        }
        let heads = "SELECT value AS subscription,
                            (SELECT min(due_at) FROM outbox_jobs
                             WHERE state = 'ready' AND subscription_id = value) - {now} AS due_in
                     FROM json_each($1)";
        let heads: Vec<Head> =
            within(self.deadline, self.connections.read(heads, values![subscriptions])).await?;
        Ok(heads
            .iter()
            .filter_map(|head| Some((head.subscription, duration(head.due_in?))))
            .collect())
    }
}

#[async_trait]
impl JobTransactions for Sqlite {
    async fn begin(&self, jobs: &JobFence) -> Result<Box<dyn JobTransaction>> {
        within(self.deadline, job_transaction::begin(&self.connections, jobs, self.deadline)).await
    }
}

#[async_trait]
impl LeaseRenewal for Sqlite {
    async fn renew(&self, worker: WorkerId, trouble: &str) -> Result<bool> {
        #[derive(Deserialize)]
        struct Standing {
            #[serde(deserialize_with = "flag")]
            is_registered: bool,
            oldest_protocol: i64,
        }
        let renew = async {
            // Taking a connection is what finds out the file's path.
            self.connections.take().await?.release();
            lease_files::touch(self.connections.file(), worker, trouble)?;
            let standing =
                "SELECT EXISTS (SELECT 1 FROM outbox_workers WHERE id = $1) AS is_registered,
                                   coalesce({oldest_protocol}, 0) AS oldest_protocol";
            self.connections.read::<Standing>(standing, values![worker]).await
        };
        let standing = within(self.deadline, renew).await?.pop().ok_or(sqlx::Error::RowNotFound)?;
        require_protocol(standing.oldest_protocol)?;
        Ok(standing.is_registered)
    }
}

impl LeaseFiles for Sqlite {
    fn is_fresh(&self, worker: WorkerId, lease: Duration) -> Result<bool> {
        Ok(lease_files::is_fresh(self.connections.file(), worker, lease)?)
    }

    fn trouble(&self, worker: WorkerId) -> Result<String> {
        Ok(lease_files::trouble(self.connections.file(), worker)?)
    }

    fn remove(&self, worker: WorkerId) -> Result<()> {
        Ok(lease_files::remove(self.connections.file(), worker)?)
    }
}

#[async_trait]
impl Notifications for Sqlite {
    async fn listen(&self, hear: &(dyn Fn(Notification) + Sync)) -> Result<Infallible> {
        let mut connection = within(self.deadline, self.connections.take()).await?;
        let mut seen = None;
        loop {
            let read = sqlx::query_scalar("PRAGMA data_version").fetch_one(&mut *connection);
            let version: i64 = within(self.deadline, async { Ok(read.await?) }).await?;
            if seen.replace(version) != Some(version) {
                hear(Notification::Anything);
            }
            tokio::time::sleep(WATCH_EVERY).await;
        }
    }

    async fn sessions(&self) -> Result<Sessions> {
        Ok(Sessions::Own)
    }
}
