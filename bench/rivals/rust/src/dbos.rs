//! Times the `dbos` crate on a backlog of three-step workflows.
//!
//! The crate has no transactional step, so each step commits its row through a pool and is
//! checkpointed afterwards. A crash between the two would insert the row again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use dbos::{Client, ClientConfig, Config, DBOS, QueueConflict, QueueOptions};
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgPoolOptions;
use sqlx::{Connection, Executor, PgConnection, PgPool};
use tokio::sync::Semaphore;
use tokio::time::sleep;

// The best of a few runs of 3,000 instances on two busy cores, among 1 or 8 queues, a concurrency
// of 200 or no limit, and pools of 10 to 60. A queue starts its workflows one at a time, so several
// queues are faster than one. A limit is slow because polling starts at 1 s and only gradually
// nears POLL_MS; without one, the first poll claims the whole backlog.
const QUEUES: u32 = 8;
const CONCURRENCY: Option<i32> = None;
const POLL_MS: u64 = 20;
const SYSTEM_POOL_SIZE: u32 = 20;
const STEP_POOL_SIZE: u32 = 20;

const NAME: &str = "process";
const STEPS: [&str; 3] = ["ledger", "email", "analytics"];

#[derive(Serialize, Deserialize)]
struct Payload {
    n: i32,
    note: String,
}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
struct InsertFailed(String);

/// Enqueues a backlog, then times the worker from its start until all of it is recorded as done.
pub async fn measure(url: &str, events: i32) -> Result<Duration> {
    let mut observer = PgConnection::connect(url).await?;
    // No unique key, so that a step that commits twice shows as a row too many.
    observer.execute("CREATE TABLE steps (instance int NOT NULL, step int NOT NULL)").await?;

    let pool = PgPoolOptions::new()
        .max_connections(STEP_POOL_SIZE)
        .test_before_acquire(false)
        .connect_lazy(url)?;
    let returned = Arc::new(Semaphore::new(0));
    let worker = DBOS::new(Config {
        app_version: Some("1".to_owned()),
        max_connections: SYSTEM_POOL_SIZE,
        ..Config::new(NAME, url)
    });
    worker.register_workflow(NAME, {
        let returned = Arc::clone(&returned);
        move |payload| {
            let (pool, returned) = (pool.clone(), Arc::clone(&returned));
            async move {
                let outcome = take_steps(&pool, payload).await;
                returned.add_permits(1);
                outcome
            }
        }
    })?;

    // The first launch creates the schema, which must stay out of the timed part.
    worker.launch().await?;
    worker.shutdown().await;
    observer.execute("CHECKPOINT").await?;
    enqueue(url, events).await?;
    observer.execute("VACUUM ANALYZE").await?;

    let started = Instant::now();
    worker.launch().await?;
    // Postgres is asked only at the end, so that asking does not slow the worker.
    returned.acquire_many(events.try_into()?).await?.forget();
    let elapsed = all_recorded(&mut observer).await? - started;
    worker.shutdown().await;

    check(&mut observer, events).await?;
    Ok(elapsed)
}

async fn take_steps(pool: &PgPool, Payload { n, .. }: Payload) -> dbos::Result<(), InsertFailed> {
    for (step, name) in (0_i32..).zip(STEPS) {
        dbos::step(name, || async move {
            let insert = sqlx::query("INSERT INTO steps (instance, step) VALUES ($1, $2)");
            match insert.bind(n).bind(step).execute(pool).await {
                Ok(_) => Ok(()),
                Err(error) => Err(dbos::Error::Application(InsertFailed(error.to_string()))),
            }
        })
        .await?;
    }
    Ok(())
}

async fn enqueue(url: &str, events: i32) -> Result<()> {
    let config = ClientConfig { app_name: Some(NAME.to_owned()), ..ClientConfig::new(url) };
    let client = Client::connect(config).await?;
    let queues: Vec<String> = (0..QUEUES).map(|n| format!("{NAME}-{n}")).collect();
    for queue in &queues {
        let options = QueueOptions {
            worker_concurrency: CONCURRENCY,
            polling_interval: Duration::from_millis(POLL_MS),
            ..QueueOptions::default()
        };
        client.register_queue(queue, options, QueueConflict::AlwaysUpdate).await?;
    }
    let note = &"Card payment settled; receipt to follow. ".repeat(5)[..180];
    for (n, queue) in (0..events).zip(queues.iter().cycle()) {
        let payload = Payload { n, note: note.to_owned() };
        client.enqueue::<_, (), InsertFailed>(NAME, queue, payload).await?;
    }
    client.close().await;
    Ok(())
}

/// Waits until no instance is unfinished, and returns when that was.
async fn all_recorded(observer: &mut PgConnection) -> Result<Instant> {
    let sql = "SELECT count(*) FROM dbos.workflow_status WHERE status IN ('ENQUEUED', 'PENDING')";
    loop {
        // Read the clock first: the time that the count takes is not the rival's.
        let asked = Instant::now();
        if sqlx::query_scalar::<_, i64>(sql).fetch_one(&mut *observer).await? == 0 {
            return Ok(asked);
        }
        sleep(Duration::from_millis(5)).await;
    }
}

async fn check(observer: &mut PgConnection, events: i32) -> Result<()> {
    let (succeeded, error): (i64, Option<String>) = sqlx::query_as(
        "SELECT count(*) FILTER (WHERE status = 'SUCCESS'), min(error) FROM dbos.workflow_status",
    )
    .fetch_one(&mut *observer)
    .await?;
    ensure!(succeeded == i64::from(events), "{succeeded} of {events} succeeded: {error:?}");

    let (rows, complete): (i64, i64) = sqlx::query_as(
        "SELECT (SELECT count(*) FROM steps), count(*)
         FROM (SELECT FROM steps GROUP BY instance HAVING count(DISTINCT step) = 3) complete",
    )
    .fetch_one(observer)
    .await?;
    ensure!(complete == i64::from(events), "{complete} of {events} instances have every step");
    ensure!(rows == 3 * complete, "{rows} rows for {events} instances");
    Ok(())
}
