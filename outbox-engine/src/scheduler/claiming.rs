//! The scheduler's side of a claim: what to ask for, and taking in what was granted.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::chain::Chain;
use super::handler_queue::{Arrival, HandlerQueue, SlotUsage};
use super::held_chunk::Origin;
use super::in_flight::News;
use super::payload::Payload;
use super::{Lease, Scheduler};
use crate::queue::chunk::WorkerId;
use crate::queue::claim::{Claim, ClaimedChunk, Grant, Request};
use crate::queue::state::CRASHES_TO_ISOLATE;

/// The wait when jobs are due but another worker has them locked, and may or may not leave some.
const CONTENDED: Duration = Duration::from_millis(5);

pub(crate) enum ClaimPlan {
    Claim(WorkerId, Vec<Request>),
    /// Until this time, or until [`Effects::claim_due`](super::Effects::claim_due).
    Wait(Option<Instant>),
    Stop,
}

impl Scheduler {
    /// A subscription's index among those that the worker serves.
    pub fn handler_of(&self, subscription: i64) -> Option<usize> {
        self.queue_of_subscription.get(&subscription).copied()
    }

    /// Notes that a subscription has a job that is due then.
    pub fn expect(&mut self, subscription: i64, at: Instant) {
        if let Some(&handler) = self.queue_of_subscription.get(&subscription) {
            self.queues[handler].expect(at);
            self.queues[handler].spare_claims.note_news();
            self.effects.claim_due = true;
        }
    }

    /// Takes, for each subscription that has suspects, their fewest crashes.
    pub fn note_suspects(&mut self, suspects: &HashMap<i64, i64>) {
        for queue in &mut self.queues {
            let crashes = suspects.get(&queue.subscription).copied();
            self.effects.claim_due |=
                std::mem::replace(&mut queue.suspect_crashes, crashes) != crashes;
        }
    }

    /// Gives a claim its generation.
    pub fn begin_claim(&mut self) -> i64 {
        self.last_generation += 1;
        self.open_claims.push(self.last_generation);
        self.last_generation
    }

    /// The claim has failed, or what it got has been admitted.
    pub fn end_claim(&mut self, generation: i64) {
        self.open_claims.retain(|&open| open != generation);
        self.effects.claim_due |= self.queues.iter().any(|queue| queue.suspect_crashes.is_some());
    }

    /// Every claim up to this generation has ended.
    pub fn ended_claims(&self) -> i64 {
        self.open_claims.first().map_or(self.last_generation, |open| open - 1)
    }

    pub fn plan_claim(&mut self, now: Instant) -> ClaimPlan {
        if self.stopping {
            return ClaimPlan::Stop;
        }
        let Some(worker) = self.worker().filter(|_| self.has_lease(now)) else {
            return ClaimPlan::Wait(None);
        };
        let requests = self.requests_with_suspects(now).unwrap_or_else(|| self.requests(now));
        // A batch starts once its wait is over and no more of it is to be had.
        for queue in self.queues.iter_mut().filter(|queue| queue.is_batch_due(now)) {
            let asks_for_more = |request: &Request| {
                request.subscription == queue.subscription
                    && !request.is_for_suspects()
                    && !request.is_for_spare_slots()
            };
            if !requests.iter().any(asks_for_more) {
                queue.start_batch(now);
            }
        }
        self.fill_slots(now);
        if !requests.is_empty() {
            return ClaimPlan::Claim(worker, requests);
        }
        let times = self.queues.iter().flat_map(|queue| [queue.next_claim(), queue.fill_until]);
        let spare_claims =
            (0..self.queues.len()).map(|handler| self.next_spare_claim(handler, now));
        ClaimPlan::Wait(times.chain(spare_claims).flatten().filter(|&at| at > now).min())
    }

    /// `None` if no suspect has a say. It is empty while a suspect needs the process to itself.
    fn requests_with_suspects(&mut self, now: Instant) -> Option<Vec<Request>> {
        let held = self.in_flight.suspects();
        if held.values().any(|held| held.crashes >= CRASHES_TO_ISOLATE) {
            return Some(Vec::new());
        }
        let waiting = self.queues.iter().enumerate().filter_map(|(handler, queue)| {
            let is_refused = queue.refused_until.is_some_and(|until| until > now);
            let crashes =
                queue.suspect_crashes.filter(|_| !held.contains_key(&handler) && !is_refused);
            Some((crashes?, queue))
        });
        let (fewest, queue) = waiting.clone().min_by_key(|&(crashes, _)| crashes)?;
        if fewest >= CRASHES_TO_ISOLATE {
            let alone =
                Request { max_crashes: Some(i64::MAX), ..Request::new(queue.subscription, 1, 1) };
            let is_empty = self.in_flight.is_empty() && self.open_claims.is_empty();
            return Some(Vec::from_iter(is_empty.then_some(alone)));
        }
        // Every handler asks, so that none waits for another's suspects.
        let beside_others = waiting.filter(|&(crashes, _)| crashes < CRASHES_TO_ISOLATE);
        let for_suspects =
            Vec::from_iter(beside_others.map(|(crashes, queue)| queue.request_suspects(crashes)));
        Some(self.requests(now).into_iter().chain(for_suspects).collect())
    }

