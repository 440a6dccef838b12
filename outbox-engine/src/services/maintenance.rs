//! Finds with one read what needs doing, and does it: dead workers, missing handlers, revivals.
//!
//! Each duty fails and backs off by itself, so that one which cannot be done keeps back no other.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::duties::Duties;
use super::supervisor::{Ended, Service};
use crate::convert::duration;
use crate::observe::deaths::announce_missing;
use crate::plan::announce_release;
use crate::queue::chunk::WorkerId;
use crate::store::Result;
use crate::store::maintenance::{Area, Search, Task, TurnCheck, Unattended};
use crate::wakeup::pacing::ScanPacer;

const MAX_IDLE_CONNECTION: Duration = Duration::from_secs(60);
const LEASES_BETWEEN_SEQUENCE_CHECKS: u32 = 6;
const CHECKING_TURNS: &str = "checking tenants' turns";

pub(super) async fn run(mut service: Service) -> Ended {
    let every = service.timing.maintain_every(service.settings.missing_grace);
    let mut duties = Duties::default();
    let started = Instant::now();
    let (mut orphans_at, mut sequences_at, mut pacer) = (started, started, ScanPacer::default());
    let (mut turns_at, mut turn_check) = (started, TurnCheck::default());
    loop {
        service.heartbeat();
        let Some(worker) = service.slots.worker() else {
            sleep(Duration::from_millis(2)).await;
            continue;
        };
        let began = Instant::now();
        let with_orphans = orphans_at <= began;
        let changes = round(&service, &mut duties, worker, started.elapsed(), with_orphans).await;
        let took = began.elapsed();
        if sequences_at <= began {
            sequences_at = began + service.settings.lease * LEASES_BETWEEN_SEQUENCE_CHECKS;
            check_sequences(&service).await;
        }
        if turns_at <= began || duties.is_failing(CHECKING_TURNS, 0) {
            turns_at = began + service.settings.lease / 2;
            check_turns(&service, &mut duties, &mut turn_check).await;
        }
        let retry_in = duties.end_round();
        if changes > 0 || retry_in.is_some() {
            // More may be waiting, and an eviction leaves orphans.
            orphans_at = began;
        } else {
            if with_orphans {
                orphans_at = began + pacer.rest_after(took).min(service.timing.max_orphan_rest());
            }
            service.end_first_round();
        }
        if changes == 0 {
            sleep(retry_in.map_or(every, |retry_in| retry_in.min(every))).await;
        }
    }
}

/// Returns how many things it changed.
async fn round(
    service: &Service,
    duties: &mut Duties,
    worker: WorkerId,
    uptime: Duration,
    with_orphans: bool,
) -> u64 {
    let (store, settings) = (&service.store, &service.settings);
    let search = Search {
        worker,
        service: &settings.service,
        missing_grace: settings.missing_grace,
        with_orphans,
    };
    let (mut suspects, mut revivable, mut changes) = (HashMap::new(), BTreeMap::new(), 0);
    let (mut tasks, has_all_suspects) = find_tasks(service, duties, &search).await;
    if let evicted @ 1.. = evict_overdue(service, duties, &tasks).await {
        changes += evicted;
        tasks.retain(|task| !matches!(task, Task::Orphans));
        tasks.insert(0, Task::Orphans);
    }
    for task in tasks {
        match task {
            Task::Overdue { .. } => {}
            Task::Suspects { id, fewest_crashes } => _ = suspects.insert(id, fewest_crashes),
            Task::Revivable { event_type, since } => {
                let earliest = revivable.entry(event_type).or_insert(since);
                *earliest = since.min(*earliest);
            }
            Task::Absent(handler) | Task::Missing(handler) | Task::Abandoned(handler)
                if !should_have(service, &handler) => {}
            Task::Missing(_) if uptime < settings.missing_grace => {}
            task => {
                let (name, id) = duty_of(&task);
                changes +=
                    duties.attempt(service, name, id, carry_out(service, task)).await.unwrap_or(0);
            }
        }
    }
    if !revivable.is_empty() {
        let revive = store.maintenance.revive_events(&revivable);
        if let Some(events @ 1..) = duties.attempt(service, "reviving events", 0, revive).await {
            tracing::info!(event_types = ?revivable.keys(), events, "revived events whose handler has appeared");
            changes += events;
        }
    }
    if has_all_suspects {
        service.slots.update(|scheduler, _| scheduler.note_suspects(&suspects));
    }
    if changes > 0 {
        service.wakeups.events_due.notify_one();
        service.wakeups.anything_due();
    }
    if let Some(server) = &store.server
        && let end = server.end_stale_transactions()
        && let Some(transactions @ 1..) =
            duties.attempt(service, "ending stale transactions", 0, end).await
    {
        tracing::warn!(transactions, "ended the transactions of jobs that have moved on");
    }
    changes
}

/// Returns how many leases it ended.
async fn evict_overdue(service: &Service, duties: &mut Duties, tasks: &[Task]) -> u64 {
    let overdue = Vec::from_iter(tasks.iter().filter_map(|task| match *task {
        Task::Overdue { id, lease_ms } => Some((id, duration(lease_ms))),
        _ => None,
    }));
    if overdue.is_empty()
        || !service.eviction_guard.lock().may_evict(service.timing, Instant::now())
    {
        return 0;
    }
    let evict = service.store.leases.evict(&overdue);
    let evicted = duties.attempt(service, "ending an overdue lease", 0, evict).await;
    let evicted = evicted.unwrap_or_default();
    for worker in &evicted {
        tracing::warn!(worker, "a worker's lease ran out; its jobs will run elsewhere");
    }
    evicted.len() as u64
}

