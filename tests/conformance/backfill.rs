//! `backfill`.

use serde_json::{Value, json};

use crate::support::*;

cases![
    a_mended_handler_gets_the_kept_events_as_replays: dispatch slow,
    a_new_handler_gets_the_events_that_nobody_took,
    an_open_job_is_not_doubled_and_a_dead_one_is_revived: dispatch slow,
    replays_join_the_end_of_their_key: dispatch slow,
    a_batch_never_mixes_replays_with_other_jobs: slow,
    an_interrupted_backfill_resumes_even_twice_at_once: slow,
    a_backfill_that_was_left_days_ago_is_not_resumed: slow,
    a_handler_that_takes_no_events_is_refused: slow,
];

/// Returns how many events were replayed, and how many skipped.
async fn backfill(outbox: &Outbox, handler: &str, more: &[&str]) -> Result<Value> {
    let result: Value =
        outbox.cli(["backfill", "--since", "3d", "--handler", handler]).args(more).json().await?;
    Ok(json!([result["replayed"], result["skipped"]]))
}

fn replays(outbox: &Outbox, handler: &str) -> Result<Vec<String>> {
    let runs = outbox.journal().runs(handler)?.into_iter();
    Ok(runs.filter(|run| run.replay).map(|run| run.label).collect())
}

async fn a_mended_handler_gets_the_kept_events_as_replays(outbox: &Outbox) -> Result<()> {
    let stumbles = Script::new("recent").then(fail()).through_attempt(1);
    outbox.publish_all([FanOut(Script::new("ancient")), FanOut(stumbles)]).await?;
    outbox.publish(basic("another type")).await?;
    outbox.worker(WORKER).drain().await?;
    age_events(outbox, "ancient", "4 days").await?;

    assert_eq!(backfill(outbox, "fan.first", &["--dry-run"]).await?, json!([1, 0]));
    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);
    assert_eq!(backfill(outbox, "fan.first", &[]).await?, json!([1, 0]));
    outbox.worker(WORKER).drain().await?;

    assert_eq!(replays(outbox, "fan.first")?, ["recent", "recent"]);
    assert_eq!(outbox.journal().successes("fan.second")?, ["ancient", "recent"]);
    let mut job_ids: Vec<_> =
        outbox.journal().runs("fan.first")?.into_iter().map(|run| run.job_id).collect();
    job_ids.sort();
    job_ids.dedup();
    assert_eq!(job_ids.len(), 2);
    Ok(())
}

async fn a_new_handler_gets_the_events_that_nobody_took(outbox: &Outbox) -> Result<()> {
    outbox.publish_all(["yesterday", "just now"].map(|label| Added(Script::new(label)))).await?;
    outbox.worker(WORKER).drain().await?;
    age_events(outbox, "yesterday", "1 day").await?;
    outbox.record_handlers(NEXT).await?;

    // The later one is revived by itself, which a replay would double.
    assert_eq!(backfill(outbox, "added", &[]).await?, json!([1, 0]));
    outbox.worker(NEXT).drain().await?;
    assert_eq!(outbox.journal().successes("added")?, ["just now", "yesterday"]);
    assert_eq!(replays(outbox, "added")?, ["yesterday"]);
    assert_eq!(event_statuses(outbox).await?, ["dispatched", "dispatched"]);
    Ok(())
}

async fn an_open_job_is_not_doubled_and_a_dead_one_is_revived(outbox: &Outbox) -> Result<()> {
    outbox.publish(Once(Script::new("dead").then(Step::FailUntil("mended".into())))).await?;
    outbox.worker(WORKER).drain().await?;
    outbox.journal().open_gate("mended")?;
    outbox.publish(Once(Script::new("running").then(Step::WaitAt("go".into())))).await?;
    let _worker = outbox.worker(WORKER).start().await?;
    outbox.journal().wait_for(Phase::Started, "once", "running").await?;
    outbox.cli(["pause", "--handler", "once"]).run().await?;
    outbox.publish(Once(Script::new("waiting"))).await?;
    outbox.wait_for_status("its job", |status| status.jobs.open == 2).await?;

    assert_eq!(backfill(outbox, "once", &[]).await?, json!([1, 2]));
    assert_eq!(backfill(outbox, "once", &[]).await?, json!([0, 3]));
    outbox.journal().open_gate("go")?;
    outbox.cli(["resume", "--handler", "once"]).run().await?;
    assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);
    assert_eq!(outbox.journal().successes("once")?, ["dead", "running", "waiting"]);
    assert_eq!(replays(outbox, "once")?, [""; 0], "a job that never succeeded is no replay");
    Ok(())
}

