//! What other clients send, as the outbox stores it.

use anyhow::Result;
use outbox_rig::BrokerKind;
use outbox_tests::{Outbox, wait_until};
use serde_json::{Value, json};

use crate::place::Place;
use crate::support::{assert_mentions, cloud_event, column, wait_for_events, wait_for_lag};

broker_cases![
    binary_and_structured_cloud_events_and_plain_json_are_each_stored_once,
    what_cannot_be_read_is_kept_with_its_cause_and_holds_nothing_up: postgres_alone,
    nothing_is_acknowledged_before_it_is_committed: postgres_alone,
];

async fn binary_and_structured_cloud_events_and_plain_json_are_each_stored_once(
    outbox: &Outbox,
    kind: BrokerKind,
) -> Result<()> {
    let place = Place::new(outbox, kind).await?;
    let rich = json!({
        "id": "2", "source": "/bank", "type": "com.bank.Refunded", "partitionkey": "card-9", "tenant": "acme",
        "dataversion": 2, "correlationid": "chain", "region": "eu", "data": { "n": 2 },
    });
    let unlabelled =
        r#"{"specversion":"1.0","id":"1","source":"/other","type":"payment.settled","data":[ 3 ]}"#;
    let encoded = r#"{"specversion":"1.0","id":"4","source":"/bank","type":"payment.settled","data_base64":"NA=="}"#;
    let from_debezium = json!({ "key": "7", "headers": { "id": "row-5" }, "body": "5" });
    // They are sent before there is a consumer, which must then start at the oldest.
    let messages = json!([
        cloud_event("1", json!({ "n": 1 })), { "structured": rich }, { "body": unlabelled },
        { "headers": { "content-type": "application/cloudevents+json; charset=UTF-8" }, "body": encoded },
        cloud_event("1", json!({ "is": "a repeat" })), { "binary": rich },
        from_debezium, from_debezium, { "body": "6" }, { "body": "6" },
    ]);
    place.send(messages).await?;

    let _relay = place.relay(outbox, "ledger").args(place.inbound("=row.changed")).start().await?;
    wait_for_events(outbox, 7).await?;
    wait_for_lag(outbox, 0).await?;

    assert_eq!(
        column(outbox, "payload").await?,
        [r#"{"n":1}"#, r#"{"n":2}"#, "[ 3 ]", "4", "5", "6", "6"]
    );
    let types = column(outbox, "event_type").await?;
    assert_eq!(
        [&types[0], &types[1], &types[6]],
        ["payment.settled", "com.bank.Refunded", "row.changed"]
    );
    let details = "ordering_key || ' ' || version || ' ' || correlation_id || ' ' || coalesce(tenant, 'none')";
    assert_eq!(column(outbox, details).await?[1], "card-9 2 chain none");
    let headers: Value = serde_json::from_str(&column(outbox, "headers").await?[1])?;
    assert_eq!(headers, json!({ "claimed_tenant": "acme", "region": "eu" }));
    assert_eq!(
        column(outbox, "ordering_key").await?[4],
        if kind == BrokerKind::Kafka { "7" } else { "-" }
    );
    Ok(())
}

async fn what_cannot_be_read_is_kept_with_its_cause_and_holds_nothing_up(
    outbox: &Outbox,
    kind: BrokerKind,
) -> Result<()> {
    let place = Place::new(outbox, kind).await?;
    let binary = |id: &str, event_type: &str, more: (&str, &str)| json!({ "ce_specversion": "1.0", "ce_source": "/bank", "ce_id": id, "ce_type": event_type, more.0: more.1 });
    let structured = json!({ "content-type": "application/cloudevents+json" });
    let flawed = [
        (json!({ "body": "{}" }), "no CloudEvent"),
        (json!({ "headers": binary("1", "a.b", ("k", "v")), "bytes": [255, 0] }), r"\\xff\\x00"),
        (json!({ "headers": binary("2", "a.b", ("k", "v")), "body": "{oops" }), "{oops"),
        (json!({ "headers": binary("3", "bullmq:mail", ("k", "v")), "body": "1" }), "bullmq:mail"),
        (
            json!({ "headers": binary("4", "a.b", ("ce_dataversion", "two")), "body": "1" }),
            "whole number",
        ),
        (
            json!({ "headers": binary("5", "a.b", ("ce_specversion", "0.3")), "body": "1" }),
            "only 1.0",
        ),
        (
            json!({ "headers": structured, "body": r#"{"specversion":"1.0","type":"a.b"}"# }),
            "without its id",
        ),
        (json!({ "headers": structured, "body": "[".repeat(100_000) }), "JSON object"),
        (
            json!({ "headers": { "content-type": "application/cloudevents-batch+json" }, "body": "[]" }),
            "one event",
        ),
    ];
    let messages = flawed.iter().map(|(message, _)| message.clone());
    place.send(messages.chain([cloud_event("good", json!({}))]).collect()).await?;

    let _relay = place.relay(outbox, "ledger").args(place.inbound("")).start().await?;
    wait_for_events(outbox, 10).await?;
    wait_for_lag(outbox, 0).await?;

    let stored = column(outbox, "status || ' ' || event_type || ' ' || payload").await?;
    for ((_, cause), stored) in flawed.iter().zip(&stored) {
        assert_mentions(stored, &["dead outbox:unreadable", cause]);
    }
    assert_eq!(stored[9..], ["pending payment.settled {}"]);
    Ok(())
}

async fn nothing_is_acknowledged_before_it_is_committed(
    outbox: &Outbox,
    kind: BrokerKind,
) -> Result<()> {
    let (place, database) = (Place::new(outbox, kind).await?, outbox.database());
    let relay = || {
        let relay = place.relay(outbox, "ledger").args(place.inbound(""));
        relay.env("OUTBOX_KAFKA_OPTION", "session.timeout.ms=3000\nauto.commit.interval.ms=50")
    };
    let mut doomed = relay().start().await?;
    database.execute("ALTER TABLE outbox_events ADD CONSTRAINT closed CHECK (false)").await?;
    place.send((0..20).map(|n| cloud_event(&n.to_string(), json!([n]))).collect()).await?;
    doomed.wait_for_log("storing what came from").await?;
    // RabbitMQ counts only the messages that no consumer holds.
    if kind != BrokerKind::RabbitMq {
        wait_for_lag(outbox, 20).await?;
    }
    wait_until("`doctor` to know", async || {
        Ok(outbox.cli(["doctor"]).output().await?.stdout.contains("storing what came from"))
    })
    .await?;
    drop(doomed);

    database.execute("ALTER TABLE outbox_events DROP CONSTRAINT closed").await?;
    let _next = relay().start().await?;
    // On NATS, this one is handed out long before the others are again.
    place.send(json!([cloud_event("20", json!([20]))])).await?;
    wait_for_events(outbox, 21).await?;
    assert_eq!(
        column(outbox, "payload").await?,
        Vec::from_iter((0..=20).map(|n| format!("[{n}]")))
    );
    Ok(())
}
