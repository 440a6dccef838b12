//! A scheduler with a fake clock, and a queue in memory that follows the rules.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use outbox_core::engine_api::EventId;

use crate::backlog::memory::MemoryBacklog;
use crate::backlog::{Taken, count_jobs};
use crate::convert::{duration, millis, to_i64};
use crate::queue::chunk::{ChunkIds, JobChunk, MAX_CHUNK_JOBS, NORMAL};
use crate::queue::claim::{Claim, Grant, Policy, Request};
use crate::queue::demand::Demand;
use crate::queue::limits::Limits;
use crate::queue::outcome::{NextState, Outcome, PerJob};
use crate::queue::settle::{Requeue, Settlement};
use crate::queue::state::JobState;
use crate::queue::subscription::{HandlerSpec, Subscription};
use crate::scheduler::call::Call;
use crate::scheduler::in_flight::Lane;
use crate::scheduler::payload::Payload;
use crate::scheduler::settling::Refusal;
use crate::scheduler::{ClaimPlan, Scheduler, SlotId, SlotLimits};

pub const MS: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const FOREVER: Duration = Duration::from_secs(1 << 30);
/// How long a refused settlement is kept.
pub const LEASE: Duration = Duration::from_secs(2);
const WORKER: i64 = 1;

/// A handler, and what has happened to its jobs.
pub struct Handler {
    spec: Arc<HandlerSpec>,
    pub call_time: Duration,
    /// Which events, by row, make a call fail.
    pub is_bad: fn(i64) -> bool,
    /// How the database answers the settlements of its jobs.
    pub refusal: Option<Refusal>,
    /// Which tenants' calls never return.
    pub hangs: fn(&str) -> bool,
    pub limits: Limits,
    pub backlog: MemoryBacklog,
    /// The time of each call, from the start of the simulation.
    pub starts: Vec<Duration>,
    /// The attempts that each of them had jobs on.
    pub attempts: Vec<Vec<i64>>,
    /// The tenant and the priority of each of them.
    pub lines: Vec<(String, i64)>,
    /// Jobs that went back to the database. They are not handed out again.
    pub requeued: Vec<Requeue>,
}

pub struct Simulation {
    pub scheduler: Scheduler,
    pub handlers: Vec<Handler>,
    epoch: Instant,
    elapsed: Duration,
    /// When each running call returns, and what becomes of its jobs.
    running: HashMap<SlotId, (Duration, PerJob<NextState>)>,
    handler_of_chunk: HashMap<i64, usize>,
    ids: ChunkIds,
    last_event: i64,
}

pub fn handler() -> HandlerSpec {
    HandlerSpec::new("simulated".into(), Vec::new())
}

impl Simulation {
    /// Each handler comes with the time that its calls take. The lease lasts for ever.
    pub fn new(slots: usize, handlers: impl IntoIterator<Item = (HandlerSpec, Duration)>) -> Self {
        Self::with_transactions(slots, slots, handlers)
    }

    /// The same, where only so many of the slots can have a transaction.
    pub fn with_transactions(
        slots: usize,
        transactions: usize,
        handlers: impl IntoIterator<Item = (HandlerSpec, Duration)>,
    ) -> Self {
        let handler = |(spec, call_time): (HandlerSpec, _)| Handler {
            limits: Limits { rate_step_ns: spec.rate_step_ns(), ..Limits::default() },
            spec: Arc::new(spec),
            call_time,
            is_bad: |_| false,
            refusal: None,
            hangs: |_| false,
            backlog: MemoryBacklog::default(),
            starts: Vec::new(),
            attempts: Vec::new(),
            lines: Vec::new(),
            requeued: Vec::new(),
        };
        let handlers: Vec<_> = handlers.into_iter().map(handler).collect();
        let subscription = |(id, handler): (i64, &Handler)| Subscription {
            id,
            job_name: String::new(),
            handler: Arc::clone(&handler.spec),
        };
        let served: Vec<_> = (0..).zip(&handlers).map(subscription).collect();
        let limits = SlotLimits { all: slots, transactions, single_writer: false };
        let epoch = Instant::now();
        let mut simulation = Self {
            scheduler: Scheduler::new(&served, limits, epoch),
            handlers,
            epoch,
            elapsed: Duration::ZERO,
            running: HashMap::new(),
            handler_of_chunk: HashMap::new(),
            ids: ChunkIds::after(0),
            last_event: 0,
        };
        simulation.renew_lease(FOREVER);
        simulation
    }

