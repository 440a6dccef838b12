//! With an idle worker: from just before COMMIT is sent until the event's first handler starts.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use outbox_core::publish;
use sqlx::{Connection, PgConnection};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{sleep, sleep_until};

use crate::lab::{Lab, Setup, Site};
use crate::report::percentile;
use crate::worker::on_postgres;
use crate::workload::*;

const EVENTS: usize = 500;
const GAP: Duration = Duration::from_millis(20);

/// A worker in this process, so that handlers and publishers share a clock.
pub struct Embedded {
    tally: Tally,
    stop: oneshot::Sender<()>,
    running: JoinHandle<Result<(), outbox_worker::Error>>,
}

impl Embedded {
    pub async fn start(site: &Site, tally: &Tally) -> Result<Self> {
        let builder = on_postgres(site.pool.clone(), site.redis_url.as_deref());
        let worker = builder.state(tally.clone()).build().await?;
        let (stop, stopped) = oneshot::channel();
        let running = tokio::spawn(worker.run(async { _ = stopped.await }));
        sleep(Duration::from_secs(1)).await;
        Ok(Self { tally: tally.clone(), stop, running })
    }

    /// Fails unless every handler has run once for each of so many events.
    pub async fn finish(self, events: usize) -> Result<()> {
        let started = Instant::now();
        while self.tally.runs()? < events * HANDLERS {
            ensure!(started.elapsed() < Duration::from_secs(120), "runs are missing");
            sleep(Duration::from_millis(20)).await;
        }
        drop(self.stop);
        self.running.await??;
        ensure!(self.tally.runs()? == events * HANDLERS, "there were runs for no event");
        Ok(())
    }
}

/// Returns when COMMIT was about to be sent.
pub async fn business_transaction(connection: &mut PgConnection, n: usize) -> Result<Instant> {
    let mut tx = connection.begin().await?;
    insert_business_row(&mut tx, n).await?;
    publish(&mut tx, &Created::numbered(n)).await?;
    let committing = Instant::now();
    tx.commit().await?;
    Ok(committing)
}

pub fn milliseconds(from: Instant, to: Instant) -> f64 {
    to.duration_since(from).as_secs_f64() * 1000.0
}

pub async fn measure(lab: &Lab, setup: Setup) -> Result<[f64; 2]> {
    let site = lab.site(setup).await?;
    let tally = Tally::new(EVENTS, true);
    let worker = Embedded::start(&site, &tally).await?;
    let mut connection = PgConnection::connect(&site.url).await?;
    let (mut commits, mut next) = (Vec::new(), Instant::now());
    for n in 0..EVENTS {
        sleep_until(next.into()).await;
        next += GAP;
        commits.push(business_transaction(&mut connection, n).await?);
    }
    worker.finish(EVENTS).await?;
    let latencies: Vec<f64> =
        tally.take_starts().iter().map(|&(n, at)| milliseconds(commits[n], at)).collect();
    Ok([0.5, 0.99].map(|share| percentile(&latencies, share)))
}
