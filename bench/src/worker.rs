//! A worker with default settings, in a process of its own so that its memory can be measured.

use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use outbox_worker::{Builder, Worker};
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgPoolOptions;
use sqlx::{PgPool, SqlitePool};

use crate::lab::Site;
use crate::workload::Tally;

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub url: String,
    pub redis_url: Option<String>,
    pub events: usize,
    pub program: Program,
    /// Of jobs and of connections, if not the default.
    pub concurrency: Option<u32>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Program {
    Plain,
    /// It has the `ordered` handler too.
    Ordered,
    /// It has 200 more handlers, all of one event.
    Wide,
    /// It has processes too.
    Processes,
    /// It has every cargo feature on, and records metrics.
    Everything,
    /// `outbox-worker`, with every cargo feature on.
    Commands,
}

impl Program {
    pub fn command(self) -> Result<Command> {
        Ok(Command::new(std::env::current_exe()?.with_file_name(match self {
            Self::Plain => "outbox-bench",
            Self::Ordered => "ordered-worker",
            Self::Wide => "wide-worker",
            Self::Processes => "process-worker",
            Self::Everything => "everything/outbox-bench",
            Self::Commands => "everything/standalone-worker",
        })))
    }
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

/// As `--metrics-listen` does.
#[cfg(feature = "everything")]
fn record_metrics() -> Result<()> {
    let buckets = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 300.0];
    let builder = metrics_exporter_prometheus::PrometheusBuilder::new().set_buckets(&buckets)?;
    let metrics = builder.install_recorder()?;
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(std::time::Duration::from_secs(1));
            metrics.run_upkeep();
        }
    });
    Ok(())
}

pub async fn serve(job: Job) -> Result<()> {
    #[cfg(feature = "everything")]
    record_metrics()?;
    let tally = Tally::new(job.events, false);
    let builder = if job.url.starts_with("sqlite") {
        Worker::builder(SqlitePool::connect(&job.url).await?).queues(["default"])
    } else if let Some(concurrency) = job.concurrency {
        let pool = PgPoolOptions::new().max_connections(concurrency).connect(&job.url).await?;
        on_postgres(pool, job.redis_url.as_deref()).concurrency(concurrency.try_into()?)
    } else {
        on_postgres(PgPool::connect(&job.url).await?, job.redis_url.as_deref())
    };
    let started = Instant::now();
    builder.state(tally.clone()).build().await?.run_until_idle().await?;
    let seconds = started.elapsed().as_secs_f64();
    let peak_megabytes = megabytes("VmHWM")?;
    println!(
        "{}",
        serde_json::to_string(&Drained { seconds, runs: tally.runs()?, peak_megabytes })?
    );
    Ok(())
}

/// This process's memory, by one of the names in `/proc/self/status`.
pub fn megabytes(name: &str) -> Result<f64> {
    let status =
        std::fs::read_to_string("/proc/self/status").context("the benchmark needs Linux")?;
    let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    let kilobytes = line.and_then(|line| line.trim().strip_suffix(" kB"));
    Ok(kilobytes.with_context(|| format!("no {name}"))?.parse::<f64>()? * 1024.0 / 1e6)
}

impl Job {
    pub fn at(site: &Site, events: usize) -> Self {
        Self {
            url: site.url.clone(),
            redis_url: site.redis_url.clone(),
            events,
            program: Program::Plain,
            concurrency: None,
        }
    }

    pub fn start(&self) -> Result<Child> {
        let mut command = self.program.command()?;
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
