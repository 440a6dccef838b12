//! What the cases share.

use anyhow::Result;
use outbox_core::publish_raw;
use outbox_tests::{Outbox, Setup, wait_for, wait_until};
use serde_json::{Value, json};

pub const STANDALONE: &str = env!("CARGO_BIN_EXE_fixture-standalone");
pub const WORKER: &str = env!("CARGO_BIN_EXE_fixture-worker");

/// Publishes events of one type in one transaction, each with its key and payload.
pub async fn publish_keyed(
    outbox: &Outbox,
    event_type: &str,
    events: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
) -> Result<()> {
    let mut tx = outbox.database().begin().await?;
    for (key, payload) in events {
        publish_raw(tx.open(), event_type, payload.into()).key(key.into()).await?;
    }
    Ok(tx.commit().await?)
}

/// Runs a case's body with a second service's database, whose logs a failure shows too.
pub async fn with_second_outbox(
    setup: Setup,
    body: impl AsyncFnOnce(&Outbox) -> Result<()>,
) -> Result<()> {
    let second = Outbox::create(setup, STANDALONE).await?;
    second.database().migrate().await?;
    let outcome = body(&second).await;
    let outcome =
        outcome.map_err(|error| error.context(format!("the second outbox:\n{}", second.logs())));
    outcome.and(second.destroy().await)
}

pub async fn wait_for_events(outbox: &Outbox, count: i64) -> Result<()> {
    let are_there = async || Ok(outbox.database().count("outbox_events").await? >= count);
    wait_until(&format!("{count} events"), are_there).await
}

/// An expression of each event's columns, oldest first.
pub async fn column(outbox: &Outbox, expression: &str) -> Result<Vec<String>> {
    let query =
        format!("SELECT coalesce(CAST({expression} AS text), '-') FROM outbox_events ORDER BY id");
    outbox.database().texts(&query).await
}

/// Waits until `status` gives the only source this lag.
pub async fn wait_for_lag(outbox: &Outbox, lag: u64) -> Result<Value> {
    wait_for(&format!("a lag of {lag}"), async || {
        let status: Value = outbox.cli(["status"]).json().await?;
        Ok(Some(status["sources"][0].clone()).filter(|source| source["lag"] == lag))
    })
    .await
}

/// A binary CloudEvent for the other client to send.
pub fn cloud_event(id: &str, data: Value) -> Value {
    json!({ "binary": { "id": id, "source": "/bank", "type": "payment.settled", "data": data } })
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text}");
    }
}
