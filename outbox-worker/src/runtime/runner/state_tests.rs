//! Seeded walks through a job's states, on a real store, beside a model that knows nothing of runs.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use outbox_core::__private::{AnyPool, EventType, Handler, HandlerName};
use sqlx::{AssertSqlSafe, Executor};

use super::fate::Fate;
use super::ledger::{Ledger, Run, RunKey};
use crate::store::*;

const ATTEMPTS: i64 = 3;
const KEYS: i64 = 4;

static HANDLER: Handler = Handler {
    name: HandlerName::Given("walk"),
    function: "walk",
    aliases: &[],
    event_types: &[EventType { name: "step", version: 1 }],
    schedule: None,
    queue: "default",
    attempts: ATTEMPTS as u32,
    backoff: Duration::ZERO,
    timeout: Duration::from_secs(1),
    ordered: true,
    concurrency: None,
    rate: None,
    batch: None,
    needs: &[],
    location: "here",
    call: |_| Err("never called".into()),
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Model {
    Waiting { attempts: i64 },
    Held { attempts: i64, by: WorkerId },
    Dead,
}

struct Holder {
    id: WorkerId,
    ledger: Ledger,
    /// Each run's open places, in order.
    open: BTreeMap<RunKey, Vec<usize>>,
}

struct Walk {
    random: Rng,
    pool: AnyPool,
    store: Store,
    enrolment: Enrolment,
    /// Every job that is not done, by event.
    jobs: BTreeMap<i64, Model>,
    published: i64,
    counter: i64,
}

/// Every other event has a key.
fn key(event: i64) -> Option<i64> {
    (event % 2 == 0).then_some(event / 2 % KEYS)
}

impl Walk {
    async fn execute(&self, sql: String) {
        match &self.pool {
            AnyPool::Postgres(pool) => pool.execute(AssertSqlSafe(sql)).await.map(drop),
            AnyPool::Sqlite(pool) => pool.execute(AssertSqlSafe(sql)).await.map(drop),
        }
        .unwrap();
    }

    async fn enrol(&mut self) -> Holder {
        self.counter += 1;
        self.store.enrol(self.counter, &self.enrolment).await.unwrap();
        Holder { id: self.counter, ledger: Ledger::default(), open: BTreeMap::new() }
    }

    async fn publish(&mut self) {
        let count = if self.random.u8(..8) == 0 { 450 } else { self.random.i64(1..30) };
        let events = self.published + 1..=self.published + count;
        self.published += count;
        self.jobs.extend(events.clone().map(|event| (event, Model::Waiting { attempts: 0 })));
        let row = |event| {
            format!("('step', '0', {})", key(event).map_or("NULL".into(), |key| format!("'{key}'")))
        };
        let rows = events.map(row).collect::<Vec<_>>().join(",");
        self.execute(format!(
            "INSERT INTO outbox_events (event_type, payload, ordering_key) VALUES {rows}"
        ))
        .await;
        assert_eq!(self.store.relay().await.unwrap().events as i64, count);
    }

    async fn claim(&mut self, holder: &mut Holder, suspect: Option<i64>) -> usize {
        self.counter += 1;
        let mut size = || [1, 2, 7, 60, 200][self.random.usize(..5)];
        let (want, piece, chain) = (if suspect.is_some() { 1 } else { size() * 3 }, size(), size());
        let subscription = self.enrolment.handlers[0].0.id;
        let request =
            Request { subscription, want, piece, chain, batch: false, offers: None, suspect };
        let claim = Claim { worker: holder.id, generation: self.counter, requests: vec![request] };
        self.store.survey(&[subscription]).await.unwrap();
        let grant = self.store.claim(&claim).await.unwrap().pop().unwrap();

        let taken = grant.runs.iter().map(|run| run.events.len()).sum();
        assert!(taken <= want);
        for run in grant.runs {
            if run.keyed {
                let of_key =
                    self.jobs.keys().copied().filter(|&event| key(event) == key(run.events[0]));
                assert_eq!(
                    run.events,
                    of_key.take(run.events.len()).collect::<Vec<_>>(),
                    "out of order"
                );
            }
            for &event in &run.events {
                let held = Model::Held { attempts: run.attempts, by: holder.id };
                assert_eq!(
                    self.jobs.insert(event, held),
                    Some(Model::Waiting { attempts: run.attempts })
                );
            }
            let places = (0..run.events.len()).collect();
            holder.open.insert(
                holder.ledger.add(Run::new(run, 0, claim.generation, grant.policy)),
                places,
            );
        }
        taken
    }

    /// Ends some of the holder's jobs. The model follows only if they are still its own.
    async fn work(&mut self, holder: &mut Holder, is_calm: bool) {
        for (&run, places) in &mut holder.open {
            let claimed = &holder.ledger.get(run).unwrap().claimed;
            let (events, keyed, attempts) =
                (claimed.events.clone(), claimed.keyed, claimed.attempts);
            if !keyed {
                self.random.shuffle(places);
            }
            let (mut halted, mut left) =
                (false, if is_calm { places.len() } else { self.random.usize(..=places.len()) });
            while !places.is_empty() && (left > 0 || halted) {
                left = left.saturating_sub(1);
                let (error, after) = (String::new(), Duration::ZERO);
                let (fate, model) = match self.random.u8(..if attempts > 0 { 4 } else { 60 }) {
                    _ if halted => (Fate::Return, Some(Model::Waiting { attempts })),
                    _ if is_calm => (Fate::Done, None),
                    0 => (Fate::Return, Some(Model::Waiting { attempts })),
                    1 => (Fate::Postpone { after, error }, Some(Model::Waiting { attempts })),
                    3 if attempts == 0 => {
                        (Fate::Defer { after }, Some(Model::Waiting { attempts }))
                    }
                    2 if attempts + 1 == ATTEMPTS => {
                        (Fate::Dead { error, excusable: false }, Some(Model::Dead))
                    }
                    2 => (
                        Fate::Retry { after, error },
                        Some(Model::Waiting { attempts: attempts + 1 }),
                    ),
                    _ => (Fate::Done, None),
                };
                halted = keyed && model.is_some();
                let place = places.remove(0);
                holder.ledger.resolve(run, place, &fate);
                if self.jobs.get(&events[place]) == Some(&Model::Held { attempts, by: holder.id }) {
                    match model {
                        Some(model) => self.jobs.insert(events[place], model),
                        None => self.jobs.remove(&events[place]),
                    };
                }
            }
        }
        let (_, settlements) = holder.ledger.take_news();
        // Twice, as when the first answer is lost.
        for _ in 0..self.random.u8(1..=2) {
            self.store.settle(holder.id, &settlements).await.unwrap();
        }
        holder.open.retain(|_, places| !places.is_empty());
    }

    async fn crash(&mut self, holder: &Holder) {
        self.execute(format!("DELETE FROM outbox_workers WHERE id = {}", holder.id)).await;
        assert!(self.store.recover_orphans().await.unwrap().is_empty());
        for model in self.jobs.values_mut() {
            if let Model::Held { attempts, by } = *model
                && by == holder.id
            {
                *model = Model::Waiting { attempts };
            }
        }
    }

    async fn revive(&mut self) {
        let dead = self.jobs.values_mut().filter(|model| **model == Model::Dead);
        let count = dead.map(|model| *model = Model::Waiting { attempts: 0 }).count();
        assert_eq!(
            admin::AdminStore::new(self.store.clone())
                .apply_to_matching_jobs(
                    admin::DeadAction::Retry,
                    &admin::DeadJobFilter::default(),
                    false,
                    drop
                )
                .await
                .unwrap(),
            count as u64
        );
    }

    async fn check_counts(&self) {
        let store = admin::AdminStore::new(self.store.clone());
        let status = store.status(admin::Precision::Quick).await.unwrap();
        let dead = self.jobs.values().filter(|&&model| model == Model::Dead).count() as u64;
        assert_eq!(
            (status.jobs().open(), status.jobs().dead()),
            (self.jobs.len() as u64 - dead, dead)
        );
    }
}

/// A failover undoes the settlement of a run's first job, and the rest of the run then succeeds.
/// The answer to the next claim is lost too.
async fn survive_lost_writes(walk: &mut Walk, holder: &mut Holder) {
    walk.execute(
        "INSERT INTO outbox_events (event_type, payload) VALUES ('step', '0'), ('step', '0')"
            .into(),
    )
    .await;
    walk.store.relay().await.unwrap();
    walk.execute("UPDATE outbox_jobs SET due_at = due_at - 60000".into()).await;
    let subscription = walk.enrolment.handlers[0].0.id;
    walk.store.survey(&[subscription]).await.unwrap();
    let request = Request {
        subscription,
        want: 2,
        piece: 2,
        chain: 2,
        batch: false,
        offers: None,
        suspect: None,
    };
    let claim = Claim { worker: holder.id, generation: 0, requests: vec![request] };
    let mut grant = walk.store.claim(&claim).await.unwrap().remove(0);
    let run = holder.ledger.add(Run::new(grant.runs.remove(0), 0, 0, grant.policy));

    holder.ledger.resolve(run, 0, &Fate::Retry { after: Duration::ZERO, error: String::new() });
    drop(holder.ledger.take_news());
    holder.ledger.resolve(run, 1, &Fate::Done);
    walk.store.settle(holder.id, &holder.ledger.take_news().1).await.unwrap();

    let again = walk.store.claim(&Claim { generation: 1, ..claim }).await.unwrap().remove(0);
    assert_eq!(again.runs.iter().map(|run| run.events.len()).sum::<usize>(), 2);

    let release = async |through| walk.store.release_unheld(holder.id, through, &[]).await.unwrap();
    assert_eq!(release(0).await, 0, "that claim may still be under way");
    assert_eq!(release(1).await, 1);
}

async fn walk(pool: AnyPool, seed: u64) {
    println!("seed {seed}");
    pool.migrate().await.unwrap();
    let store = Store::patient(&pool);
    let Ok(mut subscriptions) = store.record("walk", &[&HANDLER]).await.unwrap() else {
        panic!("a clash")
    };
    let enrolment = Enrolment {
        service: "walk".into(),
        relays: true,
        uses_redis: false,
        handlers: vec![(subscriptions.remove(0), true)],
    };
    let random = Rng::with_seed(seed);
    let mut walk =
        Walk { random, pool, store, enrolment, jobs: BTreeMap::new(), published: 0, counter: 0 };
    let mut holders = [walk.enrol().await, walk.enrol().await];
    let mut evicted = Vec::new();

    for _ in 0..120 {
        let holder = &mut holders[walk.random.usize(..2)];
        match walk.random.u8(..20) {
            0..3 => walk.publish().await,
            3..9 => _ = walk.claim(holder, None).await,
            9 => _ = walk.claim(holder, Some(i64::MAX)).await,
            10..17 => walk.work(holder, false).await,
            17 if evicted.len() < 5 => {
                walk.crash(holder).await;
                evicted.push(std::mem::replace(holder, walk.enrol().await));
            }
            18 => walk.revive().await,
            _ => {
                for late in &mut evicted {
                    walk.work(late, false).await;
                }
            }
        }
        walk.check_counts().await;
    }

    walk.work(&mut holders[1], true).await;
    walk.revive().await;
    let holder = &mut holders[0];
    loop {
        walk.work(holder, true).await;
        if walk.claim(holder, None).await + walk.claim(holder, Some(i64::MAX)).await == 0 {
            break;
        }
    }
    assert_eq!(walk.jobs, BTreeMap::new(), "these jobs were stranded");
    walk.check_counts().await;
    survive_lost_writes(&mut walk, holder).await;
}

#[tokio::test]
async fn on_sqlite_every_job_is_in_one_state_and_keeps_its_order() {
    for seed in 0..4 {
        walk(AnyPool::Sqlite(sqlx::SqlitePool::connect("sqlite::memory:").await.unwrap()), seed)
            .await;
    }
}

#[tokio::test]
#[ignore = "needs TEST_DATABASE_URL; scripts/test runs it"]
async fn on_postgres_every_job_is_in_one_state_and_keeps_its_order() {
    let server: sqlx::postgres::PgConnectOptions =
        std::env::var("TEST_DATABASE_URL").unwrap().parse().unwrap();
    for seed in 0..4 {
        let schema = format!("walk_{}", fastrand::u64(..));
        let pool = sqlx::PgPool::connect_with(server.clone().options([("search_path", &schema)]))
            .await
            .unwrap();
        pool.execute(AssertSqlSafe(format!("CREATE SCHEMA {schema}"))).await.unwrap();
        walk(AnyPool::Postgres(pool.clone()), seed).await;
        pool.execute(AssertSqlSafe(format!("DROP SCHEMA {schema} CASCADE"))).await.unwrap();
    }
}
