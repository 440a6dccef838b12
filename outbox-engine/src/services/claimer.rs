//! Asks the database for the jobs that the scheduler wants.

use std::time::Instant;

use tokio::time::timeout_at;

use super::context::Context;
use super::supervisor::{Ended, Service};
use crate::queue::claim::{Claim, DirectClaim, Grant};
use crate::queue::fan_out::Relayed;
use crate::scheduler::payload::max_bytes_to_load;
use crate::scheduler::recent_payloads::RecentPayloads;
use crate::scheduler::{ClaimPlan, Scheduler};
use crate::store::roles::Payloads;
use crate::store::{BatchSize, Result};

/// Above what any handler asks for.
const MAX_JOBS_PER_HANDLER: usize = 1 << 15;
/// So few come with their payloads.
const MAX_UNSHARED_JOBS: usize = 32;

pub(super) async fn run(service: Service) -> Ended {
    let mut backoff = service.vital_backoff("claiming jobs");
    let batch_size = BatchSize::new(MAX_JOBS_PER_HANDLER);
    let mut recent = RecentPayloads::new(Instant::now());
    loop {
        service.heartbeat();
        recent.expire(Instant::now());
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
                let generation = service.slots.update(|scheduler, _| scheduler.begin_claim());
                let requests = service.wakeups.narrow_to_offers(requests).await;
                let result = batch_size
                    .adjust(claim(&service, &Claim { worker, generation, requests }, &mut recent))
                    .await;
                let failed = backoff.check(result).await.is_none();
                service.slots.update(|scheduler, _| scheduler.end_claim(generation));
                if failed {
                    service.reconcile_due.notify_one();
                    service.wakeups.claim_now(&asked);
                }
            }
        }
    }
}

async fn claim(context: &Context, claim: &Claim, recent: &mut RecentPayloads) -> Result<()> {
    if claim.requests.is_empty() {
        return Ok(());
    }
    let Context { store, slots, detail, .. } = context;
    let (grants, mut payloads) = store.queue.claim(claim, *detail).await?;
    if grants.is_empty() {
        slots.renewals.wanted.notify_one();
    }
    let chunks = Vec::from_iter(grants.iter().flat_map(|grant| &grant.chunks));
    let jobs: usize = chunks.iter().map(|chunk| chunk.events.len()).sum();
    let may_share = jobs > MAX_UNSHARED_JOBS && slots.served().nth(1).is_some();
    if may_share {
        recent.expire(Instant::now());
        chunks.iter().for_each(|chunk| recent.share(chunk, &mut payloads));
    }
    let loaded = load_the_rest(context, &grants, &payloads).await?;
    if may_share {
        recent.keep(&loaded, Instant::now());
    }
    payloads.extend(loaded);
    context.wakeups.note_grants(&grants);
    slots.note_waits(&grants);
    let left_offers = grants.iter().any(|grant| grant.offer_again);
    slots.update(|scheduler, now| scheduler.admit(claim, grants, &payloads, now));
    if left_offers {
        context.wakeups.offers_due();
    }
    Ok(())
}

/// Relays the oldest events, and takes their jobs at once if this worker has room for them.
pub(super) async fn relay_and_claim(context: &Context) -> Result<Relayed> {
    let Some(claim) = context.slots.update(Scheduler::plan_direct_claim) else {
        return context.store.queue.relay(&[]).await;
    };
    let result = claim_directly(context, &claim).await;
    context.slots.update(|scheduler, _| scheduler.end_claim(claim.generation));
    result.inspect_err(|_| context.reconcile_due.notify_one())
}

async fn claim_directly(context: &Context, claim: &DirectClaim) -> Result<Relayed> {
    let Context { store, slots, detail, .. } = context;
    let (relayed, grants, mut payloads) = store.queue.relay_and_claim(claim, *detail).await?;
    if !grants.is_empty() {
        payloads.extend(load_the_rest(context, &grants, &payloads).await?);
        slots.note_waits(&grants);
        slots.update(|scheduler, now| scheduler.admit_direct(claim, grants, &payloads, now));
    }
    Ok(relayed)
}

/// Reads the payloads of the grants that are not `at_hand`, or only by their size.
async fn load_the_rest(
    context: &Context,
    grants: &[Grant],
    at_hand: &Payloads,
) -> Result<Payloads> {
    let Context { store, slots, detail, .. } = context;
    let chunks = grants.iter().flat_map(|grant| &grant.chunks);
    let mut rows: Vec<i64> = chunks.flat_map(|chunk| &chunk.events).copied().collect();
    rows.sort_unstable();
    rows.dedup();
    let bytes_held = slots.read(|scheduler| scheduler.in_flight().bytes_in_memory());
    let max_bytes = max_bytes_to_load(rows.len(), bytes_held);
    rows.retain(|row| at_hand.get(row).is_none_or(|payload| payload.event().is_none()));
    if rows.is_empty() {
        return Ok(Payloads::new());
    }
    store.queue.load(&rows, max_bytes, *detail).await
}
