//! The board's side of a claim: what to ask for, and taking in what was granted.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::board::{Board, State};
use super::lane::{Lane, Room};
use super::ledger::Run;
use super::payloads::Payload;
use crate::store::{CRASHES_TO_ISOLATE, Claim, Grant, Request, WorkerId};

/// Jobs are due but another worker has them locked, and will leave some or not.
const CONTENDED: Duration = Duration::from_millis(5);

pub(super) enum Intake {
    Ask(WorkerId, Vec<Request>),
    Wait(Option<Instant>),
    Stop,
}

impl Board {
    /// Notes that these subscriptions have a job due after so long.
    pub fn expect(&self, due: impl IntoIterator<Item = (i64, Duration)>) {
        let now = Instant::now();
        let mut state = self.state.lock();
        for (subscription, after) in due {
            if let Some(&lane) = self.lane_of.get(&subscription) {
                state.lanes[lane].expect(now + after);
                self.claim_due.notify_one();
            }
        }
    }

    /// Takes, for each subscription that has suspects, their fewest crashes.
    pub fn note_suspects(&self, suspects: &[(i64, i64)]) {
        let mut state = self.state.lock();
        for (lane, route) in state.lanes.iter_mut().zip(&self.routes) {
            let crashes = suspects
                .iter()
                .find(|(id, _)| *id == route.subscription)
                .map(|(_, crashes)| *crashes);
            if std::mem::replace(&mut lane.suspects, crashes) != crashes {
                self.claim_due.notify_one();
            }
        }
    }

    pub(super) fn intake(self: &Arc<Self>) -> Intake {
        let now = Instant::now();
        let state = &mut *self.state.lock();
        if state.stopping {
            return Intake::Stop;
        }
        let Some((worker, _)) = state.lease.filter(|&(_, until)| until > now) else {
            return Intake::Wait(None);
        };
        let requests =
            self.suspect_request(state, now).unwrap_or_else(|| self.requests(state, now));
        // A batch starts once its wait is over and no more of it is to be had.
        for (lane, route) in state.lanes.iter_mut().zip(&self.routes) {
            if lane.gather_until.is_some_and(|until| until <= now)
                && !requests.iter().any(|request| {
                    request.subscription == route.subscription && request.suspect.is_none()
                })
            {
                lane.start_batch(now);
            }
        }
        self.fill_slots(state, now);
        if !requests.is_empty() {
            return Intake::Ask(worker, requests);
        }
        let times = state.lanes.iter().flat_map(|lane| [lane.next_ask(), lane.gather_until]);
        Intake::Wait(times.flatten().filter(|&at| at > now).min())
    }

    /// `Some` overrides the ordinary requests: with one for a suspect, or with none while a suspect
    /// needs the process to itself.
    fn suspect_request(&self, state: &mut State, now: Instant) -> Option<Vec<Request>> {
        let held = &state.ledger.suspects;
        if held.values().any(|&crashes| crashes >= CRASHES_TO_ISOLATE) {
            return Some(Vec::new());
        }
        let waiting = state.lanes.iter().enumerate().filter_map(|(index, lane)| {
            let allowed =
                !held.contains_key(&index) && lane.refused_until.is_none_or(|until| until <= now);
            Some((lane.suspects.filter(|_| allowed)?, self.routes[index].subscription))
        });
        let (crashes, subscription) = waiting.min()?;
        let alone = crashes >= CRASHES_TO_ISOLATE;
        if alone && !state.ledger.is_empty() {
            return Some(Vec::new());
        }
        let suspect = Some(if alone { i64::MAX } else { CRASHES_TO_ISOLATE - 1 });
        let mut requests = if alone { Vec::new() } else { self.requests(state, now) };
        requests.push(Request {
            subscription,
            want: 1,
            piece: 1,
            chain: 1,
            batch: false,
            offers: None,
            suspect,
        });
        Some(requests)
    }

    fn requests(&self, state: &mut State, now: Instant) -> Vec<Request> {
        let is_busy = |lane: &&Lane| lane.running + lane.waiting > 0 || lane.is_hungry(now);
        let busy_lanes = state.lanes.iter().filter(is_busy).count();
        let hungry_lanes = state.lanes.iter().filter(|lane| lane.is_hungry(now)).count();
        let idle = state.all.slots.saturating_sub(state.all.taken);
        let idle_transactions = state.transactions.slots.saturating_sub(state.transactions.taken);

        let mut requests = Vec::new();
        state.cramped = false;
        for (lane, route) in
            state.lanes.iter_mut().zip(&self.routes).filter(|(lane, _)| lane.is_hungry(now))
        {
            let (slots, idle) = if route.transactional {
                (state.transactions.slots, idle.min(idle_transactions))
            } else {
                (state.all.slots, idle)
            };
            match lane.appetite(route, Room { slots, idle, busy_lanes, hungry_lanes }) {
                Some(request) => {
                    // Cleared now, so that news which arrives during the claim is not overwritten.
                    lane.ask_at = None;
                    requests.push(request);
                }
                None => state.cramped = true,
            }
        }
        requests
    }

    pub(super) fn admit(
        self: &Arc<Self>,
        claim: &Claim,
        grants: Vec<Grant>,
        payloads: &HashMap<i64, Payload>,
    ) {
        let now = Instant::now();
        let state = &mut *self.state.lock();
        if state.lease.is_none_or(|(worker, _)| worker != claim.worker) {
            return;
        }
        if grants.is_empty() {
            // The lease is gone, as the next renewal will find.
            state.lease = Some((claim.worker, now));
        }
        for (request, grant) in claim.requests.iter().zip(grants) {
            let Some(&index) = self.lane_of.get(&grant.subscription) else { continue };
            let (lane, route) = (&mut state.lanes[index], &self.routes[index]);
            lane.limited = grant.policy.limited;
            lane.refused_until = grant.refused_for.map(|wait| now + wait);
            if request.suspect.is_some() {
                lane.suspects = lane.suspects.filter(|_| !grant.runs.is_empty());
            } else if request.offers.is_some() {
                lane.expect(now);
            } else if let Some(after) = grant.next_due {
                lane.expect(now + if grant.runs.is_empty() { after.max(CONTENDED) } else { after });
            }
            if grant.runs.is_empty() && lane.gather_until.is_some_and(|until| until <= now) {
                lane.start_batch(now);
            }

            for claimed in grant.runs {
                let mut run = Run::new(claimed, index, claim.generation, grant.policy);
                run.transactional = route.transactional;
                let (run, jobs) = state.ledger.open(run, payloads);
                if request.suspect.is_some() {
                    lane.push(jobs.into_iter().map(|job| vec![job]).collect(), now);
                } else if let Some(run) = state.ledger.get(run) {
                    lane.admit(route, jobs, &run.claimed, now);
                }
            }
        }
        self.admitted.notify_one();
        if state.stopping {
            self.give_back_queues(state);
        }
        if state.ledger.has_news() {
            self.settle_due.notify_one();
        }
        self.fill_slots(state, now);
    }
}
