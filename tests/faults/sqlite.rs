//! Two processes share one file, and a busy database is a wait.

use crate::support::*;

cases![
    the_application_holds_the_write_lock_past_the_lease: sqlite_only slow,
    a_handler_holds_the_write_lock_past_the_lease: sqlite_only slow,
];

async fn two_workers(outbox: &Outbox) -> Result<[Process; 2]> {
    let start = || worker(outbox).args(SAFE_LEASE).start();
    Ok([start().await?, start().await?])
}

async fn assert_only_waited(load: &Load<'_>, workers: [Process; 2]) -> Result<()> {
    load.all_done_without_repeats().await?;
    for worker in workers {
        let log = worker.stop().await?.stderr;
        let troubles = ["ERROR", "failed", EVICTED_ANOTHER, LOST_ITS_LEASE];
        let mut lines = log.lines().filter(|line| !line.contains("has held the write lock"));
        assert!(!lines.any(|line| troubles.iter().any(|trouble| line.contains(trouble))), "{log}");
    }
    Ok(())
}

async fn the_application_holds_the_write_lock_past_the_lease(outbox: &Outbox) -> Result<()> {
    let mut load = Load::new(outbox).await?;
    let mut workers = two_workers(outbox).await?;
    let scripts = ["during", "after"].map(|gate| Script::new(gate).then(wait_at(gate)));
    outbox.publish_all(scripts.map(Patient)).await?;
    outbox.journal().wait_for_runs("patient", 2).await?;
    load.publish(10, &[Step::Work(Duration::from_millis(20))]).await?;

    let lock = outbox.database().begin().await?;
    outbox.journal().open_gate("during")?;
    outlive(PAST_THE_SAFE_LEASE, &mut workers).await?;
    lock.commit().await?;

    load.during(outlive(Duration::from_secs(1), &mut workers)).await?;
    outbox.journal().open_gate("after")?;
    assert_only_waited(&load, workers).await?;
    assert_eq!(outbox.journal().attempts("patient")?, [1, 1]);
    Ok(())
}

async fn a_handler_holds_the_write_lock_past_the_lease(outbox: &Outbox) -> Result<()> {
    let mut load = Load::new(outbox).await?;
    let mut workers = two_workers(outbox).await?;
    load.publish(1, &[wait_at("go")]).await?;
    outbox.journal().wait_for_runs("tx", 1).await?;
    outlive(PAST_THE_SAFE_LEASE, &mut workers).await?;

    outbox.journal().open_gate("go")?;
    load.during(outlive(Duration::from_secs(1), &mut workers)).await?;
    assert_only_waited(&load, workers).await
}
