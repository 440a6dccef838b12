//! Keeps the worker's lease. One lease covers all of its jobs, so holding a job costs no writes.

use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::record_check;
use super::supervisor::{Ended, Service};
use crate::observe::health::Phase;
use crate::queue::PROTOCOL;
use crate::queue::chunk::WorkerId;
use crate::scheduler::Scheduler;
use crate::store::StoreError;
use crate::store::leases::new_worker_id;

/// So that `doctor` soon learns when the trouble is over.
const REST_IN_TROUBLE: Duration = Duration::from_millis(500);

/// Ends only if the schema no longer serves this worker's protocol.
pub(super) async fn run(service: Service) -> Ended {
    let mut backoff = service.vital_backoff("registering the worker");
    loop {
        service.heartbeat();
        let worker = new_worker_id();
        let register = async {
            record_check::require_intact(&service, None).await?;
            service.store.leases.register(worker, &service.registration).await
        };
        let registered = register.await;
        if let Err(error @ StoreError::TooOld { .. }) = registered {
            return Err(error.into());
        }
        if backoff.check(registered).await.is_none() {
            continue;
        }
        let renewals = &service.slots.renewals;
        tokio::select! {
            lost = renew_until_lost(&service, worker) => {
                lost?;
                tracing::warn!("this worker lost its lease, and its jobs went to others; it starts afresh");
            }
            () = renewals.surrender.notified() => {
                tracing::error!("this worker cannot record its jobs, so it gives up its lease and starts afresh");
            }
        }
        renewals.note_failure();
        service.eviction_guard.lock().interrupted();
        service.slots.update(Scheduler::lose_lease);
    }
}

async fn renew_until_lost(service: &Service, worker: WorkerId) -> Ended {
    let mut backoff = service.vital_backoff("renewing the lease");
    let renewals = &service.slots.renewals;
    loop {
        service.heartbeat();
        let asked = Instant::now();
        let trouble = service.health.trouble();
        match service.store.leases.renew(worker, &trouble).await {
            Ok(false) => return Ok(()),
            Ok(true) => {
                backoff.recovered();
                let until = asked + service.settings.lease;
                service.slots.update(|scheduler, now| scheduler.hold_lease(worker, until, now));
                renewals.note_success(asked);
                if service.eviction_guard.lock().renewed(service.timing, asked, Instant::now()) {
                    announce_start(service);
                }
                let every = service.timing.renew_every();
                let rest = if trouble.is_empty() { every } else { every.min(REST_IN_TROUBLE) };
                timeout(rest, renewals.wanted.notified()).await.ok();
            }
            Err(error @ StoreError::TooOld { .. }) => return Err(error.into()),
            Err(error) => {
                renewals.note_failure();
                service.eviction_guard.lock().interrupted();
                if service.store.profile.has_outages && matches!(error, StoreError::TimedOut(_)) {
                    service
                        .slots
                        .update(|scheduler, now| scheduler.interrupt_transactions(asked, now));
                }
                sleep(backoff.failed(error)).await;
            }
        }
    }
}

fn announce_start(worker: &Service) {
    let (service, handlers) = (&worker.settings.service, worker.slots.served().count());
    let (relay, redis) = (worker.settings.relay, worker.registration.uses_redis);
    worker.health.enter(Phase::Running);
    tracing::info!(service, handlers, relay, redis, protocol = PROTOCOL, "worker started");
}
