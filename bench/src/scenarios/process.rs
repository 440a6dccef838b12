//! Processes of three steps: how many finish in a second, and what open instances cost everything else.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use outbox_core::publish_all;
use sqlx::{AssertSqlSafe, Executor, PgPool};
use tokio::time::sleep;

use crate::Options;
use crate::lab::{Lab, Setup, Site};
use crate::probes::exists;
use crate::report::Report;
use crate::worker::{Job, Program, finish};
use crate::workload::{Booked, Created, HANDLERS, Numbered, Queued, seed};

const INSTANCES: usize = 5000;
/// Those that are timed from step to step, one at a time.
const TIMED: usize = 200;
const DRAINED_EVENTS: usize = 200_000;
const RATE: &str = "processes of three steps finished, per second";

async fn site(lab: &Lab, setup: Setup) -> Result<Site> {
    let site = lab.site(setup).await?;
    // No unique key, so that a step that commits twice shows as a row too many.
    let steps = "CREATE TABLE steps (instance int NOT NULL, step int NOT NULL, at timestamptz DEFAULT clock_timestamp())";
    site.pool.execute(steps).await?;
    Ok(site)
}

fn job(site: &Site, events: usize) -> Job {
    Job { program: Program::Processes, ..Job::at(site, events) }
}

async fn start(pool: &PgPool, instances: impl Iterator<Item = usize>) -> Result<()> {
    let events =
        Vec::from_iter(instances.map(|n| Queued { key: n, n, note: Booked::numbered(n).note }));
    let mut tx = pool.begin().await?;
    publish_all(&mut tx, &events).await?;
    Ok(tx.commit().await?)
}

async fn rate(site: &Site) -> Result<f64> {
    start(&site.pool, 0..INSTANCES).await?;
    site.pool.execute("VACUUM ANALYZE").await?;
    let seconds = job(site, INSTANCES).drain(3)?.seconds;
    let counts = "SELECT count(*), count(DISTINCT (instance, step)),
                         3 * (SELECT count(*) FROM outbox_instances WHERE status = 'finished') FROM steps";
    let counts: (i64, i64, i64) = sqlx::query_as(counts).fetch_one(&site.pool).await?;
    ensure!(
        <[i64; 3]>::from(counts) == [3 * i64::try_from(INSTANCES)?; 3],
        "the steps left {counts:?}"
    );
    Ok(INSTANCES as f64 / seconds)
}

/// One connection that commits each insert by itself.
async fn plain_loop(site: &Site) -> Result<f64> {
    let (mut connection, started) = (site.pool.acquire().await?, Instant::now());
    for row in 0..3 * i32::try_from(INSTANCES)? {
        let insert = sqlx::query("INSERT INTO steps (instance, step) VALUES ($1, $2)");
        connection.execute(insert.bind(row / 3).bind(row % 3)).await?;
    }
    Ok(INSTANCES as f64 / started.elapsed().as_secs_f64())
}

/// The median and the 99th percentile, in milliseconds, on a worker that has nothing else to do.
async fn step_to_step(site: &Site) -> Result<Vec<f64>> {
    // A job that is not due keeps the worker from ending.
    let keep = "INSERT INTO outbox_jobs (subscription_id, events, first_event, last_event, due_at, state)
                SELECT id, '{0}', 0, 0, outbox_now() + 600000, 'ready' FROM outbox_subscriptions WHERE process = 'waiting'";
    job(site, 0).drain(0)?;
    site.pool.execute(keep).await?;
    let mut worker = job(site, TIMED).start()?;
    sleep(Duration::from_secs(2)).await;
    for instance in 0..TIMED {
        start(&site.pool, instance..instance + 1).await?;
        while !exists(&site.pool, &format!("steps WHERE instance = {instance} AND step = 2"))
            .await?
        {
            ensure!(worker.try_wait()?.is_none(), "the worker has ended");
            sleep(Duration::from_millis(40)).await;
        }
    }
    site.pool.execute("DELETE FROM outbox_jobs WHERE first_event = 0").await?;
    finish(worker)?;
    let gaps = "SELECT percentile_cont(ARRAY[0.5, 0.99]) WITHIN GROUP (ORDER BY gap) FROM (
                    SELECT 1000 * date_part('epoch', at - lag(at) OVER (PARTITION BY instance ORDER BY step)) AS gap
                    FROM steps) AS gaps";
    Ok(sqlx::query_scalar(gaps).fetch_one(&site.pool).await?)
}

