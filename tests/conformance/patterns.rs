//! Handlers that take raw events, by name or by pattern.

use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use outbox_core::{
    DomainEvent, HandlerResult, Job, RawEvent, State, enqueue, on_domain_event, publish_raw,
};
use outbox_worker::testing::{RawEventBuilder, TestOutbox};
use outbox_worker::{Builder, Worker};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::support::*;

cases![
    a_pattern_takes_whole_parts_to_any_depth: dispatch,
    two_names_that_match_make_one_job: slow,
    a_raw_event_has_all_that_was_stored,
    a_newer_version_waits_only_for_the_typed_handler: slow,
    a_key_keeps_its_order_across_types: dispatch slow,
    a_batch_mixes_the_types_that_match: slow,
    what_goes_through_tx_takes_effect_once: slow,
    a_backfill_replays_the_types_that_match: slow,
    a_new_pattern_revives_recent_unhandled_events: dispatch slow,
    a_failing_handler_holds_back_no_neighbour: slow,
    bullmq_jobs_and_ticks_match_no_pattern: slow,
    doctor_lists_the_types_that_only_a_star_takes: slow,
    middleware_sees_the_raw_events_of_a_typed_batch,
    the_test_kit_runs_patterns_and_shows_raw_events: unmigrated,
    a_built_raw_event_has_what_it_was_given: sqlite_only unmigrated,
];

#[derive(Serialize, Deserialize, DomainEvent)]
#[domain_event("patterned.counted", version = 2, no_upgrade)]
struct Counted(u32);

#[derive(Clone, Default)]
struct Seen(Arc<Mutex<Vec<RawEvent>>>);

impl Seen {
    fn events(&self) -> Vec<RawEvent> {
        self.0.lock().unwrap().clone()
    }
}

// `"*"` is in the fixture program only: here, it would take the events of every other module.
#[on_domain_event("patterned.*", id = "patterned.raw", queue = "patterned")]
async fn collect(event: RawEvent, State(seen): State<Seen>) {
    seen.0.lock().unwrap().push(event);
}

#[on_domain_event("patterned.counted", id = "patterned.typed", queue = "patterned")]
async fn count(_: Vec<Counted>) {}

fn embedded(outbox: &Outbox, handler: &str, seen: &Seen) -> Builder {
    let builder = on_pool!(outbox.database(), pool => Worker::builder(pool.clone()));
    builder.handlers([handler]).state(seen.clone())
}

/// The fixture program journals each of these under its type.
async fn publish_types(outbox: &Outbox, types: &[&str]) -> Result<()> {
    let mut tx = outbox.database().begin().await?;
    for &event_type in types {
        publish_raw(tx.open(), event_type, "{}").await?;
    }
    Ok(tx.commit().await?)
}

async fn publish_script(outbox: &Outbox, event_type: &str, script: Script) -> Result<()> {
    let mut tx = outbox.database().begin().await?;
    publish_raw(tx.open(), event_type, &serde_json::to_string(&script)?).key("key").await?;
    Ok(tx.commit().await?)
}

async fn a_pattern_takes_whole_parts_to_any_depth(outbox: &Outbox) -> Result<()> {
    let types = [
        "Order.placed",
        "legacy:order.placed",
        "my.order.placed",
        "order",
        "order.item.added",
        "order.placed",
        "order_placed",
        "orders.placed",
        "refund.made",
        "webhook.received",
        "webhook.received.twice",
    ];
    publish_types(outbox, &types).await?;
    outbox.worker(PATTERNS).drain().await?;

    let taken = |handler| outbox.journal().successes(handler);
    assert_eq!(taken("everything")?, types);
    assert_eq!(taken("orders")?, ["order.item.added", "order.placed"]);
    assert_eq!(taken("orders.ordered")?, ["order.item.added", "order.placed", "refund.made"]);
    assert_eq!(taken("webhook")?, ["webhook.received"]);
    let status = outbox.status().await?;
    assert_eq!(status.events, EventCounts { pending: 0, dispatched: 11, dead: 0 });
    assert_eq!(status.jobs, JobCounts::NONE);
    Ok(())
}

