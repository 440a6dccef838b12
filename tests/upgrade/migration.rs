//! `migrate`, while the last release is at work.

use outbox_core::publish;

use crate::support::*;

cases![
    every case: dispatch;
    no_released_function_changes: unmigrated postgres_alone,
    an_old_worker_goes_on_through_the_migration: unmigrated,
    a_rollout_and_a_rollback_keep_the_order_of_a_key: unmigrated,
    an_open_business_transaction_holds_up_only_the_migration: unmigrated postgres_alone,
];

/// But for `outbox_erase`, which applications call and no worker does. `publishers.rs` has their side.
async fn no_released_function_changes(outbox: &Outbox) -> Result<()> {
    let definitions = "SELECT oid || ' ' || pg_get_functiondef(oid) FROM pg_proc
                       WHERE pronamespace = 'public'::regnamespace AND proname <> 'outbox_erase'";
    install_format_1(outbox).await?;
    let before = outbox.database().texts(definitions).await?;
    assert_mentions(&before.concat(), "FUNCTION public.outbox_claim(");
    migrate(outbox).await?;
    let after = outbox.database().texts(definitions).await?;
    for definition in before {
        assert!(after.contains(&definition), "this was changed or dropped: {definition}");
    }
    Ok(())
}

async fn an_old_worker_goes_on_through_the_migration(outbox: &Outbox) -> Result<()> {
    let journal = outbox.journal();
    let worker = old_worker(outbox).start().await?;
    outbox.publish(basic("before")).await?;
    journal.wait_for(Phase::Succeeded, "basic", "before").await?;
    let running = Script::new("running").then(Step::WaitAt("migrated".into()));
    outbox.publish_all([keyed("key", running), keyed("key", Script::new("blocked"))]).await?;
    journal.wait_for_runs("ordered", 1).await?;

    assert_eq!(schema_version(outbox).await?, 1);
    migrate(outbox).await?;
    journal.open_gate("migrated")?;
    outbox.publish(keyed("key", Script::new("later"))).await?;
    let retried = Script::new("retried").then(Step::Fail("no".into())).through_attempt(1);
    outbox.publish(Basic(retried)).await?;

    assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);
    assert_eq!(journal.labels("ordered")?, ["running", "blocked", "later"]);
    assert_eq!(journal.labels("basic")?, ["before", "retried", "retried"]);
    let log = worker.stop().await?.stderr;
    for sign_of_trouble in ["lost its lease", "cached plan", "does not exist", "no such"] {
        assert!(!log.contains(sign_of_trouble), "{log}");
    }
    Ok(())
}

/// Each release takes over a retry and a blocked job that the other left.
async fn a_rollout_and_a_rollback_keep_the_order_of_a_key(outbox: &Outbox) -> Result<()> {
    install_and_migrate(outbox).await?;
    let journal = outbox.journal();
    let (new, old) = (std::path::PathBuf::from(NEW_WORKER), released("fixture-worker"));
    let labels = ["0", "1", "2"];
    for (label, program) in labels.into_iter().zip([&old, &new, &old]) {
        let deferred = Step::DeferUntil(label.into(), std::time::Duration::from_millis(50));
        let first = Script::new(label).then(deferred).only_in("ordered");
        let second = Script::new(format!("{label} next"));
        outbox.publish_all([keyed("key", first), keyed("key", second)]).await?;
        let worker = outbox.worker(program).start().await?;
        journal.wait_for(Phase::Failed, "ordered", label).await?;
        worker.stop().await?;
        journal.open_gate(label)?;
    }
    outbox.worker(NEW_WORKER).drain().await?;

    let expected = ["0", "0 next", "1", "1 next", "2", "2 next"];
    let mut started = journal.labels("ordered")?;
    started.dedup();
    assert_eq!(started, expected);
    assert_eq!(journal.successes("ordered")?, expected);
    assert_eq!(journal.successes("unordered")?, expected);
    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);
    Ok(())
}

async fn an_open_business_transaction_holds_up_only_the_migration(outbox: &Outbox) -> Result<()> {
    let database = outbox.database();
    let _worker = old_worker(outbox).start().await?;
    let mut open = database.begin().await?;
    publish(open.open(), &basic("open")).await?;

    let mut migrating = outbox.cli(["migrate"]).spawn()?;
    let queued = "pg_locks WHERE relation = 'outbox_events'::regclass AND NOT granted
                  AND mode IN ('ExclusiveLock', 'AccessExclusiveLock')
                  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    // If the migration stayed in the queue for its lock, each publisher would wait behind it for good.
    for label in ["first", "second", "third"] {
        wait_until("the migration to ask for its lock", async || {
            Ok(database.count(queued).await? > 0)
        })
        .await?;
        outbox
            .command(released("fixture-publisher"))
            .args([format!("publish:{label}")])
            .run()
            .await?;
        outbox.journal().wait_for(Phase::Succeeded, "basic", label).await?;
    }
    assert!(migrating.is_running()?);

    open.commit().await?;
    migrating.wait().await?.success()?;
    assert_eq!(schema_version(outbox).await?, 2);
    outbox.journal().wait_for(Phase::Succeeded, "basic", "open").await.map(drop)
}
