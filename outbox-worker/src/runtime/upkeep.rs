//! Chores that any worker may do, and several may do at once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::time::sleep;

use super::pace::Pace;
use super::{Shared, meter};
use crate::store::admin::AdminStore;
use crate::store::{Chore, Result, WorkerId, duration};

const SOONEST: Duration = Duration::from_millis(25);

/// Drops `first_round` once there has been nothing left to do.
pub(super) async fn do_chores(shared: Arc<Shared>, first_round: oneshot::Sender<()>) {
    let settings = &shared.settings;
    let every =
        (settings.lease / 5).min(settings.missing_grace / 4).clamp(SOONEST, Duration::from_secs(2));
    let mut trouble = shared.trouble("upkeep");
    let mut first_round = Some(first_round);
    let started = Instant::now();
    let (mut orphans_at, mut pace) = (started, Pace::default());
    loop {
        shared.beat("upkeep");
        let Some(worker) = shared.board.worker() else {
            sleep(Duration::from_millis(2)).await;
            continue;
        };
        let began = Instant::now();
        let with_orphans = orphans_at <= began;
        let changed = round(&shared, worker, started.elapsed(), with_orphans).await;
        if trouble.check(changed).await != Some(0) {
            // It may have evicted a worker.
            orphans_at = began;
            continue;
        }
        if with_orphans {
            orphans_at = began + pace.rest_after(began.elapsed()).min(settings.lease / 4);
        }
        first_round.take();
        sleep(every).await;
    }
}

/// Returns how many things it changed. More may be waiting behind them.
async fn round(
    shared: &Shared,
    worker: WorkerId,
    uptime: Duration,
    with_orphans: bool,
) -> Result<u64> {
    let Shared { store, settings, .. } = shared;
    let mut suspects = Vec::new();
    let mut revivable = BTreeMap::new();
    let mut changed = 0;
    for chore in
        store.chores(worker, &settings.service, settings.missing_grace, with_orphans).await?
    {
        shared.beat("upkeep");
        changed += match chore {
            Chore::Overdue { id, lease_ms } => {
                let evicted =
                    shared.standing.may_evict() && store.evict(id, duration(lease_ms)).await?;
                if evicted {
                    tracing::warn!(
                        worker = id,
                        "a worker's lease ran out; its jobs will run elsewhere"
                    );
                }
                evicted.into()
            }
            Chore::Orphans => {
                for job in store.recover_orphans().await? {
                    meter::announce_death(&job.handler_id, &job.event_id, &job.job_id, &job.error);
                }
                shared.survey_due.notify_one();
                0
            }
            Chore::Suspects { id, fewest_crashes } => {
                suspects.push((id, fewest_crashes));
                0
            }
            Chore::Absent { id, queue } if settings.serves(&queue) => store.note_absent(id).await?,
            Chore::Missing { id, queue }
                if settings.serves(&queue) && uptime >= settings.missing_grace =>
            {
                if let Some(handler) = store.declare_missing(id).await? {
                    meter::announce_missing(&handler);
                }
                store.bury_missing(id).await?
            }
            Chore::Abandoned { id, queue } if settings.serves(&queue) => {
                if let Some(handler) = AdminStore::new(store.clone()).retire(id).await? {
                    tracing::error!(
                        handler,
                        "a handler has been missing for seven days and gets no more jobs"
                    );
                }
                0
            }
            Chore::Absent { .. } | Chore::Missing { .. } | Chore::Abandoned { .. } => 0,
            Chore::Returned { id } => store.revive_missing(id).await?,
            Chore::Parked { id, needs, version } => store.unpark(id, &needs, version).await?,
            Chore::Dropped { id, event_type } => store.drop_route(id, &event_type).await?,
            Chore::Unrouted { id, event_type } => {
                let runs = store.bury_unrouted(id, &event_type).await?;
                tracing::error!(
                    ?event_type,
                    "jobs are dead, as their handler no longer takes this type"
                );
                runs
            }
            Chore::Revivable { event_type, since } => {
                let earliest = revivable.entry(event_type).or_insert(since);
                *earliest = since.min(*earliest);
                0
            }
        };
    }
    if !revivable.is_empty() {
        let events = store.revive_events(&revivable).await?;
        let event_types = revivable.keys();
        tracing::info!(?event_types, events, "revived events whose handler has appeared");
        changed += events;
    }
    shared.board.note_suspects(&suspects);
    if changed > 0 {
        shared.events_due.notify_one();
        shared.survey_due.notify_one();
        shared.jobs_due(&[]);
    }
    let ended = store.end_stale_transactions().await?;
    if ended > 0 {
        tracing::warn!(transactions = ended, "ended the transactions of jobs that have moved on");
    }
    Ok(changed)
}

/// Drops `first_pass` once it has been through the old events.
pub(super) async fn prune(shared: Arc<Shared>, first_pass: oneshot::Sender<()>) {
    let retention = shared.settings.retention;
    let every = (retention / 4).clamp(SOONEST * 4, Duration::from_secs(60));
    let mut trouble = shared.minor_trouble("deleting old events");
    let mut first_pass = Some(first_pass);
    loop {
        let started = Instant::now();
        let mut after = Some(0);
        while let Some(row) = after {
            after = trouble.check(shared.store.prune(retention, row).await).await.unwrap_or(after);
        }
        first_pass.take();
        // Old events that dead jobs keep are walked on every pass, so a long pass earns a long rest.
        sleep(every.max(started.elapsed() * 4).min(Duration::from_secs(3600))).await;
    }
}

pub(super) async fn tidy(shared: Arc<Shared>) {
    let mut trouble = shared.minor_trouble("tidying");
    loop {
        sleep(Duration::from_secs(1)).await;
        trouble.check(shared.store.tidy().await).await;
    }
}
