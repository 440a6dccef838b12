//! A handler of the last release gains an option that the old workers would get wrong.

use crate::support::*;

cases![
    every case: dispatch;
    a_handler_that_gains_a_tenants_limit_waits_for_the_last_old_worker: unmigrated,
    resuming_a_held_handler_completes_a_rollback: unmigrated,
];

async fn wait_for_held(outbox: &Outbox, handler: &str, jobs: u32) -> Result<()> {
    wait_until(&format!("{jobs} jobs of {handler} to be held"), async || {
        Ok(element(&status(outbox).await?["handlers"], "id", handler)?["held"] == jobs)
    })
    .await?;
    // The workers have been free to take them for as long as another handler's job took.
    outbox.publish(basic(handler)).await?;
    outbox.journal().wait_for(Phase::Succeeded, "basic", handler).await?;
    assert!(outbox.journal().runs(handler)?.is_empty());
    assert_eq!(oldest_protocol(outbox).await?, 1);
    Ok(())
}

async fn a_handler_that_gains_a_tenants_limit_waits_for_the_last_old_worker(
    outbox: &Outbox,
) -> Result<()> {
    let old = old_worker(outbox).start().await?;
    let new = auditor(outbox).args(["--no-relay"]).start().await?;
    let publish = r#"INSERT INTO outbox_events (event_type, tenant, payload) VALUES
                     ('fixture.moved', 'a', '{"label":"0"}'), ('fixture.moved', 'b', '{"label":"1"}')"#;
    outbox.database().execute(publish).await?;
    wait_for_held(outbox, "moved", 2).await?;

    // The old relay has put both tenants in one chunk.
    outbox.cli(["pause", "--queue", "default"]).run().await?;
    old.stop().await?;
    let tenants = "SELECT tenant FROM outbox_jobs WHERE subscription_id = (
                       SELECT id FROM outbox_subscriptions WHERE handler_id = 'moved') ORDER BY id";
    wait_until("the chunk to be parted", async || {
        Ok(outbox.database().texts(tenants).await? == ["a", "b"])
    })
    .await?;
    // With Redis, jobs reach a worker through a relay.
    let _relay = outbox.cli(["relay"]).start().await?;
    outbox.cli(["resume", "--queue", "default"]).run().await?;
    assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);
    assert_eq!(outbox.journal().successes("moved")?, ["0", "1"]);
    assert_eq!(oldest_protocol(outbox).await?, 2);
    new.stop().await.map(drop)
}

async fn resuming_a_held_handler_completes_a_rollback(outbox: &Outbox) -> Result<()> {
    let old = old_worker(outbox).start().await?;
    let new = auditor(outbox).start().await?;
    outbox.publish(Moved(Script::new("0"))).await?;
    wait_for_held(outbox, "moved", 1).await?;

    new.stop().await?;
    old.stop().await?;
    old_cli(outbox, ["resume", "--handler", "moved"]).run().await?;
    old_worker(outbox).drain().await?;
    assert_eq!(outbox.journal().successes("moved")?, ["0"]);
    Ok(())
}
