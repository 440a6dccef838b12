//! A missing handler is an unrecoverable error, but only once its own service shows it is gone.

use std::time::Instant;

use outbox_tests::{Command, Process};

use crate::support::*;

cases![
    its_jobs_die_with_one_log_line_and_a_rollback_revives_them: dispatch,
    another_service_kills_none_of_its_jobs: dispatch slow,
    a_live_worker_that_has_it_keeps_its_jobs_alive: dispatch slow,
    a_handler_that_no_worker_has_run_yet_waits: dispatch slow,
    a_service_is_named_after_its_binary: slow,
    retiring_ends_a_subscription_and_can_discard_its_jobs: dispatch slow,
    retiring_can_keep_the_jobs: dispatch slow,
];

const LONGER_THAN_GRACE: Duration = Duration::from_secs(3);

fn removed(label: &str) -> Removed {
    Removed(Script::new(label))
}

/// A worker of the release that lacks the handler `removed`.
fn next(outbox: &Outbox) -> Command<'_> {
    outbox.worker(NEXT).args(["--missing-grace", "300ms"])
}

/// Returns once the running workers have served for several times the grace.
async fn outlast_the_grace(outbox: &Outbox) -> Result<()> {
    let mut tx = outbox.database().begin().await?;
    outbox_core::publish(tx.open(), &basic("marker")).delay(LONGER_THAN_GRACE).await?;
    tx.commit().await?;
    outbox.journal().wait_for(Phase::Succeeded, "basic", "marker").await?;
    Ok(())
}

async fn assert_one_job_waits(outbox: &Outbox) -> Result<()> {
    outlast_the_grace(outbox).await?;
    let status = outbox.wait_for_status("the marker's job", |status| status.jobs.open <= 1).await?;
    assert_eq!(status.jobs, JobCounts { open: 1, dead: 0 });
    Ok(())
}

async fn deploy_without_the_handler(outbox: &Outbox, jobs: usize) -> Result<Process> {
    const DEFAULT_GRACE: Duration = Duration::from_secs(60);
    outbox.worker(WORKER).drain().await?;
    outbox.publish_all(labels(jobs).iter().map(|label| removed(label))).await?;
    let deployed = Instant::now();
    let worker = next(outbox).start().await?;
    assert_eq!(outbox.settled().await?.jobs.dead, u64::try_from(jobs)?);
    assert!(deployed.elapsed() < DEFAULT_GRACE, "--missing-grace had no effect");
    Ok(worker)
}

async fn its_jobs_die_with_one_log_line_and_a_rollback_revives_them(outbox: &Outbox) -> Result<()> {
    let worker = deploy_without_the_handler(outbox, 3).await?;
    outbox.publish(removed("later")).await?;
    outbox.publish(Basic(Script::new("own fault").then(give_up()))).await?;
    assert_eq!(outbox.settled().await?.jobs.dead, 5);

    let log = worker.stop().await?.stderr;
    let about_it = |line: &&str| line.contains("ERROR") && line.contains("removed");
    assert_eq!(log.lines().filter(about_it).count(), 1);
    let mut dead = outbox.dead_jobs().await?;
    dead.retain(|job| job.handler_id == "removed");
    assert_eq!(dead.len(), 4);
    dead.iter().for_each(|job| assert_mentions(&job.error, &["removed", "handlers retire"]));

    outbox.worker(WORKER).drain().await?;
    assert_eq!(outbox.journal().successes("removed")?, ["0000", "0001", "0002", "later"]);
    assert_eq!(outbox.journal().attempts("removed")?, [1; 4]);
    assert_eq!(outbox.only_dead_job().await?.handler_id, "basic");
    Ok(())
}

