//! A worker with default settings, in a process of its own so that its memory can be measured.

use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use outbox_worker::{Builder, Worker};
use serde::{Deserialize, Serialize};
use sqlx::{PgPool, SqlitePool};

use crate::lab::Site;
use crate::workload::Tally;

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub url: String,
    pub redis_url: Option<String>,
    pub events: usize,
    /// Whether it takes the program that has the `ordered` handler.
    pub ordered: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Drained {
    /// From before the worker is built until every run is recorded as done and it has stopped.
    pub seconds: f64,
    pub runs: usize,
    pub peak_megabytes: f64,
}

pub fn on_postgres(pool: PgPool, redis_url: Option<&str>) -> Builder {
    let builder = Worker::builder(pool);
    match redis_url {
        Some(url) => builder.redis_url(url),
        None => builder,
    }
}

pub async fn serve(job: Job) -> Result<()> {
    let tally = Tally::new(job.events, false);
    let builder = if job.url.starts_with("sqlite") {
        Worker::builder(SqlitePool::connect(&job.url).await?).queues(["default"])
    } else {
        on_postgres(PgPool::connect(&job.url).await?, job.redis_url.as_deref())
    };
    let started = Instant::now();
    builder.state(tally.clone()).build().await?.run_until_idle().await?;
    let seconds = started.elapsed().as_secs_f64();

    let status =
        std::fs::read_to_string("/proc/self/status").context("the benchmark needs Linux")?;
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
    let peak_megabytes = peak.context("no peak memory")?.parse::<f64>()? * 1024.0 / 1e6;
    println!(
        "{}",
        serde_json::to_string(&Drained { seconds, runs: tally.runs()?, peak_megabytes })?
    );
    Ok(())
}

impl Job {
    pub fn at(site: &Site, events: usize) -> Self {
        Self { url: site.url.clone(), redis_url: site.redis_url.clone(), events, ordered: false }
    }

    pub fn start(&self) -> Result<Child> {
        let program = if self.ordered { "ordered-worker" } else { "outbox-bench" };
        let mut command = Command::new(std::env::current_exe()?.with_file_name(program));
        command.args(["--worker", &serde_json::to_string(self)?]);
        Ok(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?)
    }

    /// Fails unless there were exactly so many runs for each event.
    pub fn drain(&self, runs_per_event: usize) -> Result<Drained> {
        let drained = finish(self.start()?)?;
        ensure!(drained.runs == self.events * runs_per_event, "there were {} runs", drained.runs);
        Ok(drained)
    }
}

pub fn finish(worker: Child) -> Result<Drained> {
    let output = worker.wait_with_output()?;
    let log = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "the worker failed:\n{log}");
    // It would have claimed from SQL meanwhile, which is another set-up's figure.
    ensure!(!log.contains("using Redis"), "the worker lost Redis:\n{log}");
    Ok(serde_json::from_slice(&output.stdout)?)
}

impl Drained {
    pub fn rate(&self) -> f64 {
        self.runs as f64 / self.seconds
    }
}
