//! People empty and renumber the tables under a live worker, as test suites do.

use crate::support::*;

cases![
    every case: dispatch;
    a_worker_records_itself_again_whichever_tables_are_emptied: slow,
    no_job_runs_for_an_event_that_took_the_number_of_its_own,
    jobs_stay_with_their_handler_when_its_record_is_lost,
];

/// Empties the outbox's tables whose names are `LIKE` this, and starts their numbers over.
async fn truncate(outbox: &Outbox, pattern: &str) -> Result<()> {
    let database = outbox.database();
    let tables = database.pick(
        "(SELECT tablename::text AS name FROM pg_tables) AS tables WHERE",
        "sqlite_schema WHERE type = 'table' AND",
    );
    let names = database.texts(&format!("SELECT name FROM {tables} name LIKE '{pattern}'")).await?;
    let deletes: String = names.iter().map(|name| format!("DELETE FROM {name};")).collect();
    let sql = database.pick(
        format!("TRUNCATE {} RESTART IDENTITY CASCADE", names.join(", ")),
        format!("BEGIN IMMEDIATE; {deletes} DELETE FROM sqlite_sequence WHERE name LIKE '{pattern}'; COMMIT"),
    );
    // It may lose a deadlock to the worker.
    wait_until("the tables to be emptied", async || Ok(database.execute(&sql).await.is_ok())).await
}

async fn a_worker_records_itself_again_whichever_tables_are_emptied(outbox: &Outbox) -> Result<()> {
    let mut worker = worker(outbox).start().await?;
    let patterns = ["outbox%", "outbox_routes", "outbox_subscriptions", "outbox_worker_handlers"];
    for (starts, pattern) in (2..).zip(patterns) {
        truncate(outbox, pattern).await?;
        let has_started = async || Ok(worker.log()?.matches("worker started").count() >= starts);
        wait_until("the worker to start over", has_started).await?;
        outbox.publish(Basic(Script::new(pattern))).await?;
        outbox.journal().wait_for(Phase::Succeeded, "basic", pattern).await?;
        assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE, "after {pattern}");
    }
    assert_eq!(outbox.journal().successes("basic")?, patterns);
    worker.wait_for_log("no longer has this worker's handlers").await?;
    // It has a handler more, which needs an id that is not taken.
    outbox.record_handlers(NEXT).await?;
    worker.stop().await.map(drop)
}

async fn no_job_runs_for_an_event_that_took_the_number_of_its_own(outbox: &Outbox) -> Result<()> {
    let _worker = worker(outbox).start().await?;
    // One job is running and will be retried, one is dead, and one waits for a worker.
    outbox.publish(Basic(Script::new("old").then(wait_at("go")).then(fail()))).await?;
    outbox.publish(Once(Script::new("old").then(fail()))).await?;
    outbox.publish(Mail(Script::new("old"))).await?;
    outbox.journal().wait_for_runs("basic", 1).await?;
    wait_for_rows(outbox, 1, "outbox_jobs WHERE state = 'dead'").await?;
    wait_for_rows(outbox, 0, "outbox_events WHERE status = 'pending'").await?;

    truncate(outbox, "outbox_events").await?;
    outbox.publish(Basic(Script::new("new"))).await?;
    outbox.publish(Once(Script::new("new"))).await?;
    outbox.publish(Mail(Script::new("new"))).await?;
    wait_for_rows(outbox, 3, "outbox_events WHERE id <= 3 AND status = 'dispatched'").await?;
    outbox.journal().open_gate("go")?;
    outbox.cli(["dead", "retry", "--all"]).run().await?;
    release(outbox, WORKER).env("OUTBOX_QUEUE", "default,mail").drain().await?;

    for handler in ["basic", "once", "mail"] {
        assert_eq!(outbox.journal().successes(handler)?, ["new"], "{handler}");
    }
    assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);
    Ok(())
}

async fn jobs_stay_with_their_handler_when_its_record_is_lost(outbox: &Outbox) -> Result<()> {
    let tables = ["outbox_subscriptions", "outbox_handler_ids"];
    outbox.record_handlers(WORKER).await?;
    for table in tables {
        outbox.publish(FanOut(Script::new(table))).await?;
        relay(outbox).drain().await?;
        outbox.database().execute(&format!("DELETE FROM {table}")).await?;
        outbox.record_handlers(WORKER).await?;
    }
    outbox.publish(FanOut(Script::new("afterwards"))).await?;
    worker(outbox).drain().await?;
    for handler in ["fan.first", "fan.second", "fan.third"] {
        let done = outbox.journal().successes(handler)?;
        assert_eq!(done, ["afterwards", tables[1], tables[0]], "{handler}");
    }
    Ok(())
}
