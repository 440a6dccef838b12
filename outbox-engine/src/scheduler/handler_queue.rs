//! One subscription's claimed jobs, and how many more are worth claiming.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::call::Job;
use super::chain::Chain;
use super::priorities::PriorityDebts;
use super::settling::Recording;
use super::spare_tenants::SpareClaims;
use crate::queue::chunk::MAX_CHUNK_JOBS;
use crate::queue::claim::{Filling, Request};
use crate::queue::state::{CRASHES_TO_ISOLATE, CRASHES_TO_SUSPECT};
use crate::queue::subscription::{HandlerSpec, Subscription};

/// A worker claims what it expects to start within this time: much for a quick handler, and for a
/// slow one only what fills its free slots.
const PREFETCH_TIME: Duration = Duration::from_millis(50);
const MAX_PREFETCH_JOBS: usize = 4096;
const MAX_PREFETCH_JOBS_IN_ALL: usize = 16_384;
/// `tx` jobs of one chunk run one after the other, as each commit writes the chunk's row.
const MAX_TRANSACTION_CHAIN: usize = 32;
/// A group of suspects is at most this much work and this many jobs, in chains for so many slots.
const SUSPECT_GROUP_TIME: Duration = Duration::from_secs(1);
const MAX_SUSPECT_GROUP: usize = 128;
const SUSPECT_GROUP_SLOTS: usize = 8;
const MAX_BATCH_BYTES: usize = 16 << 20;

pub(super) struct HandlerQueue {
    pub subscription: i64,
    pub handler: Arc<HandlerSpec>,
    /// Chains that wait for a slot, each with the time since when.
    pub chains: VecDeque<(Chain, Instant)>,
    /// Jobs in `chains`, and those behind the current call in a slot.
    pub waiting_jobs: usize,
    pub running_calls: usize,
    /// Those of them that run in spare slots.
    pub spare_calls: usize,
    pub recording: Recording,
    /// A batch that is not full yet, and when it starts all the same.
    filling: Vec<Arrival>,
    filling_jobs: usize,
    pub fill_until: Option<Instant>,
    batches_started: i64,
    /// When the database is next worth asking.
    pub claim_at: Option<Instant>,
    /// A limit refuses everything until then.
    pub refused_until: Option<Instant>,
    /// These three are as the last grant had them.
    pub limited: bool,
    pub has_concurrency: bool,
    pub takes_turns: bool,
    pub debts: PriorityDebts,
    pub spare_claims: SpareClaims,
    /// The fewest crashes among the suspects that wait in the database, if any do.
    pub suspect_crashes: Option<i64>,
    /// The next claim is due when `waiting_jobs` is down to this.
    refill_at: usize,
    /// A moving average, and the number of calls behind it.
    call_time: Duration,
    calls_timed: usize,
}

/// The jobs of one chunk that has been claimed.
pub(super) struct Arrival {
    pub jobs: Vec<Job>,
    pub keyed: bool,
    pub replay: Option<i64>,
    pub tenant: String,
    pub priority: i64,
}

/// How the slots stand, for the handler that is about to claim.
#[derive(Clone, Copy)]
pub(super) struct SlotUsage {
    pub slots: usize,
    pub free: usize,
    /// Handlers that have jobs or want some.
    pub busy_handlers: usize,
    pub claiming_handlers: usize,
}

impl HandlerQueue {
    pub fn new(subscription: &Subscription) -> Self {
        Self {
            subscription: subscription.id,
            handler: Arc::clone(&subscription.handler),
            chains: VecDeque::new(),
            waiting_jobs: 0,
            running_calls: 0,
            spare_calls: 0,
            recording: Recording::default(),
            filling: Vec::new(),
            filling_jobs: 0,
            fill_until: None,
            batches_started: 0,
            claim_at: None,
            refused_until: None,
            limited: false,
            has_concurrency: false,
            takes_turns: false,
            debts: PriorityDebts::default(),
            spare_claims: SpareClaims::default(),
            suspect_crashes: None,
            refill_at: 0,
            call_time: Duration::ZERO,
            calls_timed: 0,
        }
    }

    /// Notes that the database has a job that is due then.
    pub fn expect(&mut self, at: Instant) {
        self.claim_at = Some(self.claim_at.map_or(at, |earlier| earlier.min(at)));
    }

    pub fn next_claim(&self) -> Option<Instant> {
        self.claim_at.and(self.claim_at.max(self.refused_until).max(self.recording.rests_until))
    }

