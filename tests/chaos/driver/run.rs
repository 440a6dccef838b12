//! One run, from starting the servers to the verdict.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;
use outbox_chaos::checker::{Evidence, backlog, check};
use outbox_chaos::database::Connection;
use rustix::process::Signal;
use tokio::time::{Instant, sleep, sleep_until};

use crate::crowd;
use crate::faults::{self, Fault, Kind};
use crate::finale;
use crate::options::Plan;
use crate::orders::publish_orders;
use crate::publisher::{Published, Publisher};
use crate::release::Release;
use crate::report::{Report, Times};
use crate::stage::Stage;
use crate::trials::trials;
use crate::upgrade::Upgrade;
use crate::windows::publish_windows;
use crate::workload::Workload;

const PUBLISHERS: u8 = 3;

pub async fn run(plan: &Plan, folder: &Path) -> Result<Report> {
    let mut random = Rng::with_seed(plan.seed);
    let schedule = faults::schedule(plan, random.fork());
    let first_release = if plan.upgrade { Release::Old } else { Release::New };
    let stage = Stage::set(plan, first_release, folder).await?;
    let mut start_publisher = |number| {
        // Publishers of both releases run from the start of an upgrade run to its end.
        let release = if number % 2 == 0 { first_release } else { Release::New };
        let has_tenants =
            if release == Release::Old { Arc::default() } else { stage.is_migrated.clone() };
        let workload = Workload::new(plan, number, random.fork(), has_tenants);
        Publisher::start(release, &stage.publishers_url, workload, stage.recorder.clone())
    };
    let mut publishers = (0..PUBLISHERS).map(&mut start_publisher).collect::<Result<Vec<_>>>()?;
    let mut of_crowd = start_publisher(crowd::PUBLISHER)?;
    let deploying = AtomicBool::new(plan.upgrade);
    let deploy = async {
        let upgrade = if plan.upgrade { Some(Upgrade::play(plan, &stage).await?) } else { None };
        deploying.store(false, Relaxed);
        Ok(upgrade)
    };

    let mut faults = BTreeMap::new();
    stage.recorder.enter("among the random faults");
    let play = async {
        let started = Instant::now();
        let (publishing, (), (), (faulting, landed), upgrade, withdrawn) = tokio::try_join!(
            publish(plan, &mut publishers, &deploying),
            publish_windows(plan, &stage.publishers_url, random.fork()),
            publish_orders(plan, &stage.publishers_url, random.fork()),
            inflict(plan, &schedule, &stage, &deploying),
            deploy,
            crowd::play(plan, &stage.direct_url, &mut of_crowd)
        )?;
        landed.into_iter().for_each(|kind| *faults.entry(kind).or_default() += 1);
        let (mut finale, mut trials) =
            (finale::scenes(plan.setup).iter(), trials(plan).into_iter());
        while drain(plan, &stage).await? {
            let (kind, count) = if let Some(scene) = finale.next() {
                scene.play(&stage, &mut publishers[0]).await?
            } else if let Some(trial) = trials.next() {
                (trial.play(&stage, &mut publishers[0]).await?, 1)
            } else {
                break;
            };
            *faults.entry(kind).or_default() += count;
        }
        anyhow::Ok((Times { publishing, faulting, all: started.elapsed() }, upgrade, withdrawn))
    };
    let (times, mut upgrade, withdrawn) = tokio::select! {
        played = play => played?,
        error = stage.supervise() => return Err(error),
        error = stage.recorder.keep_time(&stage.journal, plan.setup) => return Err(error),
    };
    for worker in &stage.workers {
        worker.lock().await.end(Signal::KILL).await?;
    }

    let mut database = Connection::open(&stage.direct_url).await?;
    let mut evidence = Evidence::gather(&mut database, &stage.journal).await?;
    // The last release is known to stall, so progress is asked only of a run without it.
    if !plan.upgrade {
        evidence.timeline = stage.recorder.take();
    }
    evidence.timeline.due.retain(|due| !withdrawn.contains(&due.id));
    evidence.withdrawn = withdrawn;
    if let Some(upgrade) = &mut upgrade {
        upgrade.require_both_releases()?;
        evidence.before_audit = upgrade.before_audit.take();
        let audits_any = evidence.facts.iter().any(|fact| evidence.must_audit(fact));
        ensure!(audits_any, "no event committed after the pattern handler was recorded");
    }
    publishers.push(of_crowd);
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
    let old_publishers = publishers.iter().filter(|publisher| publisher.is_old());
    let published_by_old = old_publishers.map(|publisher| publisher.published.acknowledged).sum();
    let verdict = check(&evidence);
    let was_idle =
        !plan.upgrade && verdict.violations.is_empty() && verdict.tenants.limited_calls == 0;
    ensure!(!was_idle, "no call was held to its tenant's limits");
    Ok(Report { committed, published, published_by_old, faults, effects, upgrade, times, verdict })
}

async fn publish(
    plan: &Plan,
    publishers: &mut [Publisher],
    deploying: &AtomicBool,
) -> Result<Duration> {
    let started = Instant::now();
    let quota = plan.events.div_ceil(PUBLISHERS.into()).try_into()?;
    together(publishers.iter_mut().map(|publisher| publisher.run(plan, quota, deploying))).await?;
    Ok(started.elapsed())
}

/// Plays the schedule, and repeats it for as long as `deploying` is set, so that a late deploy meets
/// faults too. Returns how long that took, and the faults that landed.
async fn inflict(
    plan: &Plan,
    schedule: &[Fault],
    stage: &Stage,
    deploying: &AtomicBool,
) -> Result<(Duration, Vec<Kind>)> {
    let started = Instant::now();
    let inflict_one = async |fault: &Fault| {
        let at = started.elapsed();
        let landed = stage.recorder.excusing(fault.inflict(stage)).await;
        let landed = landed.with_context(|| format!("at {at:.1?}, {}", fault.kind.label()))?;
        Ok(landed.then_some(fault.kind))
    };
    let scheduled = together(schedule.iter().map(|fault| async {
        sleep_until(started + fault.at).await;
        inflict_one(fault).await
    }));
    // These come one at a time, so that none is left waiting when the last deploy ends.
    let repeats = async {
        let (mut repeated, mut faults) = (Vec::new(), schedule.iter().cycle());
        let mut due = started + plan.duration;
        while deploying.load(Relaxed) {
            if Instant::now() >= due
                && let Some(fault) = faults.next()
            {
                due = Instant::now() + plan.duration.div_f64(schedule.len() as f64);
                repeated.push(inflict_one(fault).await?);
            }
            sleep(Duration::from_millis(20)).await;
        }
        Ok(repeated)
    };
    let (scheduled, repeated) = tokio::try_join!(scheduled, repeats)?;
    Ok((started.elapsed(), scheduled.into_iter().chain(repeated).flatten().collect()))
}

async fn together<T>(
    tasks: impl Iterator<Item = impl Future<Output = Result<T>>>,
) -> Result<Vec<T>> {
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
