//! The jobs that this worker's own relay may hand it, with no claim of their own.

use std::collections::HashMap;
use std::time::Instant;

use super::Scheduler;
use super::payload::Payload;
use crate::queue::chunk::MAX_CHUNK_JOBS;
use crate::queue::claim::{DirectClaim, Grant};

impl Scheduler {
    /// As many jobs as it has free slots, so that it keeps none from another worker. `None` if it can start
    /// none, if a claim is about to fill them, or if a suspect has a say.
    /// [`end_claim`](Self::end_claim) must follow.
    pub fn plan_direct_claim(&mut self, now: Instant) -> Option<DirectClaim> {
        let has_suspects = !self.in_flight.suspects().is_empty()
            || self.queues.iter().any(|queue| queue.suspect_crashes.is_some());
        let jobs = self.all_slots.free().min(MAX_CHUNK_JOBS);
        if self.stopping || has_suspects || jobs == 0 || !self.open_claims.is_empty() {
            return None;
        }
        let worker = self.worker().filter(|_| self.has_lease(now))?;
        let (mut subscriptions, mut transactional) = (Vec::new(), Vec::new());
        for (handler, queue) in self.queues.iter().enumerate() {
            // New jobs must not pass those that wait, here or in the database.
            let is_caught_up = queue.waiting_jobs == 0
                && queue.claim_at.is_none_or(|at| at > now)
                && queue.recording.rests_until.is_none_or(|until| until <= now)
                && !self.is_behind_with_recording(handler);
            let has_slot = self.capacities_of(handler).all(|limit| !limit.is_full());
            if is_caught_up && has_slot && queue.handler.batch.is_none() {
                subscriptions.push(queue.subscription);
                transactional.extend(queue.handler.transactional.then_some(queue.subscription));
            }
        }
        (!subscriptions.is_empty()).then(|| DirectClaim {
            worker,
            generation: self.begin_claim(),
            jobs,
            transactions: self.transaction_slots.free(),
            subscriptions,
            transactional,
        })
    }

    pub fn admit_direct(
        &mut self,
        claim: &DirectClaim,
        grants: Vec<Grant>,
        payloads: &HashMap<i64, Payload>,
        now: Instant,
    ) {
        if self.worker() == Some(claim.worker) {
            for grant in grants {
                self.queue_grant((claim.worker, claim.generation), grant, false, payloads, now);
            }
            self.start_admitted(now);
        }
    }
}
