//! Random steps on a real store. Each is checked against the rules, the transitions and the model.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use outbox_core::engine_api::AnyPool;
use sqlx::{AssertSqlSafe, Executor};

use super::model::{ATTEMPTS, Expected, Model, key, line, random_ending};
use super::snapshot::Snapshot;
use crate::queue::chunk::WorkerId;
use crate::queue::claim::{Claim, Filling, Grant, Request, Reserved};
use crate::queue::demand::Demand;
use crate::queue::fan_out::{DueEvent, Route, Routes};
use crate::queue::limits::Limits;
use crate::queue::outcome::{NextState, PerJob};
use crate::queue::selector::Selector;
use crate::queue::settle::Settlement;
use crate::queue::state::Transition;
use crate::queue::subscription::{HandlerSpec, Takes};
use crate::scheduler::call::Job;
use crate::scheduler::chain::Chain;
use crate::scheduler::held_chunk::Origin;
use crate::scheduler::in_flight::InFlight;
use crate::store::Store;
use crate::store::admin::{DeadAction, DeadJobFilter, Precision};
use crate::store::leases::Registration;
use crate::store::roles::Detail;

const STEPS: usize = 120;

struct Worker {
    id: WorkerId,
    in_flight: InFlight,
    /// The open jobs of each chunk, in order.
    open: Vec<Vec<Job>>,
}

pub(super) struct Walk {
    random: Rng,
    pool: AnyPool,
    store: Store,
    registration: Registration,
    subscription: i64,
    /// Every other walk is of a program with neither tenants nor priorities.
    has_tenants: bool,
    limits: Limits,
    model: Model,
    stored: Snapshot,
    published: i64,
    /// Gives workers their ids, and claims their generations.
    counter: i64,
}

impl Walk {
    pub async fn new(pool: AnyPool, seed: u64) -> Self {
        println!("seed {seed}");
        pool.migrate().await.unwrap();
        let store = Store::patient(&pool);
        let takes = vec![Takes { selector: Selector::new("step"), version: 1 }];
        let spec = HandlerSpec::new("walk".into(), takes);
        let spec = Arc::new(HandlerSpec { attempts: ATTEMPTS as u32, ordered: true, ..spec });
        let Ok(mut recorded) = store.registry.record("walk", &[spec], &[]).await.unwrap() else {
            panic!("the handler was refused")
        };
        Self {
            random: Rng::with_seed(seed),
            subscription: recorded[0].id,
            registration: Registration {
                service: "walk".into(),
                relays: true,
                uses_redis: false,
                subscriptions: vec![(recorded.remove(0), true)],
            },
            has_tenants: seed % 2 == 1,
            limits: Limits::default(),
            model: Model::default(),
            stored: Snapshot::read(&store).await,
            published: 0,
            counter: 0,
            pool,
            store,
        }
    }

    pub async fn run(mut self) {
        let mut workers = [self.register().await, self.register().await];
        let mut evicted = Vec::new();
        for _ in 0..STEPS {
            let worker = &mut workers[self.random.usize(..2)];
            match self.random.u8(..21) {
                0..3 => self.publish().await,
                3..9 => _ = self.claim(worker, None).await,
                9 => _ = self.claim(worker, Some(i64::MAX)).await,
                10..17 => self.work(worker, false).await,
                17 if evicted.len() < 5 => {
                    self.crash(worker).await;
                    evicted.push(std::mem::replace(worker, self.register().await));
                }
                18 => self.revive().await,
                19 => self.change_limits().await,
                _ => {
                    for late in &mut evicted {
                        self.work(late, false).await;
                    }
                }
            }
            self.check_counts().await;
        }

        self.set_limits(Limits::default()).await;
        self.work(&mut workers[1], true).await;
        self.revive().await;
        let worker = &mut workers[0];
        loop {
            self.work(worker, true).await;
            if self.claim(worker, None).await + self.claim(worker, Some(i64::MAX)).await == 0 {
                break;
            }
        }
        assert_eq!(self.model.counts(), (0, 0), "jobs were stranded: {:?}", self.model);
        self.check_counts().await;
        self.survive_lost_writes(worker).await;
    }

    async fn execute(&self, sql: String) {
        match &self.pool {
            AnyPool::Postgres(pool) => pool.execute(AssertSqlSafe(sql)).await.map(drop),
            AnyPool::Sqlite(pool) => pool.execute(AssertSqlSafe(sql)).await.map(drop),
        }
        .unwrap();
    }

    /// Reads the store after a step, and gives what it held before.
    async fn observe(&mut self, transitions: &[Transition]) -> Snapshot {
        let before = std::mem::replace(&mut self.stored, Snapshot::read(&self.store).await);
        self.stored.assert_reached(&before, transitions);
        self.stored.assert_has_turns();
        before
    }

    async fn register(&mut self) -> Worker {
        self.counter += 1;
        self.store.leases.register(self.counter, &self.registration).await.unwrap();
        Worker { id: self.counter, in_flight: InFlight::default(), open: Vec::new() }
    }

