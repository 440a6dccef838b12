//! Writes what became of jobs to the database, in batches.

use std::time::{Duration, Instant};

use outbox_core::engine_api::JobId;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout, timeout_at};

use super::supervisor::{Ended, Service};
use crate::observe::backoff::Backoff;
use crate::scheduler::Scheduler;
use crate::scheduler::in_flight::{Lane, News};
use crate::scheduler::settling::{Refusal, SettleBatch};
use crate::store::{BatchSize, StoreError};

/// Lets the rest of a quick chunk finish, so that one write ends it.
const LINGER: Duration = Duration::from_millis(5);
/// The rows that one statement writes: one for each chunk, and one for each job that failed.
const MAX_ROWS: usize = 1000;
/// Keeps the search through a refused batch from taking all of the database's time.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(10);

struct Settler {
    service: Service,
    batch_size: BatchSize,
    backoff: Mutex<Backoff>,
}

pub(super) async fn run(service: Service) -> Ended {
    let backoff = Mutex::new(service.vital_backoff("recording jobs"));
    let settler = Settler { service, batch_size: BatchSize::new(MAX_ROWS), backoff };
    tokio::join!(settler.serve(Lane::Unordered), settler.serve(Lane::Ordered), settler.retry());
    Ok(())
}

impl Settler {
    async fn serve(&self, lane: Lane) {
        let slots = &self.service.slots;
        loop {
            // Made before looking, so that it hears of whatever comes after.
            let changed = slots.settle_due.notified();
            match slots.read(|scheduler| scheduler.in_flight().news(lane)) {
                News::None => {
                    changed.await;
                    continue;
                }
                News::CanLinger => _ = timeout(LINGER, changed).await,
                News::Urgent => {}
            }
            let max_rows = self.batch_size.get();
            match slots.update(|scheduler, now| scheduler.take_settlements(lane, max_rows, now)) {
                Some(batch) => self.settle(batch).await,
                None => tokio::task::yield_now().await,
            }
        }
    }

    /// Serves the batches that have left their lane.
    async fn retry(&self) {
        let (slots, lease) = (&self.service.slots, self.service.settings.lease);
        loop {
            let changed = slots.retry_due.notified();
            match slots.update(Scheduler::take_retry) {
                Ok(batch) => self.settle(batch).await,
                Err(due) => {
                    self.note_recovery();
                    let until = due.unwrap_or_else(|| Instant::now() + lease);
                    timeout_at(until.into(), changed).await.ok();
                }
            }
        }
    }

    async fn settle(&self, batch: SettleBatch) {
        let writing = async {
            self.discard_reacted_to(&batch).await?;
            self.service.store.queue.settle(batch.worker, &batch.settlements).await
        };
        match self.batch_size.adjust(writing).await {
            Ok(()) => self.confirm(&batch),
            Err(error) => self.refuse(batch, error).await,
        }
    }

    async fn discard_reacted_to(&self, batch: &SettleBatch) -> Result<(), StoreError> {
        let Self { service, .. } = self;
        let served = &service.slots.executor.served;
        let of_reactions = batch.by_handler().filter(|&(handler, _)| served[handler].is_reaction());
        let settlements = Vec::from_iter(of_reactions.map(|(_, settlement)| settlement));
        if service.store.admin.discard_reacted_to(batch.worker, &settlements).await? {
            // An ordering key may go on.
            service.wakeups.anything_due();
        }
        Ok(())
    }

    fn confirm(&self, batch: &SettleBatch) {
        let Self { service, .. } = self;
        let takes_offers = service.wakeups.takes_offers();
        let confirmed =
            service.slots.update(|scheduler, now| scheduler.confirm(batch, takes_offers, now));
        self.note_recovery();
        // Only now, because until it is settled a death can still be refunded.
        for death in confirmed.deaths {
            let subscription = &service.slots.executor.served[death.handler].subscription;
            let job = JobId { event: death.event, handler: subscription.job_name.clone() };
            let (event_id, job_id) = (death.event.to_string(), job.to_string());
            service.deaths.announce(&subscription.handler.id, &event_id, &job_id, &death.error);
        }
        if confirmed.made_ready {
            service.wakeups.offers_due();
        }
    }

    fn note_recovery(&self) {
        let (mut backoff, lease) = (self.backoff.lock(), self.service.settings.lease);
        let has_trouble =
            |scheduler: &Scheduler| scheduler.has_trouble_recording(lease, Instant::now());
        if backoff.is_failing() && !self.service.slots.read(has_trouble) {
            backoff.recovered();
        }
    }

    async fn refuse(&self, batch: SettleBatch, error: StoreError) {
        let (service, lease) = (&self.service, self.service.settings.lease);
        let refusal = match error.is_outage() {
            true if service.store.profile.has_outages => Refusal::Outage,
            true => Refusal::Lock,
            false if error.is_lock_wait() => Refusal::Lock,
            false => Refusal::Statement,
        };
        let pause = self.backoff.lock().failed(&error);
        let is_hopeless = |scheduler: &Scheduler| match refusal {
            Refusal::Statement => scheduler.should_let_go(&batch, lease, Instant::now()),
            // Only the lease's own connection works, as when the server has no other to spare.
            Refusal::Outage => batch.refused_since(refusal).is_some_and(|since| {
                since.elapsed() >= lease * 2 && scheduler.has_had_lease_since(since, Instant::now())
            }),
            Refusal::Lock => false,
        };
        if service.slots.read(is_hopeless) {
            if refusal == Refusal::Outage {
                service.slots.renewals.surrender.notify_waiters();
            } else if self.let_go(&batch, &error).await {
                return;
            }
        }
        service.slots.update(|scheduler, now| scheduler.refuse(batch, refusal, pause, now));
        sleep(if refusal == Refusal::Outage { pause } else { PAUSE_AFTER_REFUSAL }).await;
    }

    /// Frees the batch's chunks for another worker to run again. Returns whether that worked. If it
    /// does not, nobody could claim them either, and their outcomes are worth keeping.
    async fn let_go(&self, batch: &SettleBatch, error: &StoreError) -> bool {
        let (service, lease) = (&self.service, self.service.settings.lease);
        let chunks: Vec<i64> = batch.settlements.iter().map(|each| each.chunk).collect();
        let through = batch.settlements.iter().map(|each| each.generation).max().unwrap_or(0);
        if let Err(error) = service.store.leases.release(batch.worker, through, &chunks).await {
            tracing::debug!(%error, "cannot let go of jobs either");
            return false;
        }
        let cause = "jobs whose outcome cannot be recorded go back to the queue";
        self.backoff.lock().failed(format!("{error}; {cause}"));
        service.slots.update(|scheduler, now| scheduler.let_go(batch, lease, now));
        service.wakeups.anything_due();
        true
    }
}
