//! What a held snapshot costs a handler with `concurrency` and the recovery of a dead worker's jobs,
//! and whether their speed returns when it ends.

use std::time::Instant;

use anyhow::Result;
use sqlx::{Connection, Executor};

use super::steady::hold_snapshot;
use crate::lab::{Lab, Setup, Site};
use crate::report::{Report, milliseconds, percentile};
use crate::worker::Job;
use crate::workload::{Throttled, seed};

const TIMED_JOBS: usize = 5000;
/// How many jobs are run while the snapshot is held, before the timed ones.
const JOBS_BESIDE_SNAPSHOT: usize = 20_000;
/// The scan by which recovery finds a worker's chunks.
const RECOVERY_SCAN: &str = "SELECT id FROM outbox_jobs WHERE state = 'running' AND owner = 0";

pub async fn measure(lab: &Lab, report: &mut Report) -> Result<()> {
    let site = lab.site(Setup::Postgres).await?;
    time(&site, "before a snapshot", report).await?;
    let snapshot = hold_snapshot(&site).await?;
    drain(&site, JOBS_BESIDE_SNAPSHOT).await?;
    time(&site, "while it is held", report).await?;
    snapshot.close().await?;
    time(&site, "as soon as it has ended", report).await
}

async fn drain(site: &Site, jobs: usize) -> Result<f64> {
    seed::<Throttled, _>(&site.pool, jobs).await?;
    Ok(Job::at(site, jobs).drain(1)?.rate())
}

async fn time(site: &Site, when: &str, report: &mut Report) -> Result<()> {
    report.add("a handler with `concurrency`, runs/s", when, drain(site, TIMED_JOBS).await?);
    let mut connection = site.pool.acquire().await?;
    let mut times = Vec::new();
    for _ in 0..5 {
        let started = Instant::now();
        connection.execute(RECOVERY_SCAN).await?;
        times.push(milliseconds(started, Instant::now()));
    }
    report.add("recovery's scan, ms", when, percentile(&times, 0.5));
    Ok(())
}
