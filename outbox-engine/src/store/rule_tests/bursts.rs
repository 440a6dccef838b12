//! Holds both databases to `queue::debounce`, with a relay that comes at random times.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use outbox_core::engine_api::AnyPool;
use serde::Deserialize;
use sqlx::{AssertSqlSafe, Executor};

use crate::queue::debounce::{Arrival, Burst, arrive};
use crate::queue::selector::Selector;
use crate::queue::subscription::{HandlerSpec, Takes};
use crate::store::test_support::TestSupport;
use crate::store::{Store, sql};

const STEPS: usize = 400;
const TYPES: [&str; 2] = ["one", "other"];
/// The clock moves by whole hours and spans end on the half hour, so the test's own time decides nothing.
const HOUR: i64 = 3_600_000;

/// What the rule says of the events so far. They all have one ordering key.
#[derive(Default)]
struct Model {
    now: i64,
    published: i64,
    bursts: HashMap<String, Burst>,
    /// When each event that is not superseded is due.
    due: BTreeMap<i64, i64>,
}

impl Model {
    /// Publishes a random event, and returns its values for the INSERT.
    fn publish(&mut self, random: &mut Rng) -> String {
        self.published += 1;
        let (event, event_type) = (self.published, TYPES[random.usize(..2)]);
        if random.u8(..5) == 0 {
            self.due.insert(event, self.now);
            return format!("('{event_type}', NULL, NULL, NULL, NULL, 'key', '0')");
        }
        let tenant = ["NULL", "''", "'acme'"][random.usize(..3)];
        let key = format!("'{event_type}', {tenant}, '{}'", random.u8(..4) / 3);
        let quiet = random.i64(0..5) * HOUR + HOUR / 2;
        let at_most = random.bool().then(|| quiet + random.i64(0..3) * HOUR);

        let scope = key.replace("NULL", "''");
        let arrival = Arrival { event, committed_at: self.now, quiet, at_most };
        let (burst, superseded) = arrive(self.bursts.get(&scope).copied(), arrival);
        self.bursts.insert(scope, burst);
        self.due.retain(|event, _| Some(*event) != superseded);
        self.due.insert(event, burst.due_at);
        let at_most = at_most.map_or("NULL".into(), |limit| limit.to_string());
        format!("({key}, {quiet}, {at_most}, 'key', '0')")
    }

    fn status(&self, event: i64) -> &'static str {
        match self.due.get(&event) {
            None => "superseded",
            Some(&due) if due > self.now => "pending",
            Some(_) => "dispatched",
        }
    }
}

async fn walk(pool: AnyPool) {
    pool.migrate().await.unwrap();
    let store = Store::patient(&pool);
    let takes = TYPES.map(|name| Takes { selector: Selector::new(name), version: 1 });
    let spec = HandlerSpec { ordered: true, ..HandlerSpec::new("walk".into(), takes.into()) };
    assert!(store.registry.record("walk", &[Arc::new(spec)], &[]).await.unwrap().is_ok());

    let (mut random, mut model) = (Rng::with_seed(0), Model::default());
    for _ in 0..STEPS {
        match random.u8(..10) {
            0..5 => {
                let rows: Vec<_> =
                    (0..random.u8(1..4)).map(|_| model.publish(&mut random)).collect();
                let insert = AssertSqlSafe(format!(
                    "INSERT INTO outbox_events (event_type, tenant, debounce_key, debounce_ms,
                                                debounce_max_ms, ordering_key, payload) VALUES {}",
                    rows.join(", ")
                ));
                match &pool {
                    AnyPool::Postgres(pool) => pool.execute(insert).await.map(drop),
                    AnyPool::Sqlite(pool) => pool.execute(insert).await.map(drop),
                }
                .unwrap();
            }
            5..9 => advance(&store, &mut model, 1).await,
            _ => relay_and_compare(&store, &model).await,
        }
    }
    advance(&store, &mut model, 10).await;
    relay_and_compare(&store, &model).await;
    assert!(model.due.len() + 50 < model.published as usize, "few events were superseded");
}

async fn advance(store: &Store, model: &mut Model, hours: u32) {
    model.now += i64::from(hours) * HOUR;
    TestSupport::of(store).bring_forward(Duration::from_secs(3600) * hours).await.unwrap();
}

async fn relay_and_compare(store: &Store, model: &Model) {
    #[derive(Deserialize)]
    struct Chunk {
        #[serde(deserialize_with = "sql::json")]
        events: Vec<i64>,
    }
    while store.queue.relay(&[]).await.unwrap().more {}
    let statuses: Vec<String> =
        store.sql.column("SELECT status FROM outbox_events ORDER BY id", &[]).await.unwrap();
    assert_eq!(statuses, Vec::from_iter((1..=model.published).map(|event| model.status(event))));

    let chunks = "SELECT {json:events} AS events FROM outbox_jobs ORDER BY id";
    let chunks: Vec<Chunk> = store.sql.read(chunks, &[]).await.unwrap();
    let order: Vec<i64> =
        chunks.iter().flat_map(|chunk| &chunk.events).map(|event| model.due[event]).collect();
    assert_eq!(order.len(), statuses.iter().filter(|status| *status == "dispatched").count());
    assert!(order.is_sorted(), "the key's jobs are not in the order of their times: {order:?}");
}

#[tokio::test]
async fn on_sqlite_every_burst_follows_the_rule() {
    walk(AnyPool::Sqlite(sqlx::SqlitePool::connect("sqlite::memory:").await.unwrap())).await;
}

#[tokio::test]
#[ignore = "needs TEST_DATABASE_URL; scripts/test runs it"]
async fn on_postgres_every_burst_follows_the_rule() {
    let server: sqlx::postgres::PgConnectOptions =
        std::env::var("TEST_DATABASE_URL").unwrap().parse().unwrap();
    let schema = format!("bursts_{}", fastrand::u64(..));
    let pool =
        sqlx::PgPool::connect_with(server.options([("search_path", &schema)])).await.unwrap();
    pool.execute(AssertSqlSafe(format!("CREATE SCHEMA {schema}"))).await.unwrap();
    walk(AnyPool::Postgres(pool.clone())).await;
    pool.execute(AssertSqlSafe(format!("DROP SCHEMA {schema} CASCADE"))).await.unwrap();
}
