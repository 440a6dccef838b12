//! A handler that takes `Vec<Event>`.

use std::time::Instant;

use outbox_core::publish;

use crate::support::*;

cases![
    every case: dispatch;
    events_arrive_together_up_to_the_size,
    a_bad_event_dies_alone,
    a_batch_waits_to_fill_and_goes_back_at_a_stop: slow,
    concurrency_counts_calls_however_the_events_were_committed,
    a_batch_whose_service_is_down_backs_off_after_a_few_calls: slow,
    one_tenants_failures_cost_no_other_tenant_an_attempt: slow,
];

const BULK: &str = env!("CARGO_BIN_EXE_fixture-bulk");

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

async fn concurrency_counts_calls_however_the_events_were_committed(outbox: &Outbox) -> Result<()> {
    let _workers = tokio::try_join!(outbox.worker(BULK).start(), outbox.worker(BULK).start())?;
    outbox.publish_all(vec![Limited(Script::new("a").then(Step::WaitAt("go".into()))); 20]).await?;
    outbox.journal().wait_for_runs("single", 1).await?;
    // Each is relayed alone, and so gets a row of its own.
    for rows in 1..=20 {
        outbox.publish(Limited(Script::new("b"))).await?;
        let relayed = async || {
            Ok(outbox.database().count("outbox_jobs WHERE state = 'ready'").await? == rows)
        };
        wait_until("the event to be relayed", relayed).await?;
    }
    assert_eq!(outbox.journal().labels("single")?, ["20"]);
    outbox.journal().open_gate("go")?;
    outbox.settled().await?;
    assert_eq!(outbox.journal().labels("single")?, ["20", "20"]);
    Ok(())
}

async fn a_batch_whose_service_is_down_backs_off_after_a_few_calls(outbox: &Outbox) -> Result<()> {
    outbox.publish_all(vec![Batched(Script::new("a").then(fail())); 1000]).await?;
    let log = outbox.worker(BULK).drain().await?.stderr;

    assert_eq!(outbox.status().await?.jobs.dead, 1000);
    let attempts = outbox.journal().attempts("large")?;
    assert_eq!(attempts.iter().filter(|&&attempt| attempt == 1).count(), 26);
    // On a slow machine, the second attempt may come as a few batches.
    assert!(attempts.len() < 26 * 6, "{} calls", attempts.len());

    assert!(log.lines().count() < 40, "{log}");
    let counted = log.lines().filter(|line| line.contains("more jobs are dead"));
    let count = |line: &str| line.split_once("jobs=")?.1.split(' ').next()?.parse::<usize>().ok();
    let in_full = log.matches("job is dead").count();
    assert_eq!(counted.filter_map(count).sum::<usize>() + in_full, 1000, "{log}");
    Ok(())
}

async fn one_tenants_failures_cost_no_other_tenant_an_attempt(outbox: &Outbox) -> Result<()> {
    let mut tx = outbox.database().begin().await?;
    for number in 1..=200 {
        let (tenant, script) = match number % 20 {
            0 => ("well", Script::new("well")),
            1..10 => ("down", Script::new("down").then(fail())),
            _ => ("also down", Script::new("down").then(fail())),
        };
        publish(tx.open(), &Batched(script)).header("tenant", tenant).await?;
    }
    tx.commit().await?;
    outbox.worker(BULK).drain().await?;

    assert_eq!(outbox.status().await?.jobs.dead, 190);
    assert_eq!(outbox.journal().successes("first")?, ["well"]);
    let attempts = outbox.journal().attempts("large")?;
    assert!(attempts.iter().filter(|&&attempt| attempt == 1).count() < 30, "{attempts:?}");
    Ok(())
}
