//! Asks the database for the jobs that the scheduler wants.

use std::sync::atomic::Ordering;
use std::time::Instant;

use tokio::time::timeout_at;

use super::context::Context;
use super::supervisor::{Ended, Service};
use crate::queue::claim::Claim;
use crate::scheduler::payload::max_bytes_to_load;
use crate::scheduler::{ClaimPlan, Scheduler};
use crate::store::{BatchSize, Result};

/// Above what any handler asks for.
const MAX_JOBS_PER_HANDLER: usize = 1 << 15;

pub(super) async fn run(service: Service) -> Ended {
    let mut backoff = service.vital_backoff("claiming jobs");
    let (mut generation, batch_size) = (0, BatchSize::new(MAX_JOBS_PER_HANDLER));
    loop {
        service.heartbeat();
        match service.slots.update(Scheduler::plan_claim) {
            ClaimPlan::Stop => return Ok(()),
            ClaimPlan::Wait(until) => {
                let next_heartbeat = Instant::now() + service.settings.lease / 2;
                let until = until.map_or(next_heartbeat, |until| until.min(next_heartbeat));
                timeout_at(until.into(), service.slots.claim_due.notified()).await.ok();
            }
            ClaimPlan::Claim(worker, mut requests) => {
                let most = batch_size.get();
                requests.iter_mut().for_each(|request| request.jobs = request.jobs.min(most));
                let asked: Vec<i64> = requests.iter().map(|request| request.subscription).collect();
                generation += 1;
                let requests = service.wakeups.narrow_to_offers(requests).await;
                let result = batch_size
                    .adjust(claim(&service, &Claim { worker, generation, requests }))
                    .await;
                let failed = backoff.check(result).await.is_none();
                service.ended_claims.store(generation, Ordering::Release);
                if failed {
                    service.reconcile_due.notify_one();
                    service.wakeups.claim_now(&asked);
                }
            }
        }
    }
}

async fn claim(context: &Context, claim: &Claim) -> Result<()> {
    if claim.requests.is_empty() {
        return Ok(());
    }
    let Context { store, slots, detail, .. } = context;
    let (grants, mut payloads) = store.queue.claim(claim, *detail).await?;
    if grants.is_empty() {
        slots.renewals.wanted.notify_one();
    }
    payloads.retain(|_, payload| payload.event().is_some());

    let chunks = grants.iter().flat_map(|grant| &grant.chunks);
    let mut rows: Vec<i64> = chunks.flat_map(|chunk| &chunk.events).copied().collect();
    rows.sort_unstable();
    rows.dedup();
    rows.retain(|row| !payloads.contains_key(row));
    if !rows.is_empty() {
        let bytes_held = slots.read(|scheduler| scheduler.in_flight().bytes_in_memory());
        let loaded =
            store.queue.load(&rows, max_bytes_to_load(rows.len(), bytes_held), *detail).await?;
        let came_along = std::mem::replace(&mut payloads, loaded);
        payloads.extend(came_along);
    }
    context.wakeups.note_grants(&grants);
    slots.note_waits(&grants);
    let left_offers = grants.iter().any(|grant| grant.offer_again);
    slots.update(|scheduler, now| scheduler.admit(claim, grants, &payloads, now));
    if left_offers {
        context.wakeups.offers_due();
    }
    Ok(())
}
