//! Runs jobs one by one in the caller's task, by the same rules as a worker. For the test kit.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use outbox_core::__private::StoredEvent;

use super::call::Delivery;
use super::fate::{Fate, Outcome, decide};
use super::lane::{Call, Route};
use super::ledger::{Job, Ledger, Run};
use super::payloads;
use crate::provisions::Provisions;
use crate::store::*;

const JOBS_PER_ROUND: usize = 10_000;

/// An attempt that failed.
#[derive(Clone, Debug)]
pub(crate) struct Setback {
    pub handler_id: String,
    pub attempt: i64,
    pub error: String,
    pub is_final: bool,
}

pub(crate) struct Inline<'a> {
    store: &'a Store,
    provisions: &'a Provisions,
    routes: Vec<Route>,
    worker: WorkerId,
    generation: i64,
    ledger: Ledger,
    /// With it, calls are shuffled and each is made twice.
    random: Option<Rng>,
    pub setbacks: Vec<Setback>,
}

impl<'a> Inline<'a> {
    pub async fn enrol(
        store: &'a Store,
        enrolment: &Enrolment,
        provisions: &'a Provisions,
        random: Option<Rng>,
    ) -> Result<Self> {
        let worker = new_worker_id();
        store.enrol(worker, enrolment).await?;
        let routes = enrolment.served().map(Route::new).collect();
        let (ledger, setbacks) = Default::default();
        Ok(Self { store, provisions, routes, worker, generation: 0, ledger, random, setbacks })
    }

    pub async fn resign(&self) -> Result<()> {
        self.store.resign(self.worker).await
    }

    /// Runs the jobs that are due now. Returns whether there were any.
    pub async fn round(&mut self) -> Result<bool> {
        let mut calls = self.claim().await?;
        let found_any = !self.ledger.is_empty();
        calls.sort_by_key(|(lane, call)| (call.first().map(|job| job.payload.id().row), *lane));
        let mut turns: Vec<usize> = (0..calls.len()).collect();
        if let Some(random) = &mut self.random {
            turns.extend_from_within(..);
            random.shuffle(&mut turns);
        }
        let last_turn: HashMap<usize, usize> = turns.iter().copied().zip(0..).collect();
        for (turn, &place) in turns.iter().enumerate() {
            let (lane, call) = (calls[place].0, std::mem::take(&mut calls[place].1));
            calls[place].1 = self.deliver(lane, call, last_turn[&place] == turn).await?;
        }
        let (keys, settlements) = self.ledger.take_news();
        self.store.settle(self.worker, &settlements).await?;
        keys.into_iter().for_each(|key| self.ledger.confirm(key));
        Ok(found_any)
    }

    /// Each key gives one call at most, so calls can be made in any order.
    async fn claim(&mut self) -> Result<Vec<(usize, Call)>> {
        self.generation += 1;
        let request = |route: &Route| Request {
            subscription: route.subscription,
            want: JOBS_PER_ROUND,
            piece: route.batch_size().min(RUN_LENGTH),
            chain: route.batch_size().min(RUN_LENGTH),
            batch: route.handler.batch.is_some(),
            offers: None,
            suspect: None,
        };
        let requests = self.routes.iter().map(request).collect();
        let claim = Claim { worker: self.worker, generation: self.generation, requests };
        let mut calls = Vec::new();
        for (lane, grant) in self.store.claim(&claim).await?.into_iter().enumerate() {
            let rows: Vec<i64> = grant.runs.iter().flat_map(|run| &run.events).copied().collect();
            let payloads = payloads::by_row(self.store.load(&rows, usize::MAX).await?);
            for claimed in grant.runs {
                let mut run = Run::new(claimed, lane, self.generation, grant.policy);
                run.transactional = self.routes[lane].transactional;
                calls.push((lane, self.ledger.open(run, &payloads).1));
            }
        }
        Ok(calls)
    }

    /// Makes a call, splitting a batch that fails. Unless it `counts`, a success or a batch's failure
    /// is forgotten as in a crash, and the call is returned to be made again.
    async fn deliver(&mut self, lane: usize, call: Call, counts: bool) -> Result<Call> {
        let mut chain = VecDeque::from([call]);
        while let Some(mut call) = chain.pop_front() {
            let Some(run) = call.first().and_then(|job| self.ledger.get(job.run)) else { continue };
            let (attempt, keyed) = (run.claimed.attempts + 1, run.claimed.keyed);
            let outcome = self.perform(&self.routes[lane], run, &call, counts).await?;
            let mut fate = decide(outcome, call.len(), attempt, run.policy, 0.0);
            if let Fate::Retry { error, .. } | Fate::Dead { error, .. } = &fate {
                let (handler_id, error) = (self.routes[lane].handler_id.clone(), error.clone());
                let is_final = matches!(fate, Fate::Dead { .. });
                self.setbacks.push(Setback { handler_id, attempt, error, is_final });
            }
            match &mut fate {
                Fate::Done | Fate::Split if !counts => return Ok(call),
                Fate::Split => {
                    chain.push_front(call.split_off(call.len() / 2));
                    chain.push_front(call);
                    continue;
                }
                Fate::Retry { after, .. } | Fate::Defer { after } => *after += HELD_BACK,
                _ => {}
            }
            call.iter().for_each(|job| self.ledger.resolve(job.run, job.place, &fate));
            if keyed && fate != Fate::Done {
                let rest = chain.drain(..).flatten();
                rest.for_each(|job| self.ledger.resolve(job.run, job.place, &Fate::Return));
            }
        }
        Ok(Call::new())
    }

    async fn perform(
        &self,
        route: &Route,
        run: &Run,
        call: &[Job],
        commits: bool,
    ) -> Result<Outcome> {
        let events: Vec<Arc<StoredEvent>> =
            call.iter().filter_map(|job| job.payload.clone().into_event()).collect();
        if let Some(needs) = route.lacks(&events) {
            return Ok(Outcome::Unfit(needs));
        }
        let ClaimedRun { attempts, replay, .. } = run.claimed;
        let delivery = Delivery { events: &events, attempt: attempts + 1, replay };
        let timeout = run.policy.timeout;
        if !route.transactional {
            return Ok(within(timeout, route.call(self.provisions, delivery, None)).await);
        }
        let runs = self.ledger.fences(call);
        let fence = JobFence { worker: self.worker, runs, timeout, continues: false };
        let mut tx = self.store.begin_job(&fence).await?;
        let outcome = within(timeout, route.call(self.provisions, delivery, Some(tx.lend()))).await;
        if outcome != Outcome::Succeeded || !commits {
            self.store.roll_back_job(tx).await?;
            return Ok(outcome);
        }
        Ok(match self.store.commit_job(tx, &fence).await? {
            Commit::Done(_) => Outcome::Succeeded,
            Commit::Lost => Outcome::Withdrawn,
            Commit::Refused(error) => Outcome::Failed(error),
        })
    }
}

async fn within(timeout: Duration, call: impl Future<Output = Outcome>) -> Outcome {
    tokio::time::timeout(timeout, call).await.unwrap_or_else(|_| Outcome::timed_out(timeout))
}
