//! Cancelling a delayed event, and a handler's own "not yet".

use outbox_core::{PublishError, cancel, publish};

use crate::support::*;

cases![
    cancelling_frees_the_key_when_its_transaction_commits,
    only_an_event_of_that_type_that_has_no_jobs_is_cancelled: slow,
    asking_to_wait_spends_no_attempt: dispatch,
    a_job_that_waits_holds_back_its_key_through_a_restart: dispatch slow,
];

const HOUR: Duration = Duration::from_secs(3600);

async fn cancelling_frees_the_key_when_its_transaction_commits(outbox: &Outbox) -> Result<()> {
    let mut tx = outbox.database().begin().await?;
    publish(tx.open(), &basic("reminder")).dedupe_key("cart").delay(HOUR).await?;
    tx.commit().await?;

    let mut tx = outbox.database().begin().await?;
    assert!(cancel::<Basic>(tx.open(), "cart").await?);
    tx.rollback().await?;
    assert_eq!(event_statuses(outbox).await?, ["pending"]);

    let mut tx = outbox.database().begin().await?;
    assert!(cancel::<Basic>(tx.open(), "cart").await?);
    assert!(!cancel::<Basic>(tx.open(), "cart").await?);
    assert!(!publish(tx.open(), &basic("sooner")).dedupe_key("cart").await?.is_duplicate());
    tx.commit().await?;
    outbox.worker(WORKER).drain().await?;
    assert_eq!(outbox.journal().successes("basic")?, ["sooner"]);
    assert_eq!(event_statuses(outbox).await?, ["dispatched"]);
    Ok(())
}

async fn only_an_event_of_that_type_that_has_no_jobs_is_cancelled(outbox: &Outbox) -> Result<()> {
    let mut tx = outbox.database().begin().await?;
    publish(tx.open(), &basic("relayed")).dedupe_key("key").await?;
    publish(tx.open(), &Once(Script::new("other type"))).dedupe_key("key").delay(HOUR).await?;
    tx.commit().await?;
    outbox.worker(WORKER).drain().await?;

    let mut tx = outbox.database().begin().await?;
    assert!(!cancel::<Basic>(tx.open(), "nul\0").await?);
    assert!(!cancel::<Basic>(tx.open(), "key").await?);
    tx.commit().await?;
    let outside = on_pool!(outbox.database(), pool => cancel::<Once>(&mut *pool.acquire().await?, "key").await);
    assert!(matches!(outside, Err(PublishError::NoTransaction)), "{outside:?}");
    assert_eq!(event_statuses(outbox).await?, ["dispatched", "pending"]);
    Ok(())
}

fn defer(label: &str, wait: Duration) -> Script {
    Script::new(label).then(Step::DeferUntil("ready".into(), wait))
}

async fn asking_to_wait_spends_no_attempt(outbox: &Outbox) -> Result<()> {
    let wait = Duration::from_millis(150);
    let _workers = tokio::try_join!(outbox.worker(WORKER).start(), outbox.worker(WORKER).start())?;
    outbox.publish(Once(defer("a", wait))).await?;
    outbox.journal().wait_for_runs("once", 4).await?;
    outbox.journal().open_gate("ready")?;
    assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);

    let runs = outbox.journal().runs("once")?;
    assert!(runs.iter().all(|run| run.attempt == 1));
    for pair in runs.windows(2) {
        assert!(pair[1].at.duration_since(pair[0].at)? + Duration::from_millis(2) >= wait);
    }
    Ok(())
}

async fn a_job_that_waits_holds_back_its_key_through_a_restart(outbox: &Outbox) -> Result<()> {
    let first = defer("a1", Duration::from_millis(50)).only_in("ordered");
    outbox.publish_all([keyed("a", first), keyed("a", Script::new("a2"))]).await?;
    let worker = outbox.worker(WORKER).start().await?;
    outbox.journal().wait_for_runs("ordered", 4).await?;
    worker.stop().await?;
    assert!(outbox.journal().labels("ordered")?.iter().all(|label| label == "a1"));

    outbox.journal().open_gate("ready")?;
    outbox.worker(WORKER).drain().await?;
    assert!(outbox.journal().labels("ordered")?.ends_with(&["a1".into(), "a2".into()]));
    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);
    Ok(())
}
