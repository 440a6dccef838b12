//! What is done to slots from outside: timeouts, giving back, a lost lease and a stop.

use std::time::{Duration, Instant};

use super::call::Call;
use super::capacity::STUCK_AFTER;
use super::chain::Chain;
use super::{Lease, Scheduler, Slot, SlotId};
use crate::queue::chunk::WorkerId;
use crate::queue::outcome::{NextState, PerJob};

/// Jobs that have waited here this long go back, for a worker with room.
const MAX_WAIT_FOR_SLOT: Duration = Duration::from_secs(1);

impl Scheduler {
    /// Ends the calls that have timed out, as `judge` decides, and gives back what waits too long.
    pub fn tick(&mut self, now: Instant, judge: impl Fn(&Call) -> PerJob<NextState>) {
        for id in self.slots_where(|slot| slot.deadline.is_some_and(|deadline| deadline <= now)) {
            if let Some(call) = self.call_of(&self.slots[&id]) {
                self.abandon(id, &judge(&call), now);
            }
        }
        self.give_back_overdue(now);
        let had_spares = self.has_tenant_spares();
        self.review_capacity(now);
        self.effects.claim_due |= self.has_tenant_spares() && !had_spares;
        self.fill_slots(now);
    }

    fn has_tenant_spares(&self) -> bool {
        self.all_slots.tenant_spares() + self.transaction_slots.tenant_spares() > 0
    }

    fn review_capacity(&mut self, now: Instant) {
        let mut stuck = vec![0; self.queues.len()];
        for slot in self.slots.values().filter(|slot| !slot.spare) {
            stuck[slot.handler] += usize::from(now.duration_since(slot.taken) >= STUCK_AFTER);
        }
        let busy = self.queues.iter().zip(&stuck).filter(|(queue, _)| queue.is_busy(now));
        self.all_slots.review(busy.clone().map(|(_, &slots)| slots));
        let with_transactions = busy.filter(|(queue, _)| queue.handler.transactional);
        self.transaction_slots.review(with_transactions.map(|(_, &slots)| slots));
    }

    /// The `tx` handler that has been running for longest, and since when.
    pub fn oldest_transaction(&self) -> Option<(usize, Instant)> {
        let is_open = |slot: &&Slot| {
            self.queues[slot.handler].handler.transactional && slot.deadline.is_some()
        };
        let oldest = self.slots.values().filter(is_open).min_by_key(|slot| slot.assigned)?;
        Some((oldest.handler, oldest.assigned))
    }

    fn give_back_overdue(&mut self, now: Instant) {
        let is_overdue = |since: Instant| now.duration_since(since) >= MAX_WAIT_FOR_SLOT;
        let mut overdue = Vec::new();
        for (handler, queue) in self.queues.iter_mut().enumerate() {
            // The first stays, to compete for the next slot. So do failed batches, which come first.
            let kept = queue.chains.iter().take_while(|(chain, _)| chain.is_split()).count().max(1);
            if queue.chains.get(kept).is_some_and(|&(_, since)| is_overdue(since)) {
                overdue.extend(queue.chains.drain(kept..).map(|(chain, _)| (handler, chain)));
                queue.forget_call_time();
            }
        }
        for slot in self.slots.values_mut() {
            // Nobody else could start the rest of a key, or knows which half of a batch is bad.
            if !slot.rest.is_empty()
                && is_overdue(slot.assigned)
                && self.queues[slot.handler].handler.batch.is_none()
                && !slot.jobs.iter().any(|job| job.keyed)
            {
                overdue.push((slot.handler, std::mem::take(&mut slot.rest)));
            }
        }
        overdue.into_iter().for_each(|(handler, chain)| self.give_back(handler, chain));
    }

    fn give_back(&mut self, handler: usize, mut chain: Chain) {
        self.queues[handler].waiting_jobs -= chain.jobs();
        self.in_flight.give_back(chain.extract(|_| true));
        self.effects.settle_due = true;
    }

    pub(super) fn give_back_waiting(&mut self, now: Instant) {
        for handler in 0..self.queues.len() {
            self.queues[handler].start_batch(now);
            for (chain, _) in std::mem::take(&mut self.queues[handler].chains) {
                self.give_back(handler, chain);
            }
        }
    }

    /// Ends a slot from outside. A handler that never yields keeps its thread, but not its job.
    fn abandon(&mut self, id: SlotId, next: &PerJob<NextState>, now: Instant) {
        let Some(mut slot) = self.slots.remove(&id) else { return };
        self.effects.abort.push(id);
        self.close_call(&mut slot, next, now);
        self.count_slot(&slot, false);
        let queue = &mut self.queues[slot.handler];
        queue.forget_call_time();
        if !slot.rest.is_empty() {
            queue.chains.push_front((slot.rest, now));
        }
        self.effects.claim_due = true;
        self.effects.emptied = true;
    }

    /// Gives up every call, with no attempt spent.
    pub fn abandon_all(&mut self, now: Instant) {
        for id in self.slots_where(|_| true) {
            self.abandon(id, &PerJob::All(NextState::Return), now);
        }
        self.give_back_waiting(now);
    }

    pub fn hold_lease(&mut self, worker: WorkerId, until: Instant, now: Instant) {
        if !self.has_lease(now) {
            self.lease_unbroken_since = now;
            self.queues.iter_mut().for_each(|queue| queue.expect(now));
            self.effects.claim_due = true;
        }
        self.lease = Some(Lease { worker, until });
    }

    /// The jobs are running elsewhere, so they stop here.
    pub fn lose_lease(&mut self, now: Instant) {
        self.abandon_all(now);
        self.forget_settlements();
        self.lease = None;
        self.effects.emptied = true;
    }

    /// The database has gone silent since `since`. A handler whose connection did too would wait
    /// for its timeout and pay an attempt, so transactions that were open by then start over.
    pub fn interrupt_transactions(&mut self, since: Instant, now: Instant) {
        let was_open =
            |slot: &Slot| self.queues[slot.handler].handler.transactional && slot.assigned <= since;
        for id in self.slots_where(was_open) {
            self.abandon(id, &PerJob::All(NextState::Return), now);
        }
    }

    /// Gives back what has not started, and starts nothing more.
    pub fn stop(&mut self, now: Instant) {
        self.stopping = true;
        self.give_back_waiting(now);
        self.effects.claim_due = true;
    }

    fn slots_where(&self, is_chosen: impl Fn(&Slot) -> bool) -> Vec<SlotId> {
        self.slots.iter().filter(|(_, slot)| is_chosen(slot)).map(|(&id, _)| id).collect()
    }
}