/// Leaves the first events handled, and the job of the second waiting beside their replays.
async fn backfill_behind<E>(outbox: &Outbox, handler: &str, first: Vec<E>, second: E) -> Result<()>
where
    E: outbox_core::DomainEvent + serde::Serialize,
{
    let count = first.len();
    outbox.publish_all(first).await?;
    full_worker(outbox).drain().await?;
    outbox.publish(second).await?;
    outbox.cli(["relay"]).drain().await?;
    let dry_run = outbox.cli(["backfill", "--since", "3d", "--dry-run", "--handler", handler]);
    assert_eq!(dry_run.run().await?.stderr.contains("is ordered"), handler == "ordered");
    assert_eq!(backfill(outbox, handler, &[]).await?, json!([count, 1]));
    full_worker(outbox).drain().await.map(drop)
}

async fn replays_join_the_end_of_their_key(outbox: &Outbox) -> Result<()> {
    let events = labels(250).into_iter().map(|label| keyed("a", Script::new(label))).collect();
    backfill_behind(outbox, "ordered", events, keyed("a", Script::new("live"))).await?;
    assert_eq!(
        outbox.journal().labels("ordered")?,
        [labels(250), vec!["live".into()], labels(250)].concat()
    );
    assert_eq!(replays(outbox, "ordered")?, labels(250));
    Ok(())
}

async fn a_batch_never_mixes_replays_with_other_jobs(outbox: &Outbox) -> Result<()> {
    let event = |label| Batched(Script::new(label));
    backfill_behind(outbox, "batch", vec![event("a"), event("b")], event("live")).await?;
    assert_eq!(outbox.journal().successes("batch")?, ["a b", "a b", "live"]);
    assert_eq!(replays(outbox, "batch")?, ["a b"]);
    Ok(())
}

async fn an_interrupted_backfill_resumes_even_twice_at_once(outbox: &Outbox) -> Result<()> {
    const EVENTS: u64 = 16_000;
    let database = outbox.database();
    outbox.record_handlers(WORKER).await?;
    outbox.publish_all((0..EVENTS).map(|_| basic("old"))).await?;
    outbox.cli(["relay"]).drain().await?;
    database.execute("DELETE FROM outbox_jobs").await?;

    let (trap, untrap) = database.pick(
        (
            "ALTER TABLE outbox_jobs ADD CONSTRAINT trap CHECK (last_event <= 5000)",
            "ALTER TABLE outbox_jobs DROP CONSTRAINT trap",
        ),
        (
            "CREATE TRIGGER trap BEFORE INSERT ON outbox_jobs WHEN new.last_event > 5000
             BEGIN SELECT RAISE(ABORT, 'trap'); END",
            "DROP TRIGGER trap",
        ),
    );
    database.execute(trap).await?;
    let stopped =
        outbox.cli(["backfill", "--handler", "basic", "--since", "72h"]).refusal().await?;
    assert_mentions(&stopped, &["5000 of 16000 events", "again to resume"]);
    // As if the first part had been handled meanwhile.
    database.execute(&format!("{untrap}; DELETE FROM outbox_jobs")).await?;

    assert_eq!(backfill(outbox, "basic", &["--dry-run"]).await?, json!([EVENTS - 5000, 0]));
    let resume = || outbox.cli(["backfill", "--handler", "basic", "--since", "3d"]).run();
    let (one, other) = tokio::try_join!(resume(), resume())?;
    // One that starts after the other has finished is a new backfill, which adds the first part.
    let both_resumed = [one, other].iter().all(|output| output.stderr.contains("resuming"));
    assert_eq!(outbox.status().await?.jobs.open, if both_resumed { EVENTS - 5000 } else { EVENTS });
    Ok(())
}

async fn a_backfill_that_was_left_days_ago_is_not_resumed(outbox: &Outbox) -> Result<()> {
    outbox.publish(basic("since then")).await?;
    outbox.worker(WORKER).drain().await?;
    let abandoned =
        "INSERT INTO outbox_backfills SELECT id, 259200000, 1000, 0 FROM outbox_subscriptions";
    outbox.database().execute(abandoned).await?;
    assert_eq!(backfill(outbox, "basic", &[]).await?, json!([1, 0]));
    Ok(())
}

async fn a_handler_that_takes_no_events_is_refused(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    for (handler, cause) in [("nobody", "no handler has the id"), ("nightly", "takes no events")] {
        let command = outbox.cli(["backfill", "--since", "1d", "--handler", handler]);
        assert_mentions(&command.refusal().await?, &[cause]);
    }
    Ok(())
}
