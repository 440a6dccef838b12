//! Stopping a worker costs its jobs nothing.

use outbox_tests::Signal;

use crate::support::*;

cases![
    every case: dispatch;
    sigterm_lets_a_running_job_finish_and_starts_no_other,
    ctrl_c_does_the_same: slow,
    a_job_that_outlasts_the_grace_goes_back_with_its_attempt_unspent: slow,
    a_handler_that_never_yields_does_not_keep_the_process_alive: slow,
    until_idle_waits_for_retries_but_not_for_outside_action,
];

/// So long that a job which comes back was given back, and did not expire.
const LONG_LEASE: [&str; 2] = ["--lease", "10m"];

fn waiting(label: impl Into<String>) -> Once {
    Once(Script::new(label).then(Step::WaitAt("go".into())))
}

async fn stops_gracefully_on(signal: Signal, outbox: &Outbox) -> Result<()> {
    let journal = outbox.journal();
    outbox.publish_all(labels(5).into_iter().map(waiting)).await?;
    let options = ["--concurrency", "1", "--shutdown-grace", "5m"];
    let mut worker = outbox.worker(WORKER).args(LONG_LEASE).args(options).start().await?;
    wait_until("a job to start", async || Ok(!journal.runs("once")?.is_empty())).await?;

    worker.signal(signal)?;
    // The jobs that it has not started go back at once, while the one that it has still runs.
    let other = outbox.worker(WORKER).start().await?;
    wait_until("the other jobs to move", async || Ok(journal.runs("once")?.len() == 5)).await?;
    worker.wait_for_log("stopping").await?;
    assert!(worker.is_running()?);

    journal.open_gate("go")?;
    let pid = worker.pid();
    assert_mentions(&worker.wait().await?.success()?.stderr, &["worker stopped"]);
    other.stop().await?;
    assert_eq!(journal.runs("once")?.iter().filter(|run| run.pid == pid).count(), 1);
    assert_eq!(journal.successes("once")?, labels(5));
    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);
    Ok(())
}

async fn sigterm_lets_a_running_job_finish_and_starts_no_other(outbox: &Outbox) -> Result<()> {
    stops_gracefully_on(Signal::TERM, outbox).await
}

async fn ctrl_c_does_the_same(outbox: &Outbox) -> Result<()> {
    stops_gracefully_on(Signal::INT, outbox).await
}

/// Starts a worker, and stops it in the middle of its run of the job, which is the `nth`.
async fn interrupt(outbox: &Outbox, nth: usize) -> Result<()> {
    let worker = outbox.worker(WORKER).args(LONG_LEASE).args(["--shutdown-grace", "50ms"]);
    let worker = worker.start().await?;
    wait_until("the job to start", async || Ok(outbox.journal().runs("once")?.len() == nth))
        .await?;
    worker.stop().await.map(drop)
}

async fn a_job_that_outlasts_the_grace_goes_back_with_its_attempt_unspent(
    outbox: &Outbox,
) -> Result<()> {
    outbox.publish(waiting("slow")).await?;
    for nth in 1..=4 {
        interrupt(outbox, nth).await?;
    }
    outbox.journal().open_gate("go")?;
    outbox.worker(WORKER).drain().await?;

    assert_eq!(outbox.journal().attempts("once")?, [1; 5]);
    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);
    Ok(())
}

async fn a_handler_that_never_yields_does_not_keep_the_process_alive(
    outbox: &Outbox,
) -> Result<()> {
    outbox.publish(Once(Script::new("stuck").then(Step::BlockAt("go".into())))).await?;
    interrupt(outbox, 1).await?;
    outbox.journal().open_gate("go")?;
    outbox.worker(WORKER).drain().await?;

    assert_eq!(outbox.journal().attempts("once")?, [1, 1]);
    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);
    Ok(())
}

async fn until_idle_waits_for_retries_but_not_for_outside_action(outbox: &Outbox) -> Result<()> {
    outbox.publish(Patient(Script::new("retried").then(fail()).through_attempt(2))).await?;
    outbox.publish(Once(Script::new("dead").then(fail()))).await?;
    outbox.publish(Mail(Script::new("another queue"))).await?;
    let mut tx = outbox.database().begin().await?;
    outbox_core::publish(tx.open(), &basic("not due")).delay(Duration::from_secs(3600)).await?;
    tx.commit().await?;

    let output = outbox.worker(WORKER).env("OUTBOX_UNTIL_IDLE", "true").run().await?;
    assert_eq!(output.stdout, "", "logs belong on standard error");
    assert_eq!(outbox.journal().successes("patient")?, ["retried"]);
    let status = outbox.status().await?;
    assert_eq!(status.events, EventCounts { pending: 1, dispatched: 3, dead: 0 });
    assert_eq!(status.jobs, JobCounts { open: 1, dead: 1 });
    Ok(())
}
