//! Publishing text as an event, and learning an event's id.

use std::time::SystemTime;

use outbox_core::{DomainEvent, PublishError, migrations, publish, publish_raw};
use sqlx::{Connection, PgConnection, Postgres, Sqlite};

use crate::support::*;

cases![
    a_payload_is_stored_byte_for_byte,
    each_option_reaches_its_column,
    a_refusal_names_its_cause_and_leaves_the_transaction_usable,
    the_returned_id_is_the_one_that_handlers_see,
    the_first_format_takes_raw_events_and_returns_ids: unmigrated,
    only_the_id_needs_more_than_the_released_grants: own_postgres postgres_alone,
];

async fn a_payload_is_stored_byte_for_byte(outbox: &Outbox) -> Result<()> {
    let payloads = [
        " {\"b\" : 1.10,\n\t\"a\": 1e999, \"a\": \"é💥\"}\r\n",
        r#""\ud800 \u0000 \u00e9 \/ \\""#,
        "123456789012345678901234567890",
        "1.0",
        "null",
    ];
    let mut tx = outbox.database().begin().await?;
    for payload in payloads {
        publish_raw(tx.open(), "raw", payload).await?;
    }
    tx.commit().await?;

    let mut tx = outbox.database().begin().await?;
    publish_raw(tx.open(), "raw", "\"rolled back\"").await?;
    tx.rollback().await?;

    let stored = outbox.database().texts("SELECT payload FROM outbox_events ORDER BY id").await?;
    assert_eq!(stored, payloads);
    Ok(())
}

async fn each_option_reaches_its_column(outbox: &Outbox) -> Result<()> {
    const HOUR: Duration = Duration::from_secs(3600);
    let mut tx = outbox.database().begin().await?;
    publish_raw(tx.open(), "plain", "1").await?;
    publish_raw(tx.open(), "timed", "1").at(SystemTime::now() + HOUR).await?;
    publish_raw(tx.open(), "full", "1")
        .key("key")
        .version(3)
        .allow_unhandled()
        .dedupe_key("once")
        .delay(HOUR)
        .header("name", "value")
        .correlation_id("request")
        .await?;
    assert!(publish_raw(tx.open(), "full", "2").dedupe_key("once").await?.is_duplicate());
    tx.commit().await?;

    for row in [
        "event_type = 'plain' AND version = 1 AND NOT allow_unhandled AND available_at IS NULL",
        "event_type = 'timed' AND available_at > created_at",
        r#"event_type = 'full' AND payload = '1' AND ordering_key = 'key' AND version = 3
           AND allow_unhandled AND dedupe_key = 'once' AND available_at > created_at
           AND headers = '{"name":"value"}' AND correlation_id = 'request'"#,
    ] {
        assert_eq!(
            outbox.database().count(&format!("outbox_events WHERE {row}")).await?,
            1,
            "{row}"
        );
    }
    assert_eq!(outbox.database().count("outbox_events").await?, 3);
    Ok(())
}

async fn a_refusal_names_its_cause_and_leaves_the_transaction_usable(
    outbox: &Outbox,
) -> Result<()> {
    let mut tx = outbox.database().begin().await?;
    let refusals = [
        (publish_raw(tx.open(), "raw", "{").await, "not one JSON value"),
        (publish_raw(tx.open(), "raw", "[".repeat(101)).await, "100 levels"),
        (publish_raw(tx.open(), "order.*", "1").await, "pattern"),
        (publish_raw(tx.open(), "outbox:tick", "1").await, "reserved"),
        (publish_raw(tx.open(), "a\0\x1b[2J", "1").await, "control character"),
        (publish_raw(tx.open(), &"x".repeat(100_000), "1").await, "100000 bytes"),
        (publish_raw(tx.open(), "raw", "1").key("\0").await, "NUL"),
        (publish_raw(tx.open(), "raw", "1").dedupe_key("").await, "dedupe key is empty"),
        (publish_raw(tx.open(), "raw", "1").version(0).await, "version is 0"),
        (publish_raw(tx.open(), "raw", "1").version(1 << 31).await, "version is 2147483648"),
    ];
    for (outcome, cause) in refusals {
        let error = outcome.expect_err(cause);
        assert!(matches!(error, PublishError::Refused { .. }), "{error:?}");
        let text = error.to_string();
        assert_mentions(&text, &[cause]);
        assert!(text.len() < 200 && !text.contains(char::is_control), "{text:?}");
    }
    publish_raw(tx.open(), "raw", "1").await?;
    tx.commit().await?;
    assert_eq!(outbox.database().count("outbox_events").await?, 1);
    Ok(())
}

