//! Who runs what: the lanes, the slots and the ledger, under one lock.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

use super::fate::Fate;
use super::lane::{Call, Chain, Lane, Route};
use super::ledger::{Job, Ledger};
use super::payloads::LateLoader;
use super::slot::{self, Assignment};
use crate::provisions::Provisions;
use crate::runtime::meter::Meter;
use crate::runtime::trouble::Trouble;
use crate::settings::Settings;
use crate::store::{Activity, Enrolment, JobFence, Store, WorkerId};

/// When no slot has come free for this long, a lane with nothing running gets a spare one.
const STUCK: Duration = Duration::from_secs(1);

pub(super) type SlotId = u64;

pub(in crate::runtime) struct Board {
    pub(super) routes: Vec<Route>,
    pub(super) meters: Vec<Meter>,
    pub(super) lane_of: HashMap<i64, usize>,
    pub(super) provisions: Provisions,
    pub(super) store: Store,
    pub(super) loader: LateLoader,
    pub(super) handlers: Handle,
    pub(super) interruptions: Mutex<Trouble>,
    pub(super) claim_due: Notify,
    pub(super) settle_due: Notify,
    /// The ledger may have taken in a run.
    pub(super) admitted: Notify,
    /// The last slot has ended, or the last run was settled.
    pub(super) emptied: Notify,
    pub(super) state: Mutex<State>,
}

pub(super) struct State {
    pub lanes: Vec<Lane>,
    pub ledger: Ledger,
    pub slots: HashMap<SlotId, Slot>,
    pub all: Capacity,
    pub transactions: Capacity,
    pub lease: Option<(WorkerId, Instant)>,
    /// Since when the lease has been held without a gap.
    pub unbroken_since: Instant,
    pub stopping: bool,
    /// A lane has jobs to claim and no room for them.
    pub cramped: bool,
    /// Since the start.
    pub activity: Activity,
    next_slot: SlotId,
    last_lane: usize,
}

pub(super) struct Capacity {
    pub slots: usize,
    pub taken: usize,
    /// `None` if there can be no spare slot.
    changed: Option<Instant>,
}

impl Capacity {
    fn is_full(&self) -> bool {
        self.taken >= self.slots
    }

    fn allows_spare(&self, now: Instant) -> bool {
        !self.is_full() || self.changed.is_some_and(|at| now.duration_since(at) >= STUCK)
    }

    fn change(&mut self, taken: usize, now: Instant) {
        self.taken = taken;
        self.changed = self.changed.map(|_| now);
    }
}

pub(super) struct Slot {
    pub lane: usize,
    pub call: Call,
    pub rest: Chain,
    pub assigned: Instant,
    /// When the handler times out, for as long as it runs.
    pub deadline: Option<Instant>,
    spare: bool,
    pub task: Option<AbortHandle>,
}

impl Board {
    pub fn new(
        settings: &Settings,
        enrolment: &Enrolment,
        provisions: Provisions,
        store: Store,
        handlers: Handle,
    ) -> Arc<Self> {
        let routes: Vec<Route> = enrolment.served().map(Route::new).collect();
        let now = Instant::now();
        let state = State {
            lanes: routes.iter().map(|_| Lane::default()).collect(),
            ledger: Ledger::default(),
            slots: HashMap::new(),
            all: Capacity { slots: settings.concurrency, taken: 0, changed: Some(now) },
            transactions: Capacity {
                slots: store.transaction_slots().min(settings.concurrency),
                taken: 0,
                changed: (!store.is_embedded()).then_some(now),
            },
            lease: None,
            unbroken_since: now,
            stopping: false,
            cramped: false,
            activity: Activity::default(),
            next_slot: 0,
            last_lane: 0,
        };
        Arc::new(Self {
            lane_of: routes.iter().map(|route| route.subscription).zip(0..).collect(),
            meters: routes.iter().map(|route| Meter::new(&route.handler_id)).collect(),
            loader: LateLoader::new(store.clone(), routes.len()),
            interruptions: Mutex::new(Trouble::new(
                "reaching the database for a job",
                settings.lease,
            )),
            claim_due: Notify::new(),
            settle_due: Notify::new(),
            admitted: Notify::new(),
            emptied: Notify::new(),
            state: Mutex::new(state),
            routes,
            provisions,
            store,
            handlers,
        })
    }

