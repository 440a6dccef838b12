//! Events that no handler subscribes to.

use serde_json::{Value, json};

use crate::support::*;

cases![
    an_unhandled_event_is_parked_unless_its_type_allows_it,
    a_handler_that_appears_within_an_hour_revives_it: dispatch slow,
    revived_events_keep_their_order_across_types: dispatch slow,
    with_no_handler_recorded_the_relay_waits: slow,
    dead_events_are_listed_retried_and_discarded: slow,
    dead_events_are_grouped_and_chosen_by_type_and_age: slow,
];

async fn an_unhandled_event_is_parked_unless_its_type_allows_it(outbox: &Outbox) -> Result<()> {
    outbox.publish(Added(Script::new("unhandled"))).await?;
    outbox.publish(Optional(Script::new("allowed"))).await?;
    outbox.publish(basic("handled")).await?;
    outbox.worker(WORKER).drain().await?;

    let status = outbox.status().await?;
    assert_eq!(status.events, EventCounts { pending: 0, dispatched: 2, dead: 1 });
    assert_eq!(status.jobs, JobCounts::NONE);
    let errors = "SELECT last_error FROM outbox_events
                  WHERE status = 'dead' AND event_type = 'fixture.added'";
    assert_mentions(
        &outbox.database().texts(errors).await?.concat(),
        &[r#"no handler subscribes to "fixture.added""#],
    );
    Ok(())
}

async fn a_handler_that_appears_within_an_hour_revives_it(outbox: &Outbox) -> Result<()> {
    outbox.publish_all(["stale", "recent"].map(|label| Added(Script::new(label)))).await?;
    outbox.worker(WORKER).drain().await?;
    assert_eq!(event_statuses(outbox).await?, ["dead", "dead"]);
    age_events(outbox, "stale", "65 minutes").await?;
    age_events(outbox, "recent", "55 minutes").await?;

    outbox.worker(NEXT).drain().await?;
    assert_eq!(outbox.journal().successes("added")?, ["recent"]);
    assert_eq!(event_statuses(outbox).await?, ["dead", "dispatched"]);
    Ok(())
}

async fn revived_events_keep_their_order_across_types(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    outbox.database().execute("DELETE FROM outbox_routes").await?;
    for pair in labels(4).chunks(2) {
        outbox.publish(Opened(1, Script::new(&pair[0]))).await?;
        outbox.publish(Closed(1, Script::new(&pair[1]))).await?;
    }
    outbox.cli(["relay"]).drain().await?;
    assert_eq!(event_statuses(outbox).await?, ["dead"; 4]);

    full_worker(outbox).drain().await?;
    assert_eq!(outbox.journal().labels("lifecycle")?, labels(4));
    Ok(())
}

async fn with_no_handler_recorded_the_relay_waits(outbox: &Outbox) -> Result<()> {
    outbox.publish(basic("early")).await?;
    let mut relay = outbox.cli(["relay"]).start().await?;
    relay.wait_for_log("no handler is recorded").await?;
    // An idle relay looks at least once a second.
    let is_pending = async || Ok(event_statuses(outbox).await? == ["pending"]);
    holds_for(Duration::from_secs(2), "the event is pending", is_pending).await?;

    let _worker = outbox.worker(WORKER).args(["--no-relay"]).start().await?;
    outbox.journal().wait_for(Phase::Succeeded, "basic", "early").await?;
    Ok(())
}

async fn dead_event_ids(outbox: &Outbox) -> Result<Vec<String>> {
    let events: Vec<Value> = outbox.cli(["dead", "list", "--events"]).json().await?;
    let id = |event: &Value| {
        assert_eq!(event["event_type"], "fixture.added");
        Ok(event["event_id"].as_str().context("a dead event has no event_id")?.to_owned())
    };
    events.iter().map(id).collect()
}

async fn dead_events_are_listed_retried_and_discarded(outbox: &Outbox) -> Result<()> {
    outbox.publish_all(labels(4).iter().map(|_| Added(Script::new("stale")))).await?;
    outbox.worker(WORKER).drain().await?;
    age_events(outbox, "stale", "2 hours").await?;
    let ids = dead_event_ids(outbox).await?;
    assert_eq!(ids.len(), 4);
    assert!(outbox.dead_jobs().await?.is_empty());

    outbox.cli(["dead", "discard", "--events", &ids[0], "--yes"]).run().await?;
    outbox.cli(["dead", "retry", "--events", &ids[1]]).run().await?;
    outbox.worker(NEXT).drain().await?;
    let runs = outbox.journal().runs("added")?;
    assert_eq!(runs.iter().map(|run| &run.event_id).collect::<Vec<_>>(), [&ids[1]]);
    assert_eq!(dead_event_ids(outbox).await?, ids[2..]);

    outbox.cli(["dead", "retry", "--events", "--all", "--yes"]).run().await?;
    outbox.worker(NEXT).drain().await?;
    assert_eq!(outbox.journal().runs("added")?.len(), 3);
    assert_eq!(event_statuses(outbox).await?, ["dispatched"; 3]);
    Ok(())
}

async fn dead_events_are_grouped_and_chosen_by_type_and_age(outbox: &Outbox) -> Result<()> {
    outbox.publish_all(["stale", "a", "b"].map(|label| Added(Script::new(label)))).await?;
    let stray = "INSERT INTO outbox_events (event_type, payload) VALUES ('stray', '{}')";
    outbox.database().execute(stray).await?;
    outbox.worker(WORKER).drain().await?;
    age_events(outbox, "stale", "2 hours").await?;
    let dead = async |args: &[&str]| {
        outbox.cli(["dead"]).args(args).args(["--events"]).json::<Value>().await
    };

    let types = dead(&["list", "--causes"]).await?;
    let count = |name, events| json!({ "event_type": name, "events": events });
    assert_eq!(types, json!([count("fixture.added", 3), count("stray", 1)]));
    assert_eq!(dead(&["list", "--type", "stray"]).await?.as_array().map(Vec::len), Some(1));
    let recent = dead(&["discard", "--type", "fixture.added", "--since", "1h"]).await?;
    assert_eq!(recent, json!({ "discarded": 2 }));
    assert_eq!(dead(&["retry", "--type", "stray"]).await?, json!({ "retried": 1 }));
    assert_eq!(event_statuses(outbox).await?, ["dead", "pending"]);

    let of_jobs = outbox.cli(["dead", "discard", "--type", "stray"]).refusal().await?;
    assert_mentions(&of_jobs, &["--events"]);
    Ok(())
}
