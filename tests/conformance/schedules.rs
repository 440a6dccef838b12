//! `#[on_schedule]`: one job for each tick.

use std::time::{SystemTime, UNIX_EPOCH};

use outbox_tests::Command;

use crate::support::*;

cases![
    each_tick_is_one_job_across_workers_and_a_restart: dispatch slow,
    missed_ticks_become_one_job_also_after_a_pause: dispatch,
    a_changed_schedule_counts_from_the_change: slow,
    a_time_that_the_clocks_skip_or_repeat_runs_once: sqlite_only unmigrated needs_faketime slow,
    a_schedule_that_never_ticks_is_refused: slow,
    a_schedule_that_a_newer_release_recorded_is_no_hang: sqlite_only slow,
];

const DAY: u64 = 86_400;

fn worker<'a>(outbox: &'a Outbox, queue: &str) -> Command<'a> {
    outbox.worker(WORKER).env("OUTBOX_QUEUE", queue)
}

/// In seconds since 1970, sorted.
fn ticks(outbox: &Outbox, handler: &str) -> Result<Vec<u64>> {
    outbox.journal().successes(handler)?.iter().map(|label| Ok(label.parse()?)).collect()
}

async fn each_tick_is_one_job_across_workers_and_a_restart(outbox: &Outbox) -> Result<()> {
    for runs in [2, 5] {
        let start = || worker(outbox, "seconds").start();
        let (one, other, third) = tokio::try_join!(start(), start(), start())?;
        outbox.journal().wait_for_runs("every_second", runs).await?;
        tokio::try_join!(one.stop(), other.stop(), third.stop())?;
    }
    worker(outbox, "seconds").drain().await?;

    let ticks = ticks(outbox, "every_second")?;
    assert!(ticks.len() >= 5 && ticks.windows(2).all(|pair| pair[1] == pair[0] + 1), "{ticks:?}");
    for run in outbox.journal().runs("every_second")? {
        assert!(run.at.duration_since(UNIX_EPOCH)?.as_secs() >= run.label.parse()?, "it ran early");
    }
    Ok(())
}

async fn miss_three_nights(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    let sql = format!("UPDATE outbox_subscriptions SET last_tick = last_tick - {}", 3 * DAY * 1000);
    Ok(outbox.database().execute(&sql).await?)
}

async fn missed_ticks_become_one_job_also_after_a_pause(outbox: &Outbox) -> Result<()> {
    miss_three_nights(outbox).await?;
    outbox.cli(["pause", "--handler", "nightly"]).run().await?;
    worker(outbox, "nights").drain().await?;
    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);

    outbox.cli(["resume", "--handler", "nightly"]).run().await?;
    let resumed = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
    tokio::try_join!(worker(outbox, "nights").drain(), worker(outbox, "nights").drain())?;
    let mut ticks = ticks(outbox, "nightly")?;
    // This test may itself run at half past two.
    if ticks.len() == 2 && ticks[1] >= resumed {
        ticks.pop();
    }
    assert!(matches!(ticks[..], [tick] if tick + DAY + 3600 >= resumed), "{ticks:?}");
    Ok(())
}

async fn a_changed_schedule_counts_from_the_change(outbox: &Outbox) -> Result<()> {
    miss_three_nights(outbox).await?;
    outbox.database().execute("UPDATE outbox_subscriptions SET time_zone = 'Asia/Tokyo'").await?;
    let changed = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
    worker(outbox, "nights").drain().await?;
    assert!(ticks(outbox, "nightly")?.iter().all(|&tick| tick >= changed));
    Ok(())
}

/// SQLite's clock is its process's, so a test can set it.
async fn a_time_that_the_clocks_skip_or_repeat_runs_once(outbox: &Outbox) -> Result<()> {
    const MARCH_28: u64 = 1_806_192_000;
    const OCTOBER_30: u64 = MARCH_28 + 216 * DAY;
    let mut expected = Vec::new();
    for (time, tick) in [
        ("2027-03-28 00:40:00", None),
        ("2027-03-28 01:10:00", Some(MARCH_28 + 3600)),
        ("2027-03-28 01:40:00", None),
        ("2027-10-30 12:00:00", Some(OCTOBER_30 + 1800)),
        ("2027-10-31 00:40:00", Some(OCTOBER_30 + DAY + 1800)),
        ("2027-10-31 01:40:00", None),
    ] {
        let drain =
            async || worker(outbox, "nights").with_clock(&format!("@{time}")).await?.drain().await;
        tokio::try_join!(drain(), drain())?;
        expected.extend(tick);
        assert_eq!(ticks(outbox, "nightly")?, expected, "at {time} UTC");
    }
    Ok(())
}

async fn a_schedule_that_never_ticks_is_refused(outbox: &Outbox) -> Result<()> {
    assert_mentions(
        &worker(outbox, "never").refusal().await?,
        &["features.rs:", "no date that exists"],
    );
    Ok(())
}

async fn a_schedule_that_a_newer_release_recorded_is_no_hang(outbox: &Outbox) -> Result<()> {
    let newer = "CREATE TRIGGER newer AFTER INSERT ON outbox_routes
                 BEGIN UPDATE outbox_subscriptions SET time_zone = 'Mars/Olympus'; END";
    outbox.record_handlers(WORKER).await?;
    outbox.database().execute(newer).await?;
    outbox.database().execute("DELETE FROM outbox_routes").await?;
    assert_mentions(&worker(outbox, "nights").drain().await?.stderr, &["Mars/Olympus"]);
    Ok(())
}
