//! Giving slots to waiting calls, and taking them back when a call ends.

use std::time::{Duration, Instant};

use super::call::Call;
use super::capacity::Capacity;
use super::{Ending, Finished, Scheduler, Slot, SlotId};
use crate::queue::outcome::{NextState, PerJob};

impl Scheduler {
    /// Starts every chain that a slot is free for.
    pub(super) fn fill_slots(&mut self, now: Instant) {
        while let Some(slot) = self.take_slot(now) {
            self.last_slot += 1;
            let id = self.last_slot;
            self.effects.start.extend(self.call_of(&slot).map(|call| (id, call)));
            self.slots.insert(id, slot);
        }
    }

    /// Gives a slot to the handler that runs the least, so that slots are shared evenly.
    fn take_slot(&mut self, now: Instant) -> Option<Slot> {
        let (count, first) = (self.queues.len(), self.last_served + 1);
        let in_turn = (first..count).chain(0..count.min(first));
        let startable = in_turn.filter_map(|handler| {
            let queue = &self.queues[handler];
            queue.chains.front()?;
            let mut limits = self.capacities_of(handler);
            let spare = limits.clone().any(Capacity::is_full);
            let allowed = limits.all(|limit| limit.allows_spare(queue));
            let place = if allowed { 0 } else { self.chain_of_idle_tenant(handler)? };
            Some((queue.running_calls, handler, place, spare))
        });
        let (_, handler, place, spare) = startable.min_by_key(|&(running, ..)| running)?;

        let queue = &mut self.queues[handler];
        let (mut rest, _) = queue.chains.remove(place)?;
        let jobs = rest.pop_call()?;
        queue.waiting_jobs -= jobs.len();
        self.last_served = handler;
        let slot = Slot { handler, jobs, rest, taken: now, assigned: now, deadline: None, spare };
        self.count_slot(&slot, true);
        Some(slot)
    }

    pub(super) fn count_slot(&mut self, slot: &Slot, is_taken: bool) {
        let queue = &mut self.queues[slot.handler];
        let count = |calls: &mut usize| *calls = if is_taken { *calls + 1 } else { *calls - 1 };
        count(&mut queue.running_calls);
        if slot.spare {
            count(&mut queue.spare_calls);
            if !is_taken {
                queue.spare_claims.ask_now();
            }
            self.all_slots.count_spare(is_taken);
            if queue.handler.transactional {
                self.transaction_slots.count_spare(is_taken);
            }
        } else {
            self.all_slots.count(is_taken);
        }
        // Where there can be only one writer, even a spare slot counts as that one.
        if queue.handler.transactional && !(slot.spare && self.transaction_slots.has_spares) {
            self.transaction_slots.count(is_taken);
        }
    }

    pub(super) fn call_of(&self, slot: &Slot) -> Option<Call> {
        self.in_flight.call(&slot.jobs, &slot.rest)
    }

    /// Starts the clock on a slot's call. Returns false if the call must not run: a worker that
    /// wakes from a freeze finds its lease run out here, before the database has to say so.
    pub fn start_call(&mut self, id: SlotId, timeout: Duration, now: Instant) -> bool {
        let may_run = !self.stopping && self.has_lease(now);
        let slot = self.slots.get_mut(&id).filter(|_| may_run);
        slot.map(|slot| slot.deadline = Some(now + timeout)).is_some()
    }

    /// Stops the clock. Returns false if the call was already given up, so that it must not commit.
    pub fn stop_clock(&mut self, id: SlotId) -> bool {
        self.slots.get_mut(&id).map(|slot| slot.deadline = None).is_some()
    }

    /// Records what became of a slot's call, and gives the slot its next one. `None` ends the slot.
    pub fn finish_call(
        &mut self,
        id: SlotId,
        next: &PerJob<NextState>,
        now: Instant,
    ) -> Option<Call> {
        let mut slot = self.slots.remove(&id)?;
        let handler = slot.handler;
        if !matches!(next, PerJob::All(NextState::Return | NextState::Regroup(_))) {
            self.queues[handler].time_call(now.duration_since(slot.assigned));
        }
        self.close_call(&mut slot, next, now);

        let successor = if let Some(jobs) = slot.rest.pop_call() {
            self.queues[handler].waiting_jobs -= jobs.len();
            Some(Slot { jobs, assigned: now, deadline: None, ..slot })
        } else {
            self.count_slot(&slot, false);
            self.take_slot(now)
        };
        self.effects.claim_due |=
            self.queues[handler].needs_refill(now) || successor.is_none() && self.short_of_room;
        let Some(successor) = successor else {
            self.effects.emptied |= self.slots.is_empty();
            return None;
        };
        let call = self.call_of(&successor);
        let changed_handler = successor.handler != handler;
        self.slots.insert(id, successor);
        if changed_handler && self.queues[handler].handler.transactional {
            // The slot has left a transaction's place free, which another may now take.
            self.fill_slots(now);
        }
        call
    }

    pub(super) fn close_call(&mut self, slot: &mut Slot, next: &PerJob<NextState>, now: Instant) {
        // A process that was frozen, or cut off, for a whole lease is no fair test of a handler.
        let was_away = !self.has_had_lease_since(slot.assigned, now);
        let refund = |next: &NextState| match next.is_refundable() {
            true => NextState::Return,
            false => next.clone(),
        };
        let refunded = was_away.then(|| next.map(refund));
        let next = refunded.as_ref().unwrap_or(next);
        self.note_finished(slot, next, now);

        let news_before = self.in_flight.all_news();
        let queue = &mut self.queues[slot.handler];
        queue.waiting_jobs -= slot.rest.jobs();
        self.in_flight.close_call(std::mem::take(&mut slot.jobs), next, &mut slot.rest);
        if self.stopping {
            self.in_flight.give_back(slot.rest.extract(|_| true));
        }
        queue.waiting_jobs += slot.rest.jobs();
        self.effects.settle_due |= news_before != self.in_flight.all_news();
    }

    fn note_finished(&mut self, slot: &Slot, next: &PerJob<NextState>, now: Instant) {
        for (next, jobs) in next.counted(slot.jobs.len()) {
            let ending = match next {
                NextState::Done => Ending::Done,
                NextState::Retry { .. } | NextState::Dead { .. } => Ending::Failed,
                NextState::Defer { .. } => Ending::Deferred,
                _ => continue,
            };
            let took = now.duration_since(slot.assigned);
            self.effects.finished.push(Finished { handler: slot.handler, ending, jobs, took });
        }
    }
}
