//! Runs jobs one by one in the caller's task, for the test kit.
//!
//! It takes the place of the scheduler and the services. The rules, the store and the executor are
//! those of a worker.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use outbox_core::engine_api::StoredEvent;
use parking_lot::Mutex;

use crate::executor::{Executor, Served, Supervisor};
use crate::plan::Plan;
use crate::queue::chunk::{MAX_CHUNK_JOBS, WorkerId};
use crate::queue::claim::{Claim, Filling, Request};
use crate::queue::outcome::{NextState, Outcome, PerJob};
use crate::scheduler::call::{Call, Job};
use crate::scheduler::chain::Chain;
use crate::scheduler::held_chunk::Origin;
use crate::scheduler::in_flight::InFlight;
use crate::setup::Config;
use crate::store::admin::InstanceDetails;
use crate::store::leases::new_worker_id;
use crate::store::roles::Detail;
use crate::store::test_support::{EXTRA_WAIT, PendingTimer, TestSupport};
use crate::store::{self, Store};
use crate::{Error, ErrorKind};

const JOBS_PER_ROUND: usize = 10_000;
/// A round runs every job that is due, so only a chain of events or one key's jobs takes many.
const MAX_ROUNDS: usize = 10_000;
const MAX_ADVANCE: Duration = Duration::from_secs(50 * 365 * 24 * 3600);

/// An attempt that failed.
#[derive(Clone, Debug)]
pub struct FailedAttempt {
    /// The handler's id.
    pub handler_id: String,
    /// From 1.
    pub attempt: i64,
    /// As it is stored.
    pub error: String,
    /// The job is now dead.
    pub is_final: bool,
}

/// A worker that runs only when it is told to, on a clock that can be moved.
pub struct InlineWorker {
    plan: Plan,
    /// With it, calls are shuffled and each is made twice.
    random: Option<Mutex<Rng>>,
    advanced: Mutex<Duration>,
}

impl InlineWorker {
    /// Migrates and records the handlers, and lifts their limits. It runs only those `chosen`.
    pub async fn new(
        config: Config,
        chosen: Option<&[String]>,
        seed: Option<u64>,
    ) -> Result<Self, Error> {
        let plan = config.prepare_test(chosen).await?;
        let worker = Self {
            plan,
            random: seed.map(Rng::with_seed).map(Mutex::new),
            advanced: Mutex::default(),
        };
        TestSupport::of(&worker.store()).lift_limits().await?;
        Ok(worker)
    }

    /// A new one for each call, so that no connection outlives the call and keeps a test's database
    /// from being dropped.
    fn store(&self) -> Store {
        Store::patient(&self.plan.pool)
    }

    /// Every committed event of this type, oldest first.
    pub async fn events_of_type(&self, event_type: &str) -> Result<Vec<Arc<StoredEvent>>, Error> {
        let store = self.store();
        let rows = TestSupport::of(&store).rows_of_type(event_type).await?;
        Ok(load_events(&store, &rows).await?)
    }

    /// Every event that the relay found no handler for, oldest first.
    pub async fn dead_events(&self) -> Result<Vec<Arc<StoredEvent>>, Error> {
        let store = self.store();
        let rows = TestSupport::of(&store).dead_rows().await?;
        Ok(load_events(&store, &rows).await?)
    }

    /// Gives each job that is due one attempt, and those of the events that they publish.
    pub async fn run_until_idle(&self) -> Result<Vec<FailedAttempt>, Error> {
        let store = self.store();
        #[cfg(feature = "schedules")]
        {
            use crate::services::schedules::{make_due_ticks, scheduled};
            let scheduled = scheduled(self.plan.recorded.served.iter().map(|(served, _)| served));
            make_due_ticks(&store, &scheduled, self.advanced()).await?;
        }
        let mut session = Session {
            executor: self.plan.executor(&store),
            store: &store,
            worker: new_worker_id(),
            generation: 0,
            in_flight: InFlight::default(),
            random: self.random.as_ref().map(|random| random.lock().fork()),
            failures: Vec::new(),
        };
        store.leases.register(session.worker, &self.plan.recorded.registration).await?;
        let mut is_busy = true;
        for _ in 0..MAX_ROUNDS {
            while store.queue.relay(&[]).await?.more {}
            is_busy = session.round().await?;
            if !is_busy {
                break;
            }
        }
        store.leases.deregister(session.worker).await?;
        TestSupport::of(&store).remove_extra_wait().await?;
        TestSupport::of(&store).free_dedupe_keys().await?;
        if is_busy {
            let cause = "handlers publish in a circle, or one key has that many jobs";
            return Err(Error::new(
                ErrorKind::HandlerFailed,
                format!("not idle after {MAX_ROUNDS} rounds: {cause}"),
            ));
        }
        Ok(session.failures)
    }

