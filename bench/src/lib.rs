//! Measures domain-outbox on servers of its own. Run it with `scripts/bench`.

#![allow(missing_docs)]

mod compare;
mod delay;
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
use rivals::Rival;
pub use workload::{Announced, Queued, Tally, WIDE_HANDLERS};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Scenario {
    /// A backlog of events with three empty handlers, beside the rivals
    Drain,
    /// From commit to handler on an idle worker, beside the rivals
    Latency,
    /// What publishing costs a business transaction, beside the rivals
    Publish,
    /// The highest rate with p99 under 100 ms, beside the rivals
    Highest,
    /// A `tx` handler that inserts a row, beside a plain loop
    Transactions,
    /// A `tx` batch handler that inserts a row for each event
    Batches,
    /// An `ordered` handler beside one without an order
    Order,
    /// 200 handlers on each event, beside one with as many jobs
    FanOut,
    /// Drains at 2 ms from the database
    Distance,
    /// How four workers share slow jobs
    Fairness,
    /// The wait behind another tenant's, priority's or type's burst
    Bursts,
    /// The same beside tenants whose jobs hang
    Hangs,
    /// A claim's cost beside a tenant that is at its limit
    FullTenant,
    /// A drain over many tenants
    Tenants,
    /// Processes of three steps, beside DBOS
    Process,
    /// What open instances cost everything else
    OpenInstances,
    /// What an idle worker with 200 handlers costs
    Idle,
    /// A drain on SQLite
    Sqlite,
    /// An application's commits to SQLite, beside busy workers
    Writers,
    /// A drain of 5,000,000 events, beside one of 500,000
    Backlog,
    /// Peak memory with payloads of 8 MiB
    Payloads,
    /// Half of the highest rate, with pruning, minute by minute
    Soak,
    /// A steady load beside a held snapshot
    Steady,
    /// What a held snapshot slows, and whether the speed returns
    Snapshot,
    /// A drain with every cargo feature and metrics
    Features,
    /// `status` and the dashboard's pages on a large outbox
    Pages,
    /// Handing a backlog over to BullMQ
    Bullmq,
    /// Into Kafka beside Debezium, and out of it
    Kafka,
    /// What 200 handlers add to `cargo check`
    Compile,
    /// What `migrate` costs publishers on a large outbox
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
    /// How long `soak` and `steady` last [default: 30 and 10]
    #[arg(long)]
    minutes: Option<usize>,
    /// How many events the outbox holds when it is migrated
    #[arg(long, default_value_t = 5_000_000)]
    kept_events: usize,
    /// Take turns with the benchmarks of this git revision, and print the ratio of each figure
    #[arg(long, value_name = "REVISION", requires = "against_program")]
    against: Option<String>,
    /// That revision's `outbox-bench`, which scripts/bench builds
    #[arg(long, hide = true)]
    against_program: Option<PathBuf>,
    /// The rivals to run [default: all]
    #[arg(long, value_delimiter = ',')]
    rivals: Vec<Rival>,
    /// Measure domain-outbox alone
    #[arg(long, env = "BENCH_NO_RIVALS", conflicts_with = "rivals")]
    no_rivals: bool,
    /// Print each run's costliest statements. Counting them slows it
    #[arg(long)]
    statements: bool,
    /// Run as the worker that this JSON describes
    #[arg(long, hide = true)]
    worker: Option<String>,
}

impl Options {
    fn rivals(&self) -> impl Iterator<Item = Rival> {
        let is_chosen = |rival: &Rival| self.rivals.is_empty() || self.rivals.contains(rival);
        Rival::value_variants().iter().copied().filter(|_| !self.no_rivals).filter(is_chosen)
    }

    fn job_queues(&self) -> impl Iterator<Item = Rival> {
        self.rivals().filter(|rival| !rival.runs_processes())
    }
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
    let lab = Lab::start(options.scenarios.contains(&Scenario::Kafka), options.statements).await?;
    let mut report = Report::default();
    let chosen = |scenario: &&Scenario| match options.scenarios[..] {
        [] => !matches!(scenario, Scenario::Kafka | Scenario::Migrate),
        ref named => named.contains(scenario),
    };
    for &scenario in Scenario::value_variants().iter().filter(chosen) {
        scenarios::run(scenario, &options, &lab, &mut report).await?;
    }
    lab.clear().await?;
    println!("{}\n{}", report.table(), report.json()?);
    Ok(())
}