    /// Whether it has jobs or wants some.
    pub fn is_busy(&self, now: Instant) -> bool {
        self.running_calls + self.waiting_jobs > 0 || self.is_claim_due(now)
    }

    /// Whether a call has returned since it was last seen to be slow.
    pub fn is_timed(&self) -> bool {
        self.calls_timed > 0
    }

    pub fn is_claim_due(&self, now: Instant) -> bool {
        self.next_claim().is_some_and(|at| at <= now)
    }

    pub fn needs_refill(&self, now: Instant) -> bool {
        self.waiting_jobs <= self.refill_at && self.is_claim_due(now)
    }

    pub fn is_batch_due(&self, now: Instant) -> bool {
        self.fill_until.is_some_and(|until| until <= now)
    }

    pub fn time_call(&mut self, took: Duration) {
        self.call_time =
            if self.calls_timed == 0 { took } else { (self.call_time * 15 + took) / 16 };
        self.calls_timed = self.calls_timed.saturating_add(1);
    }

    /// The handler has become slower, so nothing is prefetched until it has been timed again.
    pub fn forget_call_time(&mut self) {
        self.calls_timed = 0;
    }

    /// What to claim now. `None` if it has enough.
    pub fn request(&mut self, usage: SlotUsage) -> Option<Request> {
        let batch_size = self.handler.batch_size();
        let fair_share = usage.slots / usage.busy_handlers.max(1);
        let within_reach = self.running_calls + usage.free.div_ceil(usage.claiming_handlers.max(1));
        let slots = fair_share.max(within_reach).clamp(1, usage.slots);

        let calls_per_slot = match self.limited || self.calls_timed == 0 {
            true => 0,
            false => usize::try_from(PREFETCH_TIME.as_nanos() / self.call_time.as_nanos().max(1))
                .map_or(MAX_PREFETCH_JOBS, |calls| calls.min(MAX_PREFETCH_JOBS)),
        };
        let max_jobs = (MAX_PREFETCH_JOBS_IN_ALL / usage.busy_handlers.max(1))
            .min(MAX_PREFETCH_JOBS)
            .max(2 * batch_size)
            .max(slots);
        // It grows with the evidence, as a handler's first calls may be its quickest.
        let prefetch = (calls_per_slot * slots)
            .min(self.calls_timed.saturating_mul(8))
            .saturating_mul(batch_size)
            .min(max_jobs);
        self.refill_at = prefetch / 2;

        let room = (slots.saturating_sub(self.running_calls) * batch_size + prefetch).min(max_jobs);
        let jobs = room.saturating_sub(self.waiting_jobs + self.filling_jobs);
        if jobs == 0 || self.waiting_jobs > self.refill_at {
            return None;
        }
        Some(self.request_for(jobs, prefetch / slots))
    }

    /// For so many jobs, of which each slot is to have `per_slot` waiting for it.
    pub fn request_for(&self, jobs: usize, per_slot: usize) -> Request {
        let batch_size = self.handler.batch_size();
        let (max_chunk, max_keyed_chunk) = match (self.handler.batch, self.handler.transactional) {
            (Some(_), _) => (batch_size, batch_size),
            (None, true) => {
                let length = (per_slot / 2).clamp(1, MAX_TRANSACTION_CHAIN);
                (length, length)
            }
            (None, false) => (MAX_CHUNK_JOBS, per_slot.max(1)),
        };
        Request {
            max_keyed_chunk: max_keyed_chunk.min(MAX_CHUNK_JOBS),
            batch: self.handler.batch.map(|_| Filling {
                call: self.batches_started,
                room: batch_size - self.filling_jobs,
            }),
            reserved: self.debts.reserved(),
            ..Request::new(self.subscription, jobs, max_chunk.min(MAX_CHUNK_JOBS))
        }
    }

    /// For suspects, of which the fewest have so many `crashes`. A crash counts against all that a worker
    /// has prefetched, so there may be thousands of new ones. A quick handler clears those in groups, and
    /// only a group that crashes again is tried one job at a time.
    pub fn request_suspects(&self, crashes: i64) -> Request {
        let quick_calls = SUSPECT_GROUP_TIME.as_nanos() / self.call_time.as_nanos().max(1);
        let group = usize::try_from(quick_calls)
            .map_or(MAX_SUSPECT_GROUP, |calls| calls.min(MAX_SUSPECT_GROUP))
            .min(self.calls_timed.saturating_mul(8));
        let (jobs, max_crashes) = match crashes <= CRASHES_TO_SUSPECT && group > 1 {
            true => (group, CRASHES_TO_SUSPECT),
            false => (1, CRASHES_TO_ISOLATE - 1),
        };
        let request = Request::new(self.subscription, jobs, jobs.div_ceil(SUSPECT_GROUP_SLOTS));
        Request { max_crashes: Some(max_crashes), ..request }
    }

