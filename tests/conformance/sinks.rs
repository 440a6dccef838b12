//! `Sink`: sending events to another system.

use std::time::Instant;

use outbox_core::{HandlerResult, RawEvent, State, on_domain_event, publish_raw};
use outbox_worker::connect::SinkOptions;
use serde_json::Value;

use crate::in_process::{Running, Shared, admin, builder};
use crate::sink_support::*;
use crate::support::*;

cases![
    a_message_carries_its_whole_event,
    each_message_has_its_own_result: dispatch,
    an_absent_system_holds_up_no_handler: dispatch,
    a_long_outage_spends_no_attempt: dispatch slow,
    a_key_keeps_its_order_through_an_outage: dispatch,
    a_key_keeps_its_order_through_a_retry: dispatch slow,
    patterns_choose_the_events,
    a_panic_fails_only_the_message_that_causes_it,
    a_missing_result_fails_only_the_message_that_causes_it,
    a_call_that_hangs_is_dropped_and_spends_no_attempt: release_only,
    a_trickle_waits_for_no_full_batch: dispatch,
    two_workers_send_a_backlog_once_in_batches: dispatch,
];

#[on_domain_event("outbound.item", id = "sinks.neighbour", queue = "sinks")]
async fn neighbour(_event: RawEvent, State(handled): State<Shared<usize>>) -> HandlerResult {
    *handled.lock() += 1;
    Ok(())
}

async fn a_message_carries_its_whole_event(outbox: &Outbox) -> Result<()> {
    let payload = " {\"b\" : 1.10, \"a\": \"é\"}\n";
    let mut tx = outbox.database().begin().await?;
    let item = publish_raw(tx.open(), ITEM, payload).key("order-7").version(3);
    item.header("region", "eu").correlation_id("request-1").await?;
    tx.commit().await?;
    let broker = Broker::willing();
    drain(sending(outbox, options(), &broker)).await?;

    let messages = broker.calls().concat();
    assert_eq!(messages.len(), 1);
    let event = messages[0].event();
    assert_eq!((event.event_type(), event.payload()), (ITEM, payload));
    assert_eq!((event.key(), event.version()), (Some("order-7"), 3));
    assert_eq!((event.header("region"), event.correlation_id()), (Some("eu"), "request-1"));
    assert_eq!(event.id(), admin(outbox).find_events().await?.events()[0].event_id());
    assert_eq!(messages[0].replay(), None);
    Ok(())
}

async fn each_message_has_its_own_result(outbox: &Outbox) -> Result<()> {
    publish(outbox, ["a", "refused", "b", "flaky", "c", "late", "d"]).await?;
    let broker = Broker::new(|label, offer| match (label, offer) {
        ("refused", _) => Answer::Refuse,
        ("flaky", 1) => Answer::Fail,
        ("late", 1) => Answer::Away,
        _ => Answer::Take,
    });
    drain(sending(outbox, options(), &broker)).await?;

    assert_eq!(broker.calls()[0].len(), 7);
    assert_eq!(broker.taken_sorted(), ["a", "b", "c", "d", "flaky", "late"]);
    assert_eq!(["refused", "flaky", "late"].map(|label| broker.offers(label)), [1, 2, 2]);
    let dead = outbox.only_dead_job().await?;
    assert_eq!((&*dead.handler_id, dead.attempts, &*dead.error), (ID, 1, "too large"));
    Ok(())
}

/// A broker that is away until the flag is set, and then refuses `0000`, to show that job's attempts.
fn absent_broker() -> (Broker, Shared<bool>) {
    let is_back = Shared::<bool>::default();
    let flag = is_back.clone();
    let broker = Broker::new(move |label, _| match (*flag.lock(), label) {
        (false, _) => Answer::Away,
        (true, "0000") => Answer::Refuse,
        (true, _) => Answer::Take,
    });
    (broker, is_back)
}

