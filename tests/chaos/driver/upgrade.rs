//! The deploys of an upgrade run, which go on among its faults.

use std::collections::HashSet;
use std::fs::{self, File};
use std::process::Stdio;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use outbox_chaos::database::Connection;
use outbox_chaos::journal::{Journal, Runs};
use rustix::process::Signal;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::options::Plan;
use crate::process::Process;
use crate::release::Release::{self, *};
use crate::stage::Stage;

/// Far longer than any fault lasts.
const DEADLINE: Duration = Duration::from_secs(120);

enum Step {
    Migrate,
    /// Replaces these workers, one at a time.
    Deploy(Release, &'static [usize]),
}

/// Each phase has a name, a share of the run's time, and a step with which it begins.
const PHASES: [(&str, f64, Option<Step>); 7] = [
    ("old, before `migrate`", 0.1, None),
    ("old, after it", 0.1, Some(Step::Migrate)),
    ("two of each", 0.2, Some(Step::Deploy(Compatible, &[0, 1]))),
    ("the rest of the rollout", 0.1, Some(Step::Deploy(Compatible, &[2, 3]))),
    ("rollback", 0.15, Some(Step::Deploy(Old, &[0, 1, 2, 3]))),
    ("two with a pattern, two old", 0.15, Some(Step::Deploy(Audited, &[0, 1]))),
    ("the rest of that rollout", 0.2, Some(Step::Deploy(Audited, &[2, 3]))),
];

/// What an upgrade run saw.
#[derive(Default)]
pub struct Upgrade {
    /// The jobs that each release ran in each phase.
    pub phases: Vec<(&'static str, Runs)>,
    /// The facts that may have committed before the pattern handler was recorded.
    pub before_audit: Option<HashSet<i64>>,
    /// The most jobs that were held for it at the end of a phase.
    pub held: i64,
}

impl Upgrade {
    pub async fn play(plan: &Plan, stage: &Stage) -> Result<Self> {
        let (mut upgrade, mut earlier) = (Self::default(), Runs::default());
        for (name, share, step) in &PHASES {
            // Counted from now, so that a slow deploy does not squeeze out the phases after it.
            let (started, length) = (Instant::now(), plan.duration.mul_f64(*share));
            if let Some(step) = step {
                let taken = timeout(DEADLINE, upgrade.take(step, stage)).await;
                let taken = taken.context("it did not finish").flatten();
                taken.with_context(|| format!("in the phase \"{name}\""))?;
            }
            sleep_until((started + length).max(Instant::now() + length / 4)).await;

            let held = "SELECT count(*) FROM outbox_jobs WHERE state = 'held'";
            upgrade.held = upgrade.held.max(numbers(stage, held).await?.into_iter().sum());
            let runs = Journal::count_runs(&stage.journal)?;
            let (old, new) = (runs.old - earlier.old, runs.new - earlier.new);
            upgrade.phases.push((name, Runs { old, new }));
            earlier = runs;
        }
        Ok(upgrade)
    }

    /// An error unless both releases ran jobs on the new schema.
    pub fn require_both_releases(&self) -> Result<()> {
        let migrated = || self.phases.iter().skip(1).map(|(_, runs)| runs);
        ensure!(migrated().any(|runs| runs.old > 0), "no old worker ran a job after `migrate`");
        ensure!(migrated().any(|runs| runs.new > 0), "no new worker ran a job");
        Ok(())
    }

    async fn take(&mut self, step: &Step, stage: &Stage) -> Result<()> {
        let &Step::Deploy(release, workers) = step else { return migrate(stage).await };
        for &number in workers {
            replace(stage, number, release).await?;
            if release == Audited && self.before_audit.is_none() {
                let facts = numbers(stage, "SELECT id FROM facts").await?;
                self.before_audit = Some(facts.into_iter().collect());
            }
        }
        Ok(())
    }
}

/// Postgres is kept from crashing meanwhile, so `migrate` has no excuse to fail.
async fn migrate(stage: &Stage) -> Result<()> {
    let version = "SELECT max(version) FROM outbox_migrations";
    let before = numbers(stage, version).await?;
    let log = stage.journal.with_file_name("migrate.log");
    let mut command = stage.command(New, &stage.direct_url)?;
    command.arg("migrate").stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?);

    let postgres = stage.hold_postgres().await;
    let mut process = Process(command.spawn().context("cannot start `migrate`")?);
    let status = loop {
        match process.0.try_wait()? {
            Some(status) => break status,
            None => sleep(Duration::from_millis(20)).await,
        }
    };
    drop(postgres);
    ensure!(status.success(), "`migrate` ended with {status}: {}", fs::read_to_string(log)?);
    ensure!(
        numbers(stage, version).await? > before,
        "`migrate` left the schema's version as it was"
    );
    stage.is_migrated.store(true, Relaxed);
    Ok(())
}

/// Stops a worker, and waits until one of `release` serves in its place. Faults reach that one too.
async fn replace(stage: &Stage, number: usize, release: Release) -> Result<()> {
    let command = stage.worker_command(number, release).await?;
    let mut worker = stage.workers[number].lock().await;
    worker.end(Signal::TERM).await?;
    worker.set_command(command);
    drop(worker);
    while !stage.workers[number].lock().await.has_started()? {
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

async fn numbers(stage: &Stage, sql: &'static str) -> Result<Vec<i64>> {
    let _postgres = stage.hold_postgres().await;
    let rows = Connection::open(&stage.direct_url).await?.rows(sql).await?;
    Ok(rows.into_iter().map(|(number,)| number).collect())
}
