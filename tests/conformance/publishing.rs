//! An event exists if and only if its transaction committed.

use std::time::SystemTime;

use futures_util::future::try_join_all;
use outbox_core::{PublishError, publish, publish_all};
use sqlx::Connection;

use crate::support::*;

cases![
    only_committed_events_run: dispatch,
    an_event_that_commits_after_a_later_one_still_runs: postgres_only dispatch,
    a_connection_publishes_only_inside_a_transaction: slow,
    a_dedupe_key_holds_for_one_event_type_while_the_event_is_kept,
    of_concurrent_duplicates_one_is_written: slow,
    publish_all_writes_each_key_once: slow,
    a_delayed_event_runs_when_it_is_due: dispatch,
];

async fn only_committed_events_run(outbox: &Outbox) -> Result<()> {
    let mut tx = outbox.database().begin().await?;
    publish(tx.open(), &basic("rolled back")).await?;
    publish_all(tx.open(), &[basic("rolled"), basic("back")]).await?;
    tx.rollback().await?;

    let mut tx = outbox.database().begin().await?;
    publish(tx.open(), &basic("dropped")).await?;
    drop(tx);

    outbox.publish(basic("committed")).await?;
    outbox.worker(WORKER).drain().await?;

    assert_eq!(outbox.journal().successes("basic")?, ["committed"]);
    assert_eq!(event_statuses(outbox).await?, ["dispatched"]);
    Ok(())
}

async fn an_event_that_commits_after_a_later_one_still_runs(outbox: &Outbox) -> Result<()> {
    let _worker = outbox.worker(WORKER).start().await?;
    let mut slow = outbox.database().begin().await?;
    publish(slow.open(), &basic("slow")).await?;
    outbox.publish(basic("quick")).await?;

    outbox.journal().wait_for(Phase::Succeeded, "basic", "quick").await?;
    assert_eq!(outbox.journal().runs("basic")?.len(), 1);

    slow.commit().await?;
    outbox.journal().wait_for(Phase::Succeeded, "basic", "slow").await?;
    Ok(())
}

async fn a_connection_publishes_only_inside_a_transaction(outbox: &Outbox) -> Result<()> {
    on_pool!(outbox.database(), pool => {
        let mut connection = pool.acquire().await?;
        let before = publish(&mut *connection, &basic("before")).await;
        assert!(matches!(before, Err(PublishError::NoTransaction)), "{before:?}");

        let mut tx = connection.begin().await?;
        publish(&mut *tx, &basic("inside")).await?;
        tx.commit().await?;

        let after = publish_all(&mut *connection, &[basic("after")]).await;
        assert!(matches!(after, Err(PublishError::NoTransaction)), "{after:?}");
    });

    outbox.worker(WORKER).drain().await?;
    assert_eq!(outbox.journal().successes("basic")?, ["inside"]);
    Ok(())
}

async fn a_dedupe_key_holds_for_one_event_type_while_the_event_is_kept(
    outbox: &Outbox,
) -> Result<()> {
    let mut tx = outbox.database().begin().await?;
    publish(tx.open(), &basic("rolled back")).dedupe_key("key").await?;
    tx.rollback().await?;

    let mut tx = outbox.database().begin().await?;
    assert!(!publish(tx.open(), &basic("first")).dedupe_key("key").await?.is_duplicate());
    assert!(publish(tx.open(), &basic("second")).dedupe_key("key").await?.is_duplicate());
    let other_type = Once(Script::new("other type"));
    assert!(!publish(tx.open(), &other_type).dedupe_key("key").await?.is_duplicate());
    tx.commit().await?;
    outbox.worker(WORKER).drain().await?;

    let mut tx = outbox.database().begin().await?;
    assert!(publish(tx.open(), &basic("later")).dedupe_key("key").await?.is_duplicate());
    tx.commit().await?;

    assert_eq!(event_statuses(outbox).await?, ["dispatched", "dispatched"]);
    assert_eq!(outbox.journal().successes("basic")?, ["first"]);
    assert_eq!(outbox.journal().successes("once")?, ["other type"]);
    Ok(())
}

async fn of_concurrent_duplicates_one_is_written(outbox: &Outbox) -> Result<()> {
    let publisher = async || {
        let mut written = Vec::new();
        for key in labels(10) {
            let mut tx = outbox.database().begin().await?;
            let outcome = publish(tx.open(), &basic(&key)).dedupe_key(&key).await?;
            tx.commit().await?;
            written.extend((!outcome.is_duplicate()).then_some(key));
        }
        anyhow::Ok(written)
    };
    let mut written = try_join_all((0..4).map(|_| publisher())).await?.concat();
    written.sort();
    assert_eq!(written, labels(10));

    outbox.worker(WORKER).drain().await?;
    assert_eq!(outbox.journal().successes("basic")?, labels(10));
    Ok(())
}

async fn publish_all_writes_each_key_once(outbox: &Outbox) -> Result<()> {
    let events: Vec<_> = labels(450).iter().map(|label| basic(label)).collect();
    let label = |event: &Basic| event.0.label.clone();

    let mut tx = outbox.database().begin().await?;
    assert_eq!(publish_all(tx.open(), &events[..0]).await?.written(), 0);
    publish_all(tx.open(), &events[..10]).dedupe_key(label).await?;
    let all = events.iter().chain(&events[445..]);
    let outcome = publish_all(tx.open(), all).dedupe_key(label).await?;
    tx.commit().await?;
    assert_eq!((outcome.written(), outcome.duplicates()), (440, 15));

    outbox.worker(WORKER).drain().await?;
    assert_eq!(outbox.journal().successes("basic")?, labels(450));
    Ok(())
}

async fn a_delayed_event_runs_when_it_is_due(outbox: &Outbox) -> Result<()> {
    const SOON: Duration = Duration::from_millis(1500);
    const HOUR: Duration = Duration::from_secs(3600);
    let _worker = outbox.worker(WORKER).start().await?;

    let now = SystemTime::now();
    let mut tx = outbox.database().begin().await?;
    publish(tx.open(), &basic("in an hour")).delay(HOUR).await?;
    publish_all(tx.open(), &[basic("at the next hour")]).at(now + HOUR).await?;
    publish(tx.open(), &basic("at")).at(now + SOON).await?;
    publish_all(tx.open(), &[basic("delay")]).delay(SOON).await?;
    publish(tx.open(), &basic("past")).at(now - HOUR).await?;
    tx.commit().await?;

    for label in ["at", "delay"] {
        let run = outbox.journal().wait_for(Phase::Started, "basic", label).await?;
        let waited = run.at.duration_since(now)?;
        // The databases round times to the millisecond.
        assert!(waited + Duration::from_millis(5) >= SOON, "{label} ran after {waited:?}");
    }
    let status = outbox.wait_for_status("the jobs to end", |status| status.jobs.open == 0).await?;
    assert_eq!(status.events, EventCounts { pending: 2, dispatched: 3, dead: 0 });
    assert_eq!(outbox.journal().successes("basic")?, ["at", "delay", "past"]);
    Ok(())
}
