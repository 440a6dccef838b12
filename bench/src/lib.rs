//! Measures domain-outbox on servers of its own. Run it with `scripts/bench`.

#![allow(missing_docs)]

mod compare;
mod lab;
mod probes;
mod report;
mod rivals;
mod scenarios;
mod work;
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
    Bursts,
    Hangs,
    FullTenant,
    Tenants,
    Process,
    OpenInstances,
    Idle,
    Sqlite,
    Writers,
    Backlog,
    Payloads,
    Steady,
    Features,
    Pages,
    Bullmq,
    Kafka,
    Compile,
    Migrate,
}

/// Prints a table, and then the same figures as one line of JSON.
#[derive(Parser)]
struct Options {
    /// What to measure [default: everything but `kafka` and `migrate`; with --against, drain latency publish]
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
    /// How many events a burst has, how many jobs wait in a full tenant, and how many instances are open
    #[arg(long, default_value_t = 1_000_000)]
    waiting: usize,
    /// How long the steady load lasts
    #[arg(long, default_value_t = 10)]
    minutes: usize,
    /// How many events the outbox holds when it is migrated
    #[arg(long, default_value_t = 5_000_000)]
    kept_events: usize,
    /// Take turns with the benchmarks of this git revision, and print the ratio of each figure
    #[arg(long, value_name = "REVISION", requires = "against_program", conflicts_with = "peers")]
    against: Option<String>,
    /// That revision's `outbox-bench`, which scripts/bench builds
    #[arg(long, hide = true)]
    against_program: Option<PathBuf>,
    /// A folder with the rivals' benchmarks, installed and built
    #[arg(long)]
    peers: Option<PathBuf>,
    /// The rivals to run from that folder
    #[arg(long, value_delimiter = ',')]
    #[arg(
        default_value = "graphile-worker,pg-boss,outbox-bullmq,graphile-worker-rs,riverqueue,dbos,dbos-rs"
    )]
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

    if let (Some(revision), Some(program)) = (&options.against, &options.against_program) {
        return compare::run(&options, revision, program);
    }

    // Debezium reads the log, which must have enough in it.
    let lab = Lab::start(options.scenarios.contains(&Scenario::Kafka)).await?;
    let rivals = Rivals::new(options.peers.as_deref(), &options.rivals);
    let mut report = Report::default();
    let chosen = |scenario: &&Scenario| match options.scenarios[..] {
        [] => !matches!(scenario, Scenario::Kafka | Scenario::Migrate),
        ref named => named.contains(scenario),
    };
    for &scenario in Scenario::value_variants().iter().filter(chosen) {
        scenarios::run(scenario, &options, &lab, &rivals, &mut report).await?;
    }
    println!("{}\n{}", report.table(), report.json()?);
    Ok(())
}
