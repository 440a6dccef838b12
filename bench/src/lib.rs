//! Measures domain-outbox on servers of its own. Run it with `scripts/bench`.

#![allow(missing_docs)]

mod lab;
mod report;
mod rivals;
mod scenarios;
mod worker;
mod workload;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use lab::{Lab, Setup};
use report::Report;
use rivals::Rivals;
pub use workload::{Queued, Tally};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Scenario {
    Drain,
    Latency,
    Publish,
    Transactions,
    Batches,
    Order,
    Fairness,
    Idle,
    Sqlite,
    Backlog,
    Payloads,
    Steady,
    Features,
    Pages,
    Bullmq,
    Compile,
}

/// Prints a table, and then the same figures as one line of JSON.
#[derive(Parser)]
struct Options {
    /// What to measure [default: everything]
    scenarios: Vec<Scenario>,
    /// How often each contender runs, taking turns. Medians are reported
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// The set-ups to measure
    #[arg(long, value_delimiter = ',', default_value = "postgres,redis")]
    setups: Vec<Setup>,
    /// The sizes of the drain
    #[arg(long, value_delimiter = ',', default_value = "50000,500000")]
    events: Vec<usize>,
    /// How long the steady load lasts
    #[arg(long, default_value_t = 10)]
    minutes: usize,
    /// A folder with the rivals' benchmarks, installed and built
    #[arg(long)]
    peers: Option<PathBuf>,
    /// The rivals to run from that folder
    #[arg(long, value_delimiter = ',')]
    #[arg(default_value = "graphile-worker,pg-boss,outbox-bullmq,graphile-worker-rs,riverqueue")]
    rivals: Vec<String>,
    /// Run as the worker that this JSON describes
    #[arg(long, hide = true)]
    worker: Option<String>,
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let options = Options::parse();
    // The subscriber that `main!` installs, so that spans cost here what they cost there.
    let filter = std::env::var("RUST_LOG").unwrap_or_else(|_| "info".into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(false)
        .init();
    if let Some(job) = &options.worker {
        return worker::serve(serde_json::from_str(job)?).await;
    }

    let lab = Lab::start().await?;
    let rivals = Rivals::new(options.peers.as_deref(), &options.rivals);
    let mut report = Report::default();
    let chosen =
        |scenario: &&Scenario| options.scenarios.is_empty() || options.scenarios.contains(scenario);
    for &scenario in Scenario::value_variants().iter().filter(chosen) {
        scenarios::run(scenario, &options, &lab, &rivals, &mut report).await?;
    }
    println!("{}\n{}", report.table(), report.json()?);
    Ok(())
}
