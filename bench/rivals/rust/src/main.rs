//! The rivals that are Rust crates. `../README.md` describes the arguments and the answers.

mod dbos;
mod graphile;
mod river;
mod scenarios;
mod workload;

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{Parser, Subcommand, ValueEnum};
use serde_json::{Value, json};
use sqlx::postgres::PgPoolOptions;
use sqlx::{PgPool, Postgres, Transaction};

const TIMEOUT: Duration = Duration::from_secs(600);

trait JobQueue: Sized {
    /// Counts the jobs that are not yet recorded as done.
    const BACKLOG: &str;

    async fn open(pool: PgPool) -> Result<Self>;
    /// Adds a job for each of these events and each handler.
    async fn publish(&self, tx: &mut Transaction<'_, Postgres>, events: Range<usize>)
    -> Result<()>;
    /// Runs the worker until `done` resolves, and then stops it.
    async fn work<T>(&self, done: impl Future<Output = T>) -> Result<T>;
}

#[derive(Parser)]
struct Arguments {
    rival: Rival,
    #[command(subcommand)]
    scenario: Scenario,
    #[arg(long, env)]
    database_url: String,
}

#[derive(Clone, Copy, ValueEnum)]
enum Rival {
    GraphileWorkerRs,
    RiverRs,
    DbosRs,
}

#[derive(Clone, Copy, Subcommand)]
enum Scenario {
    Drain { events: usize },
    Load { rate: usize, seconds: usize, connections: usize },
    Publish,
    Process { instances: i32 },
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { rival, scenario, database_url: url } = Arguments::parse();
    let running = async {
        match (rival, scenario) {
            (Rival::GraphileWorkerRs, _) => run::<graphile::Graphile>(&url, scenario).await,
            (Rival::RiverRs, _) => run::<river::River>(&url, scenario).await,
            (Rival::DbosRs, Scenario::Process { instances }) => {
                Ok(json!({ "seconds": dbos::measure(&url, instances).await?.as_secs_f64() }))
            }
            (Rival::DbosRs, _) => bail!("dbos-rs has only the scenario `process`"),
        }
    };
    println!("{}", tokio::time::timeout(TIMEOUT, running).await.context("timed out")??);
    Ok(())
}

async fn run<Q: JobQueue>(url: &str, scenario: Scenario) -> Result<Value> {
    let pool = PgPoolOptions::new().max_connections(20).test_before_acquire(false);
    let pool = pool.connect(url).await?;
    let queue = Q::open(pool.clone()).await?;
    match scenario {
        Scenario::Drain { events } => scenarios::drain(&pool, &queue, events).await,
        Scenario::Load { rate, seconds, connections } => {
            scenarios::load(&pool, &queue, rate, seconds, connections).await
        }
        Scenario::Publish => scenarios::publish(&pool, &queue).await,
        Scenario::Process { .. } => bail!("a job queue has no processes"),
    }
}
