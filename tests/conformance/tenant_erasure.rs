//! `erase --tenant`.

use outbox_core::publish;
use serde_json::Value;

use crate::support::*;
use crate::tenant_commands::publish_for;

cases![
    every_event_of_the_tenant_goes_and_the_next_job_of_its_key_runs: dispatch,
    with_a_key_only_the_tenants_events_of_that_key_go,
    a_running_job_leaves_no_error_behind_and_keeps_its_place: dispatch slow,
    many_events_go_in_batches_however_far_apart: slow,
];

fn secret(label: &str) -> Script {
    Script::new(label).then(Step::GiveUp("secret".into()))
}

async fn traces_of_the_secret(outbox: &Outbox) -> Result<i64> {
    let database = outbox.database();
    Ok(database.count("outbox_events WHERE payload LIKE '%secret%'").await?
        + database.count("outbox_jobs WHERE error LIKE '%secret%'").await?)
}

async fn erase(outbox: &Outbox, which: &[&str]) -> Result<Value> {
    Ok(outbox.cli(["erase", "--yes"]).args(which).json::<Value>().await?["erased"].take())
}

async fn every_event_of_the_tenant_goes_and_the_next_job_of_its_key_runs(
    outbox: &Outbox,
) -> Result<()> {
    publish_for(outbox, "a", [keyed("k", secret("dead")), keyed("k", secret("blocked"))]).await?;
    publish_for(outbox, "a", [Mail(secret("unserved"))]).await?;
    publish_for(outbox, "a", [Added(secret("unhandled"))]).await?;
    publish_for(outbox, "b", [keyed("k", Script::new("behind"))]).await?;
    publish_for(outbox, "ab", [Mail(Script::new("stays"))]).await?;
    outbox.publish(Mail(Script::new("stays"))).await?;
    outbox.worker(WORKER).drain().await?;
    let mut tx = outbox.database().begin().await?;
    publish(tx.open(), &Basic(secret("delayed")))
        .tenant("a")
        .delay(Duration::from_secs(3600))
        .await?;
    tx.commit().await?;

    assert_mentions(
        &outbox.cli(["erase", "--tenant", "a"]).refusal().await?,
        &["5 events", "--yes"],
    );
    assert_eq!(erase(outbox, &["--tenant", "a"]).await?, 5);
    assert_eq!(traces_of_the_secret(outbox).await?, 0);
    outbox.worker(WORKER).drain().await?;
    assert_eq!(outbox.journal().labels("ordered")?, ["dead", "behind"]);
    assert_eq!(outbox.status().await?.jobs, JobCounts { open: 2, dead: 0 });
    Ok(())
}

async fn with_a_key_only_the_tenants_events_of_that_key_go(outbox: &Outbox) -> Result<()> {
    publish_for(outbox, "a", [keyed("k", secret("dead")), keyed("l", Script::new("other key"))])
        .await?;
    publish_for(outbox, "b", [keyed("k", Script::new("other tenant"))]).await?;
    outbox.publish(keyed("k", Script::new("no tenant"))).await?;
    outbox.worker(WORKER).drain().await?;

    assert_mentions(&outbox.cli(["erase", "k", "--tenant", "a"]).refusal().await?, &["1 event "]);
    assert_eq!(erase(outbox, &["k", "--tenant", "a"]).await?, 1);
    assert_eq!(traces_of_the_secret(outbox).await?, 0);
    outbox.worker(WORKER).drain().await?;
    assert_eq!(outbox.journal().successes("ordered")?, ["no tenant", "other key", "other tenant"]);
    assert_eq!(outbox.status().await?.events.dispatched, 3);
    Ok(())
}

async fn a_running_job_leaves_no_error_behind_and_keeps_its_place(outbox: &Outbox) -> Result<()> {
    let _worker = outbox.worker(WORKER).start().await?;
    let running = Script::new("running").then(Step::WaitAt("go".into()));
    publish_for(outbox, "a", [keyed("k", running.then(Step::GiveUp("secret".into())))]).await?;
    outbox.journal().wait_for(Phase::Started, "ordered", "running").await?;
    publish_for(outbox, "b", [keyed("k", Script::new("behind"))]).await?;
    outbox.journal().wait_for(Phase::Succeeded, "unordered", "behind").await?;

    assert_eq!(erase(outbox, &["--tenant", "a"]).await?, 1);
    assert_eq!(outbox.database().count("outbox_jobs WHERE state = 'blocked'").await?, 1);
    outbox.journal().open_gate("go")?;
    assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);
    assert_eq!(outbox.journal().labels("ordered")?, ["running", "behind"]);
    assert_eq!(traces_of_the_secret(outbox).await?, 0);
    Ok(())
}

async fn many_events_go_in_batches_however_far_apart(outbox: &Outbox) -> Result<()> {
    let database = outbox.database();
    let overriding = database.pick("OVERRIDING SYSTEM VALUE", "");
    // The ids are close together, then 20,001 apart, and then there is a long gap.
    let insert = format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 3000)
         INSERT INTO outbox_events (id, event_type, tenant, payload) {overriding}
         SELECT CASE WHEN n < 2990 THEN n WHEN n < 2999 THEN n * 20001 ELSE n + 9000000000000 END,
                'fixture.mail', CASE WHEN n % 4 = 1 THEN 'b' ELSE 'a' END, '{{\"label\": \"x\"}}' FROM numbers"
    );
    database.execute(&insert).await?;
    outbox.worker(WORKER).drain().await?;
    // A chunk that the last release relayed has no tenant of its own.
    database.execute("UPDATE outbox_jobs SET tenant = '' WHERE id % 512 = 0").await?;

    assert_mentions(&outbox.cli(["erase", "--tenant", "a"]).refusal().await?, &["2250 events"]);
    assert_eq!(erase(outbox, &["--tenant", "a"]).await?, 2250);
    assert_eq!(database.count("outbox_events WHERE tenant = 'b'").await?, 750);
    assert_eq!(outbox.status().await?.jobs, JobCounts { open: 750, dead: 0 });
    Ok(())
}