    /// An instance of a process, if anything has come for it.
    pub async fn instance(
        &self,
        process: &str,
        id: &str,
    ) -> Result<Option<InstanceDetails>, Error> {
        Ok(self.store().admin.instance(process, id).await?)
    }

    /// Asks to cancel an instance. Returns whether it is open.
    pub async fn cancel_instance(&self, process: &str, id: &str) -> Result<bool, Error> {
        Ok(self.store().admin.ask_to_cancel(process, id).await?.is_some())
    }

    /// The timers that are set and not due, oldest first.
    pub async fn timers(&self) -> Result<Vec<PendingTimer>, Error> {
        Ok(TestSupport::of(&self.store()).timers().await?)
    }

    /// Makes one timer due, and leaves the clock as it is.
    pub async fn fire(&self, timer: &PendingTimer) -> Result<(), Error> {
        Ok(TestSupport::of(&self.store()).make_due(timer.event).await?)
    }

    /// Makes all that waits due this much sooner.
    pub async fn advance(&self, by: Duration) -> Result<(), Error> {
        if self.advanced().saturating_add(by) > MAX_ADVANCE {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "a test's clock can be advanced by 50 years at most",
            ));
        }
        TestSupport::of(&self.store()).bring_forward(by).await?;
        *self.advanced.lock() += by;
        Ok(())
    }

    /// How far the clock has been moved in all.
    pub fn advanced(&self) -> Duration {
        *self.advanced.lock()
    }
}

async fn load_events(store: &Store, rows: &[i64]) -> store::Result<Vec<Arc<StoredEvent>>> {
    let payloads = store.queue.load(rows, usize::MAX, Detail::Raw).await?;
    Ok(rows.iter().filter_map(|row| payloads.get(row)?.event().cloned()).collect())
}

/// One run until idle, under a lease of its own.
struct Session<'s> {
    store: &'s Store,
    executor: Executor,
    worker: WorkerId,
    generation: i64,
    in_flight: InFlight,
    random: Option<Rng>,
    failures: Vec<FailedAttempt>,
}

