//! `erase`, as a call and as a command.

use outbox_core::{erase, publish};
use serde_json::{Value, json};

use crate::support::*;

cases![
    every_event_of_the_key_goes_with_its_jobs_and_errors,
    the_command_asks_first_and_spares_the_runs_other_jobs: dispatch slow,
    a_running_job_leaves_no_error_behind_and_keeps_its_place: dispatch slow,
    a_handler_erases_its_own_key_in_its_transaction: slow,
    erasing_from_an_old_snapshot_blocks_no_later_event: postgres_only slow,
];

fn secret(label: &str) -> Script {
    Script::new(label).then(Step::GiveUp("secret".into()))
}

async fn traces_of_the_secret(outbox: &Outbox) -> Result<i64> {
    let database = outbox.database();
    Ok(database.count("outbox_events WHERE payload LIKE '%secret%'").await?
        + database.count("outbox_jobs WHERE error LIKE '%secret%'").await?)
}

async fn erase_now(outbox: &Outbox, key: &str) -> Result<u64> {
    let mut tx = outbox.database().begin().await?;
    let erased = erase(tx.open(), key).await?;
    tx.commit().await?;
    Ok(erased)
}

async fn every_event_of_the_key_goes_with_its_jobs_and_errors(outbox: &Outbox) -> Result<()> {
    let other = Script::new("other").then(give_up()).only_in("unordered");
    outbox
        .publish_all([
            keyed("7", secret("dead")),
            keyed("7", secret("blocked")),
            keyed("70", other),
        ])
        .await?;
    outbox.publish(Opened(7, secret("unserved"))).await?;
    outbox.worker(WORKER).drain().await?;
    let mut tx = outbox.database().begin().await?;
    publish(tx.open(), &keyed("7", secret("delayed"))).delay(Duration::from_secs(3600)).await?;
    tx.commit().await?;
    let before = outbox.status().await?;

    let mut tx = outbox.database().begin().await?;
    assert_eq!(erase(tx.open(), "7\0").await?, 0);
    assert_eq!(erase(tx.open(), "7").await?, 4);
    tx.rollback().await?;
    assert_eq!(outbox.status().await?, before);

    assert_eq!(erase_now(outbox, "7").await?, 4);
    assert_eq!(traces_of_the_secret(outbox).await?, 0);
    assert_eq!(outbox.status().await?.jobs, JobCounts { open: 0, dead: 1 });

    outbox.publish(keyed("7", Script::new("anew"))).await?;
    outbox.worker(WORKER).drain().await?;
    assert_eq!(outbox.journal().successes("ordered")?, ["anew", "other"]);
    Ok(())
}

async fn the_command_asks_first_and_spares_the_runs_other_jobs(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    outbox
        .publish_all(["a1", "b1", "a2", "b2"].map(|label| keyed(&label[..1], Script::new(label))))
        .await?;
    outbox.cli(["relay"]).drain().await?;

    assert_mentions(&outbox.cli(["erase", "a"]).refusal().await?, &["2 events", "--yes"]);
    assert_eq!(outbox.cli(["erase", "a", "--yes"]).json::<Value>().await?, json!({ "erased": 2 }));
    assert_eq!(outbox.cli(["erase", "a"]).run().await?.stdout, "erased 0 events\n");
    assert_eq!(outbox.status().await?.jobs.open, 4);
    outbox.worker(WORKER).drain().await?;
    for handler in ["ordered", "unordered"] {
        assert_eq!(outbox.journal().successes(handler)?, ["b1", "b2"]);
    }
    Ok(())
}

async fn a_running_job_leaves_no_error_behind_and_keeps_its_place(outbox: &Outbox) -> Result<()> {
    let fails_late =
        Script::new("erased").then(Step::WaitAt("go".into())).then(Step::Fail("secret".into()));
    outbox.publish(keyed("a", fails_late)).await?;
    let _worker = outbox.worker(WORKER).start().await?;
    for handler in ["ordered", "unordered"] {
        outbox.journal().wait_for(Phase::Started, handler, "erased").await?;
    }
    assert_eq!(erase_now(outbox, "a").await?, 1);
    outbox.publish(keyed("a", Script::new("later"))).await?;
    outbox.journal().wait_for(Phase::Succeeded, "unordered", "later").await?;
    assert_eq!(outbox.journal().labels("ordered")?, ["erased"]);

    outbox.journal().open_gate("go")?;
    wait_until("no run is left", async || Ok(outbox.database().count("outbox_jobs").await? == 0))
        .await?;
    assert_eq!(outbox.journal().labels("ordered")?, ["erased", "later"]);
    assert_eq!(traces_of_the_secret(outbox).await?, 0);
    Ok(())
}

async fn a_handler_erases_its_own_key_in_its_transaction(outbox: &Outbox) -> Result<()> {
    outbox.publish(keyed("a", secret("dead"))).await?;
    outbox.worker(WORKER).drain().await?;
    outbox.publish(Forgotten("a".into())).await?;
    full_worker(outbox).drain().await?;

    assert!(event_statuses(outbox).await?.is_empty());
    assert_eq!(outbox.database().count("outbox_jobs").await?, 0);
    Ok(())
}

async fn erasing_from_an_old_snapshot_blocks_no_later_event(outbox: &Outbox) -> Result<()> {
    let outbox_tests::Pool::Postgres(pool) = outbox.database().pool() else { unreachable!() };
    outbox.publish(keyed("a", secret("dead"))).await?;
    outbox.worker(WORKER).drain().await?;
    let mut tx = pool.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await?;
    outbox.publish(keyed("a", Script::new("later"))).await?;
    outbox.cli(["relay"]).drain().await?;

    assert_eq!(erase(&mut tx, "a").await?, 1);
    tx.commit().await?;
    outbox.worker(WORKER).drain().await?;
    assert_eq!(outbox.journal().successes("ordered")?, ["later"]);
    assert_eq!(traces_of_the_secret(outbox).await?, 0);
    Ok(())
}
