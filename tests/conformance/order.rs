//! For an `ordered` handler and one key, each job succeeds before the next starts.

use crate::support::*;

cases![
    every case: dispatch;
    each_key_keeps_its_order_across_workers_and_retries,
    a_dead_job_holds_back_its_own_key_and_nothing_else,
    discarding_the_dead_job_frees_its_key: slow,
    a_delayed_event_joins_the_order_when_it_is_due: slow,
    a_set_of_events_keeps_one_order_across_its_types: slow,
    an_event_that_another_relay_holds_keeps_back_the_later_ones_of_its_key: postgres_only slow,
];

/// The starts and successes of the ordered handler for the labels with this prefix.
fn history(outbox: &Outbox, prefix: &str) -> Result<Vec<(Phase, String)>> {
    let entries = outbox.journal().entries()?.into_iter();
    let ours =
        entries.filter(|entry| entry.handler == "ordered" && entry.label.starts_with(prefix));
    let mut history: Vec<_> = ours
        .filter(|entry| entry.phase != Phase::Failed)
        .map(|entry| (entry.phase, entry.label))
        .collect();
    // A retry starts the same job again.
    history.dedup_by(|one, other| one == other && one.0 == Phase::Started);
    Ok(history)
}

fn one_by_one(labels: impl IntoIterator<Item = impl Into<String>>) -> Vec<(Phase, String)> {
    let run = |label: String| [(Phase::Started, label.clone()), (Phase::Succeeded, label)];
    labels.into_iter().map(Into::into).flat_map(run).collect()
}

async fn each_key_keeps_its_order_across_workers_and_retries(outbox: &Outbox) -> Result<()> {
    const KEYS: [&str; 4] = ["a", "b", "c", "d"];
    let _workers = tokio::try_join!(outbox.worker(WORKER).start(), outbox.worker(WORKER).start())?;

    let mut random = fastrand::Rng::with_seed(11);
    for batch in labels(15).chunks(3) {
        let mut events = Vec::new();
        for (label, key) in batch.iter().flat_map(|label| KEYS.map(|key| (label, key))) {
            let work = Step::Work(Duration::from_millis(random.u64(..5)));
            let script = Script::new(format!("{key}{label}")).then(work);
            let script = if random.u8(..5) == 0 { script.then(fail()) } else { script };
            events.push(keyed(key, script.through_attempt(1)));
        }
        outbox.publish_all(events).await?;
    }
    assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);

    for key in KEYS {
        let expected = labels(15).into_iter().map(|label| format!("{key}{label}"));
        assert_eq!(history(outbox, key)?, one_by_one(expected));
    }
    Ok(())
}

/// Leaves `a1` dead and `a2` behind it.
async fn block_a_key(outbox: &Outbox) -> Result<()> {
    let blocker = Script::new("a1").then(Step::FailUntil("mended".into())).only_in("ordered");
    let events =
        [keyed("a", blocker), keyed("a", Script::new("a2")), keyed("b", Script::new("b1"))];
    outbox.publish_all(events).await?;
    outbox.worker(WORKER).drain().await?;
    assert_eq!(outbox.status().await?.jobs, JobCounts { open: 1, dead: 1 });
    Ok(())
}

async fn a_dead_job_holds_back_its_own_key_and_nothing_else(outbox: &Outbox) -> Result<()> {
    block_a_key(outbox).await?;
    assert_eq!(outbox.journal().successes("ordered")?, ["b1"]);
    assert_eq!(outbox.journal().successes("unordered")?, ["a1", "a2", "b1"]);

    outbox.publish(keyed("a", Script::new("a3"))).await?;
    outbox.journal().open_gate("mended")?;
    outbox.cli(["dead", "retry", &outbox.only_dead_job().await?.job_id]).run().await?;
    outbox.worker(WORKER).drain().await?;
    assert_eq!(history(outbox, "a")?, one_by_one(["a1", "a2", "a3"]));
    Ok(())
}

async fn discarding_the_dead_job_frees_its_key(outbox: &Outbox) -> Result<()> {
    block_a_key(outbox).await?;
    outbox.cli(["dead", "discard", "--all", "--yes"]).run().await?;
    outbox.worker(WORKER).drain().await?;

    assert_eq!(outbox.journal().successes("ordered")?, ["a2", "b1"]);
    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);
    Ok(())
}

async fn a_delayed_event_joins_the_order_when_it_is_due(outbox: &Outbox) -> Result<()> {
    let mut tx = outbox.database().begin().await?;
    let delayed = keyed("a", Script::new("a, delayed"));
    outbox_core::publish(tx.open(), &delayed).delay(Duration::from_secs(3600)).await?;
    outbox_core::publish(tx.open(), &keyed("a", Script::new("a, prompt"))).await?;
    tx.commit().await?;

    let _worker = outbox.worker(WORKER).start().await?;
    outbox.journal().wait_for(Phase::Succeeded, "ordered", "a, prompt").await?;
    let now = outbox.database().pick("clock_timestamp()", "datetime('now')");
    let due = format!("UPDATE outbox_events SET available_at = {now} WHERE status = 'pending'");
    outbox.database().execute(&due).await?;
    outbox.settled().await?;
    assert_eq!(history(outbox, "a")?, one_by_one(["a, prompt", "a, delayed"]));
    Ok(())
}

async fn a_set_of_events_keeps_one_order_across_its_types(outbox: &Outbox) -> Result<()> {
    let _workers = tokio::try_join!(full_worker(outbox).start(), full_worker(outbox).start())?;
    let mut random = fastrand::Rng::with_seed(12);
    for labels in labels(30).chunks(10) {
        let mut tx = outbox.database().begin().await?;
        for label in labels {
            let script = Script::new(label).through_attempt(1);
            let script = if random.u8(..6) == 0 { script.then(fail()) } else { script };
            if random.bool() {
                outbox_core::publish(tx.open(), &Opened(7, script)).await?;
            } else {
                outbox_core::publish(tx.open(), &Closed(7, script)).await?;
            }
        }
        tx.commit().await?;
    }
    assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);

    let successes = outbox.journal().all(Phase::Succeeded)?;
    for handler in ["lifecycle", "lifecycles"] {
        let own = successes.iter().filter(|run| run.handler == handler);
        assert_eq!(
            own.flat_map(|run| run.label.split(' ')).collect::<Vec<_>>(),
            labels(30),
            "{handler}"
        );
    }
    Ok(())
}

async fn an_event_that_another_relay_holds_keeps_back_the_later_ones_of_its_key(
    outbox: &Outbox,
) -> Result<()> {
    outbox
        .publish_all(["a1", "a2", "b1"].map(|label| keyed(&label[..1], Script::new(label))))
        .await?;
    let outbox_tests::Tx::Postgres(mut holder) = outbox.database().begin().await? else {
        unreachable!()
    };
    sqlx::query("SELECT FROM outbox_events WHERE payload LIKE '%a1%' FOR UPDATE")
        .execute(&mut *holder)
        .await?;

    let _worker = outbox.worker(WORKER).start().await?;
    outbox.journal().wait_for(Phase::Succeeded, "ordered", "b1").await?;
    assert_eq!(event_statuses(outbox).await?, ["dispatched", "pending", "pending"]);
    holder.rollback().await?;
    outbox.settled().await?;
    assert_eq!(history(outbox, "a")?, one_by_one(["a1", "a2"]));
    Ok(())
}
