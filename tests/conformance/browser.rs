//! The dashboard in Chromium. The scripts in `tests/node` do the asserting.

use crate::support::*;
use crate::tenant_commands::publish_for;

cases![
    an_operator_mends_a_dead_job_by_keyboard: postgres_alone needs_chromium,
    pages_are_accessible_in_light_and_dark_and_on_a_phone: sqlite_only needs_chromium,
    an_empty_outbox_and_a_lost_server_are_explained: sqlite_only needs_chromium,
];

async fn kill_a_hostile_job(outbox: &Outbox) -> Result<()> {
    let script = Script::new(HOSTILE).then(Step::FailUntil(HOSTILE.replace('/', "")));
    outbox.publish(keyed("account-7", script.only_in("ordered"))).await?;
    outbox.publish(Chained(Script::new("root"))).await?;
    outbox.publish(Added(Script::new("unhandled"))).await?;
    full_worker(outbox).drain().await.map(drop)
}

async fn an_operator_mends_a_dead_job_by_keyboard(outbox: &Outbox) -> Result<()> {
    kill_a_hostile_job(outbox).await?;
    let (_server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    let mut browser = outbox.node("operate.js").args([site.url]).spawn()?;

    for step in ["paused", "found the dead job", "retried", "resumed", "waiting for a worker"] {
        browser.wait_for_log(step).await?;
    }
    outbox.journal().open_gate(&HOSTILE.replace('/', ""))?;
    let _worker = outbox.worker(WORKER).start().await?;
    browser.wait().await?.success()?;
    assert_eq!(outbox.journal().successes("ordered")?, [HOSTILE]);
    Ok(())
}

async fn pages_are_accessible_in_light_and_dark_and_on_a_phone(outbox: &Outbox) -> Result<()> {
    for (tenant, jobs) in [("acme", 3), (HOSTILE, 2), (&"long".repeat(128), 1)] {
        publish_for(outbox, tenant, labels(jobs).into_iter().map(Script::new).map(Mail)).await?;
    }
    kill_a_hostile_job(outbox).await?;
    outbox.cli(["pause", "--tenant", "acme", "--handler", "mail"]).run().await?;
    let _worker = outbox.worker(WORKER).start().await?;
    let (_server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    let event = outbox.only_dead_job().await?.event_id;
    let mut browser = outbox.node("looks.js").args([site.url, event]).spawn()?;
    for page in ["overview", "flow", "events", "event", "dead", "workers", "tenant"] {
        browser.wait_for_log(&format!("{page} looks right")).await?;
    }
    browser.wait().await?.success().map(drop)
}

async fn an_empty_outbox_and_a_lost_server_are_explained(outbox: &Outbox) -> Result<()> {
    let (server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    let mut browser = outbox.node("states.js").args([site.url]).spawn()?;
    browser.wait_for_log("waiting for the outbox to break").await?;
    outbox.database().execute("ALTER TABLE outbox_workers RENAME TO elsewhere").await?;
    browser.wait_for_log("waiting for the server to stop").await?;
    server.stop().await?;
    browser.wait().await?.success().map(drop)
}