/// The macro refuses names that overlap, but two releases of a handler can have them.
async fn two_names_that_match_make_one_job(outbox: &Outbox) -> Result<()> {
    let by_name = outbox.worker(WORKER).start().await?;
    let by_pattern = outbox.worker(PATTERNS).start().await?;
    outbox.publish(basic("both")).await?;
    outbox.publish(Added(Script::new("pattern alone"))).await?;
    assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);
    tokio::try_join!(by_name.stop(), by_pattern.stop())?;

    assert_eq!(outbox.journal().successes("basic")?, ["both", "pattern alone"]);
    Ok(())
}

async fn a_raw_event_has_all_that_was_stored(outbox: &Outbox) -> Result<()> {
    const PAYLOAD: &str = " {\"b\" : 1.10,\n\"a\": \"é💥\"} ";
    let mut tx = outbox.database().begin().await?;
    let full = publish_raw(tx.open(), "patterned.full", PAYLOAD).key("key").version(7);
    let published = full.header("name", "value").correlation_id("request").returning_id().await?;
    tx.commit().await?;
    let insert = "INSERT INTO outbox_events (event_type, payload, tenant)
                  VALUES ('patterned.plain', 'not JSON', 'acme')";
    outbox.database().execute(insert).await?;
    let seen = Seen::default();
    embedded(outbox, "patterned.raw", &seen).build().await?.run_until_idle().await?;

    let mut events = seen.events();
    events.sort_by(|one, other| one.event_type().cmp(other.event_type()));
    let [full, plain] = &events[..] else { anyhow::bail!("expected two events: {events:?}") };
    assert_eq!(Some(full.id()), published.id());
    assert_eq!((full.event_type(), full.payload(), full.version()), ("patterned.full", PAYLOAD, 7));
    assert_eq!((full.key(), full.tenant()), (Some("key"), None));
    assert_eq!((full.header("name"), full.header("Name")), (Some("value"), None));
    assert_eq!(Vec::from_iter(full.headers()), [("name", "value")]);
    assert_eq!((full.correlation_id(), full.causation_id()), ("request", None));
    assert_eq!(full.decode::<Value>()?["a"], "é💥");

    assert_eq!((plain.payload(), plain.version()), ("not JSON", 1));
    assert_eq!((plain.key(), plain.tenant()), (None, Some("acme")));
    assert_eq!((plain.correlation_id(), plain.headers().count()), (plain.id(), 0));
    assert!(plain.decode::<Value>().is_err_and(|error| error.is_unrecoverable()));
    for event in &events {
        let age = SystemTime::now().duration_since(event.time())?;
        assert!(age < Duration::from_secs(600), "{age:?}");
    }
    Ok(())
}

