//! Leases: who is alive, and what becomes of the jobs of who is not.

use std::sync::Arc;
use std::time::Duration;

use super::dead_letters::{DeadJobRow, jobs_of};
use super::error::{Result, require_protocol};
use super::maintenance::BATCH;
use super::reactions;
use super::roles::{LeaseFiles, LeaseRenewal};
use super::sql::{Access, Sql, values};
use crate::convert::millis;
use crate::queue::PROTOCOL;
use crate::queue::chunk::WorkerId;
use crate::queue::state::{CRASHES_TO_DIE, CRASHES_TO_ISOLATE, CRASHES_TO_SUSPECT};
use crate::queue::subscription::Subscription;

/// Chunks freed by one statement.
const RELEASE_BATCH: usize = 200;

/// What a worker says of itself.
#[derive(Clone)]
pub(crate) struct Registration {
    pub service: String,
    pub relays: bool,
    pub uses_redis: bool,
    /// Every subscription that it has the handler for, and whether it runs that one's jobs.
    pub subscriptions: Vec<(Subscription, bool)>,
}

pub(crate) struct Recovered {
    pub chunks: u64,
    /// The jobs that have now been in too many crashes.
    pub dead: Vec<DeadJobRow>,
}

/// Small enough for any JSON reader.
pub(crate) fn new_worker_id() -> WorkerId {
    fastrand::i64(1..1 << 53)
}

#[derive(Clone)]
pub(crate) struct Leases {
    sql: Sql,
    renewal: Arc<dyn LeaseRenewal>,
    files: Option<Arc<dyn LeaseFiles>>,
    lease: Duration,
}

impl Leases {
    pub(super) fn new(
        sql: Sql,
        renewal: Arc<dyn LeaseRenewal>,
        files: Option<Arc<dyn LeaseFiles>>,
        lease: Duration,
    ) -> Self {
        Self { sql, renewal, files, lease }
    }

    /// Begins a lease.
    pub async fn register(&self, worker: WorkerId, registration: &Registration) -> Result<()> {
        let mut tx = self.sql.begin(Access::Write).await?;
        tx.execute("SELECT {lock:registry}", &[]).await?;
        let oldest: Vec<Option<i64>> = tx.column("SELECT {oldest_protocol}", &[]).await?;
        oldest.into_iter().flatten().try_for_each(require_protocol)?;

        let add = "
            INSERT INTO outbox_workers (id, service, host, pid, relays, uses_redis, lease_ms, protocol, started_at, seen_at)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8, {now}, {now})";
        let Registration { ref service, relays, uses_redis, .. } = *registration;
        let (host, pid) = (gethostname::gethostname(), i64::from(std::process::id()));
        let (host, lease) = (host.to_string_lossy(), millis(self.lease));
        tx.execute(
            add,
            values![worker, service.as_str(), &*host, pid, relays, uses_redis, lease, PROTOCOL],
        )
        .await?;