async fn the_returned_id_is_the_one_that_handlers_see(outbox: &Outbox) -> Result<()> {
    let raw = serde_json::to_string(&basic("raw"))?;
    let mut tx = outbox.database().begin().await?;
    let published = [
        ("plain", publish(tx.open(), &basic("plain")).returning_id().await?),
        ("header", publish(tx.open(), &basic("header")).header("a", "b").returning_id().await?),
        ("raw", publish_raw(tx.open(), Basic::NAME, raw).dedupe_key("key").returning_id().await?),
    ];
    let duplicate = publish(tx.open(), &basic("again")).dedupe_key("key").returning_id().await?;
    assert_eq!((duplicate.is_duplicate(), duplicate.id()), (true, None));
    let unasked = publish(tx.open(), &basic("unasked")).await?;
    assert_eq!((unasked.is_duplicate(), unasked.id()), (false, None));
    tx.commit().await?;

    outbox.worker(WORKER).drain().await?;
    for (label, outcome) in published {
        let run = outbox.journal().wait_for(Phase::Succeeded, "basic", label).await?;
        assert!(!outcome.is_duplicate());
        assert_eq!(outcome.id(), Some(&*run.event_id));
    }
    Ok(())
}

async fn the_first_format_takes_raw_events_and_returns_ids(outbox: &Outbox) -> Result<()> {
    let database = outbox.database();
    database
        .execute(database.pick(migrations::<Postgres>(), migrations::<Sqlite>())[0].sql())
        .await?;

    let mut tx = database.begin().await?;
    let typed = publish(tx.open(), &basic("typed")).returning_id().await?;
    let raw = publish_raw(tx.open(), "raw", "1").key("a").version(2).dedupe_key("b");
    let raw = raw.allow_unhandled().returning_id().await?;
    tx.commit().await?;

    assert_ne!(typed.id().context("no id")?, raw.id().context("no id")?);
    assert_eq!(database.count("outbox_events").await?, 2);
    Ok(())
}

async fn only_the_id_needs_more_than_the_released_grants(outbox: &Outbox) -> Result<()> {
    let database = outbox.database();
    let released = "CREATE ROLE app LOGIN;
                    GRANT INSERT, SELECT (event_type, dedupe_key) ON outbox_events TO app";
    database.execute(released).await?;
    let mut app = PgConnection::connect(&database.url().replacen("postgres@", "app@", 1)).await?;

    let mut tx = app.begin().await?;
    publish(&mut tx, &basic("typed")).await?;
    publish_raw(&mut tx, "raw", "1").await?;
    publish_raw(&mut tx, "raw", "2").key("a").version(2).allow_unhandled().dedupe_key("b").await?;
    tx.commit().await?;

    let mut tx = app.begin().await?;
    let denied = publish_raw(&mut tx, "raw", "3").returning_id().await.expect_err("no grant");
    assert_mentions(&denied.to_string(), &["permission denied"]);
    tx.rollback().await?;

    let mut manual = include_str!("../../docs/modules.md").lines();
    database.execute(manual.find(|line| line.starts_with("GRANT ")).context("no GRANT")?).await?;
    let mut tx = app.begin().await?;
    assert!(publish(&mut tx, &basic("asked")).returning_id().await?.id().is_some());
    assert!(publish_raw(&mut tx, "raw", "4").dedupe_key("c").returning_id().await?.id().is_some());
    tx.commit().await?;
    assert_eq!(database.count("outbox_events").await?, 5);
    Ok(())
}