    async fn change_limits(&mut self) {
        let (random, has_tenants) = (&mut self.random, self.has_tenants);
        let limits = Limits {
            concurrency: random.bool().then(|| random.i64(1..40)),
            tenant_concurrency: (has_tenants && random.bool()).then(|| random.i64(1..6)),
            // One start an hour, so that how long the test takes makes no difference.
            tenant_rate_step_ns: (has_tenants && random.u8(..4) == 0).then_some(3_600_000_000_000),
            has_paused_tenants: has_tenants && random.bool(),
            ..Limits::default()
        };
        self.set_limits(limits).await;
    }

    async fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
        let [all, each, step] =
            [limits.concurrency, limits.tenant_concurrency, limits.tenant_rate_step_ns]
                .map(|limit| limit.map_or("NULL".into(), |limit| limit.to_string()));
        self.execute(format!(
            "UPDATE outbox_subscriptions
             SET concurrency = {all}, tenant_concurrency = {each}, tenant_rate_step_ns = {step};
             DELETE FROM outbox_paused_tenants;
             INSERT INTO outbox_paused_tenants SELECT 'b', 0 WHERE {}",
            limits.has_paused_tenants
        ))
        .await;
    }

    async fn publish(&mut self) {
        // Now and then, more than fit in one chunk.
        let count = if self.random.u8(..8) == 0 { 450 } else { self.random.i64(1..30) };
        let line = |id| if self.has_tenants { line(id) } else { ("", 0) };
        let due = |id| DueEvent {
            id,
            event_type: "step".into(),
            ordering_key: key(id),
            tenant: line(id).0.into(),
            priority: line(id).1,
            allow_unhandled: false,
        };
        let events: Vec<_> = (self.published + 1..=self.published + count).map(due).collect();
        self.published += count;
        self.model
            .0
            .extend(events.iter().map(|event| (event.id, Expected::Waiting { attempts: 0 })));
        let row = |DueEvent { ordering_key, tenant, priority, .. }: &DueEvent| {
            let key = ordering_key.as_deref().unwrap_or_default();
            format!("('step', '0', nullif('{key}', ''), nullif('{tenant}', ''), {priority})")
        };
        let rows = events.iter().map(row).collect::<Vec<_>>().join(",");
        let insert = "INSERT INTO outbox_events (event_type, payload, ordering_key, tenant, priority) VALUES";
        self.execute(format!("{insert} {rows}")).await;
        assert_eq!(self.store.queue.relay(&[]).await.unwrap().events, events.len());

        let (selector, subscription) = (Selector::new("step"), self.subscription);
        let routes = vec![Route { selector, subscription, ordered: true }];
        let routes = Routes { routes, reserved_prefixes: Vec::new() };
        let before = self.observe(&[Transition::Create]).await;
        self.stored.assert_same(&before.after_relay(&events, &routes));
    }

    /// Returns how many jobs it got.
    async fn claim(&mut self, worker: &mut Worker, max_crashes: Option<i64>) -> usize {
        self.counter += 1;
        let mut size = || [1, 2, 7, 60, 200][self.random.usize(..5)];
        let jobs = if max_crashes.is_some() { 1 } else { size() * 3 };
        let request = Request::new(self.subscription, jobs, size());
        let batch = (size() <= 2).then(|| Filling { call: size() as i64 % 2, room: size() });
        let reserved = Reserved { low: size() % 7, normal: size() % 2 };
        let request = Request { max_keyed_chunk: size(), max_crashes, batch, reserved, ..request };
        let passed_over =
            (self.limits.concurrency.is_some() && size() == 1).then(|| vec!["a".to_owned()]);
        let request = Request { passed_over, ..request };
        let now = self.make_turns_due().await;
        let claim = Claim { worker: worker.id, generation: self.counter, requests: vec![request] };
        let grant = self.send(&claim).await;

        let before = self.observe(&[Transition::Claim]).await;
        let demand =
            Demand { claim: &claim, request: &claim.requests[0], limits: self.limits, now };
        let expected = before.after_claim(demand, &["b"][..self.limits.has_paused_tenants.into()]);
        self.stored.assert_same(&expected);
        self.stored.assert_same_turns(&expected);
        let taken = grant.chunks.iter().map(|chunk| chunk.events.len()).sum();
        assert!(taken <= jobs);
        grant.chunks.iter().for_each(|chunk| self.model.claim(chunk, worker.id));
        self.admit(worker, &claim, grant).await;
        taken
    }

    /// Takes the clock out of which turns are due, and returns the database's time.
    async fn make_turns_due(&mut self) -> i64 {
        let now: i64 = self.store.sql.scalar("SELECT {now} AS now", &[]).await.unwrap();
        self.execute(format!("UPDATE outbox_turns SET due_at = {now} WHERE due_at > {now}")).await;
        self.stored = Snapshot::read(&self.store).await;
        now
    }

    async fn send(&self, claim: &Claim) -> Grant {
        // This moves the start of the store's scans back to the head of the queue.
        self.store.queue.first_due(&[self.subscription]).await.unwrap();
        self.store.queue.claim(claim, Detail::Typed).await.unwrap().0.remove(0)
    }

    async fn admit(&self, worker: &mut Worker, claim: &Claim, grant: Grant) {
        let events: Vec<_> = grant.chunks.iter().flat_map(|chunk| chunk.events.clone()).collect();
        let payloads = self.store.queue.load(&events, 0, Detail::Typed).await.unwrap();
        let (generation, policy) = (claim.generation, grant.policy);
        let origin =
            Origin { handler: 0, transactional: false, worker: worker.id, generation, policy };
        for chunk in grant.chunks {
            worker.open.push(worker.in_flight.admit(chunk, origin, &payloads));
        }
    }

    /// Ends some of the worker's jobs, or with `is_calm` all of them and well.
    async fn work(&mut self, worker: &mut Worker, is_calm: bool) {
        for jobs in &mut worker.open {
            let claimed = &worker.in_flight.get(jobs[0].chunk).unwrap().claimed;
            let (keyed, attempts) = (claimed.keyed, claimed.attempts);
            if !keyed {
                self.random.shuffle(jobs);
            }
            let mut left = if is_calm { jobs.len() } else { self.random.usize(..=jobs.len()) };
            let mut halted = false;
            while !jobs.is_empty() && (left > 0 || halted) {
                left = left.saturating_sub(1);
                let next = match (halted, is_calm) {
                    (true, _) => NextState::Return,
                    (false, true) => NextState::Done,
                    (false, false) => random_ending(&mut self.random, attempts),
                };
                halted = keyed && next != NextState::Done;
                let job = jobs.remove(0);
                self.model.end(job.payload.id().row, worker.id, &next);
                worker.in_flight.close_call(vec![job], &PerJob::All(next), &mut Chain::default());
            }
        }
        worker.open.retain(|jobs| !jobs.is_empty());
        let settlements = worker.in_flight.take_all_settlements();
        // Twice, as when the first answer is lost.
        for _ in 0..self.random.u8(1..=2) {
            self.settle(worker.id, &settlements).await;
        }
    }

    async fn settle(&mut self, worker: WorkerId, settlements: &[Settlement]) {
        self.store.queue.settle(worker, settlements).await.unwrap();
        let before = self.observe(&[Transition::Settle, Transition::Unblock]).await;
        self.stored.assert_same(&before.after_settling(worker, settlements));
    }

    async fn crash(&mut self, worker: &Worker) {
        self.execute(format!("DELETE FROM outbox_workers WHERE id = {}", worker.id)).await;
        assert!(self.store.leases.recover_orphans().await.unwrap().dead.is_empty());
        self.model.crash(worker.id);
        self.observe(&[Transition::Recover]).await;
    }

    async fn revive(&mut self) {
        let all = DeadJobFilter::default();
        let retry = self.store.admin.apply_to_matching_jobs(DeadAction::Retry, &all, false, drop);
        assert_eq!(retry.await.unwrap(), self.model.revive());
        self.observe(&[Transition::Revive, Transition::Unblock]).await;
    }

    async fn check_counts(&self) {
        let status = self.store.admin.status(Precision::Quick).await.unwrap();
        assert_eq!((status.jobs().open(), status.jobs().dead()), self.model.counts());
    }

    /// A failover undoes the settlement of a chunk's first job, and the second then succeeds. The
    /// answer to the next claim is lost too.
    async fn survive_lost_writes(&mut self, worker: &mut Worker) {
        let insert =
            "INSERT INTO outbox_events (event_type, payload) VALUES ('step', '0'), ('step', '0')";
        self.execute(insert.into()).await;
        self.store.queue.relay(&[]).await.unwrap();
        self.execute("UPDATE outbox_jobs SET due_at = due_at - 60000".into()).await;
        let requests = vec![Request::new(self.subscription, 2, 2)];
        let claim = Claim { worker: worker.id, generation: 0, requests };
        self.admit(worker, &claim, self.send(&claim).await).await;
        self.stored = Snapshot::read(&self.store).await;

        let mut jobs = worker.open.remove(0);
        let mut end = |next| {
            let in_flight = &mut worker.in_flight;
            in_flight.close_call(vec![jobs.remove(0)], &PerJob::All(next), &mut Chain::default());
            in_flight.take_all_settlements()
        };
        drop(end(NextState::Retry { after: Duration::ZERO, error: String::new() }));
        self.settle(claim.worker, &end(NextState::Done)).await;

        // Without `send`: the settlement itself must have told the store where to look.
        let claim = Claim { generation: 1, ..claim };
        let again = self.store.queue.claim(&claim, Detail::Typed).await.unwrap().0.remove(0);
        assert_eq!(again.chunks.iter().map(|chunk| chunk.events.len()).sum::<usize>(), 2);

        let leases = &self.store.leases;
        let release =
            async |through| leases.release_unknown(claim.worker, through, &[]).await.unwrap();
        assert_eq!(release(0).await, 0, "that claim may still be under way");
        assert_eq!(release(1).await, 1);
    }
}
