//! Finds with one read what needs doing, and does it: dead workers, missing handlers, revivals.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::supervisor::{Ended, Service};
use crate::convert::duration;
use crate::observe::deaths::announce_missing;
use crate::plan::release_held;
use crate::queue::chunk::WorkerId;
use crate::store::Result;
use crate::store::maintenance::{Search, Task, Unattended};
use crate::wakeup::pacing::ScanPacer;

const MAX_IDLE_CONNECTION: Duration = Duration::from_secs(60);

pub(super) async fn run(mut service: Service) -> Ended {
    let every = service.timing.maintain_every(service.settings.missing_grace);
    let mut backoff = service.vital_backoff("maintenance");
    let started = Instant::now();
    let (mut orphans_at, mut pacer) = (started, ScanPacer::default());
    loop {
        service.heartbeat();
        let Some(worker) = service.slots.worker() else {
            sleep(Duration::from_millis(2)).await;
            continue;
        };
        let began = Instant::now();
        let with_orphans = orphans_at <= began;
        let changes = round(&service, worker, started.elapsed(), with_orphans).await;
        if backoff.check(changes).await != Some(0) {
            // More may be waiting, and an eviction leaves orphans.
            orphans_at = began;
            continue;
        }
        if with_orphans {
            orphans_at =
                began + pacer.rest_after(began.elapsed()).min(service.timing.max_orphan_rest());
        }
        service.end_first_round();
        sleep(every).await;
    }
}

/// Returns how many things it changed.
async fn round(
    service: &Service,
    worker: WorkerId,
    uptime: Duration,
    with_orphans: bool,
) -> Result<u64> {
    let (store, settings) = (&service.store, &service.settings);
    let (leases, maintenance) = (&store.leases, &store.maintenance);
    let search = Search {
        worker,
        service: &settings.service,
        missing_grace: settings.missing_grace,
        with_orphans,
        has_patterns: service
            .registration
            .subscriptions
            .iter()
            .any(|(own, _)| own.handler.has_pattern()),
    };
    let (mut suspects, mut revivable, mut changes) = (HashMap::new(), BTreeMap::new(), 0);
    for task in maintenance.tasks(&search).await? {
        service.heartbeat();
        match task {
            Task::Overdue { id, lease_ms } => {
                let may_evict = service.eviction_guard.lock().may_evict(Instant::now());
                if may_evict && leases.evict(id, duration(lease_ms)).await? {
                    tracing::warn!(
                        worker = id,
                        "a worker's lease ran out; its jobs will run elsewhere"
                    );
                    changes += 1;
                }
            }
            Task::Orphans => {
                for job in leases.recover_orphans().await? {
                    service.deaths.announce(
                        &job.handler_id,
                        &job.event_id,
                        &job.job_id,
                        &job.error,
                    );
                }
                service.wakeups.anything_due();
            }
            Task::Suspects { id, fewest_crashes } => _ = suspects.insert(id, fewest_crashes),
            Task::Absent(handler) | Task::Missing(handler) | Task::Abandoned(handler)
                if !should_have(service, &handler) => {}
            Task::Absent(handler) => changes += maintenance.note_absent(handler.id).await?,
            Task::Missing(_) if uptime < settings.missing_grace => {}
            Task::Missing(handler) => {
                if maintenance.declare_missing(handler.id).await? {
                    announce_missing(&handler.handler_id);
                }
                changes += maintenance.fail_missing(handler.id).await?;
            }
            Task::Abandoned(Unattended { id, handler_id: handler, .. }) => {
                if maintenance.retire(id).await? {
                    tracing::error!(
                        handler,
                        "a handler has been missing for seven days and gets no more jobs"
                    );
                }
            }
            Task::Returned { id } => changes += maintenance.revive_missing(id).await?,
            Task::Held { id } => changes += release_held(store, id).await?,
            Task::Parked { id, event_type, version } => {
                changes += maintenance.unpark(id, &event_type, version).await?;
            }
            Task::Dropped { id, event_type } => {
                changes += maintenance.drop_route(id, &event_type).await?
            }
            Task::Unrouted { id, event_type } => {
                changes += maintenance.fail_unrouted(id, &event_type).await?;
                tracing::error!(
                    ?event_type,
                    "jobs are dead, as their handler no longer takes this type"
                );
            }
            Task::Revivable { event_type, since } => {
                let earliest = revivable.entry(event_type).or_insert(since);
                *earliest = since.min(*earliest);
            }
        }
    }
    if !revivable.is_empty() {
        let events = maintenance.revive_events(&revivable).await?;
        tracing::info!(event_types = ?revivable.keys(), events, "revived events whose handler has appeared");
        changes += events;
    }
    service.slots.update(|scheduler, _| scheduler.note_suspects(&suspects));
    if changes > 0 {
        service.wakeups.events_due.notify_one();
        service.wakeups.anything_due();
    }
    if let Some(server) = &store.server
        && let transactions @ 1.. = server.end_stale_transactions().await?
    {
        tracing::warn!(transactions, "ended the transactions of jobs that have moved on");
    }
    Ok(changes)
}

/// Whether this worker would run the handler if the program still had it. Only then does it know
/// that the handler is gone.
fn should_have(service: &Service, handler: &Unattended) -> bool {
    let has_sink_there = service
        .slots
        .served()
        .any(|own| own.handler.sink.is_some() && own.handler.queue == handler.queue);
    (service.settings.serves(&handler.queue) || has_sink_there)
        && !service.left_to_others.contains(&handler.handler_id)
}

/// What concerns only this process. It is apart from the rounds, as its scan may take long.
pub(super) async fn keep_house(service: Service) -> Ended {
    let mut backoff = service.backoff("housekeeping");
    loop {
        sleep(Duration::from_secs(1)).await;
        service.store.close_idle(MAX_IDLE_CONNECTION);
        if let Some(server) = &service.store.server {
            backoff.check(server.advance_relay_watermark().await).await;
        }
    }
}