    pub fn subscriptions(&self) -> Vec<i64> {
        self.routes.iter().map(|route| route.subscription).collect()
    }

    pub fn worker(&self) -> Option<WorkerId> {
        self.state.lock().lease.map(|(worker, _)| worker)
    }

    /// Starts a task for every chain that a slot is free for.
    pub(super) fn fill_slots(self: &Arc<Self>, state: &mut State, now: Instant) {
        while let Some(slot) = self.next_chain(state, now) {
            state.next_slot += 1;
            let id = state.next_slot;
            let assignment = self.assignment(state, &slot);
            let task = self.handlers.spawn(slot::work(Arc::clone(self), id, assignment));
            state.slots.insert(id, Slot { task: Some(task.abort_handle()), ..slot });
        }
    }

    /// Takes a chain from the lane that runs the least, so that slots are shared evenly.
    fn next_chain(&self, state: &mut State, now: Instant) -> Option<Slot> {
        let lanes = state.lanes.len();
        let in_turn = (state.last_lane + 1..lanes).chain(0..lanes.min(state.last_lane + 1));
        let startable = in_turn.filter_map(|index| {
            let lane = &state.lanes[index];
            lane.queue.front()?;
            let transactions = self.routes[index].transactional.then_some(&state.transactions);
            let mut limits = transactions.into_iter().chain([&state.all]);
            let spare = limits.clone().any(Capacity::is_full);
            let allowed =
                !spare || lane.running == 0 && limits.all(|limit| limit.allows_spare(now));
            allowed.then_some((lane.running, index, spare))
        });
        let (_, index, spare) = startable.min_by_key(|&(running, ..)| running)?;

        let lane = &mut state.lanes[index];
        let (mut rest, _) = lane.queue.pop_front()?;
        let call = rest.pop_front()?;
        lane.waiting -= call.len();
        lane.running += 1;
        state.last_lane = index;
        let slot =
            Slot { lane: index, call, rest, assigned: now, deadline: None, spare, task: None };
        self.count_slot(state, &slot, now, |taken| taken + 1);
        Some(slot)
    }

    fn count_slot(&self, state: &mut State, slot: &Slot, now: Instant, step: fn(usize) -> usize) {
        if !slot.spare {
            state.all.change(step(state.all.taken), now);
        }
        // Even a spare slot counts as the one writer, where there can be only one.
        if self.routes[slot.lane].transactional
            && (!slot.spare || state.transactions.changed.is_none())
        {
            state.transactions.change(step(state.transactions.taken), now);
        }
    }

    pub(super) fn assignment(&self, state: &State, slot: &Slot) -> Option<Assignment> {
        let first = state.ledger.get(slot.call.first()?.run)?;
        let fence = self.routes[slot.lane].transactional.then(|| {
            let runs = state.ledger.fences(&slot.call);
            let worker = state.lease.map_or(0, |(worker, _)| worker);
            let next = slot.rest.front().and_then(|call| call.first());
            let continues =
                next.zip(slot.call.first()).is_some_and(|(next, job)| next.run == job.run);
            JobFence { worker, runs, timeout: first.policy.timeout, continues }
        });
        Some(Assignment {
            lane: slot.lane,
            payloads: slot.call.iter().map(|job| job.payload.clone()).collect(),
            jobs: slot.call.len(),
            event: slot.call.first()?.payload.id(),
            attempt: first.claimed.attempts + 1,
            replay: first.claimed.replay,
            policy: first.policy,
            fence,
        })
    }

    /// Starts the clock on a slot's call, unless it must not run: a worker that wakes from a freeze
    /// finds its lease run out here, before the database has to say so.
    pub(super) fn start(&self, id: SlotId, timeout: Duration) -> Option<Instant> {
        let now = Instant::now();
        let mut state = self.state.lock();
        if state.stopping || state.lease.is_none_or(|(_, until)| until <= now) {
            return None;
        }
        state.slots.get_mut(&id)?.deadline = Some(now + timeout);
        Some(now)
    }

