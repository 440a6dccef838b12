//! What a worker with 200 handlers costs while nothing happens.

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sqlx::{Executor, PgPool};
use tokio::time::sleep;

use crate::lab::{Lab, Setup};
use crate::report::Report;

const SETTLE: Duration = Duration::from_secs(4);
const WATCH: Duration = Duration::from_secs(15);

/// Of all its threads.
fn cpu_seconds(pid: u32) -> Result<f64> {
    let mut nanoseconds = 0.0;
    for thread in std::fs::read_dir(format!("/proc/{pid}/task"))? {
        let schedule = std::fs::read_to_string(thread?.path().join("schedstat"))?;
        nanoseconds += schedule.split(' ').next().context("no time on the CPU")?.parse::<f64>()?;
    }
    Ok(nanoseconds / 1e9)
}

/// Seconds on the CPU and statements, BEGIN and SET among them.
async fn watch(pool: &PgPool, pid: u32) -> Result<(f64, i64)> {
    sleep(SETTLE).await;
    pool.execute("CREATE EXTENSION pg_stat_statements; SELECT pg_stat_statements_reset()").await?;
    let before = cpu_seconds(pid)?;
    sleep(WATCH).await;
    let calls = "SELECT sum(calls)::bigint FROM pg_stat_statements WHERE query NOT LIKE '%pg_stat_statements%'";
    Ok((cpu_seconds(pid)? - before, sqlx::query_scalar(calls).fetch_one(pool).await?))
}

pub async fn measure(lab: &Lab, setups: &[Setup], report: &mut Report) -> Result<()> {
    for &setup in setups {
        let site = lab.site(setup).await?;
        let mut command = Command::new(std::env::current_exe()?.with_file_name("idle-worker"));
        command
            .arg("run")
            .env("DATABASE_URL", &site.url)
            .env("REDIS_URL", site.redis_url.unwrap_or_default());
        let mut worker = command.stderr(Stdio::null()).spawn()?;
        let watched = watch(&site.pool, worker.id()).await;
        ensure!(worker.try_wait()?.is_none(), "the idle worker ended");
        worker.kill()?;
        worker.wait()?;

        let (cpu, statements) = watched?;
        let seconds = WATCH.as_secs_f64();
        report.add("idle with 200 handlers, % of a core", setup.name(), cpu / seconds * 100.0);
        report.add(
            "idle with 200 handlers, statements/s",
            setup.name(),
            statements as f64 / seconds,
        );
    }
    Ok(())
}
