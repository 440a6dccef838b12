//! What only one of the brokers has.

use std::path::Path;

use anyhow::Result;
use outbox_rig::BrokerKind::{self, Kafka, Nats, RabbitMq};
use outbox_tests::{Case, Outbox};
use serde_json::{Value, json};

use crate::place::Place;
use crate::support::{
    assert_mentions, cloud_event, column, publish_keyed, wait_for_events, wait_for_lag,
};

macro_rules! case {
    ($name:ident on $kind:expr) => {
        Case::new(module_path!(), stringify!($name), |outbox| Box::pin($name(outbox, $kind)))
            .needs_broker($kind)
            .sqlite_only()
    };
}

pub const CASES: &[Case] = &[
    case!(javas_client_agrees_on_partitions_and_is_understood on Kafka),
    case!(an_operators_own_durable_keeps_its_filter_and_the_order on Nats),
    case!(an_unroutable_message_dies_alone on RabbitMq),
    case!(one_worker_consumes_and_the_other_takes_over on RabbitMq),
];

async fn javas_client_agrees_on_partitions_and_is_understood(
    outbox: &Outbox,
    kind: BrokerKind,
) -> Result<()> {
    let (questions, answers) =
        (Place::missing(outbox, kind).await?, Place::missing(outbox, kind).await?);
    for place in [&questions, &answers] {
        place.create(json!({ "partitions": 7 })).await?;
    }
    let events = (0..40).map(|n| (format!("{}{n}", "kö".repeat(n % 5)), n.to_string()));
    publish_keyed(outbox, "order.placed", events).await?;
    let relay =
        questions.relay(outbox, "shop").args(questions.route("order.*")).args(answers.inbound(""));
    let _relay = relay.start().await?;

    let java = outbox.command("java").args(["-XX:TieredStopAtLevel=1", "-cp"]);
    let java = java.args([
        kind.installation()?.join("*"),
        Path::new(env!("CARGO_MANIFEST_DIR")).join("java/Echo.java"),
    ]);
    let said =
        java.args([&questions.address, &questions.name, &answers.name, "40"]).run().await?.stdout;

    assert_eq!(said.lines().count(), 40);
    for line in said.lines() {
        let words = Vec::from_iter(line.split(' '));
        assert_eq!(words[1], words[2], "the partitions of {}", words[0]);
    }
    // The markers of its transactions are no messages, and must not count as lag.
    wait_for_events(outbox, 80).await?;
    wait_for_lag(outbox, 0).await?;
    assert_eq!(column(outbox, "event_type").await?[40..], vec!["java.answered"; 40]);
    Ok(())
}

async fn an_operators_own_durable_keeps_its_filter_and_the_order(
    outbox: &Outbox,
    kind: BrokerKind,
) -> Result<()> {
    let stream = Place::missing(outbox, kind).await?;
    let mut wanted = stream.clone();
    wanted.name += ".wanted";
    let an_hour = 3_600_000_000_000_u64;
    let durable = json!({ "durable_name": stream.service("ledger"), "filter_subject": wanted.name, "ack_wait": an_hour });
    stream.create(json!({ "durable": durable })).await?;
    let numbered = |numbers: &[u32]| {
        Value::from_iter(numbers.iter().map(|n| cloud_event(&n.to_string(), json!([n]))))
    };
    wanted.send(numbered(&[1, 2])).await?;
    stream.send(numbered(&[0])).await?;
    wanted.send(numbered(&[3, 4])).await?;
    stream.create(json!({ "durable": durable, "take": 3 })).await?;

    let _relay = stream.relay(outbox, "ledger").args(stream.inbound("")).start().await?;
    wait_for_events(outbox, 4).await?;

    assert_eq!(column(outbox, "payload").await?, ["[1]", "[2]", "[3]", "[4]"]);
    Ok(())
}

async fn an_unroutable_message_dies_alone(outbox: &Outbox, kind: BrokerKind) -> Result<()> {
    let place = Place::missing(outbox, kind).await?;
    place.create(json!({ "binding": "order.placed" })).await?;
    let placed = |keys: std::ops::Range<u32>| keys.map(|key| (key.to_string(), "1"));
    publish_keyed(outbox, "order.placed", placed(0..50)).await?;
    publish_keyed(outbox, "order.shipped", [("stray", "2")]).await?;
    publish_keyed(outbox, "order.placed", placed(50..100)).await?;

    place.relay(outbox, "shop").args(place.route("order.*")).drain().await?;

    assert_mentions(
        &outbox.only_dead_job().await?.error,
        &["unroutable", "order.shipped", &place.name],
    );
    assert_eq!(place.read().await?.len(), 100);
    Ok(())
}

async fn one_worker_consumes_and_the_other_takes_over(
    outbox: &Outbox,
    kind: BrokerKind,
) -> Result<()> {
    let kinds = [
        json!({}),
        json!({ "x-single-active-consumer": true }),
        json!({ "x-queue-type": "quorum" }),
    ];
    for arguments in kinds {
        let place = Place::missing(outbox, kind).await?;
        place.create(json!({ "queueArguments": arguments })).await?;
        hand_over(outbox, &place).await?;
        outbox.database().execute("DELETE FROM outbox_events").await?;
    }
    Ok(())
}

async fn hand_over(outbox: &Outbox, place: &Place<'_>) -> Result<()> {
    let numbered = |numbers: std::ops::Range<i64>| {
        numbers.map(|n| cloud_event(&n.to_string(), json!([n]))).collect()
    };
    let relay = || place.relay(outbox, "ledger").args(place.inbound(""));
    let first = relay().start().await?;
    place.send(numbered(0..1)).await?;
    wait_for_events(outbox, 1).await?;
    let (_second, metrics) = outbox_tests::monitored(relay()).await?;
    place.send(numbered(1..200)).await?;
    wait_for_events(outbox, 200).await?;
    assert!(!metrics.get("metrics").await?.text.contains("outbox_messages_received_total"));

    first.stop().await?;
    place.send(numbered(200..210)).await?;
    wait_for_events(outbox, 210).await?;
    assert_eq!(
        column(outbox, "payload").await?,
        Vec::from_iter((0..210).map(|n| format!("[{n}]")))
    );
    Ok(())
}