pub async fn measure(lab: &Lab, options: &Options, report: &mut Report) -> Result<()> {
    for &setup in &options.setups {
        report.add(RATE, setup.name(), rate(&site(lab, setup).await?).await?);
        for (name, ms) in
            ["p50", "p99"].into_iter().zip(step_to_step(&site(lab, setup).await?).await?)
        {
            report.add(&format!("from one step to the next, {name}, ms"), setup.name(), ms);
        }
    }
    report.add(RATE, "a plain loop", plain_loop(&site(lab, Setup::Postgres).await?).await?);
    for rival in options.rivals().filter(|rival| rival.runs_processes()) {
        let seconds = rival.time(lab, "process", INSTANCES).await?;
        report.add(RATE, &rival.name(), INSTANCES as f64 / seconds);
    }
    Ok(())
}

/// Has one instance set its timer, and makes so many copies of both.
async fn open_instances(site: &Site, instances: usize) -> Result<()> {
    let first = r#"INSERT INTO outbox_events (event_type, ordering_key, payload) VALUES ('process.parked', '0', '{"n":0}')"#;
    site.pool.execute(first).await?;
    job(site, 0).drain(0)?;
    let copy = format!(
        "INSERT INTO outbox_events (event_type, ordering_key, payload, available_at, correlation_id, causation_id)
         SELECT event_type, 'open ' || n, payload, available_at + n * interval '10 ms', correlation_id, causation_id
         FROM outbox_events, generate_series(2, {instances}) AS n WHERE status = 'pending';
         INSERT INTO outbox_instances (process, id, status, status_since, updated_at, version, ordering_key, timers, history, state)
         SELECT process, n, status, status_since, updated_at, version, 'open ' || n, timers, history, state
         FROM outbox_instances, generate_series(2, {instances}) AS n;"
    );
    site.pool.execute(AssertSqlSafe(copy)).await?;
    site.pool.execute("VACUUM ANALYZE").await?;
    site.pool.execute("CHECKPOINT").await?;
    Ok(())
}

pub async fn beside_open_instances(
    lab: &Lab,
    setups: &[Setup],
    many: usize,
    report: &mut Report,
) -> Result<()> {
    for &setup in setups {
        let mut figures = Vec::new();
        for instances in [1, many] {
            let site = site(lab, setup).await?;
            open_instances(&site, instances).await?;
            let processes = rate(&site).await?;
            seed::<Created, _>(&site.pool, DRAINED_EVENTS).await?;
            site.pool.execute("VACUUM ANALYZE").await?;
            let drained = job(&site, DRAINED_EVENTS).drain(HANDLERS)?;
            site.pool
                .execute(
                    "TRUNCATE steps; DELETE FROM outbox_instances WHERE process = 'three_steps'",
                )
                .await?;
            let gap = step_to_step(&site).await?[0];
            figures.push([processes, drained.rate(), drained.peak_megabytes, gap]);
        }
        let measures = [
            "processes finished",
            "a drain",
            "the worker's peak memory",
            "the time from step to step",
        ];
        for (place, measure) in measures.into_iter().enumerate() {
            let measure = format!("{measure} beside {many} open instances ÷ beside one");
            report.add(&measure, setup.name(), figures[1][place] / figures[0][place]);
        }
    }
    Ok(())
}