    fn requests(&mut self, now: Instant) -> Vec<Request> {
        let usage = SlotUsage {
            slots: self.all_slots.limit,
            free: self.all_slots.free(),
            busy_handlers: self.queues.iter().filter(|queue| queue.is_busy(now)).count(),
            claiming_handlers: self.queues.iter().filter(|queue| queue.is_claim_due(now)).count(),
        };
        // Handlers without a transaction take a share of all slots, but none of these.
        let wants_transactions =
            |queue: &&HandlerQueue| queue.handler.transactional && queue.is_busy(now);
        let share_of_all = (usage.slots / usage.busy_handlers.max(1)).max(1);
        let transaction_usage = SlotUsage {
            busy_handlers: (self.queues.iter().filter(wants_transactions).count())
                .max(self.transaction_slots.limit / share_of_all),
            slots: self.transaction_slots.limit,
            free: usage.free.min(self.transaction_slots.free()),
            ..usage
        };

        let mut requests = Vec::new();
        self.short_of_room = false;
        for handler in 0..self.queues.len() {
            if !self.queues[handler].is_claim_due(now) || self.is_behind_with_recording(handler) {
                continue;
            }
            let queue = &mut self.queues[handler];
            match queue.request(if queue.handler.transactional { transaction_usage } else { usage })
            {
                Some(request) => {
                    // Cleared now, so that news which arrives during the claim is not overwritten.
                    queue.claim_at = None;
                    requests.push(request);
                }
                None => {
                    self.short_of_room = true;
                    requests.extend(self.spare_request(handler, now));
                }
            }
        }
        requests
    }

    /// `grants` answer the claim's requests in order. There are none if the lease is gone.
    pub fn admit(
        &mut self,
        claim: &Claim,
        grants: Vec<Grant>,
        payloads: &HashMap<i64, Payload>,
        now: Instant,
    ) {
        let Claim { worker, generation, .. } = *claim;
        if self.worker() != Some(worker) {
            return;
        }
        if grants.is_empty() {
            self.lease = Some(Lease { worker, until: now });
        }
        for (request, grant) in claim.requests.iter().zip(grants) {
            let Some(&handler) = self.queue_of_subscription.get(&grant.subscription) else {
                continue;
            };
            note_answer(&mut self.queues[handler], request, &grant, now);
            self.queue_grant((worker, generation), grant, request.is_for_suspects(), payloads, now);
        }
        self.start_admitted(now);
    }

    pub(super) fn queue_grant(
        &mut self,
        (worker, generation): (WorkerId, i64),
        grant: Grant,
        is_of_suspects: bool,
        payloads: &HashMap<i64, Payload>,
        now: Instant,
    ) {
        let Some(handler) = self.handler_of(grant.subscription) else { return };
        let queue = &mut self.queues[handler];
        let took_all = grant.chunks.is_empty() || grant.next_due != Some(Duration::ZERO);
        let (transactional, policy) = (queue.handler.transactional, grant.policy);
        let origin = Origin { handler, transactional, worker, generation, policy };
        let mut arrivals = Vec::with_capacity(grant.chunks.len());
        for chunk in grant.chunks {
            let ClaimedChunk { keyed, replay, priority, .. } = chunk;
            let tenant = chunk.tenant.clone();
            let jobs = self.in_flight.admit(chunk, origin, payloads);
            if is_of_suspects {
                queue.push(Chain::one_by_one(jobs), now);
            } else {
                arrivals.push(Arrival { jobs, keyed, replay, tenant, priority });
            }
        }
        queue.admit(arrivals, now);
        // Where claims are slow, a trickle brings more during each, and would keep it waiting.
        if took_all && queue.is_batch_due(now) {
            queue.start_batch(now);
        }
    }

    pub(super) fn start_admitted(&mut self, now: Instant) {
        self.effects.admitted = true;
        if self.stopping {
            self.give_back_waiting(now);
        }
        self.effects.settle_due |= self.in_flight.all_news() != [News::None; 2];
        self.fill_slots(now);
    }
}

/// Sets when the handler claims next.
fn note_answer(queue: &mut HandlerQueue, request: &Request, grant: &Grant, now: Instant) {
    let got_nothing = grant.chunks.is_empty();
    queue.limited = grant.policy.limited;
    queue.has_concurrency = grant.policy.has_concurrency;
    queue.takes_turns = grant.takes_turns;
    if grant.takes_turns && !request.is_for_suspects() {
        queue.debts.note(request.reserved, &grant.chunks);
    }
    queue.refused_until = grant.refused_for.map(|wait| now + wait);
    if request.is_for_suspects() {
        queue.suspect_crashes.take_if(|_| got_nothing);
    } else if request.offers.is_some() {
        queue.expect(now);
    } else if let Some(after) = grant.next_due {
        queue.expect(now + if got_nothing { after.max(CONTENDED) } else { after });
    }
}
