//! A handler's `tx` commits together with "this job is done", and `State` holds the pool.

use outbox_tests::Command;

use crate::support::*;

cases![
    a_success_commits_its_writes_and_its_events: dispatch,
    only_the_attempt_that_succeeds_takes_effect: dispatch,
    a_dead_job_leaves_no_effect: slow,
    a_stopped_job_is_rolled_back_and_takes_effect_once: dispatch slow,
    the_pool_is_always_in_the_state: slow,
    state_can_be_made_from_the_pool: postgres_only slow,
];

async fn create_ledger(outbox: &Outbox) -> Result<()> {
    Ok(outbox.database().execute("CREATE TABLE ledger (entry text NOT NULL)").await?)
}

async fn ledger(outbox: &Outbox) -> Result<Vec<String>> {
    outbox.database().texts("SELECT entry FROM ledger ORDER BY entry").await
}

fn on_postgres(outbox: &Outbox) -> bool {
    outbox.database().pick(true, false)
}

/// For the handler that writes "LABEL #ATTEMPT" to the ledger and publishes it as a label.
async fn publish_scripts(outbox: &Outbox, scripts: impl IntoIterator<Item = Script>) -> Result<()> {
    if on_postgres(outbox) {
        outbox.publish_all(scripts.into_iter().map(PostgresTx)).await
    } else {
        outbox.publish_all(scripts.into_iter().map(SqliteTx)).await
    }
}

fn worker(outbox: &Outbox) -> Command<'_> {
    let queue = outbox.database().pick("fixture.postgres_tx", "fixture.sqlite_tx");
    outbox.worker(WORKER).args(["--queue", "default", "--queue", queue])
}

async fn a_success_commits_its_writes_and_its_events(outbox: &Outbox) -> Result<()> {
    create_ledger(outbox).await?;
    publish_scripts(outbox, labels(16).into_iter().map(Script::new)).await?;
    tokio::try_join!(worker(outbox).drain(), worker(outbox).drain())?;

    let expected: Vec<_> = labels(16).iter().map(|label| format!("{label} #1")).collect();
    assert_eq!(ledger(outbox).await?, expected);
    assert_eq!(outbox.journal().successes("basic")?, expected);
    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);
    Ok(())
}

async fn only_the_attempt_that_succeeds_takes_effect(outbox: &Outbox) -> Result<()> {
    create_ledger(outbox).await?;
    let scripts = [
        Script::new("error").then(fail()).through_attempt(2),
        Script::new("fine"),
        Script::new("panic").then(Step::Panic("oops".into())).through_attempt(1),
    ];
    publish_scripts(outbox, scripts).await?;
    worker(outbox).drain().await?;

    assert_eq!(ledger(outbox).await?, ["error #3", "fine #1", "panic #2"]);
    assert_eq!(outbox.journal().successes("basic")?, ["error #3", "fine #1", "panic #2"]);
    Ok(())
}

async fn a_dead_job_leaves_no_effect(outbox: &Outbox) -> Result<()> {
    create_ledger(outbox).await?;
    publish_scripts(outbox, [fail(), give_up()].map(|step| Script::new("a").then(step))).await?;
    worker(outbox).drain().await?;

    assert_eq!(outbox.journal().runs("tx")?.len(), 4);
    assert_eq!(outbox.status().await?.jobs, JobCounts { open: 0, dead: 2 });
    assert!(ledger(outbox).await?.is_empty());
    assert_eq!(event_statuses(outbox).await?, ["dispatched", "dispatched"]);
    Ok(())
}

async fn a_stopped_job_is_rolled_back_and_takes_effect_once(outbox: &Outbox) -> Result<()> {
    create_ledger(outbox).await?;
    publish_scripts(outbox, [Script::new("a").then(Step::WaitAt("go".into()))]).await?;
    let first = worker(outbox).args(["--shutdown-grace", "100ms", "--lease", "10m"]).spawn()?;
    outbox.journal().wait_for(Phase::Started, "tx", "a").await?;
    assert!(ledger(outbox).await?.is_empty());
    first.stop().await?;

    outbox.journal().open_gate("go")?;
    worker(outbox).drain().await?;
    assert_eq!(outbox.journal().attempts("tx")?, [1, 1]);
    assert_eq!(ledger(outbox).await?, ["a #1"]);
    assert_eq!(outbox.journal().successes("basic")?, ["a #1"]);
    Ok(())
}

async fn the_pool_is_always_in_the_state(outbox: &Outbox) -> Result<()> {
    create_ledger(outbox).await?;
    if on_postgres(outbox) {
        outbox.publish(PostgresPool(Script::new("pooled"))).await?;
    } else {
        outbox.publish(SqlitePool(Script::new("pooled"))).await?;
    }
    let queue = outbox.database().pick("fixture.postgres_pool", "fixture.sqlite_pool");
    outbox.worker(WORKER).args(["--queue", queue]).drain().await?;

    assert_eq!(ledger(outbox).await?, ["pooled"]);
    Ok(())
}

async fn state_can_be_made_from_the_pool(outbox: &Outbox) -> Result<()> {
    const PROGRAM: &str = env!("CARGO_BIN_EXE_fixture-pool-state");
    outbox.publish(basic("stateful")).await?;
    // Making the state creates the ledger, which only `run` may do.
    outbox.command(PROGRAM).args(["status"]).run().await?;
    assert!(ledger(outbox).await.is_err());

    outbox.worker(PROGRAM).drain().await?;
    assert_eq!(ledger(outbox).await?, ["stateful"]);
    Ok(())
}
