//! Business transactions at a set rate, beside a worker in this process, so that the two share a clock.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use outbox_core::publish;
use serde::Deserialize;
use sqlx::{Connection, PgConnection};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{sleep, sleep_until};

use crate::lab::Site;
use crate::report::{milliseconds, percentile};
use crate::worker::on_postgres;
use crate::workload::*;

const WARM_UP: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Load {
    /// Transactions a second. Each inserts a row and publishes one event.
    pub rate: usize,
    pub seconds: usize,
    pub connections: usize,
}

/// The waits are from just before COMMIT is sent until the event's first handler starts.
#[derive(Deserialize)]
pub struct Carried {
    pub events_per_second: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
}

pub struct Embedded {
    url: String,
    tally: Tally,
    published: Arc<AtomicUsize>,
    stop: oneshot::Sender<()>,
    running: JoinHandle<Result<(), outbox_worker::Error>>,
}

impl Embedded {
    pub async fn start(site: &Site, most_events: usize, retention: Duration) -> Result<Self> {
        let tally = Tally::new(most_events, true);
        let builder = on_postgres(site.pool.clone(), site.redis_url.as_deref());
        let worker = builder.retention(retention).state(tally.clone()).build().await?;
        let (stop, stopped) = oneshot::channel();
        let running = tokio::spawn(worker.run(async { _ = stopped.await }));
        sleep(WARM_UP).await;
        Ok(Self { url: site.url.clone(), tally, published: Arc::default(), stop, running })
    }

    /// Publishes, and waits until the handlers have caught up. The first second's waits are left out.
    pub async fn carry(&self, load: Load) -> Result<Carried> {
        let connecting = (0..load.connections).map(|_| PgConnection::connect(&self.url));
        let connections = try_join_all(connecting).await?;
        let (started, first) = (Instant::now(), self.published.load(Relaxed));
        let publishers = connections.into_iter().map(|connection| {
            tokio::spawn(keep_rate(connection, load, started, first, Arc::clone(&self.published)))
        });
        let mut commits = HashMap::new();
        for published in try_join_all(publishers).await? {
            commits.extend(published?);
        }
        let events_per_second = commits.len() as f64 / started.elapsed().as_secs_f64();

        let (mut waits, ended) = (Vec::new(), Instant::now());
        while !commits.is_empty() {
            ensure!(ended.elapsed() < Duration::from_secs(120), "runs are missing");
            sleep(Duration::from_millis(5)).await;
            for (n, ran) in self.tally.take_starts() {
                let committed = commits.remove(&n).filter(|&at| at >= started + WARM_UP);
                waits.extend(committed.map(|at| milliseconds(at, ran)));
            }
        }
        let [p50_ms, p99_ms] = [0.5, 0.99].map(|share| percentile(&waits, share));
        Ok(Carried { events_per_second, p50_ms, p99_ms })
    }

    /// Fails unless every handler has run once for each event.
    pub async fn finish(self) -> Result<()> {
        let (runs, started) = (self.published.load(Relaxed) * HANDLERS, Instant::now());
        while self.tally.runs()? < runs {
            ensure!(started.elapsed() < Duration::from_secs(120), "runs are missing");
            sleep(Duration::from_millis(20)).await;
        }
        drop(self.stop);
        self.running.await??;
        ensure!(self.tally.runs()? == runs, "there were runs for no event");
        Ok(())
    }
}

/// One publisher's part of a load. Returns the number of each event, and when COMMIT was about to be sent.
async fn keep_rate(
    mut connection: PgConnection,
    load: Load,
    started: Instant,
    first: usize,
    next: Arc<AtomicUsize>,
) -> Result<Vec<(usize, Instant)>> {
    let (end, mut commits) = (first + load.rate * load.seconds, Vec::new());
    while started.elapsed().as_secs_f64() < load.seconds as f64
        && let Ok(n) = next.fetch_update(Relaxed, Relaxed, |n| (n < end).then_some(n + 1))
    {
        let due = started + Duration::from_secs_f64((n - first) as f64 / load.rate as f64);
        if due > Instant::now() {
            sleep_until(due.into()).await;
        }
        commits.push((n, business_transaction(&mut connection, n).await?));
    }
    Ok(commits)
}

/// Returns when COMMIT was about to be sent.
async fn business_transaction(connection: &mut PgConnection, n: usize) -> Result<Instant> {
    let mut tx = connection.begin().await?;
    insert_business_row(&mut tx, n).await?;
    publish(&mut tx, &Created::numbered(n)).await?;
    let committing = Instant::now();
    tx.commit().await?;
    Ok(committing)
}
