//! Business transactions a second, with no worker: bare, with the payload inserted into a plain
//! table, and with `publish`. They take turns in short slices.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use outbox_core::publish;
use serde::Deserialize;
use sqlx::{Connection, Executor, PgConnection};

use crate::Options;
use crate::lab::{Lab, Setup};
use crate::report::Report;
use crate::workload::{Created, Numbered, insert_business_row};

const OF_BARE: &str = "publishing ÷ bare transaction, 8 connections";
const SLICE: Duration = Duration::from_millis(500);
const SLICES: usize = 6;

#[derive(Clone, Copy)]
enum Body {
    Bare,
    PlainTable,
    Publish,
}

async fn transact(connection: &mut PgConnection, body: Body, n: usize) -> Result<()> {
    let mut tx = connection.begin().await?;
    insert_business_row(&mut tx, n).await?;
    match body {
        Body::Bare => {}
        Body::PlainTable => {
            let payload = serde_json::to_string(&Created::numbered(n))?;
            tx.execute(sqlx::query("INSERT INTO plain (payload) VALUES ($1)").bind(payload))
                .await?;
        }
        Body::Publish => _ = publish(&mut tx, &Created::numbered(n)).await?,
    }
    Ok(tx.commit().await?)
}

/// Returns the commits, and the seconds that they took.
async fn slice(connections: &mut Vec<PgConnection>, body: Body) -> Result<(usize, f64)> {
    let started = Instant::now();
    let loops = connections.drain(..).map(|mut connection| {
        tokio::spawn(async move {
            let mut commits = 0;
            while started.elapsed() < SLICE {
                transact(&mut connection, body, commits).await?;
                commits += 1;
            }
            anyhow::Ok((connection, commits))
        })
    });
    let mut total = 0;
    for ended in try_join_all(loops).await? {
        let (connection, commits) = ended?;
        connections.push(connection);
        total += commits;
    }
    Ok((total, started.elapsed().as_secs_f64()))
}

#[derive(Deserialize)]
struct OfBare {
    ratio: f64,
}

pub async fn measure(lab: &Lab, options: &Options, report: &mut Report) -> Result<()> {
    ours(lab, report).await?;
    for rival in options.job_queues() {
        report.add(OF_BARE, &rival.name(), rival.run::<OfBare>(lab, "publish", &[]).await?.ratio);
    }
    Ok(())
}

async fn ours(lab: &Lab, report: &mut Report) -> Result<()> {
    for width in [8, 64] {
        let site = lab.site(Setup::Postgres).await?;
        let plain = "CREATE TABLE plain (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, payload text NOT NULL)";
        site.pool.execute(plain).await?;
        let mut connections =
            try_join_all((0..width).map(|_| PgConnection::connect(&site.url))).await?;
        slice(&mut connections, Body::PlainTable).await?;
        let (warm_up, _) = slice(&mut connections, Body::Publish).await?;
        site.pool.execute("ANALYZE").await?;

        let mut totals = [(0, 0.0); 3];
        for _ in 0..SLICES {
            for (body, total) in
                [Body::Bare, Body::PlainTable, Body::Publish].into_iter().zip(&mut totals)
            {
                let (commits, seconds) = slice(&mut connections, body).await?;
                *total = (total.0 + commits, total.1 + seconds);
            }
        }
        let count = "SELECT count(*) FROM outbox_events WHERE status = 'pending'";
        let pending: i64 = sqlx::query_scalar(count).fetch_one(&site.pool).await?;
        ensure!(
            usize::try_from(pending) == Ok(warm_up + totals[2].0),
            "{pending} events are pending"
        );

        let [bare, plain, publishing] = totals.map(|(commits, seconds)| commits as f64 / seconds);
        let ours = Setup::Postgres.name();
        report.add(&format!("publishing, {width} connections, transactions/s"), ours, publishing);
        report.add(
            &format!("publishing ÷ plain table, {width} connections"),
            ours,
            publishing / plain,
        );
        if width == 8 {
            report.add(OF_BARE, ours, publishing / bare);
        }
    }
    Ok(())
}
