//! The workers whose lease is good.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::AdminStore;
use super::record::record;
use crate::convert::duration;
use crate::queue::PROTOCOL;
use crate::queue::chunk::WorkerId;
use crate::store::Result;
use crate::store::sql::{Access, Tx, flag};

record! {
    /// A live worker or relay.
    #[derive(Clone, Debug, Deserialize, Serialize)]
    pub struct WorkerInfo {
        #[serde(skip_serializing)]
        id: WorkerId,
        #[serde(skip_serializing)]
        lease_ms: i64,
        #[serde(skip_serializing)]
        silent_ms: i64,
        /// The service that it belongs to.
        service: String => &str,
        /// The name of its machine.
        host: String => &str,
        /// Its process id on that machine.
        pid: u32 => u32,
        /// The version of the rules that it works by. It rises with each release that changes them.
        protocol: u32 => u32,
        /// Whether it turns events into jobs.
        #[serde(deserialize_with = "flag")]
        relays: bool => bool,
        /// Whether it was given a Redis.
        #[serde(deserialize_with = "flag")]
        uses_redis: bool => bool,
        /// How long it has had its lease.
        #[serde(rename = "uptime_ms")]
        uptime: i64 => Duration,
        /// What keeps it from working, one cause to a line.
        #[serde(skip_serializing_if = "String::is_empty")]
        trouble: String,
        /// Joined by commas.
        queues: String,
        /// How many jobs it has claimed.
        jobs: i64 => u64,
    }
}

impl WorkerInfo {
    /// Whether it is of a release whose rules are older than this one's.
    pub(crate) fn is_older(&self) -> bool {
        i64::from(self.protocol) < PROTOCOL
    }

    /// Where to find it.
    pub(crate) fn whereabouts(&self) -> String {
        format!("{} on {}, process {}", self.service, self.host, self.pid)
    }

    /// The queues that it serves, in order of name.
    pub fn queues(&self) -> impl Iterator<Item = &str> {
        self.queues.split_terminator(',')
    }

    /// What keeps it from working, as it last said. That is what its `/readyz` answers.
    pub fn troubles(&self) -> impl Iterator<Item = &str> {
        self.trouble.lines()
    }
}

impl AdminStore {
    pub async fn workers(&self) -> Result<Vec<WorkerInfo>> {
        let mut tx = self.sql.begin(Access::Read).await?;
        let workers = self.live_workers(&mut tx).await?;
        tx.commit().await?;
        Ok(workers)
    }

    /// The row of a worker that died stays until another is there to remove it.
    pub(super) async fn live_workers(&self, tx: &mut Tx<'_>) -> Result<Vec<WorkerInfo>> {
        let workers = "
            SELECT id, service, host, pid, protocol, relays, uses_redis, lease_ms, {now} - seen_at AS silent_ms, trouble,
                   {now} - started_at AS uptime_ms, CAST(coalesce(jobs, 0) AS bigint) AS jobs,
                   (SELECT coalesce(string_agg(queue, ',' ORDER BY queue), '') FROM (
                        SELECT DISTINCT queue FROM outbox_worker_handlers
                        JOIN outbox_subscriptions s ON s.id = subscription_id
                        WHERE worker_id = w.id AND serves) AS served) AS queues
            FROM outbox_workers w LEFT JOIN (
                SELECT owner, sum(size) AS jobs FROM outbox_jobs WHERE state = 'running' GROUP BY owner
            ) AS claimed ON owner = w.id
            ORDER BY service, host, pid";
        let mut live = Vec::new();
        for mut worker in tx.fetch::<WorkerInfo>(workers, &[]).await? {
            if worker.silent_ms <= worker.lease_ms
                || self.has_fresh_lease_file(worker.id, duration(worker.lease_ms))?
            {
                if let Some(files) = &self.lease_files {
                    worker.trouble = files.trouble(worker.id)?;
                }
                live.push(worker);
            }
        }
        Ok(live)
    }
}
