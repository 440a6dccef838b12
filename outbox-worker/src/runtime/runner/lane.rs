//! One subscription's claimed jobs, and how many more are worth claiming.

use std::collections::VecDeque;
use std::sync::Once;
use std::time::{Duration, Instant};

use outbox_core::__private::{Emissions, Handler, Need};

use super::ledger::Job;
use crate::store::{ClaimedRun, RUN_LENGTH, Request, Subscription};

/// A worker claims what it expects to start within this time: much for a quick handler, and for a
/// slow one only what fills its free slots.
const HORIZON: Duration = Duration::from_millis(50);
const MOST_AHEAD: usize = 4096;
const MOST_AHEAD_IN_ALL: usize = 16_384;
/// `tx` jobs of one run take turns, as each commit writes the run's row.
const LONGEST_TRANSACTION_CHAIN: usize = 32;
const MOST_BATCH_BYTES: usize = 16 << 20;

/// The jobs of one call of the handler: one, or a batch.
pub(super) type Call = Vec<Job>;

/// Calls that one slot makes one after the other.
pub(super) type Chain = VecDeque<Call>;

/// What does not change about a lane.
pub(super) struct Route {
    pub subscription: i64,
    pub handler: &'static Handler,
    pub handler_id: String,
    pub job_name: String,
    pub transactional: bool,
    /// Keeps the warning about jobs that it cannot read to one.
    pub parked_once: Once,
    pub emissions: Emissions,
}

impl Route {
    pub fn new(subscription: &Subscription) -> Self {
        let handler = subscription.handler;
        Self {
            subscription: subscription.id,
            handler,
            handler_id: handler.id(),
            job_name: subscription.job_name.clone(),
            transactional: handler.needs.iter().any(|need| matches!(need, Need::Transaction(_))),
            parked_once: Once::new(),
            emissions: Emissions::default(),
        }
    }

    pub fn batch_size(&self) -> usize {
        self.handler.batch.map_or(1, |batch| batch.size.max(1) as usize)
    }
}

#[derive(Default)]
pub(super) struct Lane {
    pub queue: VecDeque<(Chain, Instant)>,
    /// Jobs in the queue, and those behind the current call in a slot.
    pub waiting: usize,
    pub running: usize,
    /// A batch that is not full yet, and when it starts all the same.
    pub gathering: Vec<Job>,
    pub gather_until: Option<Instant>,
    gathering_replays: Option<i64>,
    /// When the database is next worth asking.
    pub ask_at: Option<Instant>,
    /// A limit refuses everything until then.
    pub refused_until: Option<Instant>,
    pub limited: bool,
    /// The fewest crashes among its suspects, if it has any.
    pub suspects: Option<i64>,
    /// The claimer wants to hear when `waiting` is down to this.
    pub refill_at: usize,
    pace: Duration,
    calls_timed: usize,
}

/// How the slots stand, for the lane that asks.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub slots: usize,
    pub idle: usize,
    /// Lanes that have or want work.
    pub busy_lanes: usize,
    pub hungry_lanes: usize,
}

impl Lane {
    pub fn expect(&mut self, at: Instant) {
        self.ask_at = Some(self.ask_at.map_or(at, |earlier| earlier.min(at)));
    }

    pub fn next_ask(&self) -> Option<Instant> {
        Some(self.ask_at?.max(self.refused_until.unwrap_or(self.ask_at?)))
    }

    pub fn is_hungry(&self, now: Instant) -> bool {
        self.next_ask().is_some_and(|at| at <= now)
    }

    pub fn time_call(&mut self, took: Duration) {
        self.pace = if self.calls_timed == 0 { took } else { (self.pace * 15 + took) / 16 };
        self.calls_timed = self.calls_timed.saturating_add(1);
    }

    pub fn forget_pace(&mut self) {
        self.calls_timed = 0;
    }

    pub fn appetite(&mut self, route: &Route, room: Room) -> Option<Request> {
        let batch = route.batch_size();
        let fair = room.slots / room.busy_lanes.max(1);
        let slots = fair
            .max(self.running + room.idle.div_ceil(room.hungry_lanes.max(1)))
            .clamp(1, room.slots);
        let depth = match self.calls_timed {
            _ if self.limited => 0,
            0 => 0,
            _ => usize::try_from(HORIZON.as_nanos() / self.pace.as_nanos().max(1))
                .unwrap_or(MOST_AHEAD),
        };
        let most =
            (MOST_AHEAD_IN_ALL / room.busy_lanes.max(1)).min(MOST_AHEAD).max(2 * batch).max(slots);
        // It grows with the evidence, as a handler's first calls may be its quickest.
        let ahead = (depth.min(MOST_AHEAD) * slots)
            .min(self.calls_timed.saturating_mul(8))
            .saturating_mul(batch)
            .min(most);
        self.refill_at = ahead / 2;

        let room_for = (slots.saturating_sub(self.running) * batch + ahead).min(most);
        let want = room_for.saturating_sub(self.waiting + self.gathering.len());
        if want == 0 || self.waiting > self.refill_at {
            return None;
        }
        let (piece, chain) = match (route.handler.batch, route.transactional) {
            (Some(_), _) => (batch, batch),
            (None, true) => {
                let chain = (ahead / slots / 2).clamp(1, LONGEST_TRANSACTION_CHAIN);
                (chain, chain)
            }
            (None, false) => (RUN_LENGTH, (ahead / slots).max(1)),
        };
        Some(Request {
            subscription: route.subscription,
            want,
            piece: piece.min(RUN_LENGTH),
            chain: chain.min(RUN_LENGTH),
            batch: route.handler.batch.is_some(),
            offers: None,
            suspect: None,
        })
    }

    /// Queues the jobs of one run.
    pub fn admit(&mut self, route: &Route, jobs: Vec<Job>, run: &ClaimedRun, now: Instant) {
        if let Some(batch) = route.handler.batch {
            // A run is never shared between two slots: it may be ordered, or one transaction's row.
            // And one `Context` says for a whole batch whether it is a replay.
            let kind_changes =
                std::mem::replace(&mut self.gathering_replays, run.replay) != run.replay;
            if kind_changes || self.gathering.len() + jobs.len() > route.batch_size() {
                self.start_batch(now);
            }
            self.gather_until.get_or_insert(now + batch.wait);
            self.gathering.extend(jobs);
            if self.gathering.len() >= route.batch_size() {
                self.start_batch(now);
            }
        } else if run.keyed || route.transactional {
            self.push(jobs.into_iter().map(|job| vec![job]).collect(), now);
        } else {
            for job in jobs {
                self.push([vec![job]].into(), now);
            }
        }
    }

    pub fn start_batch(&mut self, now: Instant) {
        self.gather_until = None;
        let (mut chain, mut bytes) = (Chain::new(), 0);
        for job in std::mem::take(&mut self.gathering) {
            let size = job.payload.bytes();
            match chain.back_mut() {
                Some(call) if bytes + size <= MOST_BATCH_BYTES => call.push(job),
                _ => {
                    bytes = 0;
                    chain.push_back(vec![job]);
                }
            }
            bytes += size;
        }
        self.push(chain, now);
    }

    pub fn push(&mut self, chain: Chain, now: Instant) {
        if !chain.is_empty() {
            self.waiting += chain.iter().map(Vec::len).sum::<usize>();
            self.queue.push_back((chain, now));
        }
    }
}