    pub fn now(&self) -> Instant {
        self.epoch + self.elapsed
    }

    pub fn renew_lease(&mut self, lease: Duration) {
        self.scheduler.hold_lease(WORKER, self.now() + lease, self.now());
    }

    /// It is far past 0, which stands for a rate that was never used.
    fn database_time(&self) -> i64 {
        millis(self.elapsed + 3600 * SECOND)
    }

    pub fn publish(&mut self, handler: usize, jobs: usize) {
        self.publish_as(handler, "", NORMAL, jobs);
    }

    pub fn publish_as(&mut self, handler: usize, tenant: &str, priority: i64, jobs: usize) {
        self.add_jobs(handler, jobs, |chunk| JobChunk {
            tenant: tenant.to_owned(),
            priority,
            ..chunk
        });
        self.scheduler.expect(to_i64(handler), self.now());
    }

    /// Adds jobs that have been in so many crashes. Maintenance has not told of them yet.
    pub fn add_suspects(&mut self, handler: usize, jobs: usize, crashes: i64) {
        self.add_jobs(handler, jobs, |chunk| JobChunk {
            state: JobState::Suspect,
            crashes,
            ..chunk
        });
    }

    fn add_jobs(&mut self, handler: usize, jobs: usize, adjust: impl Fn(JobChunk) -> JobChunk) {
        let now = self.database_time();
        let events: Vec<_> = (self.last_event + 1..).take(jobs).collect();
        self.last_event += to_i64(jobs);
        for events in events.chunks(MAX_CHUNK_JOBS) {
            let chunk = JobChunk::new(self.ids.next(), to_i64(handler), events.to_vec(), now);
            self.handlers[handler].backlog.add(adjust(chunk), now);
        }
    }

    /// Does what the services would do, a millisecond at a time.
    pub fn run_for(&mut self, time: Duration) {
        for _ in 0..time.as_millis() {
            self.finish_due_calls();
            self.scheduler.tick(self.now(), |call| {
                call.next_states(PerJob::All(Outcome::timed_out(call.policy.timeout)), 0.0)
            });
            self.settle();
            if let ClaimPlan::Claim(worker, requests) = self.scheduler.plan_claim(self.now()) {
                self.claim(Claim { worker, generation: 1, requests });
            }
            let effects = std::mem::take(&mut self.scheduler.effects);
            effects.abort.iter().for_each(|slot| _ = self.running.remove(slot));
            effects.start.into_iter().for_each(|(slot, call)| self.start(slot, call));
            self.elapsed += MS;
        }
    }

    fn start(&mut self, slot: SlotId, call: Call) {
        let now = self.now();
        if let Some(verdict) = &call.verdict {
            let outcomes = PerJob::Each(vec![Outcome::Failed(verdict.clone()); call.jobs.len()]);
            self.running.insert(slot, (self.elapsed, call.next_states(outcomes, 0.0)));
        } else if self.scheduler.start_call(slot, call.policy.timeout, now) {
            let handler = &mut self.handlers[call.handler];
            handler.starts.push(self.elapsed);
            handler.attempts.push(call.jobs.iter().map(|job| job.attempt).collect());
            let chunk = &self.scheduler.in_flight().get(call.first().chunk).unwrap().claimed;
            handler.lines.push((chunk.tenant.clone(), chunk.priority));
            let takes = if (handler.hangs)(&chunk.tenant) { FOREVER } else { handler.call_time };
            let fails = call.jobs.iter().any(|job| (handler.is_bad)(job.payload.id().row));
            let outcome = if fails { Outcome::Failed("no".into()) } else { Outcome::Succeeded };
            let next = call.next_states(PerJob::All(outcome), 0.0);
            self.running.insert(slot, (self.elapsed + takes, next));
        } else if let Some(next) =
            self.scheduler.finish_call(slot, &PerJob::All(NextState::Return), now)
        {
            self.start(slot, next);
        }
    }

