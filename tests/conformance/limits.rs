//! How many jobs run at once, and how many start in a second.

use crate::support::*;

cases![
    every case: dispatch;
    a_handlers_rate_holds_across_workers: slow,
    a_handlers_concurrency_holds_across_workers,
    a_worker_runs_as_many_jobs_at_once_as_its_concurrency,
];

fn most_at_once(outbox: &Outbox, handler: &str) -> Result<i32> {
    let entries = outbox.journal().entries()?;
    let running = entries.iter().filter(|entry| entry.handler == handler).scan(0, |now, entry| {
        *now += if entry.phase == Phase::Started { 1 } else { -1 };
        Some(*now)
    });
    Ok(running.max().unwrap_or(0))
}

fn slow_scripts(count: usize) -> impl Iterator<Item = Script> {
    let work = Step::Work(Duration::from_millis(30));
    let slow = move |label| Script::new(label).then(Step::WaitAt("go".into())).then(work.clone());
    labels(count).into_iter().map(slow)
}

async fn a_handlers_rate_holds_across_workers(outbox: &Outbox) -> Result<()> {
    let _workers = tokio::try_join!(outbox.worker(WORKER).start(), outbox.worker(WORKER).start())?;
    let published = std::time::SystemTime::now();
    outbox.publish_all(labels(16).into_iter().map(Script::new).map(Rated)).await?;
    outbox.journal().wait_for_runs("rated", 16).await?;
    outbox.settled().await?;

    // Measured from the publish, because a loaded machine can make a start late but never early.
    let mut runs = outbox.journal().runs("rated")?;
    runs.sort_by_key(|run| run.at);
    for (index, run) in runs.iter().enumerate() {
        let earliest = Duration::from_secs(u64::try_from(index / 5)?);
        let started = run.at.duration_since(published)?;
        assert!(started + Duration::from_millis(5) >= earliest, "run {index} after {started:?}");
    }
    assert_eq!(outbox.journal().attempts("rated")?, [1; 16]);
    Ok(())
}

async fn a_handlers_concurrency_holds_across_workers(outbox: &Outbox) -> Result<()> {
    let _workers = tokio::try_join!(outbox.worker(WORKER).start(), outbox.worker(WORKER).start())?;
    outbox.publish_all(slow_scripts(12).map(Limited)).await?;
    outbox.journal().wait_for_runs("limited", 2).await?;
    outbox.publish(basic("not limited")).await?;
    outbox.journal().wait_for(Phase::Succeeded, "basic", "not limited").await?;

    outbox.journal().open_gate("go")?;
    outbox.settled().await?;
    assert_eq!(outbox.journal().successes("limited")?, labels(12));
    assert_eq!(most_at_once(outbox, "limited")?, 2);
    Ok(())
}

async fn a_worker_runs_as_many_jobs_at_once_as_its_concurrency(outbox: &Outbox) -> Result<()> {
    outbox.publish_all(slow_scripts(12).map(Basic)).await?;
    let _worker = outbox.worker(WORKER).env("OUTBOX_CONCURRENCY", "3").start().await?;
    outbox.journal().wait_for_runs("basic", 3).await?;

    outbox.journal().open_gate("go")?;
    outbox.settled().await?;
    assert_eq!(outbox.journal().successes("basic")?, labels(12));
    assert_eq!(most_at_once(outbox, "basic")?, 3);
    Ok(())
}
