//! Half of the highest rate, minute after minute.

use std::time::Duration;

use anyhow::Result;
use sqlx::{Connection, Executor, PgConnection};

use super::latency::Contender;
use super::load::{Embedded, Load};
use crate::lab::{Lab, Setup, Site};
use crate::report::Report;
use crate::worker::megabytes;

const RETENTION: Duration = Duration::from_secs(5 * 60);

/// Old events are pruned, so everything should level off.
pub async fn soak(lab: &Lab, setups: &[Setup], minutes: usize, report: &mut Report) -> Result<()> {
    for &setup in setups {
        let minute = half_load(lab, setup).await?;
        carry(&lab.site(setup).await?, minute, minutes, "soak", setup, report).await?;
    }
    Ok(())
}

/// Another connection holds a snapshot open, so that vacuum can remove nothing.
pub async fn beside_snapshot(
    lab: &Lab,
    setups: &[Setup],
    minutes: usize,
    report: &mut Report,
) -> Result<()> {
    for &setup in setups {
        let minute = half_load(lab, setup).await?;
        let site = lab.site(setup).await?;
        let _snapshot = hold_snapshot(&site).await?;
        carry(&site, minute, minutes, "steady load", setup, report).await?;
    }
    Ok(())
}

pub async fn hold_snapshot(site: &Site) -> Result<PgConnection> {
    let mut connection = PgConnection::connect(&site.url).await?;
    let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM transactions";
    connection.execute(begin).await?;
    Ok(connection)
}

/// One minute of it.
async fn half_load(lab: &Lab, setup: Setup) -> Result<Load> {
    let highest = Contender::Ours(setup).highest_load(lab).await?;
    Ok(Load { rate: highest.rate / 2, seconds: 60, ..highest })
}

async fn carry(
    site: &Site,
    load: Load,
    minutes: usize,
    name: &str,
    setup: Setup,
    report: &mut Report,
) -> Result<()> {
    let worker = Embedded::start(site, load.rate * load.seconds * minutes, RETENTION).await?;
    for minute in 1..=minutes {
        let carried = worker.carry(load).await?;
        let size =
            "SELECT pg_total_relation_size('outbox_events'), pg_total_relation_size('outbox_jobs')";
        let (events, jobs): (i64, i64) = sqlx::query_as(size).fetch_one(&site.pool).await?;
        let who = format!("{}, minute {minute}", setup.name());
        for (measure, figure) in [
            ("events/s", carried.events_per_second),
            ("p99, ms", carried.p99_ms),
            ("memory of the worker and the publishers, MB", megabytes("VmRSS")?),
            ("events table, MB", events as f64 / 1e6),
            ("jobs table, MB", jobs as f64 / 1e6),
        ] {
            report.add(&format!("{name}, {measure}"), &who, figure);
        }
    }
    worker.finish().await
}