    fn finish_due_calls(&mut self) {
        let (elapsed, now) = (self.elapsed, self.now());
        let mut due: Vec<_> = self.running.extract_if(|_, (ends, _)| *ends <= elapsed).collect();
        due.sort_unstable_by_key(|&(slot, _)| slot);
        for (slot, (_, next)) in due {
            if let Some(next) = self.scheduler.finish_call(slot, &next, now) {
                self.start(slot, next);
            }
        }
    }

    fn settle(&mut self) {
        let now = self.now();
        let fresh = self.scheduler.take_settlements(Lane::Unordered, 1000, now);
        for batch in fresh.into_iter().chain(self.scheduler.take_retry(now).ok()) {
            let handler_of = |settlement: &Settlement| self.handler_of_chunk[&settlement.chunk];
            let refusal =
                batch.settlements.iter().find_map(|each| self.handlers[handler_of(each)].refusal);
            if let Some(refusal) = refusal {
                if self.scheduler.should_let_go(&batch, LEASE, now) {
                    self.scheduler.let_go(&batch, LEASE, now);
                } else {
                    self.scheduler.refuse(batch, refusal, 100 * MS, now);
                }
                continue;
            }
            for settlement in &batch.settlements {
                let handler = &mut self.handlers[handler_of(settlement)];
                handler.requeued.extend_from_slice(&settlement.requeued);
            }
            self.scheduler.confirm(&batch, false, now);
        }
    }

    fn claim(&mut self, claim: Claim) {
        let grants: Vec<_> =
            claim.requests.iter().map(|request| self.grant(&claim, request)).collect();
        let events = grants.iter().flat_map(|grant| &grant.chunks).flat_map(|chunk| &chunk.events);
        let payload =
            |&row| (row, Payload::Large { id: EventId { row, nonce: 0 }, bytes: 1, relayed_at: 0 });
        let payloads = events.map(payload).collect();
        self.scheduler.admit(&claim, grants, &payloads, self.now());
    }

    fn grant(&mut self, claim: &Claim, request: &Request) -> Grant {
        let index = usize::try_from(request.subscription).unwrap();
        let now = self.database_time();
        let Handler { spec, limits, backlog, .. } = &mut self.handlers[index];
        let demand = Demand { claim, request, limits: *limits, now };
        let Taken { chunks, takes_turns } = backlog.grant(demand);
        // Only what waits is kept, so no `concurrency` is simulated.
        backlog.chunks.retain(|_, chunk| chunk.state != JobState::Running);
        self.handler_of_chunk.extend(chunks.iter().map(|chunk| (chunk.id, index)));
        limits.rate_next_ns =
            limits.rate_after(count_jobs(&chunks), now).unwrap_or(limits.rate_next_ns);
        let next_due = match takes_turns {
            true => backlog.turns.iter().map(|(.., turn)| turn.due_at).min(),
            false => backlog.first_due(None),
        };
        Grant {
            at: now,
            subscription: request.subscription,
            chunks,
            policy: Policy {
                attempts: 5,
                backoff: spec.backoff,
                backoff_list: Default::default(),
                timeout: spec.timeout,
                limited: limits.is_limited(),
                has_concurrency: false,
            },
            refused_for: demand.allowance().refused_for,
            next_due: next_due.map(|due| duration(due - now)),
            offer_again: false,
            takes_turns,
        }
    }
}
