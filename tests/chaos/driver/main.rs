//! The chaos run: publishes and handles events under seeded faults, then checks the promises.

#[path = "../publisher/business.rs"]
mod business;
mod crowd;
mod faults;
mod finale;
mod options;
mod orders;
mod process;
mod publisher;
mod recorder;
mod release;
mod report;
mod run;
mod send;
mod side_load;
mod stage;
mod trials;
mod troubles;
mod upgrade;
mod windows;
mod worker;
mod workload;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use options::{Options, Plan};
use report::Totals;

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let runs: JoinSet<bool> =
        options.plans().into_iter().map(|plan| prove_seeds(plan, options.seeds)).collect();
    // Returning drops the runs, which ends their servers and workers, frozen ones too.
    tokio::select! {
        passed = runs.join_all() => {
            Ok(if passed.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
        }
        _ = interrupt.recv() => Ok(ExitCode::from(130)),
        _ = terminate.recv() => Ok(ExitCode::from(143)),
    }
}

/// Each seed has servers, a journal and a check of its own, so more of them need no more memory or disk.
async fn prove_seeds(first: Plan, seeds: u64) -> bool {
    let (mut totals, mut passed) = (Totals::default(), 0);
    for number in 0..seeds {
        let plan = Plan { seed: first.seed.wrapping_add(number), ..first };
        passed += u64::from(prove(plan, &mut totals).await);
    }
    if seeds > 1 {
        println!("\n{first} --seeds {seeds}\n{totals}\n{passed} of {seeds} seeds passed");
    }
    passed == seeds
}

/// Prints a run's outcome, and returns whether it passed.
async fn prove(plan: Plan, totals: &mut Totals) -> bool {
    eprintln!("running {plan}");
    let folder = match tempfile::TempDir::with_prefix("outbox-chaos.") {
        Ok(folder) => folder,
        Err(error) => {
            eprintln!("cannot make a folder for the run: {error}");
            return false;
        }
    };
    match run::run(&plan, folder.path()).await {
        Ok(report) => {
            println!("\n{plan}\n{report}");
            totals.add(&report);
            if report.verdict.violations.is_empty() {
                println!("passed");
                return true;
            }
        }
        Err(error) => println!("\n{plan}\n  {error:#}"),
    }
    println!("FAILED. The logs and the journal are in {}", folder.keep().display());
    println!("Replay it with: scripts/chaos {plan}");
    false
}
