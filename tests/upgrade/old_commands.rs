//! The last release's commands on today's schema, as after a rollback.

use outbox_tests::{DeadJob, HandlerRow, Status};

use crate::support::*;

cases![
    dead_jobs_of_a_new_worker_are_retried_and_discarded: unmigrated,
    a_handler_is_retired: unmigrated,
    a_handler_is_renamed_with_an_alias: unmigrated,
    a_late_alias_joins_two_handlers: unmigrated,
];

async fn old_job_counts(outbox: &Outbox) -> Result<JobCounts> {
    Ok(old_cli(outbox, ["status"]).json::<Status>().await?.jobs)
}

async fn old_handler_ids(outbox: &Outbox) -> Result<Vec<String>> {
    let handlers: Vec<HandlerRow> = old_cli(outbox, ["handlers"]).json().await?;
    Ok(handlers.into_iter().map(|handler| handler.id).collect())
}

async fn dead_jobs_of_a_new_worker_are_retried_and_discarded(outbox: &Outbox) -> Result<()> {
    install_and_migrate(outbox).await?;
    let failing = |label| Once(Script::new(label).then(Step::FailUntil("mended".into())));
    outbox.publish_all(["a", "b"].map(failing)).await?;
    outbox.worker(NEW_WORKER).drain().await?;
    assert_eq!(old_job_counts(outbox).await?, JobCounts { open: 0, dead: 2 });
    let dead: Vec<DeadJob> = old_cli(outbox, ["dead", "list"]).json().await?;

    old_cli(outbox, ["dead", "retry", &dead[0].job_id]).run().await?;
    old_cli(outbox, ["dead", "discard", &dead[1].job_id]).run().await?;
    outbox.journal().open_gate("mended")?;
    old_worker(outbox).drain().await?;
    let succeeded = outbox.journal().all(Phase::Succeeded)?.into_iter().map(|run| run.job_id);
    assert_eq!(succeeded.collect::<Vec<_>>(), [dead[0].job_id.as_str()]);
    assert_eq!(old_job_counts(outbox).await?, JobCounts::NONE);
    Ok(())
}

async fn a_handler_is_retired(outbox: &Outbox) -> Result<()> {
    install_and_migrate(outbox).await?;
    outbox.publish(Removed(Script::new("a"))).await?;
    outbox.cli(["relay"]).drain().await?;
    assert_eq!(old_job_counts(outbox).await?, JobCounts { open: 1, dead: 0 });

    old_cli(outbox, ["handlers", "retire", "removed", "--discard-jobs"]).run().await?;
    assert_eq!(old_job_counts(outbox).await?, JobCounts::NONE);
    assert!(!old_handler_ids(outbox).await?.contains(&"removed".into()));
    assert!(outbox.handlers().await?.iter().all(|handler| handler.id != "removed"));
    Ok(())
}

async fn a_handler_is_renamed_with_an_alias(outbox: &Outbox) -> Result<()> {
    install_and_migrate(outbox).await?;
    outbox.publish(Renamed(Script::new("a"))).await?;
    old_cli(outbox, ["relay"]).drain().await?;

    outbox.worker(released("fixture-next")).drain().await?;
    assert_eq!(outbox.journal().successes("name.new")?, ["a"]);
    assert!(outbox.journal().runs("name.new")?[0].job_id.ends_with(":name.old"));
    let ids = old_handler_ids(outbox).await?;
    assert!(ids.contains(&"name.new".into()) && !ids.contains(&"name.old".into()), "{ids:?}");
    Ok(())
}

/// The last release then updates a handler's name, where it otherwise only inserts one.
async fn a_late_alias_joins_two_handlers(outbox: &Outbox) -> Result<()> {
    install_and_migrate(outbox).await?;
    outbox.publish(Renamed(Script::new("before"))).await?;
    old_cli(outbox, ["relay"]).drain().await?;
    outbox.record_handlers(env!("CARGO_BIN_EXE_fixture-unaliased")).await?;

    outbox.worker(released("fixture-next")).drain().await?;
    outbox.publish(Renamed(Script::new("later"))).await?;
    outbox.worker(released("fixture-next")).drain().await?;
    assert_eq!(outbox.journal().labels("name.new")?, ["before", "later"]);
    assert_eq!(old_job_counts(outbox).await?, JobCounts::NONE);
    Ok(())
}