        // One statement for them all, however many handlers there are.
        let mut rows = Vec::new();
        for (subscription, serves) in &registration.subscriptions {
            let takes = subscription.handler.takes.iter();
            rows.extend(takes.map(|takes| {
                (subscription.id, takes.selector.name(), takes.version, u8::from(*serves))
            }));
        }
        let add = "
            INSERT INTO outbox_worker_handlers (worker_id, subscription_id, event_type, version, serves)
            SELECT $1, CAST(value ->> 0 AS bigint), value ->> 1, CAST(value ->> 2 AS bigint),
                   CAST(value ->> 3 AS bigint) = 1
            FROM {json_rows:$2}";
        tx.execute(add, values![worker, serde_json::to_string(&rows)?.as_str()]).await?;
        let served = "UPDATE outbox_subscriptions SET served = TRUE WHERE NOT served AND id IN (
                          SELECT subscription_id FROM outbox_worker_handlers WHERE worker_id = $1 AND serves)";
        tx.execute(served, values![worker]).await?;
        tx.commit().await
    }

    /// Returns whether the worker still has its lease.
    pub async fn renew(&self, worker: WorkerId, trouble: &str) -> Result<bool> {
        self.renewal.renew(worker, trouble).await
    }

    /// Whether the outbox still has what was recorded for this worker. People truncate tables.
    pub async fn is_intact(
        &self,
        worker: Option<WorkerId>,
        registration: &Registration,
    ) -> Result<bool> {
        let intact = "
            SELECT 1 AS intact WHERE {oldest_protocol} IS NOT NULL
              AND NOT EXISTS (
                  SELECT 1 FROM {json_rows:$2} AS own
                  LEFT JOIN outbox_subscriptions s
                         ON s.id = CAST(own.value ->> 0 AS bigint) AND s.job_name = own.value ->> 1
                  WHERE s.id IS NULL
                     OR NOT retired AND successor_id IS NULL AND schedule IS NULL
                        AND s.id NOT IN (SELECT subscription_id FROM {all_routes} AS routes)
                        AND s.id NOT IN (SELECT subscription_id FROM outbox_reactions)
                     OR EXISTS (SELECT 1 FROM outbox_workers WHERE id = $1)
                        AND NOT EXISTS (SELECT 1 FROM outbox_worker_handlers WHERE worker_id = $1))";
        let own = registration.subscriptions.iter().map(|(own, _)| (own.id, &own.job_name));
        let own = serde_json::to_string(&own.collect::<Vec<_>>())?;
        Ok(!self.sql.column::<i64>(intact, values![worker, own.as_str()]).await?.is_empty())
    }

    /// Ends a lease in good order: what the worker still holds is free at once, and no crash is counted.
    pub async fn deregister(&self, worker: WorkerId) -> Result<()> {
        self.release_unknown(worker, i64::MAX, &[]).await?;
        self.sql.write("DELETE FROM outbox_workers WHERE id = $1", values![worker]).await?;
        // A relay that was cut short may have claimed until the row went.
        self.release_unknown(worker, i64::MAX, &[]).await?;
        self.remove_file(worker)
    }

    /// Frees the chunks that the database takes for the worker's but that are not among those `known`
    /// to it, as after a claim whose answer was lost. Claims after the generation `through` are left alone.
    pub async fn release_unknown(
        &self,
        worker: WorkerId,
        through: i64,
        known: &[i64],
    ) -> Result<u64> {
        let unknown = "SELECT id FROM outbox_jobs WHERE state = 'running' AND owner = $1
                       AND id NOT IN (SELECT value FROM {each:$2}) AND generation <= $3";
        let unknown: Vec<i64> = self.sql.column(unknown, values![worker, known, through]).await?;
        self.release(worker, through, &unknown).await
    }

    /// Frees these of the worker's chunks as they are stored, unless a claim after `through` took them.
    pub async fn release(&self, worker: WorkerId, through: i64, chunks: &[i64]) -> Result<u64> {
        // Setting `due_at` gives each tenant its turn.
        let release = "UPDATE outbox_jobs
                       SET state = CASE WHEN crashes >= $3 THEN 'suspect' ELSE 'ready' END,
                           due_at = due_at, owner = NULL, generation = NULL
                       WHERE owner = $1 AND id IN (SELECT value FROM {each:$2}) AND generation <= $4";
        let mut released = 0;
        for chunks in chunks.chunks(RELEASE_BATCH) {
            released += self
                .sql
                .write(release, values![worker, chunks, CRASHES_TO_SUSPECT, through])
                .await?;
        }
        Ok(released)
    }

    /// Ends the leases, of these lengths, of the overdue workers that have not renewed them meanwhile, and
    /// returns those workers. It is one write, as on SQLite each has to wait for its turn.
    pub async fn evict(&self, overdue: &[(WorkerId, Duration)]) -> Result<Vec<WorkerId>> {
        let mut silent = Vec::new();
        for &(worker, lease) in overdue {
            let is_fresh = self.files.as_ref().map(|files| files.is_fresh(worker, lease));
            if is_fresh.transpose()? != Some(true) {
                silent.push(worker);
            }
        }
        if silent.is_empty() {
            return Ok(silent);
        }
        let evict = "
            DELETE FROM outbox_workers WHERE id IN (
                SELECT id FROM outbox_workers
                WHERE id IN (SELECT value FROM {each:$1}) AND seen_at + lease_ms < {now} {skip_locked})
            RETURNING id";
        let mut tx = self.sql.begin(Access::Write).await?;
        let evicted: Vec<WorkerId> = tx.column(evict, values![&silent[..]]).await?;
        tx.commit().await?;
        evicted.iter().try_for_each(|&worker| self.remove_file(worker))?;
        Ok(evicted)
    }

    fn remove_file(&self, worker: WorkerId) -> Result<()> {
        self.files.iter().try_for_each(|files| files.remove(worker))
    }

    /// Frees a batch of the jobs of workers that have no lease.
    pub async fn recover_orphans(&self) -> Result<Recovered> {
        let recover = "
            UPDATE outbox_jobs SET
                state = CASE WHEN size = 0 THEN 'ready' WHEN crashes + 1 >= $2 THEN 'dead'
                             WHEN crashes + 1 >= $1 THEN 'suspect' ELSE 'ready' END,
                error = CASE WHEN crashes + 1 >= $2 THEN $3 ELSE error END,
                due_at = CASE WHEN crashes + 1 >= $2 THEN {now} ELSE due_at END,
                crashes = crashes + 1, owner = NULL, generation = NULL
            WHERE id IN (SELECT id FROM outbox_jobs
                         WHERE state = 'running' AND owner NOT IN (SELECT id FROM outbox_workers)
                         LIMIT $4 {skip_locked})
            RETURNING CASE WHEN state = 'dead' THEN id END";
        let error = format!(
            "its worker crashed or froze each of the {CRASHES_TO_DIE} times that this job ran, \
             the last {} with no other job in the process",
            CRASHES_TO_DIE - CRASHES_TO_ISOLATE
        );
        let (mut tx, batch) = self.sql.begin_batch("recovering orphans", BATCH).await?;
        reactions::lock_their_keys(&mut tx).await?;
        let values = values![CRASHES_TO_SUSPECT, CRASHES_TO_DIE, error.as_str(), batch];
        let chunks: Vec<Option<i64>> = tx.column(recover, values).await?;
        let dead = jobs_of(&mut tx, &Vec::from_iter(chunks.iter().copied().flatten())).await?;
        tx.commit().await?;
        Ok(Recovered { chunks: chunks.len() as u64, dead })
    }

    /// Whether, in one snapshot, no event is due and the worker has nothing to run or wait for.
    pub async fn is_idle(&self, worker: WorkerId) -> Result<bool> {
        // The order keeps the planner on the index, even if most events were pending when it last counted.
        let busy = "
            SELECT 1 AS busy
            WHERE (SELECT 1 FROM outbox_events WHERE status = 'pending' AND {is_due} ORDER BY {due} LIMIT 1) = 1
               OR NOT EXISTS (SELECT 1 FROM outbox_workers WHERE id = $1)
               OR EXISTS (SELECT 1 FROM outbox_worker_handlers h WHERE worker_id = $1 AND serves
                          AND subscription_id NOT IN (SELECT id FROM outbox_paused) AND (
                   EXISTS (SELECT 1 FROM outbox_jobs j WHERE subscription_id = h.subscription_id
                           AND state IN ('ready', 'running', 'suspect', 'missing') AND NOT {tenant_paused:j}
                           AND (due_at <= {now} OR attempts > 0 OR NOT EXISTS (
                               SELECT 1 FROM outbox_instance_events WHERE event_id = j.first_event
                                 AND subscription_id = j.subscription_id AND place IS NOT NULL)))
                   OR EXISTS (SELECT 1 FROM outbox_jobs WHERE subscription_id = h.subscription_id
                              AND state = 'parked' AND needs = h.event_type AND needs_version <= h.version)
                   OR NOT EXISTS (SELECT 1 FROM outbox_workers WHERE protocol < $2)
                      AND EXISTS (SELECT 1 FROM outbox_jobs WHERE subscription_id = h.subscription_id
                                  AND state = 'held')))";
        Ok(self
            .sql
            .read::<serde::de::IgnoredAny>(busy, values![worker, PROTOCOL])
            .await?
            .is_empty())
    }
}
