//! Dispatched events are deleted in time, and nothing else is.

use crate::support::*;

cases![
    an_event_is_kept_while_it_is_dead_or_has_an_open_or_dead_job,
    events_are_kept_for_seven_days_by_default: slow,
];

async fn kept_types(outbox: &Outbox) -> Result<Vec<String>> {
    outbox.database().texts("SELECT event_type FROM outbox_events ORDER BY event_type").await
}

async fn wait_until_deleted(outbox: &Outbox, event_type: &str) -> Result<()> {
    let rows = format!("outbox_events WHERE event_type = '{event_type}'");
    let what = format!("{event_type} to be deleted");
    wait_until(&what, async || Ok(outbox.database().count(&rows).await? == 0)).await
}

async fn an_event_is_kept_while_it_is_dead_or_has_an_open_or_dead_job(
    outbox: &Outbox,
) -> Result<()> {
    outbox.publish(Added(Script::new("dead event"))).await?;
    outbox.publish(Mail(Script::new("open job"))).await?;
    outbox.publish(FanOut(Script::new("dead job").then(give_up()).only_in("fan.third"))).await?;
    let mut tx = outbox.database().begin().await?;
    let pending = Once(Script::new("pending"));
    outbox_core::publish(tx.open(), &pending).delay(Duration::from_secs(3600)).await?;
    outbox_core::publish(tx.open(), &basic("done")).dedupe_key("key").await?;
    tx.commit().await?;

    let _worker = outbox.worker(WORKER).args(["--retention", "500ms"]).start().await?;
    wait_until_deleted(outbox, "fixture.basic").await?;
    outbox.wait_for_status("the job to die", |status| status.jobs.dead == 1).await?;
    let kept = ["fixture.added", "fixture.fan_out", "fixture.mail", "fixture.once"];
    assert_eq!(kept_types(outbox).await?, kept);

    let mut tx = outbox.database().begin().await?;
    let again = outbox_core::publish(tx.open(), &basic("again")).dedupe_key("key").await?;
    assert!(!again.is_duplicate(), "the key goes with its event");
    tx.rollback().await?;

    outbox.cli(["dead", "discard", "--all", "--yes"]).run().await?;
    wait_until_deleted(outbox, "fixture.fan_out").await?;
    assert_eq!(kept_types(outbox).await?, ["fixture.added", "fixture.mail", "fixture.once"]);
    Ok(())
}

async fn events_are_kept_for_seven_days_by_default(outbox: &Outbox) -> Result<()> {
    outbox.publish_all(vec![basic("expired"); 2500]).await?;
    outbox.publish(Once(Script::new("recent"))).await?;
    outbox.worker(WORKER).drain().await?;
    age_events(outbox, "expired", "169 hours").await?;
    age_events(outbox, "recent", "167 hours").await?;

    let relay = outbox.cli(["relay"]).start().await?;
    wait_until_deleted(outbox, "fixture.basic").await?;
    relay.stop().await?;
    assert_eq!(kept_types(outbox).await?, ["fixture.once"]);
    Ok(())
}
