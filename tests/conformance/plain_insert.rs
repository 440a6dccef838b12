//! Any language may publish with an INSERT.

use crate::support::*;

cases![
    a_type_and_a_payload_are_enough,
    the_optional_columns_work_as_in_publish,
    the_manuals_clause_drops_a_duplicate,
    the_manuals_clause_does_not_hide_a_clash_of_ids: postgres_only,
    a_time_takes_each_form_of_offset,
    a_short_offset_keeps_every_column: sqlite_only,
    a_huge_name_or_key_never_stalls_the_relay: slow,
    a_payload_that_is_not_json_dies_alone: slow,
];

async fn insert(outbox: &Outbox, columns: &str, values: &str) -> sqlx::Result<()> {
    let sql = format!("INSERT INTO outbox_events ({columns}) VALUES ({values})");
    outbox.database().execute(&sql).await
}

async fn a_type_and_a_payload_are_enough(outbox: &Outbox) -> Result<()> {
    let database = outbox.database();
    insert(outbox, "event_type, payload", r#"'fixture.basic', '{"label": "before"}'"#).await?;
    let pending = "outbox_events WHERE status = 'pending' AND processed_at IS NULL";
    assert_eq!(database.count(pending).await?, 1);

    let _worker = outbox.worker(WORKER).start().await?;
    outbox.journal().wait_for(Phase::Succeeded, "basic", "before").await?;
    insert(outbox, "event_type, payload", r#"'fixture.basic', '{"label": "idle"}'"#).await?;
    outbox.journal().wait_for(Phase::Succeeded, "basic", "idle").await?;

    let dispatched = "outbox_events
                      WHERE status = 'dispatched' AND processed_at IS NOT NULL AND last_error IS NULL";
    assert_eq!(database.count(dispatched).await?, 2);
    Ok(())
}

async fn the_optional_columns_work_as_in_publish(outbox: &Outbox) -> Result<()> {
    let database = outbox.database();
    for (label, offset) in [("past", "-1 hour"), ("future", "+1 hour")] {
        let time = database
            .pick(format!("now() + interval '{offset}'"), format!("datetime('now', '{offset}')"));
        let values = format!(r#"'fixture.basic', '{{"label": "{label}"}}', {time}"#);
        insert(outbox, "event_type, payload, available_at", &values).await?;
    }

    let values = r#"'fixture.basic', '{"label": "deduped"}', 'key'"#;
    insert(outbox, "event_type, payload, dedupe_key", values).await?;
    let mut tx = database.begin().await?;
    let again = outbox_core::publish(tx.open(), &basic("again")).dedupe_key("key").await?;
    assert!(again.is_duplicate());
    tx.commit().await?;

    for script in [Script::new("blocker").then(give_up()), Script::new("held back")] {
        let payload = serde_json::to_string(&Keyed { key: "unused".into(), script })?;
        let values = format!("'fixture.keyed', '{payload}', 'account'");
        insert(outbox, "event_type, payload, ordering_key", &values).await?;
    }

    outbox.worker(WORKER).drain().await?;
    assert_eq!(outbox.journal().successes("basic")?, ["deduped", "past"]);
    assert_eq!(outbox.journal().successes("unordered")?, ["held back"]);
    assert_eq!(outbox.journal().runs("ordered")?.len(), 1);
    assert_eq!(outbox.status().await?.events.pending, 1);
    Ok(())
}

/// Inserts an event with this dedupe key, and the `ON CONFLICT` that the manual gives.
async fn insert_once(outbox: &Outbox, key: &str) -> Result<()> {
    let mut manual = include_str!("../../docs/modules.md").lines();
    let clause = manual.find(|line| line.starts_with("ON CONFLICT")).context("no clause")?;
    let sql = format!(
        "INSERT INTO outbox_events (event_type, payload, dedupe_key) VALUES ('a', '1', '{key}') {clause}"
    );
    Ok(outbox.database().execute(&sql).await?)
}

async fn the_manuals_clause_drops_a_duplicate(outbox: &Outbox) -> Result<()> {
    for key in ["one", "one", "two"] {
        insert_once(outbox, key).await?;
    }
    let keys = outbox.database().texts("SELECT dedupe_key FROM outbox_events ORDER BY id").await?;
    assert_eq!(keys, ["one", "two"]);
    Ok(())
}

async fn the_manuals_clause_does_not_hide_a_clash_of_ids(outbox: &Outbox) -> Result<()> {
    insert_once(outbox, "one").await?;
    outbox.database().execute("ALTER TABLE outbox_events ALTER id RESTART").await?;
    let error = insert_once(outbox, "two").await.err().context("the event was dropped")?;
    assert_mentions(&error.to_string(), &["outbox_events_pkey"]);
    Ok(())
}

async fn a_time_takes_each_form_of_offset(outbox: &Outbox) -> Result<()> {
    let times = [
        "2100-01-01T12:00:00Z",
        "2100-01-01T14:00:00+0200",
        "2100-01-01T14:00:00+02:00",
        "2100-01-01 08:30:00.000 -0330",
        "2100-01-01 14:00:00+02",
        "2000-01-01T00:00:00+0200",
    ];
    let row = |time| format!(r#"'fixture.basic', '{{"label": "{time}"}}', '{time}'"#);
    insert(outbox, "event_type, payload, available_at", &times.map(row).join("), (")).await?;
    let database = outbox.database();
    let is_noon = database.pick("available_at = '2100-01-01T12:00:00Z'", "due_ms = 4102488000000");
    assert_eq!(database.count(&format!("outbox_events WHERE {is_noon}")).await?, 5);
    let labels = database.texts("SELECT payload FROM outbox_events ORDER BY id").await?;
    assert_eq!(labels, times.map(|time| format!(r#"{{"label": "{time}"}}"#)));
    for time in ["2100-01-01T14:00:00+9900", "noon:+0200"] {
        assert!(
            insert(outbox, "event_type, payload, available_at", &row(time)).await.is_err(),
            "{time}"
        );
    }

    outbox.worker(WORKER).drain().await?;
    assert_eq!(outbox.journal().successes("basic")?, [times[5]]);
    Ok(())
}

/// A trigger copies such a row, and would leave out a column that was added later.
async fn a_short_offset_keeps_every_column(outbox: &Outbox) -> Result<()> {
    let database = outbox.database();
    let others = "SELECT name FROM pragma_table_info('outbox_events')
                  WHERE name NOT IN ('id', 'created_at', 'available_at', 'debounce_key')";
    let columns = database.texts(others).await?;
    let value = |(name, number)| if name == "priority" { "1".into() } else { format!("{number}") };
    let values = columns.iter().map(String::as_str).zip(1_000_000..).map(value);
    let values = Vec::from_iter(values).join(", ");
    let columns = columns.join(", ");
    // The second time, its dedupe key is taken.
    for _ in 0..2 {
        let values = format!("'2100-01-01T14:00+0200', {values}");
        insert(outbox, &format!("available_at, {columns}"), &values).await?;
    }
    assert_eq!(database.count("outbox_events").await?, 1);
    assert_eq!(database.count(&format!("outbox_events WHERE ({columns}) = ({values})")).await?, 1);

    let debounced = "'2100-01-01T14:00+0200', 'e', '0', 'key', 1";
    let columns = "available_at, event_type, payload, debounce_key, debounce_ms";
    let refusal = insert(outbox, columns, debounced).await.err().context("it was written")?;
    assert_mentions(&refusal.to_string(), &["debounce_key_excludes"]);
    Ok(())
}

async fn a_huge_name_or_key_never_stalls_the_relay(outbox: &Outbox) -> Result<()> {
    // Random, or Postgres would compress it into an index entry.
    let mut random = fastrand::Rng::with_seed(3);
    let huge: String = (0..10_000).map(|_| random.alphanumeric()).collect();
    let payload = r#"{"key": "", "script": {"label": "huge"}}"#;
    for (columns, values) in [
        ("payload, event_type", format!("'{payload}', '{huge}'")),
        ("payload, event_type, dedupe_key", format!("'{payload}', 'fixture.keyed', '{huge}'")),
        ("payload, event_type, ordering_key", format!("'{payload}', 'fixture.keyed', '{huge}'")),
    ] {
        let refusal = insert(outbox, columns, &values).await.err().context(columns)?;
        assert_mentions(&refusal.to_string(), &["512"]);
    }

    outbox.publish(basic("after")).await?;
    outbox.worker(WORKER).drain().await?;
    assert_eq!(outbox.journal().successes("basic")?, ["after"]);
    Ok(())
}

async fn a_payload_that_is_not_json_dies_alone(outbox: &Outbox) -> Result<()> {
    let too_deep = format!(r#"{{"nested": {}"#, "[".repeat(100_000));
    let broken = ["not json", "", r#"{"text": "cut"#, r#"{"text": "\ud800"}"#, &too_deep];
    outbox.publish(Values::default()).await?;
    for payload in broken {
        insert(outbox, "event_type, payload", &format!("'fixture.values', '{payload}'")).await?;
    }
    outbox.publish(Values::default()).await?;

    outbox.worker(WORKER).drain().await?;
    assert_eq!(outbox.journal().successes("values")?.len(), 2);
    let dead = outbox.dead_jobs().await?;
    assert_eq!(dead.len(), broken.len());
    dead.iter().for_each(|job| assert_mentions(&job.error, &["does not decode"]));
    Ok(())
}