    /// Queues the chunks of one grant.
    pub fn admit(&mut self, arrivals: Vec<Arrival>, now: Instant) {
        if let Some(batch) = self.handler.batch {
            return arrivals.into_iter().for_each(|arrival| self.fill(arrival, batch.wait, now));
        }
        // Tenants alternate, so that one whose calls hang does not get every slot before the next has one.
        let (mut chains, mut chains_of_line) = (Vec::new(), HashMap::new());
        let (mut pass, mut last_priority) = (0, None);
        for Arrival { jobs, keyed, tenant, priority, .. } in arrivals {
            pass += usize::from(last_priority.replace(priority) != Some(priority));
            let place: &mut usize = chains_of_line.entry((pass, tenant)).or_default();
            let mut add = |chain| {
                *place += 1;
                chains.push(((pass, *place), chain));
            };
            if keyed || self.handler.transactional {
                add(Chain::one_by_one(jobs));
            } else {
                jobs.into_iter().for_each(|job| add(Chain::one_by_one([job])));
            }
        }
        if chains_of_line.len() > 1 {
            chains.sort_by_key(|&(place, _)| place);
        }
        chains.into_iter().for_each(|(_, chain)| self.push(chain, now));
    }

    fn fill(&mut self, arrival: Arrival, wait: Duration, now: Instant) {
        // A chunk is never shared between two slots: it may be ordered, or one transaction's row.
        if self.filling_jobs + arrival.jobs.len() > self.handler.batch_size() {
            self.start_batch(now);
        }
        self.fill_until.get_or_insert(now + wait);
        self.filling_jobs += arrival.jobs.len();
        self.filling.push(arrival);
        if self.filling_jobs >= self.handler.batch_size() {
            self.start_batch(now);
        }
    }

    /// Queues the batch that was filling. Each tenant's part gets a slot of its own, unless a
    /// `concurrency` has counted the batch as one call.
    pub fn start_batch(&mut self, now: Instant) {
        (self.fill_until, self.filling_jobs) = (None, 0);
        self.batches_started += 1;
        let mut parts: Vec<Vec<Arrival>> = Vec::new();
        let mut part_of_tenant = HashMap::new();
        for arrival in std::mem::take(&mut self.filling) {
            let part = *part_of_tenant.entry(arrival.tenant.clone()).or_insert(parts.len());
            parts.resize_with(parts.len().max(part + 1), Vec::new);
            parts[part].push(arrival);
        }
        let calls = parts.into_iter().map(calls_of);
        if self.has_concurrency {
            self.push(Chain::of(calls.flatten()), now);
        } else {
            calls.for_each(|calls| self.push(Chain::of(calls), now));
        }
    }

    pub fn push(&mut self, chain: Chain, now: Instant) {
        if !chain.is_empty() {
            self.waiting_jobs += chain.jobs();
            self.chains.push_back((chain, now));
        }
    }
}

/// One tenant's part of a batch, as several calls if its payloads are large. Replays and retries get calls
/// of their own, as one `Context` says for a whole call whether it is one, and which attempt.
fn calls_of(mut arrivals: Vec<Arrival>) -> Vec<Vec<Job>> {
    arrivals.sort_by_key(|arrival| (arrival.replay, arrival.jobs.first().map(|job| job.attempt)));
    let (mut calls, mut bytes, mut last_kind) = (Vec::<Vec<Job>>::new(), 0, None);
    for Arrival { jobs, replay, .. } in arrivals {
        for job in jobs {
            let size = job.payload.bytes();
            let kind = (replay, job.attempt);
            let is_alike = last_kind.replace(kind) == Some(kind);
            match calls.last_mut() {
                Some(call) if is_alike && bytes + size <= MAX_BATCH_BYTES => call.push(job),
                _ => {
                    bytes = 0;
                    calls.push(vec![job]);
                }
            }
            bytes += size;
        }
    }
    calls
}
