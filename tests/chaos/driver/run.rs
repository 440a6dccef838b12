//! One run, from starting the servers to the verdict.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;
use outbox_chaos::checker::{Evidence, backlog, check};
use outbox_chaos::database::Connection;
use rustix::process::Signal;
use tokio::time::{Instant, sleep, sleep_until};

use crate::faults::{self, Fault};
use crate::finale;
use crate::options::Plan;
use crate::publisher::{Published, Publisher};
use crate::report::{Report, Times};
use crate::stage::Stage;
use crate::workload::Workload;

const PUBLISHERS: u8 = 3;

pub async fn run(plan: &Plan, folder: &Path) -> Result<Report> {
    let mut random = Rng::with_seed(plan.seed);
    let schedule = faults::schedule(plan, random.fork());
    let stage = Stage::set(plan.setup, folder).await?;
    let mut publishers: Vec<_> = (0..PUBLISHERS)
        .map(|number| Workload::new(plan, number, random.fork()))
        .map(|workload| Publisher::new(&stage.publishers_url, workload))
        .collect();

    let mut faults = BTreeMap::new();
    schedule.iter().for_each(|fault| *faults.entry(fault.kind).or_default() += 1);
    let play = async {
        let started = Instant::now();
        let (publishing, faulting) =
            tokio::try_join!(publish(plan, &mut publishers), inflict(&schedule, &stage))?;
        let mut finale = finale::scenes(plan.setup).iter();
        while drain(plan, &stage).await?
            && let Some(scene) = finale.next()
        {
            let (kind, count) = scene.play(&stage, &mut publishers[0]).await?;
            *faults.entry(kind).or_default() += count;
        }
        anyhow::Ok(Times { publishing, faulting, all: started.elapsed() })
    };
    let times = tokio::select! {
        times = play => times?,
        error = stage.supervise() => return Err(error),
    };
    for worker in &stage.workers {
        worker.lock().await.end(Signal::KILL).await?;
    }

    let mut database = Connection::open(&stage.direct_url).await?;
    let evidence = Evidence::gather(&mut database, &stage.journal).await?;
    let total = |count: fn(&Published) -> usize| {
        publishers.iter().map(|publisher| count(&publisher.published)).sum()
    };
    let published = Published {
        acknowledged: total(|published| published.acknowledged),
        rolled_back: total(|published| published.rolled_back),
        interrupted: total(|published| published.interrupted),
    };
    let committed = evidence.facts.len();
    let Published { acknowledged, interrupted, .. } = published;
    ensure!(
        (acknowledged..=acknowledged + interrupted).contains(&committed),
        "{committed} facts exist, but {acknowledged} were acknowledged and {interrupted} in doubt"
    );
    let effects = evidence.bookings.len() + evidence.receipts.len();
    Ok(Report { committed, published, faults, effects, times, verdict: check(&evidence) })
}

async fn publish(plan: &Plan, publishers: &mut [Publisher]) -> Result<Duration> {
    let started = Instant::now();
    let quota = plan.events.div_ceil(PUBLISHERS.into()).try_into()?;
    together(publishers.iter_mut().map(|publisher| publisher.run(plan, quota))).await?;
    Ok(started.elapsed())
}

async fn inflict(schedule: &[Fault], stage: &Stage) -> Result<Duration> {
    let started = Instant::now();
    together(schedule.iter().map(|fault| async move {
        sleep_until(started + fault.at).await;
        let context = || format!("at {:.1?}, {}", fault.at, fault.kind.label());
        fault.inflict(stage).await.with_context(context)
    }))
    .await?;
    Ok(started.elapsed())
}

async fn together(tasks: impl Iterator<Item = impl Future<Output = Result<()>>>) -> Result<()> {
    tasks.collect::<FuturesUnordered<_>>().try_collect().await
}

/// Returns whether the backlog drained in time. If not, the checker says what is left.
async fn drain(plan: &Plan, stage: &Stage) -> Result<bool> {
    let deadline = Instant::now() + plan.drain;
    let mut database = Connection::open(&stage.direct_url).await?;
    while !backlog(&mut database).await?.is_empty() {
        if Instant::now() >= deadline {
            return Ok(false);
        }
        sleep(Duration::from_millis(250)).await;
    }
    Ok(true)
}
