//! What reaches a broker, as other clients read it.

use anyhow::Result;
use outbox_core::publish_raw;
use outbox_rig::BrokerKind;
use outbox_tests::Outbox;
use serde_json::{Value, json};

use crate::place::Place;
use crate::support::{assert_mentions, publish_keyed};

broker_cases![
    an_event_arrives_as_a_cloud_event_with_its_payload_byte_for_byte: sqlite_only,
    a_keys_events_arrive_once_and_in_order_across_types_and_patterns: postgres_alone,
    a_message_that_is_too_large_dies_alone: postgres_alone,
];

async fn an_event_arrives_as_a_cloud_event_with_its_payload_byte_for_byte(
    outbox: &Outbox,
    kind: BrokerKind,
) -> Result<()> {
    let place = Place::new(outbox, kind).await?;
    let payload = "{ \"total\" : 1.50,\n \"note\": \"größe\" }";
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let mut tx = outbox.database().begin().await?;
    let event =
        publish_raw(tx.open(), "order.placed", payload).key("order-7").tenant("acme").version(3);
    let event =
        event.correlation_id("request-1").header("traceparent", trace).header("user_id", "u1");
    // Each of these would tell a broker to do something, or break its line.
    event
        .header("BCC", "a")
        .header("Nats-Rollup", "all")
        .header("ce_id", "x")
        .header("note", "a\r\nb: c")
        .await?;
    tx.commit().await?;
    let id = outbox.cli(["event", "find"]).json::<Value>().await?[0]["event_id"].clone();

    place.relay(outbox, "shop").args(place.route("order.*")).drain().await?;

    let [seen] = &place.read().await?[..] else { anyhow::bail!("not one message") };
    assert_eq!(seen.body, payload);
    let expected = json!({
        "specversion": "1.0", "id": id, "source": format!("/{}", place.service("shop")), "type": "order.placed",
        "datacontenttype": "application/json", "partitionkey": "order-7", "tenant": "acme", "dataversion": "3",
        "correlationid": "request-1", "traceparent": trace, "data": { "total": 1.5, "note": "größe" },
    });
    for (attribute, value) in expected.as_object().into_iter().flatten() {
        assert_eq!(seen.event[attribute], *value, "{attribute} of {seen:?}");
    }
    assert_eq!(
        (&seen.headers["user_id"], &seen.headers["traceparent"]),
        (&json!("u1"), &json!(trace))
    );
    assert!(!seen.headers.contains_key("note"), "{seen:?}");
    let (key, instruction) = match kind {
        BrokerKind::Kafka => ("order-7", "b"),
        BrokerKind::Nats => (place.name.as_str(), "Nats-Rollup"),
        BrokerKind::RabbitMq => ("order.placed", "BCC"),
    };
    assert!(!seen.headers.contains_key(instruction), "{seen:?}");
    assert_eq!(seen.key.as_deref(), Some(key));
    assert_ne!(seen.persistent, Some(false));
    Ok(())
}

async fn a_keys_events_arrive_once_and_in_order_across_types_and_patterns(
    outbox: &Outbox,
    kind: BrokerKind,
) -> Result<()> {
    let place = Place::missing(outbox, kind).await?;
    place.create(json!({ "partitions": 3 })).await?;
    let relay = || {
        let routes =
            ["order.*", "order.placed", "payment.settled"].map(|pattern| place.route(pattern));
        place.relay(outbox, "shop").args(routes.concat()).env("OUTBOX_LEASE", "15s")
    };
    let relays = [relay().start().await?, relay().start().await?];
    for round in 0..30 {
        let event_type = ["order.placed", "payment.settled", "order.shipped"][round % 3];
        publish_keyed(
            outbox,
            event_type,
            (0..8).map(|key| (key.to_string(), format!("[{key},{round}]"))),
        )
        .await?;
    }
    outbox.settled().await?;
    drop(relays);

    let mut rounds = vec![Vec::new(); 8];
    for seen in place.read().await? {
        let (key, round): (usize, usize) = serde_json::from_str(&seen.body)?;
        rounds[key].push(round);
    }
    assert_eq!(rounds, vec![Vec::from_iter(0..30); 8]);
    Ok(())
}

async fn a_message_that_is_too_large_dies_alone(outbox: &Outbox, kind: BrokerKind) -> Result<()> {
    let place = Place::missing(outbox, kind).await?;
    // A Kafka topic's limit is for a batch, so there the small ones together are over it too.
    place.create(json!({ "maxBytes": 20_000 })).await?;
    let text = |bytes| json!("x".repeat(bytes)).to_string();
    let mut events = Vec::from_iter((0..40).map(|key| (key.to_string(), text(1000))));
    events.insert(10, ("huge".into(), text(3 << 20)));
    if kind != BrokerKind::RabbitMq {
        events.insert(20, ("large".into(), text(30_000)));
    }
    let too_large = events.len() - 40;
    events.push(("huge".into(), "\"behind\"".into()));
    publish_keyed(outbox, "order.placed", events).await?;

    place.relay(outbox, "shop").args(place.route("order.*")).drain().await?;

    let dead = outbox.dead_jobs().await?;
    assert_eq!(dead.len(), too_large, "{dead:?}");
    dead.iter().for_each(|job| assert_mentions(&job.error, &["large"]));
    let keys = place.read().await?.into_iter().map(|seen| seen.event["partitionkey"].to_string());
    let keys = std::collections::BTreeSet::from_iter(keys);
    assert_eq!(keys, (0..40).map(|key| format!("\"{key}\"")).collect());
    Ok(())
}
