//! Correlation ids, causation ids and headers.

use outbox_core::{PublishError, publish, publish_all};
use outbox_tests::fixture::Entry;
use serde_json::json;

use crate::support::*;

cases![
    what_a_handler_publishes_inherits_its_events_lineage,
    a_chain_without_a_correlation_id_goes_by_its_first_event: slow,
    a_batch_has_the_lineage_that_its_events_share: slow,
    another_language_sets_headers_and_bad_ones_are_dead: slow,
    oversized_lineage_is_refused_and_the_transaction_goes_on: slow,
];

async fn run_of(outbox: &Outbox, handler: &str, label: &str) -> Result<Entry> {
    outbox.journal().wait_for(Phase::Succeeded, handler, label).await
}

async fn what_a_handler_publishes_inherits_its_events_lineage(outbox: &Outbox) -> Result<()> {
    let odd = "'\"\0é\n";
    let mut tx = outbox.database().begin().await?;
    let event = Chained(Script::new("root"));
    publish(tx.open(), &event)
        .correlation_id("request 7")
        .header("tenant", odd)
        .header("step", "1")
        .await?;
    tx.commit().await?;
    full_worker(outbox).drain().await?;

    let root = run_of(outbox, "chain", "root").await?;
    assert_eq!((root.correlation_id.as_str(), root.causation_id), ("request 7", None));
    for (label, step) in [("inherited", "2"), ("adopted", "3")] {
        let child = run_of(outbox, "basic", label).await?;
        assert_eq!(child.correlation_id, "request 7");
        assert_eq!(child.causation_id.as_ref(), Some(&root.event_id));
        assert_eq!(json!(child.headers), json!({ "tenant": odd, "step": step }));
    }
    let spawned = run_of(outbox, "basic", "spawned").await?;
    assert_eq!((spawned.correlation_id, spawned.causation_id), (spawned.event_id, None));
    Ok(())
}

async fn a_chain_without_a_correlation_id_goes_by_its_first_event(outbox: &Outbox) -> Result<()> {
    outbox.publish(Chained(Script::new("root"))).await?;
    full_worker(outbox).drain().await?;

    let root = run_of(outbox, "chain", "root").await?;
    assert_eq!(root.correlation_id, root.event_id);
    assert_eq!(run_of(outbox, "basic", "inherited").await?.correlation_id, root.event_id);
    Ok(())
}

async fn a_batch_has_the_lineage_that_its_events_share(outbox: &Outbox) -> Result<()> {
    let mut tx = outbox.database().begin().await?;
    for label in ["a", "b"] {
        let events = [Batched(Script::new(label)), Batched(Script::new(label))];
        publish_all(tx.open(), &events)
            .correlation_id("import")
            .header("tenant", "x")
            .header("own", label)
            .await?;
    }
    tx.commit().await?;
    full_worker(outbox).drain().await?;

    let batch = run_of(outbox, "batch", "a a b b").await?;
    assert_eq!(
        (batch.correlation_id.as_str(), json!(batch.headers)),
        ("import", json!({ "tenant": "x" }))
    );
    Ok(())
}

async fn another_language_sets_headers_and_bad_ones_are_dead(outbox: &Outbox) -> Result<()> {
    let insert = r#"INSERT INTO outbox_events (event_type, payload, correlation_id, headers) VALUES
                    ('fixture.basic', '{"label": "good"}', 'order 9', '{"tenant": "x"}'),
                    ('fixture.basic', '{"label": "bad"}', NULL, '{"tenant": 5}')"#;
    outbox.database().execute(insert).await?;
    outbox.worker(WORKER).drain().await?;

    let good = run_of(outbox, "basic", "good").await?;
    assert_eq!(
        (good.correlation_id.as_str(), json!(good.headers)),
        ("order 9", json!({ "tenant": "x" }))
    );
    assert_mentions(
        &outbox.only_dead_job().await?.error,
        &["headers are not a JSON object of strings"],
    );
    Ok(())
}

async fn oversized_lineage_is_refused_and_the_transaction_goes_on(outbox: &Outbox) -> Result<()> {
    let (mut tx, event) = (outbox.database().begin().await?, basic("a"));
    for (id, header, cause) in [
        ("x".repeat(513), String::new(), "correlation id has 513 bytes"),
        ("\0".into(), String::new(), "NUL"),
        (String::new(), "x".repeat(8185), "8 KiB"),
    ] {
        let refused = publish(tx.open(), &event).correlation_id(id).header("h", header).await;
        assert!(
            matches!(&refused, Err(PublishError::Refused { reason, .. }) if reason.contains(cause)),
            "{refused:?}"
        );
    }
    publish(tx.open(), &event)
        .correlation_id("x".repeat(512))
        .header("h", "x".repeat(8184))
        .await?;
    tx.commit().await?;
    outbox.worker(WORKER).drain().await?;
    assert_eq!(run_of(outbox, "basic", "a").await?.headers["h"].len(), 8184);
    Ok(())
}