async fn a_newer_version_waits_only_for_the_typed_handler(outbox: &Outbox) -> Result<()> {
    let mut tx = outbox.database().begin().await?;
    publish_raw(tx.open(), "order.shipped", r#"{"label": "known"}"#).await?;
    publish_raw(tx.open(), "order.shipped", r#"{"label": "newer"}"#).version(9).await?;
    tx.commit().await?;
    outbox.worker(PATTERNS).drain().await?;

    assert_eq!(outbox.journal().successes("orders")?, ["known", "newer"]);
    assert_eq!(outbox.journal().successes("typed")?, ["known"]);
    assert_eq!(outbox.status().await?.jobs, JobCounts { open: 1, dead: 0 });
    Ok(())
}

async fn a_key_keeps_its_order_across_types(outbox: &Outbox) -> Result<()> {
    let stumbles = Script::new("a").then(fail()).only_in("orders.ordered").through_attempt(2);
    publish_script(outbox, "order.placed", stumbles).await?;
    publish_script(outbox, "refund.made", Script::new("b")).await?;
    publish_script(outbox, "order.item.added", Script::new("c")).await?;
    publish_script(outbox, "order.placed", Script::new("d")).await?;
    outbox.worker(PATTERNS).drain().await?;

    assert_eq!(outbox.journal().labels("orders.ordered")?, ["a", "a", "a", "b", "c", "d"]);
    Ok(())
}

async fn a_batch_mixes_the_types_that_match(outbox: &Outbox) -> Result<()> {
    publish_types(outbox, &["metric.cpu", "order.placed", "metric.disk.free", "metric.cpu"])
        .await?;
    outbox.worker(PATTERNS).drain().await?;

    let batches = outbox.journal().labels("metrics")?;
    let [batch] = &batches[..] else { anyhow::bail!("expected one batch: {batches:?}") };
    let mut types = Vec::from_iter(batch.split(' '));
    types.sort_unstable();
    assert_eq!(types, ["metric.cpu", "metric.cpu", "metric.disk.free"]);
    Ok(())
}

async fn what_goes_through_tx_takes_effect_once(outbox: &Outbox) -> Result<()> {
    let stumbles = Script::new("a").then(fail()).only_in("ledger").through_attempt(2);
    publish_script(outbox, "payment.settled", stumbles).await?;
    let queues = outbox.database().pick("default,ledger.postgres", "default,ledger.sqlite");
    outbox.worker(PATTERNS).env("OUTBOX_QUEUE", queues).drain().await?;

    assert_eq!(outbox.journal().attempts("ledger")?, [1, 2, 3]);
    assert_eq!(
        outbox.database().count("outbox_events WHERE event_type = 'ledger.posted'").await?,
        1
    );
    let cause = outbox.journal().runs("ledger")?.remove(0).event_id;
    let runs = outbox.journal().runs("everything")?;
    assert_eq!(Vec::from_iter(runs.into_iter().filter_map(|run| run.causation_id)), [cause]);
    Ok(())
}

async fn a_backfill_replays_the_types_that_match(outbox: &Outbox) -> Result<()> {
    publish_types(outbox, &["order.placed", "orders.placed", "order.item.added"]).await?;
    let mut tx = outbox.database().begin().await?;
    enqueue(tx.open(), "mail", "welcome", &()).await?;
    tx.commit().await?;
    outbox.worker(PATTERNS).drain().await?;

    for (handler, replayed) in [("orders", 2), ("everything", 3)] {
        let backfill = outbox.cli(["backfill", "--since", "1d", "--handler", handler]);
        assert_eq!(backfill.json::<Value>().await?["replayed"], replayed, "{handler}");
    }
    outbox.worker(PATTERNS).drain().await?;
    let mut replays = outbox.journal().runs("orders")?;
    replays.retain(|run| run.replay);
    let mut replays = Vec::from_iter(replays.into_iter().map(|run| run.label));
    replays.sort();
    assert_eq!(replays, ["order.item.added", "order.placed"]);
    assert_eq!(outbox.journal().successes("everything")?.len(), 6);
    Ok(())
}

async fn a_new_pattern_revives_recent_unhandled_events(outbox: &Outbox) -> Result<()> {
    for (event_type, label) in
        [("order.placed", "stale"), ("order.placed", "a"), ("order.paid", "b"), ("other", "c")]
    {
        publish_script(outbox, event_type, Script::new(label)).await?;
    }
    outbox.worker(WORKER).drain().await?;
    assert_eq!(event_statuses(outbox).await?, ["dead"; 4]);
    age_events(outbox, "stale", "65 minutes").await?;

    outbox.worker(PATTERNS).drain().await?;
    assert_eq!(outbox.journal().labels("orders.ordered")?, ["a", "b"]);
    assert_eq!(outbox.journal().successes("everything")?, ["a", "b", "c"]);
    assert_eq!(outbox.status().await?.events, EventCounts { pending: 0, dispatched: 3, dead: 1 });
    Ok(())
}

async fn a_failing_handler_holds_back_no_neighbour(outbox: &Outbox) -> Result<()> {
    let fails = Script::new("a").then(Step::FailUntil("mended".into())).only_in("orders");
    publish_script(outbox, "order.shipped", fails).await?;
    outbox.worker(PATTERNS).drain().await?;
    let dead = outbox.only_dead_job().await?;
    assert_eq!(dead.handler_id, "orders");

    outbox.journal().open_gate("mended")?;
    outbox.cli(["dead", "retry", &dead.job_id]).run().await?;
    outbox.worker(PATTERNS).drain().await?;
    for handler in ["orders", "typed", "everything", "orders.ordered"] {
        assert_eq!(outbox.journal().successes(handler)?, ["a"], "{handler}");
    }
    Ok(())
}

async fn bullmq_jobs_and_ticks_match_no_pattern(outbox: &Outbox) -> Result<()> {
    let mut tx = outbox.database().begin().await?;
    enqueue(tx.open(), "mail", "welcome", &()).await?;
    tx.commit().await?;
    publish_types(outbox, &["marker"]).await?;
    let worker = outbox.worker(PATTERNS).env("OUTBOX_QUEUE", "default,seconds").start().await?;
    outbox.journal().wait_for_runs("ticking", 1).await?;
    worker.stop().await?;
    outbox.worker(PATTERNS).drain().await?;

    assert_eq!(outbox.journal().labels("everything")?, ["marker"]);
    let dead = "SELECT event_type FROM outbox_events WHERE status = 'dead'";
    assert_eq!(outbox.database().texts(dead).await?, ["bullmq:mail"]);
    Ok(())
}

async fn doctor_lists_the_types_that_only_a_star_takes(outbox: &Outbox) -> Result<()> {
    let finding = async || {
        let output = outbox.cli(["doctor", "--json"]).output().await?;
        let report: Value = serde_json::from_str(&output.stdout)?;
        element(&report["findings"], "check", "patterns").cloned()
    };
    publish_types(outbox, &["order.placed", "webhook.received"]).await?;
    let mut tx = outbox.database().begin().await?;
    publish_raw(tx.open(), "optional", "{}").allow_unhandled().await?;
    enqueue(tx.open(), "mail", "welcome", &()).await?;
    tx.commit().await?;
    outbox.worker(PATTERNS).drain().await?;
    assert_eq!(finding().await?["level"], "ok");

    publish_types(outbox, &["ordre.placed", "forgotten", "ordre.placed"]).await?;
    outbox.worker(PATTERNS).drain().await?;
    let finding = finding().await?;
    assert_eq!(finding["level"], "warning");
    assert_eq!(finding["text"], r#"only "*" takes forgotten, ordre.placed"#);
    Ok(())
}

async fn middleware_sees_the_raw_events_of_a_typed_batch(outbox: &Outbox) -> Result<()> {
    async fn watch(mut job: Job<'_>) -> HandlerResult {
        job.state::<Seen>().ok_or("no state")?.0.lock().unwrap().extend(job.events());
        job.run().await
    }
    outbox.publish_all([Counted(1), Counted(2)]).await?;
    let seen = Seen::default();
    let worker = embedded(outbox, "patterned.typed", &seen).middleware(watch).build().await?;
    worker.run_until_idle().await?;

    let events = seen.events();
    let fields = events.iter().map(|event| (event.event_type(), event.version(), event.payload()));
    assert_eq!(
        Vec::from_iter(fields),
        [("patterned.counted", 2, "1"), ("patterned.counted", 2, "2")]
    );
    Ok(())
}

async fn the_test_kit_runs_patterns_and_shows_raw_events(outbox: &Outbox) -> Result<()> {
    let seen = Seen::default();
    let published = on_pool!(outbox.database(), pool => {
        let kit = TestOutbox::on(pool.clone()).handlers(["patterned.raw"]).state(seen.clone());
        let kit = kit.build().await?;
        kit.publish(&Counted(1)).await?;
        publish_types(outbox, &["patterned.unknown", "patternless"]).await?;
        kit.run_until_idle().await?;
        kit.published_raw("patterned.unknown").await?
    });

    let seen = seen.events();
    let types = seen.iter().map(RawEvent::event_type);
    assert_eq!(Vec::from_iter(types), ["patterned.counted", "patterned.unknown"]);
    let published = published.iter().map(|event| (event.id(), event.payload()));
    assert_eq!(Vec::from_iter(published), [(seen[1].id(), "{}")]);
    Ok(())
}

async fn a_built_raw_event_has_what_it_was_given(_: &Outbox) -> Result<()> {
    let time = UNIX_EPOCH + Duration::from_millis(1_700_000_000_123);
    let builder = || RawEventBuilder::new("order.placed", "[1]");
    let event = builder().key("7").tenant("acme").version(3).time(time).header("a", "b").build();
    assert_eq!((event.event_type(), event.payload(), event.version()), ("order.placed", "[1]", 3));
    assert_eq!((event.key(), event.tenant()), (Some("7"), Some("acme")));
    assert_eq!((event.time(), event.header("a")), (time, Some("b")));

    let plain = builder().build();
    assert_eq!((plain.key(), plain.tenant(), plain.version()), (None, None, 1));
    assert_ne!(plain.id(), event.id());
    Ok(())
}
