//! A backlog is committed, and then a worker is timed until every run is recorded as done.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use outbox_core::publish;
use sqlx::{Connection, Executor, PgConnection, SqlitePool};

use crate::Options;
use crate::lab::{Lab, Setup, Site};
use crate::report::Report;
use crate::worker::{Drained, Job, Program, finish};
use crate::workload::*;

/// The size of sqlx's default pool, and so how many `tx` handlers run at once.
const CONNECTIONS: usize = 10;

pub async fn seeded<E: Numbered>(lab: &Lab, setup: Setup, events: usize) -> Result<Site> {
    let site = lab.site(setup).await?;
    seed::<E, _>(&site.pool, events).await?;
    site.pool.execute("VACUUM ANALYZE").await?;
    Ok(site)
}

pub async fn plain(lab: &Lab, setup: Setup, events: usize) -> Result<Drained> {
    Job::at(&seeded::<Created>(lab, setup, events).await?, events).drain(HANDLERS)
}

pub async fn measure(lab: &Lab, options: &Options, report: &mut Report) -> Result<()> {
    for &events in &options.events {
        let measure = format!("drain of {events} events, runs/s");
        for &setup in &options.setups {
            report.add(&measure, setup.name(), plain(lab, setup, events).await?.rate());
        }
        for rival in options.job_queues() {
            let seconds = rival.time(lab, "drain", events).await?;
            report.add(&measure, &rival.name(), (events * HANDLERS) as f64 / seconds);
        }
    }
    Ok(())
}

pub async fn fan_out(lab: &Lab, setups: &[Setup], report: &mut Report) -> Result<()> {
    let (events, jobs) = (1000, 1000 * WIDE_HANDLERS);
    for &setup in setups {
        let one = Job::at(&seeded::<Booked>(lab, setup, jobs).await?, jobs).drain(1)?;
        let job = Job::at(&seeded::<Announced>(lab, setup, events).await?, jobs);
        let many = Job { program: Program::Wide, ..job }.drain(1)?;
        let measure = "time of 200 handlers on each event ÷ of one handler with as many jobs";
        report.add(measure, setup.name(), many.seconds / one.seconds);
    }
    Ok(())
}

pub async fn features(lab: &Lab, report: &mut Report) -> Result<()> {
    let (setup, events) = (Setup::Postgres, 200_000);
    let usual = plain(lab, setup, events).await?.rate();
    let job = Job::at(&seeded::<Created>(lab, setup, events).await?, events);
    let rate = Job { program: Program::Everything, ..job }.drain(HANDLERS)?.rate();
    report.add("drain with every cargo feature and metrics ÷ without", setup.name(), rate / usual);
    Ok(())
}

pub async fn sqlite(report: &mut Report) -> Result<()> {
    let (folder, events) = (tempfile::tempdir()?, 50_000);
    let url = format!("sqlite://{}/bench.db?mode=rwc", folder.path().display());
    let pool = SqlitePool::connect(&url).await?;
    outbox_core::migrate(&pool).await?;
    seed::<Created, _>(&pool, events).await?;
    let drained = Job { url, redis_url: None, events, program: Program::Plain, concurrency: None }
        .drain(HANDLERS)?;
    report.add("drain of 50000 events, runs/s", "domain-outbox on SQLite", drained.rate());
    Ok(())
}

pub async fn transactions(lab: &Lab, setups: &[Setup], report: &mut Report) -> Result<()> {
    let (measure, events) = ("`tx` handler inserting a row, runs/s", 30_000);
    let plain = plain_loop(lab, events).await?;
    report.add(measure, "a plain loop", plain);
    for &setup in setups {
        let site = seeded::<Posted>(lab, setup, events).await?;
        let rate = Job::at(&site, events).drain(1)?.rate();
        expect_rows(&site, events).await?;
        report.add(measure, setup.name(), rate);
        report.add("`tx` handler inserting a row ÷ a plain loop", setup.name(), rate / plain);
    }
    Ok(())
}

