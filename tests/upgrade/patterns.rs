//! An old worker would get a pattern handler wrong, so its jobs are held until none is alive.

use outbox_tests::Signal;

use crate::support::*;

cases![
    every case: dispatch;
    jobs_are_held_until_the_last_old_worker_stops: unmigrated,
    an_old_relay_holds_them_too: unmigrated,
    a_rollback_works_while_jobs_are_held: unmigrated,
    a_frozen_old_worker_wakes_to_be_refused: unmigrated,
];

async fn wait_for_held(outbox: &Outbox, jobs: u32) -> Result<()> {
    wait_until(&format!("{jobs} jobs of audit to be held"), async || {
        let status = status(outbox).await?;
        let audit = element(&status["handlers"], "id", "audit")?;
        Ok(audit["held"] == jobs && audit["backlog"] == jobs)
    })
    .await?;
    assert!(outbox.journal().runs("audit")?.is_empty());
    assert_eq!(oldest_protocol(outbox).await?, 1);
    Ok(())
}

/// The first takes a while, so the others would overtake it unless something keeps their order.
async fn publish_in_order(outbox: &Outbox, labels: &[&str]) -> Result<()> {
    for (place, &label) in labels.iter().enumerate() {
        let work = std::time::Duration::from_millis(if place == 0 { 200 } else { 0 });
        let script = Script::new(label).then(Step::Work(work)).only_in("audit");
        outbox.publish(keyed("key", script)).await?;
    }
    Ok(())
}

/// Waits until all jobs are done. `audit` must have run these once each, one after the other.
async fn assert_audited_in_order(outbox: &Outbox, labels: &[&str]) -> Result<()> {
    assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);
    let mut entries = outbox.journal().entries()?;
    entries.retain(|entry| entry.handler == "audit" && labels.contains(&entry.label.as_str()));
    let seen: Vec<_> = entries.iter().map(|entry| (entry.label.as_str(), entry.phase)).collect();
    let phases = |&label| [(label, Phase::Started), (label, Phase::Succeeded)];
    assert_eq!(seen, labels.iter().flat_map(phases).collect::<Vec<_>>());
    Ok(())
}

async fn jobs_are_held_until_the_last_old_worker_stops(outbox: &Outbox) -> Result<()> {
    let journal = outbox.journal();
    // The first pair of events is relayed by the last release, and the second by today's.
    let old_relaying = old_worker(outbox).start().await?;
    let old = old_worker(outbox).args(["--no-relay"]).start().await?;
    let new = auditor(outbox).args(["--no-relay"]).start().await?;
    publish_in_order(outbox, &["0", "1"]).await?;
    outbox.publish(Added(Script::new("unhandled by old"))).await?;
    wait_for_held(outbox, 3).await?;
    old_relaying.stop().await?;
    let new_relay = outbox.cli(["relay"]).start().await?;
    publish_in_order(outbox, &["2", "3"]).await?;
    outbox.publish(Added(Script::new("unhandled by new"))).await?;
    wait_for_held(outbox, 6).await?;

    journal.wait_for(Phase::Succeeded, "ordered", "3").await?;
    assert_eq!(outbox.status().await?.events.dead, 0);
    let advice = doctor(outbox).await?;
    assert!(advice.lines().any(|line| line.contains("audit") && line.contains("wait")), "{advice}");

    old.stop().await?;
    publish_in_order(outbox, &["4", "5"]).await?;
    let keyed = ["0", "1", "2", "3", "4", "5"];
    assert_audited_in_order(outbox, &keyed).await?;
    assert_eq!(journal.successes("audit")?[6..], ["unhandled by new", "unhandled by old"]);
    assert_eq!(journal.labels("ordered")?, keyed);
    assert_eq!(oldest_protocol(outbox).await?, 2);

    new.stop().await?;
    new_relay.stop().await?;
    assert_old_programs_are_refused(outbox).await
}

async fn an_old_relay_holds_them_too(outbox: &Outbox) -> Result<()> {
    let relay = old_cli(outbox, ["relay"]).start().await?;
    let _new = auditor(outbox).start().await?;
    publish_in_order(outbox, &["0", "1"]).await?;
    wait_for_held(outbox, 2).await?;

    relay.stop().await?;
    assert_audited_in_order(outbox, &["0", "1"]).await
}

async fn a_rollback_works_while_jobs_are_held(outbox: &Outbox) -> Result<()> {
    let old = old_worker(outbox).start().await?;
    let new = auditor(outbox).start().await?;
    publish_in_order(outbox, &["0", "1"]).await?;
    wait_for_held(outbox, 2).await?;

    new.stop().await?;
    old.stop().await?;
    publish_in_order(outbox, &["2"]).await?;
    old_worker(outbox).drain().await?;
    assert_eq!(outbox.journal().labels("ordered")?, ["0", "1", "2"]);
    old_cli(outbox, ["status"]).run().await?;
    wait_for_held(outbox, 3).await?;

    let _new = auditor(outbox).start().await?;
    assert_audited_in_order(outbox, &["0", "1", "2"]).await
}

async fn a_frozen_old_worker_wakes_to_be_refused(outbox: &Outbox) -> Result<()> {
    let mut old = old_worker(outbox).args(["--lease", "2s"]).start().await?;
    // While this holds SQLite's write lock, the worker cannot be frozen with it.
    let write_lock = outbox.database().begin().await?;
    old.freeze()?;
    write_lock.rollback().await?;
    let new = auditor(outbox).args(["--lease", "2s"]).start().await?;
    publish_in_order(outbox, &["0", "1"]).await?;
    assert_audited_in_order(outbox, &["0", "1"]).await?;
    new.stop().await?;

    publish_in_order(outbox, &["2"]).await?;
    old.signal(Signal::CONT)?;
    old.wait_for_log("too old").await?;
    let _new = auditor(outbox).start().await?;
    assert_audited_in_order(outbox, &["0", "1", "2"]).await?;
    assert!(outbox.journal().entries()?.iter().all(|entry| entry.pid != old.pid()));
    Ok(())
}