    /// Stops the clock. Returns false if the call was already given up, so that it must not commit.
    pub(super) fn conclude(&self, id: SlotId) -> bool {
        self.state.lock().slots.get_mut(&id).map(|slot| slot.deadline = None).is_some()
    }

    /// Records the fate of a slot's call, and gives the slot its next.
    pub(super) fn finish(self: &Arc<Self>, id: SlotId, fate: &Fate) -> Option<Assignment> {
        let now = Instant::now();
        let state = &mut *self.state.lock();
        let mut slot = state.slots.remove(&id)?;
        let lane = slot.lane;
        if *fate != Fate::Return {
            state.lanes[lane].time_call(now.duration_since(slot.assigned));
        }
        self.resolve(state, &mut slot, fate);

        let next = if let Some(call) = slot.rest.pop_front() {
            state.lanes[lane].waiting -= call.len();
            Some(Slot { call, assigned: now, deadline: None, ..slot })
        } else {
            self.vacate(state, &slot, now);
            self.next_chain(state, now).map(|next| Slot { task: slot.task, ..next })
        };
        let wants_more = |lane: &Lane| lane.waiting <= lane.refill_at && lane.is_hungry(now);
        if wants_more(&state.lanes[lane]) || next.is_none() && state.cramped {
            self.claim_due.notify_one();
        }
        let Some(next) = next else {
            if state.slots.is_empty() {
                self.emptied.notify_waiters();
            }
            return None;
        };
        let assignment = self.assignment(state, &next);
        let changed_lane = next.lane != lane;
        state.slots.insert(id, next);
        if changed_lane && self.routes[lane].transactional {
            // It left a transaction's place free that it did not take again.
            self.fill_slots(state, now);
        }
        assignment
    }

    pub(super) fn vacate(&self, state: &mut State, slot: &Slot, now: Instant) {
        state.lanes[slot.lane].running -= 1;
        self.count_slot(state, slot, now, |taken| taken - 1);
    }

    /// Applies a fate to the slot's call, and to what follows that call in its chain.
    pub(super) fn resolve(&self, state: &mut State, slot: &mut Slot, fate: &Fate) {
        let mut call = std::mem::take(&mut slot.call);
        // A process that was frozen, or cut off, for a whole lease is no fair test of a handler.
        let was_away = || {
            state.unbroken_since > slot.assigned
                || state.lease.is_none_or(|(_, until)| until <= Instant::now())
        };
        let spends_attempt =
            matches!(fate, Fate::Retry { .. } | Fate::Dead { excusable: true, .. });
        let fate = if spends_attempt && was_away() { &Fate::Return } else { fate };
        self.tally(state, slot, call.len(), fate);
        let had_news = (state.ledger.has_news(), state.ledger.urgent);
        if *fate == Fate::Split {
            state.lanes[slot.lane].waiting += call.len();
            slot.rest.push_front(call.split_off(call.len() / 2));
            slot.rest.push_front(std::mem::take(&mut call));
        }
        for job in &call {
            state.ledger.resolve(job.run, job.place, fate);
        }
        if state.stopping
            || matches!(fate, Fate::Return | Fate::Postpone { .. } | Fate::Defer { .. })
        {
            self.give_back(state, slot.lane, slot.rest.drain(..).flatten());
        } else if let [job] = &call[..]
            && *fate != Fate::Done
            && state.ledger.get(job.run).is_some_and(|run| run.claimed.keyed)
        {
            let same_key = slot.rest.iter_mut().flat_map(|later| {
                later.extract_if(.., |later| later.run == job.run).collect::<Vec<_>>()
            });
            self.give_back(state, slot.lane, same_key);
            slot.rest.retain(|call| !call.is_empty());
        }
        if had_news != (state.ledger.has_news(), state.ledger.urgent) {
            self.settle_due.notify_one();
        }
    }

    /// Returns waiting jobs to the database.
    pub(super) fn give_back(
        &self,
        state: &mut State,
        lane: usize,
        jobs: impl Iterator<Item = Job>,
    ) {
        for job in jobs {
            state.lanes[lane].waiting -= 1;
            state.ledger.resolve(job.run, job.place, &Fate::Return);
        }
    }
}
