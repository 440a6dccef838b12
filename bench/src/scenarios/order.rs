//! An `ordered` handler beside one without an order, with many keys and with one.

use anyhow::{Result, ensure};
use outbox_core::publish_all;
use sqlx::Executor;

use super::drain::seeded;
use crate::lab::{Lab, Setup, Site};
use crate::report::Report;
use crate::worker::{Job, Program, finish};
use crate::workload::{Booked, Numbered, Queued};

const EVENTS: usize = 200_000;
pub const KEYS: usize = 1000;
const OF_ONE_KEY: usize = 100_000;

/// The keys take turns.
pub async fn seeded_with_keys(lab: &Lab, setup: Setup, events: usize, keys: usize) -> Result<Site> {
    let site = lab.site(setup).await?;
    for first in (0..events).step_by(1000) {
        let event = |n| Queued { key: n % keys, n, note: Booked::numbered(n).note };
        let batch: Vec<_> = (first..events.min(first + 1000)).map(event).collect();
        let mut tx = site.pool.begin().await?;
        publish_all(&mut tx, &batch).await?;
        tx.commit().await?;
    }
    site.pool.execute("VACUUM ANALYZE").await?;
    Ok(site)
}

/// Runs a second, of so many workers that all relay.
async fn ordered(
    lab: &Lab,
    setup: Setup,
    events: usize,
    keys: usize,
    workers: usize,
) -> Result<f64> {
    let site = seeded_with_keys(lab, setup, events, keys).await?;
    let job = Job { program: Program::Ordered, ..Job::at(&site, events) };
    let started = (0..workers).map(|_| job.start()).collect::<Result<Vec<_>>>()?;
    let shares = started.into_iter().map(finish).collect::<Result<Vec<_>>>()?;
    ensure!(
        shares.iter().map(|share| share.runs).sum::<usize>() == events,
        "runs are missing or doubled"
    );
    Ok(events as f64 / shares.iter().map(|share| share.seconds).fold(0.0, f64::max))
}

pub async fn measure(lab: &Lab, setups: &[Setup], report: &mut Report) -> Result<()> {
    for &setup in setups {
        let unordered =
            Job::at(&seeded::<Booked>(lab, setup, EVENTS).await?, EVENTS).drain(1)?.rate();
        let many_keys = ordered(lab, setup, EVENTS, KEYS, 1).await?;
        report.add("ordered with 1000 keys ÷ unordered", setup.name(), many_keys / unordered);
        let two_relays = ordered(lab, setup, EVENTS, KEYS, 2).await?;
        report.add(
            "ordered with 1000 keys, two workers ÷ one",
            setup.name(),
            two_relays / many_keys,
        );
        let short = ordered(lab, setup, OF_ONE_KEY / 4, 1, 1).await?;
        let long = ordered(lab, setup, OF_ONE_KEY, 1, 1).await?;
        report.add("one key with 100000 jobs, runs/s", setup.name(), long);
        report.add("one key with 100000 jobs ÷ with 25000", setup.name(), long / short);
    }
    Ok(())
}
