//! Decides how many jobs to claim, and which claimed job gets which slot.
//!
//! It does no I/O and reads no clock: each method is given the time, and leaves what has to be done
//! outside in [`Effects`]. `services/slots.rs` holds it under a lock and carries those out.

pub(crate) mod call;
mod capacity;
pub(crate) mod chain;
mod claiming;
mod direct_claim;
mod handler_queue;
pub(crate) mod held_chunk;
pub(crate) mod in_flight;
pub(crate) mod lease;
pub(crate) mod payload;
mod priorities;
pub(crate) mod recent_payloads;
mod running;
pub(crate) mod settling;
mod spare_tenants;
#[cfg(test)]
mod tests;
mod watching;

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use call::{Call, Job};
use capacity::Capacity;
use chain::Chain;
pub(crate) use claiming::ClaimPlan;
use handler_queue::HandlerQueue;
use in_flight::InFlight;
use settling::SettleBatch;

use crate::queue::chunk::WorkerId;
use crate::queue::subscription::Subscription;

pub(crate) type SlotId = u64;

pub(crate) struct Scheduler {
    /// One for each subscription that this worker serves. Its index stands for the handler.
    queues: Vec<HandlerQueue>,
    queue_of_subscription: HashMap<i64, usize>,
    in_flight: InFlight,
    /// Settlements that have left their lane, each with when to try it.
    retries: VecDeque<(Instant, SettleBatch)>,
    /// The last settlement found the database away.
    is_in_outage: bool,
    slots: HashMap<SlotId, Slot>,
    all_slots: Capacity,
    /// The part of `all_slots` that `tx` handlers may take.
    transaction_slots: Capacity,
    last_generation: i64,
    /// The generations of the claims that are under way, oldest first: the claimer's and the relay's.
    open_claims: Vec<i64>,
    lease: Option<Lease>,
    /// Since when the lease has been held without a gap.
    lease_unbroken_since: Instant,
    stopping: bool,
    /// A handler has jobs to claim, and no room for them.
    short_of_room: bool,
    last_slot: SlotId,
    /// The queue that got the last slot. Ties go to the one after it.
    last_served: usize,
    pub effects: Effects,
}

#[derive(Clone, Copy)]
struct Lease {
    worker: WorkerId,
    until: Instant,
}

/// Room for one call at a time.
struct Slot {
    handler: usize,
    /// The jobs of the current call.
    jobs: Vec<Job>,
    /// The calls that this slot makes next.
    rest: Chain,
    /// When the slot got this chain, and when this call.
    taken: Instant,
    assigned: Instant,
    /// When the handler times out, for as long as it runs.
    deadline: Option<Instant>,
    /// It was given beyond the limit, because other handlers' or tenants' slots were stuck.
    spare: bool,
}

/// How many calls may run at once.
#[derive(Clone, Copy)]
pub(crate) struct SlotLimits {
    pub all: usize,
    pub transactions: usize,
    /// The database has one writer at a time, so a `tx` handler can never get a spare slot.
    pub single_writer: bool,
}

/// What the scheduler wants done. Its owner takes these after each call.
#[derive(Default)]
pub(crate) struct Effects {
    /// New slots, each with its first call.
    pub start: Vec<(SlotId, Call)>,
    /// Slots whose call has been given up.
    pub abort: Vec<SlotId>,
    pub finished: Vec<Finished>,
    /// [`Scheduler::plan_claim`] may have a new answer.
    pub claim_due: bool,
    pub settle_due: bool,
    /// [`Scheduler::take_retry`] may have a new answer.
    pub retry_due: bool,
    /// Chunks have come in, so there are deadlines to watch.
    pub admitted: bool,
    /// The last slot may have ended, or the last chunk been settled.
    pub emptied: bool,
}

/// An attempt that has ended, for the metrics.
pub(crate) struct Finished {
    pub handler: usize,
    pub ending: Ending,
    pub jobs: usize,
    pub took: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ending {
    Done,
    Failed,
    Deferred,
}

impl Scheduler {
    pub fn new(served: &[Subscription], limits: SlotLimits, now: Instant) -> Self {
        let transactions = limits.transactions.min(limits.all);
        Self {
            queues: served.iter().map(HandlerQueue::new).collect(),
            queue_of_subscription: served.iter().map(|served| served.id).zip(0..).collect(),
            in_flight: InFlight::default(),
            retries: VecDeque::new(),
            is_in_outage: false,
            slots: HashMap::new(),
            all_slots: Capacity::new(limits.all, true),
            transaction_slots: Capacity::new(transactions, !limits.single_writer),
            last_generation: 0,
            open_claims: Vec::new(),
            lease: None,
            lease_unbroken_since: now,
            stopping: false,
            short_of_room: false,
            last_slot: 0,
            last_served: 0,
            effects: Effects::default(),
        }
    }

    /// The id of this worker's latest lease, even if that has run out.
    pub fn worker(&self) -> Option<WorkerId> {
        self.lease.map(|lease| lease.worker)
    }

    pub fn in_flight(&self) -> &InFlight {
        &self.in_flight
    }

    pub fn running_calls(&self) -> usize {
        self.slots.len()
    }

    /// Whether the lease has been held without a gap from then until now.
    pub fn has_had_lease_since(&self, since: Instant, now: Instant) -> bool {
        self.lease_unbroken_since <= since && self.has_lease(now)
    }

    /// The limits that a call of this handler counts against.
    fn capacities_of(&self, handler: usize) -> impl Iterator<Item = &Capacity> + Clone {
        let is_transactional = self.queues[handler].handler.transactional;
        is_transactional.then_some(&self.transaction_slots).into_iter().chain([&self.all_slots])
    }

    fn has_lease(&self, now: Instant) -> bool {
        self.lease.is_some_and(|lease| lease.until > now)
    }
}
