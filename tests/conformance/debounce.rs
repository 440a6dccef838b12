//! `.debounce(key, quiet)`. An event that is to be superseded has an hour's quiet, so no case races the clock.

use outbox_core::{
    DomainEvent, State, cancel, erase, on_domain_event, publish, publish_all, publish_raw,
    statement,
};
use outbox_worker::admin::Outcome;
use outbox_worker::testing::TestOutbox;
use serde::{Deserialize, Serialize};

use crate::in_process::{Running, Shared, admin, builder};
use crate::support::*;

cases![
    only_the_last_of_a_burst_runs_and_the_next_burst_runs_again: dispatch,
    contradictions_are_refused_with_the_reason,
    the_last_to_commit_wins_and_no_publisher_waits: postgres_only,
    a_burst_is_erased_by_its_ordering_key_and_not_cancelled,
    a_burst_of_many_batches_runs_once_and_holds_up_no_other_event: postgres_only slow,
    the_test_kit_moves_over_the_quiet_time_and_the_deadline,
];

const HOUR: Duration = Duration::from_secs(3600);
const MINUTE: Duration = Duration::from_secs(60);
const BRIEF: Duration = Duration::from_millis(200);

/// Publishes in a transaction of its own, and returns the event's id.
async fn debounce<E>(outbox: &Outbox, event: E, quiet: Duration) -> Result<String>
where
    E: DomainEvent + Serialize,
{
    let mut tx = outbox.database().begin().await?;
    let published = publish(tx.open(), &event).debounce(7, quiet).returning_id().await?;
    tx.commit().await?;
    Ok(published.id().context("no id")?.to_owned())
}

fn sorted_runs(outbox: &Outbox, handler: &str) -> Result<Vec<String>> {
    let mut labels = outbox.journal().labels(handler)?;
    labels.sort();
    Ok(labels)
}

async fn only_the_last_of_a_burst_runs_and_the_next_burst_runs_again(
    outbox: &Outbox,
) -> Result<()> {
    let worker = outbox.worker(WORKER).start().await?;
    let first = debounce(outbox, basic("first"), HOUR).await?;
    assert!(run_statement(outbox, statement(&basic("statement")).debounce("7", HOUR)).await?);
    let insert = r#"INSERT INTO outbox_events (event_type, payload, debounce_key, debounce_ms)
                    VALUES ('fixture.basic', '{"label": "plain"}', '7', 3600000)"#;
    outbox.database().execute(insert).await?;
    let mut tx = outbox.database().begin().await?;
    publish_raw(tx.open(), Basic::NAME, "{}").debounce(7, HOUR).await?;
    publish_all(tx.open(), &[basic("a"), basic("b")]).debounce(|_| 7, HOUR).await?;
    publish(tx.open(), &basic("last")).debounce(7, HOUR).await?;
    publish(tx.open(), &basic("other key")).debounce(8, BRIEF).await?;
    publish(tx.open(), &basic("other tenant")).tenant("acme").debounce(7, BRIEF).await?;
    publish(tx.open(), &Once(Script::new("other type"))).debounce(7, BRIEF).await?;
    tx.commit().await?;
    let mut tx = outbox.database().begin().await?;
    publish(tx.open(), &basic("rolled back")).debounce(7, BRIEF).await?;
    tx.rollback().await?;
    outbox.journal().wait_for_runs("basic", 2).await?;
    outbox.journal().wait_for_runs("once", 1).await?;
    assert_eq!(outbox.database().count("outbox_events WHERE status = 'pending'").await?, 1);

    for label in ["ends the burst", "begins the next"] {
        let before = std::time::SystemTime::now();
        let id = debounce(outbox, basic(label), BRIEF).await?;
        assert_eq!(admin(outbox).wait_for(&id, HOUR / 30).await?, Outcome::Done);
        let run = outbox.journal().runs("basic")?.pop().context("no run")?;
        assert!(run.at.duration_since(before)? + Duration::from_millis(2) >= BRIEF);
    }
    worker.stop().await?;
    let ran = ["begins the next", "ends the burst", "other key", "other tenant"];
    assert_eq!(sorted_runs(outbox, "basic")?, ran);

    assert_eq!(admin(outbox).wait_for(&first, MINUTE).await?, Outcome::Superseded);
    let shown = outbox.cli(["event", "show", &first]).run().await?.stdout;
    assert_mentions(&shown, &["status       superseded", "debounce key 7", "not relayed"]);
    let backfill = ["backfill", "--since", "1h", "--handler", "basic", "--dry-run"];
    assert_eq!(outbox.cli(backfill).json::<serde_json::Value>().await?["replayed"], ran.len());

    let _relay = outbox.cli(["relay", "--retention", "100ms"]).start().await?;
    wait_until("all of it to be pruned", async || {
        let database = outbox.database();
        Ok(database.count("outbox_events").await? + database.count("outbox_debounces").await? == 0)
    })
    .await
}

