//! An application's commits to SQLite, alone and beside workers that drain `tx` jobs.

use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use outbox_core::publish;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Executor, SqlitePool};
use tokio::time::sleep;

use crate::report::{Report, percentile};
use crate::workload::{Numbered, Posted, seed};

const WORKERS: usize = 3;
const BACKLOG: usize = 100_000;
const SLICE: Duration = Duration::from_secs(5);
/// The application's other work. Without it, one that has the lock would never let a worker in.
const BETWEEN_COMMITS: Duration = Duration::from_millis(1);
const CONTENDER: &str = "domain-outbox on SQLite";

struct Worker(Child);

impl Worker {
    fn start(url: &str) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?.with_file_name("sqlite-worker"));
        command.arg("run").env_clear().env("DATABASE_URL", url).env("RUST_LOG", "error");
        Ok(Self(command.spawn()?))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Err(error) = self.0.kill().and_then(|()| self.0.wait()) {
            eprintln!("cannot end a worker: {error}");
        }
    }
}

pub async fn measure(report: &mut Report) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let url = format!("sqlite://{}/bench.db?mode=rwc", folder.path().display());
    // An application that is locked out shows as a long transaction, and not as an error.
    let options = url.parse::<SqliteConnectOptions>()?.busy_timeout(Duration::from_secs(60));
    let pool = SqlitePool::connect_with(options).await?;
    outbox_core::migrate(&pool).await?;
    pool.execute("CREATE TABLE orders (n integer); CREATE TABLE postings (n integer)").await?;
    seed::<Posted, _>(&pool, BACKLOG).await?;
    let (alone, _) = commit_for_a_slice(&pool).await?;

    let _workers = (0..WORKERS).map(|_| Worker::start(&url)).collect::<Result<Vec<_>>>()?;
    let deadline = Instant::now() + Duration::from_secs(60);
    let draining = "SELECT (SELECT count(*) FROM outbox_workers) = $1
                       AND NOT EXISTS (SELECT 1 FROM outbox_events WHERE status = 'pending')";
    while !sqlx::query_scalar(draining).bind(WORKERS as i64).fetch_one(&pool).await? {
        ensure!(Instant::now() < deadline, "the workers did not start");
        sleep(Duration::from_millis(50)).await;
    }
    let ((), runs_alone) = with_run_rate(&pool, sleep(SLICE)).await?;
    let (beside, runs_beside) = with_run_rate(&pool, commit_for_a_slice(&pool)).await?;
    let (beside, longest_ms) = beside?;
    ensure!(runs(&pool).await? < BACKLOG as f64, "the backlog ran out");

    for (measure, figure) in [
        ("application alone, commits/s", alone),
        ("application beside 3 workers, commits/s", beside),
        ("application beside 3 workers ÷ alone", beside / alone),
        ("application beside 3 workers, longest transaction, ms", longest_ms),
        ("3 workers alone, `tx` runs/s", runs_alone),
        ("3 workers beside the application, `tx` runs/s", runs_beside),
    ] {
        report.add(measure, CONTENDER, figure);
    }
    Ok(())
}

/// Returns the commits a second, and the milliseconds of the longest transaction.
async fn commit_for_a_slice(pool: &SqlitePool) -> Result<(f64, f64)> {
    let (started, mut times) = (Instant::now(), Vec::new());
    while started.elapsed() < SLICE {
        let began = Instant::now();
        let mut tx = pool.begin_with("BEGIN IMMEDIATE").await?;
        tx.execute("INSERT INTO orders VALUES (1)").await?;
        publish(&mut tx, &Posted::numbered(times.len())).await?;
        tx.commit().await?;
        times.push(began.elapsed().as_secs_f64() * 1000.0);
        sleep(BETWEEN_COMMITS).await;
    }
    Ok((times.len() as f64 / started.elapsed().as_secs_f64(), percentile(&times, 1.0)))
}

/// Also returns how many jobs ran a second meanwhile.
async fn with_run_rate<T>(pool: &SqlitePool, work: impl Future<Output = T>) -> Result<(T, f64)> {
    let (before, started) = (runs(pool).await?, Instant::now());
    let output = work.await;
    Ok((output, (runs(pool).await? - before) / started.elapsed().as_secs_f64()))
}

async fn runs(pool: &SqlitePool) -> Result<f64> {
    let count: i64 = sqlx::query_scalar("SELECT count(*) FROM postings").fetch_one(pool).await?;
    Ok(count as f64)
}