/// If the one read fails, its parts are read apart. Also returns whether that of the leases was.
async fn find_tasks(
    service: &Service,
    duties: &mut Duties,
    search: &Search<'_>,
) -> (Vec<Task>, bool) {
    const LEASES: &str = "looking for dead workers";
    const PARTS: [(&str, Area); 3] = [
        (LEASES, Area::Leases),
        ("looking for changes of handlers", Area::Handlers),
        ("looking for events to revive", Area::Events),
    ];
    let maintenance = &service.store.maintenance;
    let (mut tasks, mut apart) = (Vec::new(), PARTS.to_vec());
    if !PARTS.iter().any(|(name, _)| duties.is_failing(name, 0)) {
        match maintenance.tasks(search, Area::Usual).await {
            Ok(found) => (tasks, apart) = (found, Vec::new()),
            Err(error) => {
                tracing::debug!(%error, "looking for maintenance failed; looking in parts")
            }
        }
    }
    if service.registration.subscriptions.iter().any(|(own, _)| own.handler.has_pattern()) {
        apart.push(("looking for the work of patterns", Area::Patterns));
    }
    let mut has_leases = true;
    for (name, area) in apart {
        let found = duties.attempt(service, name, 0, maintenance.tasks(search, area)).await;
        has_leases &= found.is_some() || name != LEASES;
        tasks.extend(found.unwrap_or_default());
    }
    (tasks, has_leases)
}

/// What a task is called, and whom it is for.
fn duty_of(task: &Task) -> (&'static str, i64) {
    match *task {
        Task::Absent(Unattended { id, .. })
        | Task::Missing(Unattended { id, .. })
        | Task::Abandoned(Unattended { id, .. }) => ("dealing with a missing handler", id),
        Task::Returned { id } => ("reviving a handler's jobs", id),
        Task::Held { id } => ("releasing held jobs", id),
        Task::HeldHandler { id } => ("releasing a held handler", id),
        Task::Parked { id, .. } => ("freeing parked jobs", id),
        Task::Dropped { id, .. } => ("dropping a route", id),
        Task::Unrouted { id, .. } => ("failing the jobs of a dropped route", id),
        Task::Expired => ("freeing dedupe keys", 0),
        Task::Orphans | Task::Overdue { .. } | Task::Suspects { .. } | Task::Revivable { .. } => {
            ("recovering a dead worker's jobs", 0)
        }
    }
}

/// Does one batch of a task, and returns how many things it changed.
async fn carry_out(service: &Service, task: Task) -> Result<u64> {
    let (leases, maintenance) = (&service.store.leases, &service.store.maintenance);
    Ok(match task {
        // Only a full batch counts as a change, or a trickle of keys would leave the service no rest.
        Task::Expired => maintenance.free_dedupe_keys().await?.into(),
        Task::Orphans => {
            let recovered = leases.recover_orphans().await?;
            for job in recovered.dead {
                service.deaths.announce(&job.handler_id, &job.event_id, &job.job_id, &job.error);
            }
            service.wakeups.anything_due();
            recovered.chunks
        }
        Task::Absent(handler) => maintenance.note_absent(handler.id).await?,
        Task::Missing(handler) => {
            if maintenance.declare_missing(handler.id).await? {
                announce_missing(&handler.handler_id);
            }
            maintenance.fail_missing(handler.id).await?
        }
        Task::Abandoned(Unattended { id, handler_id: handler, .. }) => {
            if maintenance.retire(id).await? {
                tracing::error!(
                    handler,
                    "a handler has been missing for seven days and gets no more jobs"
                );
            }
            0
        }
        Task::Returned { id } => maintenance.revive_missing(id).await?,
        Task::Held { id } => announce_release(maintenance.release_held(id).await?),
        Task::HeldHandler { id } => announce_release(maintenance.release_handler(id).await?),
        Task::Parked { id, event_type, version } => {
            maintenance.unpark(id, &event_type, version).await?
        }
        Task::Dropped { id, event_type } => maintenance.drop_route(id, &event_type).await?,
        Task::Unrouted { id, event_type } => {
            let chunks = maintenance.fail_unrouted(id, &event_type).await?;
            tracing::error!(
                ?event_type,
                "jobs are dead, as their handler no longer takes this type"
            );
            chunks
        }
        // The round gathers these.
        Task::Overdue { .. } | Task::Suspects { .. } | Task::Revivable { .. } => 0,
    })
}

async fn check_turns(service: &Service, duties: &mut Duties, check: &mut TurnCheck) {
    let check = service.store.maintenance.check_turns(check);
    if let Some(lines @ 1..) = duties.attempt(service, CHECKING_TURNS, 0, check).await {
        tracing::info!(lines, "gave a turn to tenants' jobs that had none");
        service.wakeups.anything_due();
    }
}

async fn check_sequences(service: &Service) {
    let Some(postgres) = service.store.admin.postgres_checks() else { return };
    service.heartbeat();
    match postgres.sequences_behind().await {
        Ok(sequences) => {
            for sequence in sequences {
                tracing::error!("{sequence}. As its owner, run: {}", sequence.remedy);
            }
        }
        Err(error) => tracing::warn!(%error, "could not check the outbox's sequences"),
    }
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