/// Transactions a second that insert a row, on as many connections as a worker has.
async fn plain_loop(lab: &Lab, events: usize) -> Result<f64> {
    let site = lab.site(Setup::Postgres).await?;
    let connections =
        try_join_all((0..CONNECTIONS).map(|_| PgConnection::connect(&site.url))).await?;
    let started = Instant::now();
    let loops = connections.into_iter().map(|mut connection| {
        tokio::spawn(async move {
            for n in 0..events / CONNECTIONS {
                let mut tx = connection.begin().await?;
                insert_business_row(&mut tx, n).await?;
                tx.commit().await?;
            }
            anyhow::Ok(())
        })
    });
    try_join_all(loops).await?.into_iter().collect::<Result<()>>()?;
    Ok(events as f64 / started.elapsed().as_secs_f64())
}

pub async fn batches(lab: &Lab, setups: &[Setup], report: &mut Report) -> Result<()> {
    let events = 200_000;
    for &setup in setups {
        let site = seeded::<Exported>(lab, setup, events).await?;
        let rate = Job::at(&site, events).drain(1)?.rate();
        report.add("`tx` batch handler inserting a row for each event, runs/s", setup.name(), rate);
        expect_rows(&site, events).await?;
    }
    Ok(())
}

async fn expect_rows(site: &Site, expected: usize) -> Result<()> {
    let rows: i64 =
        sqlx::query_scalar("SELECT count(*) FROM transactions").fetch_one(&site.pool).await?;
    ensure!(usize::try_from(rows) == Ok(expected), "the handlers inserted {rows} rows");
    Ok(())
}

pub async fn fairness(lab: &Lab, setups: &[Setup], report: &mut Report) -> Result<()> {
    let events = 2560;
    for &setup in setups {
        let alone = Job::at(&seeded::<Mailed>(lab, setup, events).await?, events).drain(1)?;
        let job = Job::at(&seeded::<Mailed>(lab, setup, events).await?, events);
        let workers = (0..4).map(|_| job.start()).collect::<Result<Vec<_>>>()?;
        let shares = workers.into_iter().map(finish).collect::<Result<Vec<_>>>()?;
        ensure!(
            shares.iter().map(|share| share.runs).sum::<usize>() == events,
            "runs are missing or doubled"
        );

        let seconds = shares.iter().map(|share| share.seconds).fold(0.0, f64::max);
        let least = shares.iter().map(|share| share.runs).min().unwrap_or(0);
        report.add(
            "100 ms handlers, time of four workers ÷ one",
            setup.name(),
            seconds / alone.seconds,
        );
        report.add(
            "100 ms handlers, smallest share of four",
            setup.name(),
            least as f64 / events as f64,
        );
    }
    Ok(())
}

pub async fn backlog(lab: &Lab, setups: &[Setup], report: &mut Report) -> Result<()> {
    let (events, many) = (500_000, 5_000_000);
    for &setup in setups {
        let usual = plain(lab, setup, events).await?.rate();
        let site = seeded::<Created>(lab, setup, many).await?;
        let drained = Job::at(&site, many).drain(HANDLERS)?;
        report.add("drain of 5000000 events ÷ of 500000", setup.name(), drained.rate() / usual);
        report.add("drain of 5000000 events, peak MB", setup.name(), drained.peak_megabytes);

        seed::<Created, _>(&site.pool, events).await?;
        site.pool.execute("VACUUM ANALYZE").await?;
        site.pool.execute("CHECKPOINT").await?;
        let rate = Job::at(&site, events).drain(HANDLERS)?.rate();
        report.add("drain beside 5000000 dispatched events ÷ without", setup.name(), rate / usual);
    }
    Ok(())
}

pub async fn payloads(lab: &Lab, setups: &[Setup], report: &mut Report) -> Result<()> {
    let events = 100;
    for &setup in setups {
        let site = lab.site(setup).await?;
        let mut tx = site.pool.begin().await?;
        for n in 0..events {
            publish(&mut tx, &Created { n, note: "x".repeat((8 << 20) - 100) }).await?;
        }
        tx.commit().await?;
        let drained = Job::at(&site, events).drain(HANDLERS)?;
        report.add("drain of 8 MiB payloads, peak MB", setup.name(), drained.peak_megabytes);
    }
    Ok(())
}