impl Session<'_> {
    /// Runs the jobs that are due now. Returns whether there were any.
    async fn round(&mut self) -> store::Result<bool> {
        let mut calls = self.claim().await?;
        let found_any = !self.in_flight.is_empty();
        // Stable, so the handlers of one event keep the order of their ids.
        calls.sort_by_key(|jobs| {
            let first = jobs.first()?;
            Some((
                Reverse(self.in_flight.get(first.chunk)?.claimed.priority),
                first.payload.id().row,
            ))
        });
        let mut turns: Vec<usize> = (0..calls.len()).collect();
        if let Some(random) = &mut self.random {
            turns.extend_from_within(..);
            random.shuffle(&mut turns);
        }
        let last_turn: HashMap<usize, usize> = turns.iter().copied().zip(0..).collect();
        for (turn, &place) in turns.iter().enumerate() {
            calls[place] =
                self.deliver(std::mem::take(&mut calls[place]), last_turn[&place] == turn).await?;
        }
        let settlements = self.in_flight.take_all_settlements();
        if self.executor.served.iter().any(Served::is_reaction) {
            self.store.admin.discard_reacted_to(self.worker, &Vec::from_iter(&settlements)).await?;
        }
        self.store.queue.settle(self.worker, &settlements).await?;
        Ok(found_any)
    }

    /// The jobs of each call. A key gives one call at most, so calls can be made in any order.
    async fn claim(&mut self) -> store::Result<Vec<Vec<Job>>> {
        self.generation += 1;
        let (worker, generation, served) = (self.worker, self.generation, &self.executor.served);
        let requests = served.iter().map(|served| {
            let (id, handler) = (served.subscription.id, &served.subscription.handler);
            let request =
                Request::new(id, JOBS_PER_ROUND, handler.batch_size().min(MAX_CHUNK_JOBS));
            let filling = Filling { call: generation, room: handler.batch_size() };
            Request { batch: handler.batch.map(|_| filling), ..request }
        });
        let claim = Claim { worker, generation, requests: requests.collect() };
        let (grants, _) = self.store.queue.claim(&claim, Detail::Raw).await?;
        let mut calls = Vec::new();
        for (handler, grant) in grants.into_iter().enumerate() {
            let rows: Vec<i64> =
                grant.chunks.iter().flat_map(|chunk| &chunk.events).copied().collect();
            let payloads = self.store.queue.load(&rows, usize::MAX, Detail::Raw).await?;
            let transactional = served[handler].subscription.handler.transactional;
            let origin =
                Origin { handler, transactional, worker, generation, policy: grant.policy };
            calls.extend(
                grant
                    .chunks
                    .into_iter()
                    .map(|chunk| self.in_flight.admit(chunk, origin, &payloads)),
            );
        }
        Ok(calls)
    }

    /// Makes a call, and those of its halves if it is a batch that fails. Unless it `counts`, a success
    /// or a batch's failure is forgotten as in a crash, and the jobs are returned to be run again.
    async fn deliver(&mut self, jobs: Vec<Job>, counts: bool) -> store::Result<Vec<Job>> {
        let mut chain = Chain::of([jobs]);
        while let Some(jobs) = chain.pop_call() {
            // Nothing is said to follow, so that no transaction is begun ahead.
            let Some(call) = self.in_flight.call(&jobs, &Chain::default()) else { continue };
            let call = Call { verdict: chain.verdict(), ..call };
            let events: Vec<_> =
                jobs.iter().filter_map(|job| job.payload.event().cloned()).collect();
            let outcome =
                self.executor.execute(&call, &events, &InTask { commits: counts }, &mut None).await;
            if let PerJob::All(Outcome::Interrupted(cause)) = outcome {
                return Err(sqlx::Error::Protocol(cause).into());
            }
            let next_states = call.next_states(outcome, 0.0);
            let is_forgettable = matches!(
                next_states,
                PerJob::All(NextState::Done | NextState::Split | NextState::Regroup(_))
            );
            if !counts && is_forgettable {
                return Ok(jobs);
            }
            self.note_failures(&call, &next_states);
            self.in_flight.close_call(jobs, &next_states.map(with_extra_wait), &mut chain);
        }
        Ok(Vec::new())
    }

    fn note_failures(&mut self, call: &Call, next_states: &PerJob<NextState>) {
        for ((next, _), job) in next_states.counted(call.jobs.len()).zip(&call.jobs) {
            if let NextState::Retry { error, .. } | NextState::Dead { error, .. } = next {
                self.failures.push(FailedAttempt {
                    handler_id: self.executor.served[call.handler].subscription.handler.id.clone(),
                    attempt: job.attempt,
                    error: error.clone(),
                    is_final: matches!(next, NextState::Dead { .. }),
                });
            }
        }
    }
}

fn with_extra_wait(next: &NextState) -> NextState {
    let mut next = next.clone();
    if let NextState::Retry { after, .. } | NextState::Defer { after } = &mut next {
        *after += EXTRA_WAIT;
    }
    next
}

/// With no watchdog beside it, it keeps the timeout itself.
struct InTask {
    commits: bool,
}

impl Supervisor for InTask {
    async fn supervise(
        &self,
        timeout: Duration,
        work: impl Future<Output = PerJob<Outcome>> + Send,
    ) -> PerJob<Outcome> {
        let outcome = tokio::time::timeout(timeout, work).await;
        outcome.unwrap_or_else(|_| PerJob::All(Outcome::timed_out(timeout)))
    }

    fn may_commit(&self) -> bool {
        self.commits
    }

    /// A test is told of a lost connection at once.
    async fn has_database_been_well(&self, _: Instant) -> bool {
        false
    }
}
