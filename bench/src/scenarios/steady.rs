//! Half of the highest rate that publishers and a worker reach together, while another connection
//! holds a snapshot open, so that vacuum can remove nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use sqlx::{Connection, Executor, PgConnection};
use tokio::time::sleep_until;

use super::latency::{Embedded, business_transaction, milliseconds};
use crate::lab::{Lab, Setup, Site};
use crate::report::{Report, percentile};
use crate::workload::Tally;

const CONNECTIONS: usize = 8;
const CALIBRATION: Duration = Duration::from_secs(5);
const MINUTE: Duration = Duration::from_secs(60);
const MAX_EVENTS: usize = 50_000_000;

/// Publishes for so long, at this rate or flat out. Returns each event's number and time of commit.
async fn load(
    site: &Site,
    next: &Arc<AtomicUsize>,
    rate: Option<f64>,
    length: Duration,
) -> Result<Vec<(usize, Instant)>> {
    let connections =
        try_join_all((0..CONNECTIONS).map(|_| PgConnection::connect(&site.url))).await?;
    let (started, first) = (Instant::now(), next.load(Relaxed));
    let loops = connections.into_iter().map(|mut connection| {
        let next = Arc::clone(next);
        tokio::spawn(async move {
            let mut commits = Vec::new();
            while started.elapsed() < length {
                let n = next.fetch_add(1, Relaxed);
                ensure!(n < MAX_EVENTS, "the tally is full");
                if let Some(rate) = rate {
                    sleep_until(
                        (started + Duration::from_secs_f64((n - first) as f64 / rate)).into(),
                    )
                    .await;
                }
                commits.push((n, business_transaction(&mut connection, n).await?));
            }
            Ok(commits)
        })
    });
    let commits = try_join_all(loops).await?.into_iter().collect::<Result<Vec<_>>>()?;
    Ok(commits.concat())
}

pub async fn measure(
    lab: &Lab,
    setups: &[Setup],
    minutes: usize,
    report: &mut Report,
) -> Result<()> {
    for &setup in setups {
        let site = lab.site(setup).await?;
        let (tally, next) = (Tally::new(MAX_EVENTS, true), Arc::default());
        let worker = Embedded::start(&site, &tally).await?;
        let mut commits = load(&site, &next, None, CALIBRATION).await?;
        let rate = commits.len() as f64 / CALIBRATION.as_secs_f64() / 2.0;

        let mut snapshot = PgConnection::connect(&site.url).await?;
        snapshot
            .execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM transactions")
            .await?;
        tally.take_starts();
        for minute in 1..=minutes {
            let published = load(&site, &next, Some(rate), MINUTE).await?;
            let starts = tally.take_starts();
            let achieved = published.len() as f64 / MINUTE.as_secs_f64();
            commits.extend(published);
            commits.sort_unstable_by_key(|&(n, _)| n);
            let latencies: Vec<f64> =
                starts.iter().map(|&(n, at)| milliseconds(commits[n].1, at)).collect();
            let size = "SELECT pg_total_relation_size('outbox_events'), pg_total_relation_size('outbox_jobs')";
            let (events, jobs): (i64, i64) = sqlx::query_as(size).fetch_one(&site.pool).await?;

            let who = format!("{}, minute {minute}", setup.name());
            report.add("steady load, events/s", &who, achieved);
            report.add("steady load, p99, ms", &who, percentile(&latencies, 0.99));
            report.add("steady load, longest wait, ms", &who, percentile(&latencies, 1.0));
            report.add("steady load, events table, MB", &who, events as f64 / 1e6);
            report.add("steady load, jobs table, MB", &who, jobs as f64 / 1e6);
        }
        worker.finish(next.load(Relaxed)).await?;
    }
    Ok(())
}
