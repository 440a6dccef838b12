//! Writes what became of jobs to the database, in batches.

use std::time::Duration;

use outbox_core::engine_api::JobId;
use tokio::time::{sleep, timeout};

use super::supervisor::{Ended, Service};
use crate::observe::deaths::announce_death;
use crate::queue::settle::Requeue;

/// Lets the rest of a quick chunk finish, so that one write ends it.
const LINGER: Duration = Duration::from_millis(5);

pub(super) async fn run(service: Service) -> Ended {
    let (slots, store) = (&service.slots, &service.store);
    let mut backoff = service.vital_backoff("recording jobs");
    loop {
        slots.settle_due.notified().await;
        if !slots.read(|scheduler| scheduler.in_flight().is_urgent()) {
            timeout(LINGER, slots.settle_due.notified()).await.ok();
        }
        let (worker, (keys, mut settlements)) =
            slots.update(|scheduler, _| (scheduler.worker(), scheduler.take_settlements()));
        let Some(worker) = worker.filter(|_| !keys.is_empty()) else { continue };

        let mut had_outage = false;
        while let Err(error) = store.queue.settle(worker, &settlements).await {
            // Handlers most likely failed for the same reason, which is not their fault.
            had_outage = store.profile.has_outages;
            if had_outage {
                let requeued =
                    settlements.iter_mut().flat_map(|settlement| &mut settlement.requeued);
                requeued.for_each(Requeue::refund_attempt);
            }
            sleep(backoff.failed(error)).await;
        }
        backoff.recovered();

        let takes_offers = service.wakeups.takes_offers();
        let confirmed = slots.update(|scheduler, now| {
            if had_outage {
                scheduler.refund_attempts();
            }
            scheduler.confirm(&keys, &settlements, takes_offers, now)
        });
        // Only now, because until it is settled a death can still be refunded.
        for death in confirmed.deaths {
            let subscription = &slots.executor.served[death.handler].subscription;
            let job = JobId { event: death.event, handler: subscription.job_name.clone() };
            announce_death(
                &subscription.handler.id,
                &death.event.to_string(),
                &job.to_string(),
                &death.error,
            );
        }
        if confirmed.made_ready {
            service.wakeups.offers_due();
        }
    }
}