async fn another_service_kills_none_of_its_jobs(outbox: &Outbox) -> Result<()> {
    outbox.worker(WORKER).args(["--service", "billing"]).drain().await?;
    outbox.publish(removed("waits")).await?;
    let other = outbox.worker(UNALIASED).args(["--service", "shipping"]);
    let _other = other.args(["--missing-grace", "300ms"]).start().await?;

    // Both services take the marker, so billing's job for it waits too.
    let mut tx = outbox.database().begin().await?;
    outbox_core::publish(tx.open(), &Renamed(Script::new("marker")))
        .delay(LONGER_THAN_GRACE)
        .await?;
    tx.commit().await?;
    outbox.journal().wait_for(Phase::Succeeded, "name.new", "marker").await?;
    let status = outbox.wait_for_status("the marker's job", |status| status.jobs.open <= 2).await?;
    assert_eq!(status.jobs, JobCounts { open: 2, dead: 0 });

    outbox.worker(WORKER).args(["--service", "billing"]).drain().await?;
    assert_eq!(outbox.journal().successes("removed")?, ["waits"]);
    Ok(())
}

async fn a_live_worker_that_has_it_keeps_its_jobs_alive(outbox: &Outbox) -> Result<()> {
    let _old = outbox.worker(WORKER).args(["--missing-grace", "300ms"]).start().await?;
    let _new = next(outbox).start().await?;
    outbox.publish(Removed(Script::new("slow").then(Step::WaitAt("go".into())))).await?;
    assert_one_job_waits(outbox).await?;

    outbox.journal().open_gate("go")?;
    outbox.publish(removed("later")).await?;
    assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);
    assert_eq!(outbox.journal().successes("removed")?, ["later", "slow"]);
    Ok(())
}

async fn a_handler_that_no_worker_has_run_yet_waits(outbox: &Outbox) -> Result<()> {
    let _worker = next(outbox).start().await?;
    outbox.command(WORKER).args(["migrate"]).env("OUTBOX_SERVICE", "fixture").run().await?;
    outbox.publish(removed("waits")).await?;
    assert_one_job_waits(outbox).await
}

async fn a_service_is_named_after_its_binary(outbox: &Outbox) -> Result<()> {
    outbox.worker(WORKER).without_env("OUTBOX_SERVICE").drain().await?;
    outbox.publish(removed("a")).await?;
    let _worker = next(outbox).args(["--service", "fixture-worker"]).start().await?;
    assert_eq!(outbox.settled().await?.jobs.dead, 1);
    Ok(())
}

async fn retiring_ends_a_subscription_and_can_discard_its_jobs(outbox: &Outbox) -> Result<()> {
    let _worker = deploy_without_the_handler(outbox, 2).await?;
    outbox.cli(["handlers", "retire", "removed", "--discard-jobs"]).run().await?;
    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);
    assert!(outbox.handlers().await?.iter().all(|row| row.id != "removed"));

    outbox.publish(removed("unhandled")).await?;
    let status = outbox.settled().await?;
    assert_eq!((status.events.dead, status.jobs), (1, JobCounts::NONE));
    Ok(())
}

async fn retiring_can_keep_the_jobs(outbox: &Outbox) -> Result<()> {
    let _worker = deploy_without_the_handler(outbox, 2).await?;
    // With no terminal to ask at, the offer is the command that would discard them.
    let offer = outbox.cli(["handlers", "retire", "removed"]).run().await?.stdout;
    assert_mentions(&offer, &["--discard-jobs"]);

    outbox.cli(["handlers", "retire", "removed", "--keep-jobs"]).run().await?;
    outbox.publish(removed("unhandled")).await?;
    let status = outbox.settled().await?;
    assert_eq!((status.events.dead, status.jobs), (1, JobCounts { open: 0, dead: 2 }));

    let retry = outbox.cli(["dead", "retry", "--all"]).run().await?;
    assert_mentions(&retry.stdout, &["retried 0"]);
    assert_mentions(&retry.stderr, &["2 dead jobs of removed", "retired"]);
    let by_name = outbox.cli(["dead", "retry", "--handler", "removed"]).run().await?;
    assert_mentions(&by_name.stdout, &["retried 2"]);
    Ok(())
}
