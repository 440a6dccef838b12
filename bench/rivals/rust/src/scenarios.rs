//! What is measured of a job queue.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use sqlx::{Connection, Executor, PgConnection, PgPool};
use tokio::time::{sleep, sleep_until};

use crate::JobQueue;
use crate::workload::{self, HANDLERS};

const SEED_BATCH: usize = 1000;
const PUBLISH_CONNECTIONS: usize = 8;
const PUBLISH_SLICES: usize = 6;
const PUBLISH_SLICE: Duration = Duration::from_millis(500);
const WARM_UP: Duration = Duration::from_secs(1);

pub async fn drain<Q: JobQueue>(pool: &PgPool, queue: &Q, events: usize) -> Result<Value> {
    workload::expect_at_most(events);
    for first in (0..events).step_by(SEED_BATCH) {
        let mut tx = pool.begin().await?;
        queue.publish(&mut tx, first..events.min(first + SEED_BATCH)).await?;
        tx.commit().await?;
    }
    pool.execute("VACUUM ANALYZE").await?;

    let started = Instant::now();
    let finished = queue.work(recorded_as_done::<Q>(pool, events)).await??;
    workload::check_exactly_once(events)?;
    Ok(json!({ "seconds": (finished - started).as_secs_f64() }))
}

pub async fn load<Q: JobQueue>(
    pool: &PgPool,
    queue: &Q,
    rate: usize,
    seconds: usize,
    connections: usize,
) -> Result<Value> {
    let (most, next) = (rate * seconds, &Cell::new(0));
    workload::expect_at_most(most);
    let loading = async {
        let connections = connect(pool, connections).await?;
        sleep(WARM_UP).await;
        let started = Instant::now();
        let publishers = connections.into_iter().map(|mut connection| async move {
            let mut commits = Vec::new();
            while next.get() < most && started.elapsed().as_secs_f64() < seconds as f64 {
                let n = next.replace(next.get() + 1);
                let due = started + Duration::from_secs_f64(n as f64 / rate as f64);
                if due > Instant::now() {
                    sleep_until(due.into()).await;
                }
                commits.push((n, transact(&mut connection, Some((queue, n))).await?));
            }
            anyhow::Ok(commits)
        });
        let mut commits = try_join_all(publishers).await?.concat();
        let achieved = commits.len() as f64 / started.elapsed().as_secs_f64();
        recorded_as_done::<Q>(pool, next.get()).await?;
        commits.retain(|&(_, at)| at >= started + WARM_UP);
        anyhow::Ok((achieved, commits))
    };
    let (achieved, commits) = queue.work(loading).await??;
    workload::check_exactly_once(next.get())?;

    let waits = commits.into_iter().map(|(n, at)| Some(workload::first_run(n)? - at));
    let mut waits = waits.collect::<Option<Vec<_>>>().context("an event did not run")?;
    waits.sort();
    let [p50, p99] = [50, 99]
        .map(|percent| waits[(waits.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1000.0);
    Ok(json!({ "events_per_second": achieved, "p50_ms": p50, "p99_ms": p99 }))
}

pub async fn publish<Q: JobQueue>(pool: &PgPool, queue: &Q) -> Result<Value> {
    let (mut connections, published) = (connect(pool, PUBLISH_CONNECTIONS).await?, &Cell::new(0));
    let mut rate = async |queue: Option<&Q>, length: Duration| {
        let (started, commits) = (Instant::now(), &Cell::new(0));
        let publishers = connections.iter_mut().map(|connection| async move {
            while started.elapsed() < length {
                let event = queue.map(|queue| (queue, published.replace(published.get() + 1)));
                transact(connection, event).await?;
                commits.set(commits.get() + 1);
            }
            anyhow::Ok(())
        });
        try_join_all(publishers).await?;
        anyhow::Ok(f64::from(commits.get()) / started.elapsed().as_secs_f64())
    };

    rate(Some(queue), WARM_UP).await?;
    // Plans made for the empty tables would slow some rivals until autovacuum came by.
    pool.execute("ANALYZE").await?;
    let (mut bare, mut publishing) = (0.0, 0.0);
    for _ in 0..PUBLISH_SLICES {
        bare += rate(None, PUBLISH_SLICE).await?;
        publishing += rate(Some(queue), PUBLISH_SLICE).await?;
    }
    let waiting = backlog::<Q>(pool).await?;
    ensure!(waiting == published.get() * HANDLERS.len(), "{waiting} jobs wait");
    Ok(json!({ "ratio": publishing / bare }))
}

async fn connect(pool: &PgPool, connections: usize) -> Result<Vec<PgConnection>> {
    let options = pool.connect_options();
    Ok(try_join_all((0..connections).map(|_| PgConnection::connect_with(&options))).await?)
}

/// One business transaction. Returns when COMMIT was about to be sent.
async fn transact<Q: JobQueue>(
    connection: &mut PgConnection,
    event: Option<(&Q, usize)>,
) -> Result<Instant> {
    let mut tx = connection.begin().await?;
    tx.execute(sqlx::query("INSERT INTO transactions (amount) VALUES ($1)").bind(1_i64)).await?;
    if let Some((queue, n)) = event {
        queue.publish(&mut tx, n..n + 1).await?;
    }
    let committing = Instant::now();
    tx.commit().await?;
    Ok(committing)
}

async fn backlog<Q: JobQueue>(pool: &PgPool) -> Result<usize> {
    Ok(sqlx::query_scalar::<_, i64>(Q::BACKLOG).fetch_one(pool).await?.try_into()?)
}

async fn recorded_as_done<Q: JobQueue>(pool: &PgPool, events: usize) -> Result<Instant> {
    loop {
        // The time that the count takes is not the rival's.
        let asked = Instant::now();
        if workload::all_ran(events) && backlog::<Q>(pool).await? == 0 {
            return Ok(asked);
        }
        sleep(Duration::from_millis(5)).await;
    }
}
