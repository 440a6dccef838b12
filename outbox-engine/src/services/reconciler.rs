//! Frees the jobs that a live worker owns without knowing it.
//!
//! A claim may commit while its answer is lost, and a failover may undo a settlement. Looking for
//! such jobs can be slow, so it goes on beside the claims, and judges only those that have ended.

use tokio::time::timeout;

use super::supervisor::{Ended, Service};

pub(super) async fn run(service: Service) -> Ended {
    let mut backoff = service.backoff("looking for lost claims");
    loop {
        timeout(service.settings.lease / 2, service.reconcile_due.notified()).await.ok();
        let Some(worker) = service.slots.worker() else { continue };
        let (through, known) = (service.slots)
            .read(|scheduler| (scheduler.ended_claims(), scheduler.in_flight().chunk_ids()));
        match backoff
            .check(service.store.leases.release_unknown(worker, through, &known).await)
            .await
        {
            None => service.reconcile_due.notify_one(),
            Some(0) => {}
            Some(_) => service.wakeups.anything_due(),
        }
    }
}
