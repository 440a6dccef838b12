//! Subscriptions live in the database, and an id and its aliases name one of them for good.

use crate::support::*;

cases![
    migrate_records_an_applications_handlers,
    an_old_worker_relays_for_a_handler_that_it_lacks: dispatch slow,
    open_jobs_follow_a_rename_and_keep_their_ids: dispatch,
    a_rollback_after_a_rename_strands_and_doubles_nothing: dispatch slow,
    both_names_serve_one_subscription_side_by_side: dispatch slow,
    the_options_last_recorded_hold: slow,
    recording_the_same_handlers_again_writes_nothing: postgres_alone slow,
];

fn renamed(label: &str) -> Renamed {
    Renamed(Script::new(label))
}

async fn migrate_records_an_applications_handlers(outbox: &Outbox) -> Result<()> {
    outbox.cli(["migrate"]).run().await?;
    assert!(outbox.handlers().await?.is_empty());

    outbox.command(WORKER).args(["migrate"]).run().await?;
    let handlers = outbox.handlers().await?;
    for expected in [
        ("basic", "fixture.basic", "default"),
        ("mail", "fixture.mail", "mail"),
        ("fixture_worker.defaults.on_plain", "fixture.plain", "default"),
    ] {
        let rows = handlers.iter().map(|row| (&*row.id, &*row.event_type, &*row.queue));
        assert_eq!(rows.filter(|row| *row == expected).count(), 1, "{expected:?} in {handlers:?}");
    }

    outbox.publish(FanOut(Script::new("a"))).await?;
    outbox.cli(["relay"]).drain().await?;
    assert_eq!(outbox.status().await?.jobs, JobCounts { open: 3, dead: 0 });
    Ok(())
}

async fn an_old_worker_relays_for_a_handler_that_it_lacks(outbox: &Outbox) -> Result<()> {
    let _old = outbox.worker(WORKER).start().await?;
    outbox.command(NEXT).args(["migrate"]).env("OUTBOX_SERVICE", "fixture").run().await?;
    outbox.publish(Added(Script::new("new"))).await?;
    outbox.publish(basic("marker")).await?;
    outbox.journal().wait_for(Phase::Succeeded, "basic", "marker").await?;
    let status =
        outbox.wait_for_status("one job to be left", |status| status.jobs.open == 1).await?;
    assert_eq!((status.events.dispatched, status.jobs.dead), (2, 0));

    let _new = outbox.worker(NEXT).args(["--no-relay"]).start().await?;
    let run = outbox.journal().wait_for(Phase::Succeeded, "added", "new").await?;
    assert_eq!(run.attempt, 1);
    Ok(())
}

async fn open_jobs_follow_a_rename_and_keep_their_ids(outbox: &Outbox) -> Result<()> {
    let journal = outbox.journal();
    outbox.publish(Renamed(Script::new("open").then(Step::WaitAt("go".into())))).await?;
    let old = outbox.worker(WORKER).args(["--shutdown-grace", "10ms"]).start().await?;
    let before = journal.wait_for(Phase::Started, "name.old", "open").await?;
    old.stop().await?;

    journal.open_gate("go")?;
    outbox.worker(NEXT).drain().await?;
    let after = journal.runs("name.new")?;
    assert_eq!(after.iter().map(|run| &run.job_id).collect::<Vec<_>>(), [&before.job_id]);

    let mut handlers = outbox.handlers().await?;
    handlers.retain(|row| row.event_type == "fixture.renamed");
    assert_eq!(handlers.iter().map(|row| &row.id).collect::<Vec<_>>(), ["name.new"]);
    Ok(())
}

async fn a_rollback_after_a_rename_strands_and_doubles_nothing(outbox: &Outbox) -> Result<()> {
    outbox.publish(renamed("before")).await?;
    outbox.worker(NEXT).args(["--queue", "mail"]).drain().await?;
    assert_eq!(outbox.status().await?.jobs.open, 1);

    outbox.publish(renamed("rolled back")).await?;
    outbox.worker(WORKER).drain().await?;
    assert_eq!(outbox.journal().successes("name.old")?, ["before", "rolled back"]);
    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);
    Ok(())
}

async fn both_names_serve_one_subscription_side_by_side(outbox: &Outbox) -> Result<()> {
    let _old = outbox.worker(WORKER).start().await?;
    let _new = outbox.worker(NEXT).start().await?;
    for label in labels(40) {
        outbox.publish(renamed(&label)).await?;
    }
    assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);

    let journal = outbox.journal();
    let mut done = [journal.successes("name.old")?, journal.successes("name.new")?].concat();
    done.sort();
    assert_eq!(done, labels(40));
    Ok(())
}

async fn the_options_last_recorded_hold(outbox: &Outbox) -> Result<()> {
    // Its own code says one attempt, and the next release's says three.
    let _old = outbox.worker(WORKER).start().await?;
    outbox.command(NEXT).args(["migrate"]).env("OUTBOX_SERVICE", "fixture").run().await?;
    outbox.publish(Renamed(Script::new("a").then(fail()))).await?;
    outbox.settled().await?;

    assert_eq!(outbox.journal().attempts("name.old")?, [1, 2, 3]);
    Ok(())
}

/// Every relay waits while handlers are recorded, which is at each start of a worker.
async fn recording_the_same_handlers_again_writes_nothing(outbox: &Outbox) -> Result<()> {
    let writers =
        "SELECT xmin::text FROM outbox_subscriptions UNION SELECT xmin::text FROM outbox_routes";
    outbox.record_handlers(WORKER).await?;
    let first = outbox.database().texts(writers).await?;
    outbox.record_handlers(WORKER).await?;
    assert_eq!(outbox.database().texts(writers).await?, first);
    Ok(())
}