async fn contradictions_are_refused_with_the_reason(outbox: &Outbox) -> Result<()> {
    let (mut tx, event) = (outbox.database().begin().await?, basic("a"));
    macro_rules! refused {
        ($($options:ident $arguments:tt).+, $reason:literal) => {
            assert_refused(publish(tx.open(), &event)$(.$options $arguments)+.await, $reason);
            assert_refused(statement(&event)$(.$options $arguments)+.postgres(), $reason);
        };
    }
    refused!(debounce(7, HOUR).dedupe_key("7"), "a dedupe key the first");
    refused!(debounce(7, HOUR).delay(HOUR), "leave out `.delay()`");
    refused!(debounce(7, HOUR).at_most(BRIEF), "shorter than the quiet time");
    refused!(debounce(7, Duration::ZERO), "more than zero");
    refused!(debounce(7, HOUR).at_most(Duration::MAX), "at most 100 years");
    refused!(debounce("", HOUR), "the debounce key is empty");
    refused!(debounce("x".repeat(513), HOUR), "debounce key has 513 bytes");
    refused!(at_most(HOUR), "add `.debounce(key, quiet)`");
    refused!(dedupe_for(HOUR), "add `.dedupe_key(key)`");
    refused!(dedupe_key("7").dedupe_for(Duration::ZERO), "more than zero");
    let century = HOUR * 24 * 365 * 100;
    publish(tx.open(), &event).debounce("é".repeat(256), century).at_most(century).await?;
    publish(tx.open(), &event).dedupe_key("7").dedupe_for(century).delay(HOUR).await?;
    tx.commit().await?;

    for (columns, values, rule) in [
        ("debounce_key", "'7'", "debounce_ms_is_from_1"),
        ("debounce_key, debounce_ms", "'', 1", "debounce_key_has_1_to_512_bytes"),
        ("debounce_key, debounce_ms, dedupe_key", "'7', 1, '7'", "debounce_key_excludes"),
        ("debounce_key, debounce_ms, debounce_max_ms", "'7', 2, 1", "debounce_max_ms_is_from"),
        ("dedupe_ms", "1", "dedupe_ms_needs_a_dedupe_key"),
        ("dedupe_key, dedupe_ms", "'7', 0", "dedupe_ms_is_from_1"),
    ] {
        let insert = format!(
            "INSERT INTO outbox_events (event_type, payload, {columns}) VALUES ('e', '0', {values})"
        );
        let error = outbox.database().execute(&insert).await.err().context(rule)?;
        assert_mentions(&error.to_string(), &[rule]);
    }
    outbox.worker(WORKER).drain().await?;
    assert_eq!(event_statuses(outbox).await?, ["pending", "pending"]);
    Ok(())
}

async fn the_last_to_commit_wins_and_no_publisher_waits(outbox: &Outbox) -> Result<()> {
    let outbox_tests::Pool::Postgres(pool) = outbox.database().pool() else {
        anyhow::bail!("not on Postgres")
    };
    let begin = async |label, quiet| {
        let level = "BEGIN ISOLATION LEVEL SERIALIZABLE; SET LOCAL lock_timeout = '1s'";
        let mut tx = pool.begin_with(level).await?;
        publish(&mut tx, &basic(label)).debounce(7, quiet).await?;
        anyhow::Ok(tx)
    };
    outbox.record_handlers(WORKER).await?;
    // Once with a relay that sees both commits at a time, and once with one that sees each.
    for (label, relays_between) in [("slow 1", false), ("slow 2", true)] {
        let slow = begin(label, BRIEF).await?;
        begin("quick", HOUR).await?.commit().await?;
        if relays_between {
            outbox.cli(["relay"]).drain().await?;
        }
        slow.commit().await?;
        let worker = outbox.worker(WORKER).start().await?;
        outbox.settled().await?;
        worker.stop().await?;
    }

    // This one commits after the burst that it was published in has run.
    let _worker = outbox.worker(WORKER).start().await?;
    let slow = begin("slow 3", BRIEF).await?;
    begin("quick 3", BRIEF).await?.commit().await?;
    outbox.settled().await?;
    slow.commit().await?;
    outbox.settled().await?;
    assert_eq!(outbox.journal().labels("basic")?, ["slow 1", "slow 2", "quick 3", "slow 3"]);
    Ok(())
}