async fn an_absent_system_holds_up_no_handler(outbox: &Outbox) -> Result<()> {
    let ((broker, is_back), handled) = (absent_broker(), Shared::<usize>::default());
    let both = builder(outbox, &["sinks.neighbour"]).state(handled.clone()).concurrency(2);
    let worker = Running::start(both.sink(options().batch_size(2), broker.clone())).await?;
    let labels = labels(40);
    publish(outbox, &labels[..20]).await?;
    wait_until("the sink to try again", async || Ok(broker.offers("0000") >= 3)).await?;
    publish(outbox, &labels[20..]).await?;
    wait_until("the handler to do all its jobs", async || Ok(*handled.lock() == 40)).await?;

    let sink = listed(outbox).await?;
    assert_eq!((sink.backlog(), sink.retrying(), sink.dead()), (40, 0, 0));
    *is_back.lock() = true;
    outbox.settled().await?;
    assert_eq!(broker.taken_sorted(), labels[1..]);
    assert_eq!(outbox.only_dead_job().await?.attempts, 1);
    worker.stop().await
}

/// Long enough for the jobs to go back to the database and be claimed again.
async fn a_long_outage_spends_no_attempt(outbox: &Outbox) -> Result<()> {
    let (broker, is_back) = absent_broker();
    publish(outbox, ["0000", "a-1", "a-2", "a-3"]).await?;
    let worker = Running::start(sending(outbox, options().ordered(true), &broker)).await?;
    wait_until("the first call", async || Ok(broker.offers("0000") > 0)).await?;
    let began = Instant::now();
    holds_for(Duration::from_secs(9), "no job fails", async || {
        let sink = listed(outbox).await?;
        Ok((sink.backlog(), sink.retrying(), sink.dead()) == (4, 0, 0))
    })
    .await?;
    let calls = broker.offers("0000") as u64;
    assert!((6..20 + 5 * began.elapsed().as_secs()).contains(&calls), "{calls} calls");

    *is_back.lock() = true;
    outbox.settled().await?;
    assert_eq!(broker.taken(), ["a-1", "a-2", "a-3"]);
    assert_eq!(outbox.only_dead_job().await?.attempts, 1);
    worker.stop().await
}

async fn a_key_keeps_its_order(outbox: &Outbox, setback: fn() -> Answer) -> Result<()> {
    publish(outbox, ["a-1", "b-1", "a-2", "b-2", "a-3", "b-3", "a-4", "loose"]).await?;
    let broker = Broker::new(move |label, offer| match (label, offer) {
        ("a-2", 1) => setback(),
        _ => Answer::Take,
    });
    drain(sending(outbox, options().ordered(true), &broker)).await?;

    assert_eq!(broker.taken_of_key("a-"), ["a-1", "a-2", "a-3", "a-4"]);
    assert_eq!(broker.taken_of_key("b-"), ["b-1", "b-2", "b-3"]);
    assert_eq!(["a-2", "a-3", "loose"].map(|label| broker.offers(label)), [2, 1, 1]);
    for call in broker.calls() {
        let of_a = call.iter().filter(|message| message.event().key() == Some("a"));
        assert!(of_a.count() <= 1, "{call:?}");
    }
    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);
    Ok(())
}

async fn a_key_keeps_its_order_through_an_outage(outbox: &Outbox) -> Result<()> {
    a_key_keeps_its_order(outbox, || Answer::Away).await
}

async fn a_key_keeps_its_order_through_a_retry(outbox: &Outbox) -> Result<()> {
    a_key_keeps_its_order(outbox, || Answer::Fail).await
}

async fn patterns_choose_the_events(outbox: &Outbox) -> Result<()> {
    let types = ["order", "order.item.added", "order.placed", "orders.placed", "user.left"];
    let mut tx = outbox.database().begin().await?;
    for name in types {
        publish_raw(tx.open(), name, format!("{name:?}")).await?;
    }
    tx.commit().await?;
    let (some, all) = (Broker::willing(), Broker::willing());
    let overlapping = SinkOptions::new("some", ["order.*", "order.placed", "user.left", "order.*"]);
    drain(sending(outbox, overlapping, &some).sink(SinkOptions::new("all", ["*"]), all.clone()))
        .await?;

    assert_eq!(some.taken_sorted(), ["order.item.added", "order.placed", "user.left"]);
    assert_eq!(all.taken_sorted(), types);
    Ok(())
}

