//! Only the database's clock counts. SQLite has none but its process's, so it is not here.

use std::time::SystemTime;

use outbox_tests::Command;

use crate::support::*;

cases![
    every case: dispatch slow;
    delays_and_backoff_ignore_a_clock_that_is_ahead: postgres_only needs_faketime,
    delays_and_backoff_ignore_a_clock_that_is_behind: postgres_only needs_faketime,
    leases_ignore_clocks_that_are_twenty_minutes_apart: postgres_only needs_faketime,
];

const SKEW_SECONDS: i64 = 600;

async fn skewed(outbox: &Outbox, seconds: i64) -> Result<Command<'_>> {
    worker(outbox).with_clock(&format!("{seconds:+}")).await
}

#[track_caller]
fn assert_skewed(time: SystemTime, seconds: i64) {
    let skew = time
        .elapsed()
        .map_or_else(|ahead| ahead.duration().as_secs_f64(), |behind| -behind.as_secs_f64());
    assert!((skew - seconds as f64).abs() < 150.0, "its clock is off by {skew} s, not {seconds} s");
}

/// Ten minutes too late would outlast the wait, so only "too early" needs asserting.
async fn delays_and_backoff_ignore(seconds: i64, outbox: &Outbox) -> Result<()> {
    let journal = outbox.journal();
    let _worker = skewed(outbox, seconds).await?.start().await?;
    // The worker is the publisher of the delayed event too.
    outbox.publish(Deferring(Script::new("delayed"))).await?;
    outbox.publish(Patient(Script::new("retried").then(fail()).through_attempt(2))).await?;

    let published = journal.wait_for(Phase::Started, "deferring", "delayed").await?.at;
    let ran = journal.wait_for(Phase::Started, "basic", "delayed").await?.at;
    assert_skewed(published, seconds);
    assert!(ran.duration_since(published)? >= Deferring::DELAY - Duration::from_millis(10));

    journal.wait_for(Phase::Succeeded, "patient", "retried").await?;
    let runs = journal.runs("patient")?;
    // The second backoff is a second, less its jitter.
    assert!(runs[2].at.duration_since(runs[1].at)? >= Duration::from_millis(500));
    Ok(())
}

async fn delays_and_backoff_ignore_a_clock_that_is_ahead(outbox: &Outbox) -> Result<()> {
    delays_and_backoff_ignore(SKEW_SECONDS, outbox).await
}

async fn delays_and_backoff_ignore_a_clock_that_is_behind(outbox: &Outbox) -> Result<()> {
    delays_and_backoff_ignore(-SKEW_SECONDS, outbox).await
}

async fn leases_ignore_clocks_that_are_twenty_minutes_apart(outbox: &Outbox) -> Result<()> {
    let journal = outbox.journal();
    let mut workers = Vec::new();
    for (number, seconds) in [-SKEW_SECONDS, SKEW_SECONDS].into_iter().enumerate() {
        let worker = skewed(outbox, seconds).await?.args(["--concurrency", "1"]).args(SAFE_LEASE);
        workers.push(worker.start().await?);
        outbox.publish(Once(Script::new(label(number)).then(wait_at("go")))).await?;
        assert_skewed(journal.wait_for(Phase::Started, "once", &label(number)).await?.at, seconds);
    }
    // To the one that is ahead, the other's lease would look long over.
    outlive(PAST_THE_SAFE_LEASE, &mut workers).await?;
    assert_eq!(journal.runs("once")?.len(), 2);
    assert!(!workers[1].log()?.contains(EVICTED_ANOTHER));

    // To the one that is behind, the other's would look good for twenty minutes more.
    drop(workers.pop());
    journal.open_gate("go")?;
    assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);
    assert_eq!(journal.successes("once")?, [label(0), label(1)]);
    Ok(())
}
