//! A handler that takes `Vec<Event>`.

use std::time::Instant;

use crate::support::*;

cases![
    every case: dispatch;
    events_arrive_together_up_to_the_size,
    a_bad_event_dies_alone,
    a_batch_waits_to_fill_and_goes_back_at_a_stop: slow,
];

/// The labels of each call that succeeded.
fn batches(outbox: &Outbox, handler: &str) -> Result<Vec<Vec<String>>> {
    let split = |labels: String| labels.split(' ').map(str::to_owned).collect();
    Ok(outbox.journal().successes(handler)?.into_iter().map(split).collect())
}

async fn events_arrive_together_up_to_the_size(outbox: &Outbox) -> Result<()> {
    outbox.publish_all(labels(25).into_iter().map(Script::new).map(Batched)).await?;
    full_worker(outbox).drain().await?;

    let batches = batches(outbox, "batch")?;
    assert_eq!(batches.iter().map(Vec::len).collect::<Vec<_>>(), [10, 10, 5]);
    assert_eq!(batches.concat(), labels(25));
    Ok(())
}

async fn a_bad_event_dies_alone(outbox: &Outbox) -> Result<()> {
    let script = |label: String| match label.as_str() {
        "0003" => Script::new(label).then(fail()),
        "0016" => Script::new(label).then(Step::Panic("oops".into())),
        _ => Script::new(label),
    };
    outbox.publish_all(labels(20).into_iter().map(script).map(Batched)).await?;
    let undecodable =
        "INSERT INTO outbox_events (event_type, payload) VALUES ('fixture.batched', '5')";
    outbox.database().execute(undecodable).await?;
    full_worker(outbox).drain().await?;

    let mut good = labels(20);
    good.retain(|label| label != "0003" && label != "0016");
    assert_eq!(batches(outbox, "batch")?.concat(), good);
    let mut attempts: Vec<_> = outbox.dead_jobs().await?.iter().map(|job| job.attempts).collect();
    attempts.sort_unstable();
    assert_eq!(attempts, [1, 2, 2]);
    Ok(())
}

async fn a_batch_waits_to_fill_and_goes_back_at_a_stop(outbox: &Outbox) -> Result<()> {
    const BATCH_WAIT: Duration = Duration::from_secs(60);
    let worker = full_worker(outbox).start().await?;
    let claimed = async |jobs| {
        let running = async || {
            Ok(outbox.database().count("outbox_jobs WHERE state = 'running'").await? == jobs)
        };
        wait_until("the worker to hold the jobs", running).await
    };
    for (jobs, label) in [(1, "a"), (2, "b")] {
        outbox.publish(Gathered(Script::new(label))).await?;
        claimed(jobs).await?;
    }
    worker.stop().await?;
    assert!(outbox.journal().runs("gathering")?.is_empty());

    let restarted = Instant::now();
    let _worker = full_worker(outbox).start().await?;
    claimed(2).await?;
    outbox.publish(Gathered(Script::new("c"))).await?;
    outbox.settled().await?;
    assert_eq!(batches(outbox, "gathering")?, [["a", "b", "c"]]);
    assert!(restarted.elapsed() < BATCH_WAIT, "a full batch sat out its wait");
    Ok(())
}