/// The sink breaks on any call that has `a-3`. What it took before that must not be sent again.
async fn a_broken_call_fails_one_message(
    outbox: &Outbox,
    breakage: fn() -> Answer,
    cause: &str,
) -> Result<()> {
    let labels = ["a-1", "a-2", "a-3", "a-4", "b-1", "b-2", "b-3", "b-4", "loose"];
    publish(outbox, labels).await?;
    let broker =
        Broker::new(move |label, _| if label == "a-3" { breakage() } else { Answer::Take });
    let worker = Running::start(sending(outbox, options().ordered(true), &broker)).await?;
    wait_until("all but the rest of the key to be sent", async || {
        let sink = listed(outbox).await?;
        Ok((sink.backlog(), sink.retrying()) == (2, 1))
    })
    .await?;
    worker.stop().await?;

    assert_eq!(broker.taken_sorted(), ["a-1", "a-2", "b-1", "b-2", "b-3", "b-4", "loose"]);
    assert_eq!(broker.offers("a-4"), 0);
    let messages = broker.calls().concat();
    let culprit = messages.iter().find(|one| label(one) == "a-3").context("it was not offered")?;
    let shown: Value = outbox.cli(["event", "show", culprit.event().id()]).json().await?;
    assert_mentions(&shown.to_string(), &[cause]);
    Ok(())
}

async fn a_panic_fails_only_the_message_that_causes_it(outbox: &Outbox) -> Result<()> {
    a_broken_call_fails_one_message(outbox, || Answer::Panic, "panicked: cannot encode a-3").await
}

async fn a_missing_result_fails_only_the_message_that_causes_it(outbox: &Outbox) -> Result<()> {
    a_broken_call_fails_one_message(outbox, || Answer::Omit, "the sink gave 0 results").await
}

async fn a_call_that_hangs_is_dropped_and_spends_no_attempt(outbox: &Outbox) -> Result<()> {
    publish(outbox, ["hangs", "other"]).await?;
    let broker = Broker::new(|label, offer| match (label, offer) {
        ("hangs", 1) => Answer::Hang,
        ("hangs", _) => Answer::Refuse,
        _ => Answer::Take,
    });
    drain(sending(outbox, options(), &broker)).await?;

    assert_eq!(broker.taken(), ["other"]);
    assert_eq!((broker.offers("hangs"), outbox.only_dead_job().await?.attempts), (2, 1));
    Ok(())
}

async fn a_trickle_waits_for_no_full_batch(outbox: &Outbox) -> Result<()> {
    let broker = Broker::willing();
    let worker = Running::start(sending(outbox, options(), &broker)).await?;
    for label in labels(10) {
        publish(outbox, [&label]).await?;
        wait_until("the message", async || Ok(broker.taken().contains(&label))).await?;
    }
    worker.stop().await?;

    assert_eq!(broker.taken(), labels(10));
    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);
    Ok(())
}

async fn two_workers_send_a_backlog_once_in_batches(outbox: &Outbox) -> Result<()> {
    let keys = 30;
    let backlog: Vec<_> = (0..600).map(|place| format!("{:02}-{place:03}", place % keys)).collect();
    publish(outbox, &backlog).await?;
    let (loose, ordered) = (Broker::willing(), Broker::willing());
    let worker = || {
        let in_order = SinkOptions::new("in.order", [ITEM]).ordered(true).batch_size(50);
        drain(sending(outbox, options().batch_size(50), &loose).sink(in_order, ordered.clone()))
    };
    tokio::try_join!(worker(), worker())?;

    let mut sorted = backlog;
    sorted.sort();
    assert_eq!(loose.taken_sorted(), sorted);
    let by_key = (0..keys).flat_map(|key| ordered.taken_of_key(&format!("{key:02}-")));
    assert_eq!(Vec::from_iter(by_key), sorted);
    assert_eq!(loose.calls().iter().map(Vec::len).max(), Some(50));
    assert!(ordered.calls().iter().all(|call| call.len() <= 50));
    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);
    Ok(())
}
