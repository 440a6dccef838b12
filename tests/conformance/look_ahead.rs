//! While the relay is behind, it takes the events that a burst would keep waiting.

use outbox_core::Priority;

use crate::support::*;
use crate::turns::{of, publish_as};

cases![
    every case: heavy;
    other_tenants_priorities_and_types_are_relayed_before_a_burst_but_keys_keep_their_order,
    the_events_of_many_tenants_are_relayed_in_full_chunks,
];

/// Events for the handler `mail`, which no worker here runs. `tenant` is SQL on their number `n`.
async fn publish_burst(outbox: &Outbox, events: u32, tenant: &str) -> Result<()> {
    let burst = format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {events})
         INSERT INTO outbox_events (event_type, payload, tenant)
         SELECT 'fixture.mail', '{{\"label\": \"burst\"}}', {tenant} FROM numbers"
    );
    Ok(outbox.database().execute(&burst).await?)
}

async fn other_tenants_priorities_and_types_are_relayed_before_a_burst_but_keys_keep_their_order(
    outbox: &Outbox,
) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    publish_burst(outbox, 40_000, "'large'").await?;
    publish_as(outbox, of("large"), [keyed("shared", Script::new("first"))]).await?;
    publish_burst(outbox, 2000, "'large'").await?;
    publish_as(outbox, of("small"), [Mail(Script::new("ahead"))]).await?;
    publish_as(outbox, ("large", Priority::High), [Mail(Script::new("ahead"))]).await?;
    publish_as(outbox, of("large"), [basic("ahead")]).await?;
    let events = [keyed("own", Script::new("ahead")), keyed("shared", Script::new("second"))];
    publish_as(outbox, of("small"), events).await?;
    outbox.worker(WORKER).drain().await?;

    let early = "SELECT CAST(payload AS text) FROM outbox_events WHERE id BETWEEN 42002 AND 42005
                 AND processed_at < (SELECT processed_at FROM outbox_events WHERE id = 20000)";
    let early = outbox.database().texts(early).await?;
    assert_eq!(Vec::from_iter(early.iter().map(|payload| payload.contains("ahead"))), [true; 4]);
    let mut started = outbox.journal().labels("ordered")?;
    assert_eq!(started.len(), 3);
    started.retain(|label| label != "ahead");
    assert_eq!(started, ["first", "second"]);
    Ok(())
}

async fn the_events_of_many_tenants_are_relayed_in_full_chunks(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    // That is done only while no handler is `ordered`.
    outbox.database().execute("UPDATE outbox_subscriptions SET ordered = FALSE").await?;
    publish_burst(outbox, 40_000, "CAST(n % 1000 AS text)").await?;
    let _relay = outbox.cli(["relay"]).start().await?;
    outbox.wait_for_status("the relay", |status| status.events.pending == 0).await?;

    assert_eq!(outbox.status().await?.jobs.open, 40_000);
    let chunks = outbox.database().count("outbox_jobs").await?;
    assert!(
        chunks < 8000,
        "{chunks} chunks, where batches of the oldest would make 20,000 or more"
    );
    Ok(())
}
