//! Drains with a round trip of 2 ms to the database, over the same through a proxy that adds no time.

use std::time::Duration;

use anyhow::Result;

use super::drain::seeded;
use super::order::{KEYS, seeded_with_keys};
use crate::delay;
use crate::lab::{Lab, Setup};
use crate::report::Report;
use crate::worker::{Job, Program};
use crate::workload::{Created, HANDLERS, Paced, Posted};

const ROUND_TRIP: Duration = Duration::from_millis(2);
/// A transaction is two round trips, so it takes this many at once to keep the database busy.
const TRANSACTIONS_AT_ONCE: u32 = 64;

#[derive(Clone, Copy)]
enum Work {
    Plain,
    Transactions,
    Ordered,
    RateLimited,
}

pub async fn measure(lab: &Lab, report: &mut Report) -> Result<()> {
    let near = delay::start(lab.postgres_port(), Duration::ZERO)?;
    let far = delay::start(lab.postgres_port(), ROUND_TRIP)?;
    for (work, name) in [
        (Work::Plain, "drain"),
        (Work::Transactions, "`tx`"),
        (Work::Ordered, "`ordered`"),
        (Work::RateLimited, "`rate = \"2000/s\"`"),
    ] {
        let (usual, distant) = (rate(lab, work, near).await?, rate(lab, work, far).await?);
        report.add("at 2 ms from the database, runs/s", name, distant);
        report.add("at 2 ms from the database ÷ at none", name, distant / usual);
    }
    Ok(())
}

async fn rate(lab: &Lab, work: Work, port: u16) -> Result<f64> {
    let setup = Setup::Postgres;
    let (mut job, runs_per_event) = match work {
        Work::Plain => (Job::at(&seeded::<Created>(lab, setup, 200_000).await?, 200_000), HANDLERS),
        Work::Transactions => {
            let job = Job::at(&seeded::<Posted>(lab, setup, 30_000).await?, 30_000);
            (Job { concurrency: Some(TRANSACTIONS_AT_ONCE), ..job }, 1)
        }
        Work::Ordered => {
            let job = Job::at(&seeded_with_keys(lab, setup, 200_000, KEYS).await?, 200_000);
            (Job { program: Program::Ordered, ..job }, 1)
        }
        Work::RateLimited => (Job::at(&seeded::<Paced>(lab, setup, 8000).await?, 8000), 1),
    };
    job.url = job.url.replace(&format!(":{}/", lab.postgres_port()), &format!(":{port}/"));
    Ok(job.drain(runs_per_event)?.rate())
}