async fn a_burst_is_erased_by_its_ordering_key_and_not_cancelled(outbox: &Outbox) -> Result<()> {
    let _worker = outbox.worker(WORKER).start().await?;
    for label in ["superseded", "waiting"] {
        debounce(outbox, keyed("ann", Script::new(label)), HOUR).await?;
    }
    outbox.publish(keyed("ann", Script::new("not held back"))).await?;
    outbox.journal().wait_for(Phase::Succeeded, "ordered", "not held back").await?;

    let mut tx = outbox.database().begin().await?;
    assert!(!cancel::<Keyed>(tx.open(), "7").await?);
    assert_eq!(erase(tx.open(), "ann").await?, 3);
    // On SQLite the open transaction has the file to itself.
    let open = if outbox.database().pick(true, false) {
        Some(tx)
    } else {
        tx.commit().await?;
        None
    };
    debounce(outbox, keyed("bob", Script::new("after")), BRIEF).await?;
    outbox.journal().wait_for(Phase::Succeeded, "ordered", "after").await?;
    if let Some(tx) = open {
        tx.rollback().await?;
        // What the lock kept from being marked is marked when its hour is over.
        let later =
            "UPDATE outbox_events SET available_at = clock_timestamp() WHERE status = 'pending'";
        outbox.database().execute(later).await?;
    }
    outbox.settled().await?;
    assert_eq!(outbox.journal().labels("ordered")?, ["not held back", "after"]);
    Ok(())
}

#[derive(Serialize, Deserialize, DomainEvent)]
#[domain_event("debounce.edited")]
struct Edited(u32);

#[on_domain_event("debounce.edited", id = "debounce.index", queue = "debounce")]
async fn index(edits: Vec<Edited>, seen: State<Shared<Vec<u32>>>) {
    seen.lock().extend(edits.iter().map(|edit| edit.0));
}

async fn the_test_kit_moves_over_the_quiet_time_and_the_deadline(outbox: &Outbox) -> Result<()> {
    let seen = Shared::<Vec<u32>>::default();
    on_pool!(outbox.database(), pool => {
        let kit = TestOutbox::on(pool.clone()).handlers(["debounce.index"]).state(seen.clone());
        let kit = kit.build().await?;
        // An edit every two hours never leaves three of quiet, so only the deadline ends a burst.
        for (edit, ran) in [&[][..], &[], &[2], &[2], &[2]].into_iter().enumerate() {
            let (mut tx, edit) = (outbox.database().begin().await?, Edited(edit as u32));
            publish(tx.open(), &edit).debounce("doc", HOUR * 3).at_most(HOUR * 5).await?;
            tx.commit().await?;
            kit.advance(HOUR * 2).await?;
            kit.run_until_idle().await?;
            assert_eq!(*seen.lock(), ran);
        }
        kit.advance(HOUR).await?;
        kit.run_until_idle().await?;
        assert_eq!(*seen.lock(), [2, 4]);
        assert_eq!(kit.published::<Edited>().await?.len(), 5);
    });
    Ok(())
}

async fn a_burst_of_many_batches_runs_once_and_holds_up_no_other_event(
    outbox: &Outbox,
) -> Result<()> {
    // The relay meets this one first, though all the others commit before it.
    let mut last = outbox.database().begin().await?;
    publish(last.open(), &Edited(0)).debounce(7, BRIEF).await?;
    let (mut tx, edits) =
        (outbox.database().begin().await?, Vec::from_iter((1..20_000).map(Edited)));
    publish_all(tx.open(), &edits).debounce(|_| 7, HOUR).await?;
    publish(tx.open(), &Optional(Script::new("bystander"))).await?;
    tx.commit().await?;
    last.commit().await?;

    let seen = Shared::<Vec<u32>>::default();
    let worker = Running::start(builder(outbox, &["debounce.index"]).state(seen.clone())).await?;
    outbox.settled().await?;
    worker.stop().await?;
    assert_eq!(*seen.lock(), [0]);
    let sorted_later = "outbox_events WHERE status = 'superseded' AND processed_at > (
                            SELECT processed_at FROM outbox_events WHERE event_type = 'fixture.optional')";
    assert!(outbox.database().count(sorted_later).await? > 5000);
    Ok(())
}
