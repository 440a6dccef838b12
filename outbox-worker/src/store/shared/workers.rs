//! Leases: who is alive, and what becomes of the jobs of who is not.

use std::time::Duration;

use outbox_core::__private::EventType;
use serde::Deserialize;

use super::dead_jobs::jobs_of;
use super::{DeadJobRow, Subscription};
use crate::store::model::*;
use crate::store::sql::{Access, values};
use crate::store::{Result, Store};

/// What a worker says of itself.
pub(crate) struct Enrolment {
    pub service: String,
    pub relays: bool,
    pub uses_redis: bool,
    /// Every handler that it has, and whether it serves that one's queue.
    pub handlers: Vec<(Subscription, bool)>,
}

impl Enrolment {
    pub fn served(&self) -> impl Iterator<Item = &Subscription> {
        self.handlers.iter().filter(|(_, serves)| *serves).map(|(subscription, _)| subscription)
    }
}

/// Small enough for any JSON reader.
pub(crate) fn new_worker_id() -> WorkerId {
    fastrand::i64(1..1 << 53)
}

impl Store {
    pub async fn enrol(&self, worker: WorkerId, enrolment: &Enrolment) -> Result<()> {
        let mut tx = self.begin(Access::Write).await?;
        let add = "INSERT INTO outbox_workers (id, service, host, pid, relays, uses_redis, lease_ms, started_at, seen_at)
                   VALUES ($1, $2, $3, $4, $5, $6, $7, {now}, {now})";
        let Enrolment { ref service, relays, uses_redis, .. } = *enrolment;
        let (host, pid) = (gethostname::gethostname(), i64::from(std::process::id()));
        let (host, lease) = (host.to_string_lossy(), millis(self.lease));
        tx.execute(add, values![worker, service.as_str(), &*host, pid, relays, uses_redis, lease])
            .await?;
        for (subscription, serves) in &enrolment.handlers {
            for &EventType { name, version } in subscription.handler.event_types {
                let add = "INSERT INTO outbox_worker_handlers (worker_id, subscription_id, event_type, version, serves)
                           VALUES ($1, $2, $3, $4, $5)";
                tx.execute(
                    add,
                    values![worker, subscription.id, name, i64::from(version), *serves],
                )
                .await?;
            }
        }
        tx.execute("SELECT {lock:registry}", &[]).await?;
        let served = "UPDATE outbox_subscriptions SET served = TRUE WHERE NOT served AND id IN (
                          SELECT subscription_id FROM outbox_worker_handlers WHERE worker_id = $1 AND serves)";
        tx.execute(served, values![worker]).await?;
        tx.commit().await
    }

    /// Ends a lease in good order: what the worker still holds is free at once, and unblamed.
    pub async fn resign(&self, worker: WorkerId) -> Result<()> {
        self.release_unheld(worker, i64::MAX, &[]).await?;
        self.write("DELETE FROM outbox_workers WHERE id = $1", values![worker]).await?;
        self.backend.forget(worker)
    }

    /// Frees the runs that the database takes for the worker's but the worker does not hold, such as
    /// those of a claim whose answer was lost. Claims after the generation `through` are left alone.
    pub async fn release_unheld(
        &self,
        worker: WorkerId,
        through: i64,
        held: &[i64],
    ) -> Result<u64> {
        #[derive(Deserialize)]
        struct Run {
            id: i64,
        }
        let unheld = "SELECT id FROM outbox_jobs WHERE state = 'running' AND owner = $1
                      AND id NOT IN (SELECT value FROM {each:$2}) AND generation <= $3";
        let unheld: Vec<Run> = self.read(unheld, values![worker, held, through]).await?;
        if unheld.is_empty() {
            return Ok(0);
        }
        let unheld: Vec<i64> = unheld.iter().map(|run| run.id).collect();
        let release = "UPDATE outbox_jobs
                       SET state = CASE WHEN crashes >= $3 THEN 'suspect' ELSE 'ready' END,
                           owner = NULL, generation = NULL
                       WHERE owner = $1 AND id IN (SELECT value FROM {each:$2}) AND generation <= $4";
        self.write(release, values![worker, unheld.as_slice(), CRASHES_TO_SUSPECT, through]).await
    }

    /// Ends an overdue worker's lease, unless it has renewed it meanwhile. Returns whether it did.
    pub async fn evict(&self, worker: WorkerId, lease: Duration) -> Result<bool> {
        if self.backend.is_renewing(worker, lease)? {
            return Ok(false);
        }
        let evict = "DELETE FROM outbox_workers WHERE id = $1 AND seen_at + lease_ms < {now}";
        let evicted = self.write(evict, values![worker]).await? > 0;
        if evicted {
            self.backend.forget(worker)?;
        }
        Ok(evicted)
    }

    /// Frees the jobs of workers that have no lease. Returns those that have now been in too many
    /// crashes, and are dead.
    pub async fn recover_orphans(&self) -> Result<Vec<DeadJobRow>> {
        let recover = "
            UPDATE outbox_jobs SET
                state = CASE WHEN size = 0 THEN 'ready' WHEN crashes + 1 >= $2 THEN 'dead'
                             WHEN crashes + 1 >= $1 THEN 'suspect' ELSE 'ready' END,
                error = CASE WHEN crashes + 1 >= $2 THEN $3 ELSE error END,
                due_at = CASE WHEN crashes + 1 >= $2 THEN {now} ELSE due_at END,
                crashes = crashes + 1, owner = NULL, generation = NULL
            WHERE id IN (SELECT id FROM outbox_jobs
                         WHERE state = 'running' AND owner NOT IN (SELECT id FROM outbox_workers)
                         {skip_locked})
            RETURNING CASE WHEN state = 'dead' THEN id END";
        let error = format!(
            "its worker crashed or froze each of the {CRASHES_TO_DIE} times that this job ran, \
             the last {} with no other job in the process",
            CRASHES_TO_DIE - CRASHES_TO_ISOLATE
        );
        let mut tx = self.begin(Access::Write).await?;
        let dead: Vec<Option<i64>> =
            tx.column(recover, values![CRASHES_TO_SUSPECT, CRASHES_TO_DIE, error.as_str()]).await?;
        let dead = jobs_of(&mut tx, &Vec::from_iter(dead.into_iter().flatten())).await?;
        tx.commit().await?;
        Ok(dead)
    }

    /// Whether, in one snapshot, no event is due and the worker has nothing to run or wait for.
    pub async fn is_idle(&self, worker: WorkerId) -> Result<bool> {
        let busy = "
            SELECT 1 AS busy WHERE EXISTS (SELECT 1 FROM outbox_events WHERE status = 'pending' AND {is_due})
               OR NOT EXISTS (SELECT 1 FROM outbox_workers WHERE id = $1)
               OR EXISTS (SELECT 1 FROM outbox_worker_handlers h WHERE worker_id = $1 AND serves
                          AND subscription_id NOT IN (SELECT id FROM outbox_paused) AND (
                   EXISTS (SELECT 1 FROM outbox_jobs WHERE subscription_id = h.subscription_id
                           AND state IN ('ready', 'running', 'suspect', 'missing'))
                   OR EXISTS (SELECT 1 FROM outbox_jobs WHERE subscription_id = h.subscription_id
                              AND state = 'parked' AND needs = h.event_type AND needs_version <= h.version)))";
        Ok(self.read::<serde::de::IgnoredAny>(busy, values![worker]).await?.is_empty())
    }
}
