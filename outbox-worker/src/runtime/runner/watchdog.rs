//! What is done to slots from outside: timeouts, giving back, a lost lease and a stop.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::board::{Board, Slot, SlotId, State};
use super::fate::{Fate, Outcome};
use super::ledger::Job;
use crate::runtime::Shared;
use crate::store::WorkerId;

const TICK: Duration = Duration::from_millis(25);
/// Jobs that have waited here this long go back, for a worker with room.
const HOARDED: Duration = Duration::from_secs(1);

pub(in crate::runtime) async fn watch_slots(shared: Arc<Shared>) {
    if shared.board.routes.is_empty() {
        return;
    }
    loop {
        sleep(TICK).await;
        if !shared.board.tick(Instant::now()) {
            shared.board.admitted.notified().await;
        }
    }
}

impl Board {
    /// Returns whether there was anything to watch.
    fn tick(self: &Arc<Self>, now: Instant) -> bool {
        let state = &mut *self.state.lock();
        if state.ledger.is_empty() {
            return false;
        }
        let is_overdue = |slot: &Slot| slot.deadline.is_some_and(|deadline| deadline <= now);
        for id in select(state, is_overdue) {
            let Some(assignment) = self.assignment(state, &state.slots[&id]) else { continue };
            let outcome = Outcome::timed_out(assignment.policy.timeout);
            let fate = self.span(&assignment).in_scope(|| self.judge(outcome, &assignment));
            self.abandon(state, id, &fate);
        }
        self.give_back_hoard(state, now);
        self.fill_slots(state, now);
        // Tokio stops polling for I/O when a handler blocks the one thread that was awake.
        // Any new task wakes another.
        self.handlers.spawn(async {});
        true
    }

    fn give_back_hoard(&self, state: &mut State, now: Instant) {
        let is_old = |since: Instant| now.duration_since(since) >= HOARDED;
        let mut hoard = Vec::new();
        for (index, lane) in state.lanes.iter_mut().enumerate() {
            // The first stays, to compete for the next slot.
            if lane.queue.get(1).is_some_and(|&(_, since)| is_old(since)) {
                hoard.extend(lane.queue.drain(1..).map(|(chain, _)| (index, chain)));
                lane.forget_pace();
            }
        }
        for slot in
            state.slots.values_mut().filter(|slot| !slot.rest.is_empty() && is_old(slot.assigned))
        {
            // Nobody else could start the rest of a key, or knows which half of a batch is bad.
            let is_keyed =
                |job: &Job| state.ledger.get(job.run).is_some_and(|run| run.claimed.keyed);
            if self.routes[slot.lane].handler.batch.is_none() && !slot.call.iter().any(is_keyed) {
                hoard.push((slot.lane, std::mem::take(&mut slot.rest)));
            }
        }
        for (lane, chain) in hoard {
            self.give_back(state, lane, chain.into_iter().flatten());
            self.settle_due.notify_one();
        }
    }

    /// Ends a slot from outside. A handler that never yields keeps its thread, but not its job.
    fn abandon(&self, state: &mut State, id: SlotId, fate: &Fate) {
        let Some(mut slot) = state.slots.remove(&id) else { return };
        if let Some(task) = &slot.task {
            task.abort();
        }
        let now = Instant::now();
        self.resolve(state, &mut slot, fate);
        self.vacate(state, &slot, now);
        let lane = &mut state.lanes[slot.lane];
        lane.forget_pace();
        if !slot.rest.is_empty() {
            lane.queue.push_front((slot.rest, now));
        }
        self.claim_due.notify_one();
        self.emptied.notify_waiters();
    }

    pub(super) fn give_back_queues(&self, state: &mut State) {
        for index in 0..state.lanes.len() {
            let lane = &mut state.lanes[index];
            lane.start_batch(Instant::now());
            let queue = std::mem::take(&mut lane.queue);
            self.give_back(state, index, queue.into_iter().flat_map(|(chain, _)| chain).flatten());
        }
        self.settle_due.notify_one();
    }

    fn abandon_all(&self, state: &mut State) {
        for id in select(state, |_| true) {
            self.abandon(state, id, &Fate::Return);
        }
        self.give_back_queues(state);
    }

    pub fn hold_lease(&self, worker: WorkerId, until: Instant) {
        let state = &mut *self.state.lock();
        let now = Instant::now();
        if state.lease.replace((worker, until)).is_none_or(|(_, before)| before <= now) {
            state.unbroken_since = now;
            state.lanes.iter_mut().for_each(|lane| lane.expect(now));
            self.claim_due.notify_one();
        }
    }

    /// The jobs are running elsewhere, so they stop here.
    pub fn lose_lease(&self) {
        let state = &mut *self.state.lock();
        self.abandon_all(state);
        state.ledger.clear();
        state.lease = None;
        self.emptied.notify_waiters();
    }

    /// The database has gone silent since `since`. A handler whose connection did too would wait
    /// for its timeout and pay an attempt, so transactions that were open by then start over.
    pub fn interrupt_transactions(&self, since: Instant) {
        let state = &mut *self.state.lock();
        for id in
            select(state, |slot| self.routes[slot.lane].transactional && slot.assigned <= since)
        {
            self.abandon(state, id, &Fate::Return);
        }
    }

    /// Gives back what has not started, and after the grace what has not ended.
    pub async fn stop(&self, grace: Duration) {
        let running = {
            let state = &mut *self.state.lock();
            state.stopping = true;
            self.give_back_queues(state);
            state.slots.len()
        };
        self.claim_due.notify_one();
        if running > 0 {
            tracing::info!(running, ?grace, "stopping; waiting for running jobs");
        }
        if timeout(grace, self.until(|state| state.slots.is_empty())).await.is_err() {
            let state = &mut *self.state.lock();
            tracing::warn!(
                running = state.slots.len(),
                "the shutdown grace is over; handing jobs back"
            );
            self.abandon_all(state);
        }
    }

    /// Waits until the worker holds no job.
    pub async fn settled(&self) {
        self.until(|state| state.ledger.is_empty()).await;
    }

    async fn until(&self, holds: fn(&State) -> bool) {
        loop {
            let emptied = self.emptied.notified();
            if holds(&self.state.lock()) {
                return;
            }
            emptied.await;
        }
    }
}

fn select(state: &State, is_chosen: impl Fn(&Slot) -> bool) -> Vec<SlotId> {
    state.slots.iter().filter(|(_, slot)| is_chosen(slot)).map(|(&id, _)| id).collect()
}
