//! The overview says that all is well only when it is.

use outbox_rig::Redis;
use outbox_tests::{Command, wait_for};

use sqlx::{Connection, Executor};

use crate::support::*;

cases![
    jobs_that_keep_retrying_need_a_look: slow,
    a_blocked_relay_is_stuck: postgres_only slow,
    the_lag_chart_keeps_a_wait_that_has_ended: slow,
    a_paused_queue_is_one_finding: slow,
    a_replaced_file_is_read_and_changed_at_once: sqlite_only slow,
    a_lost_redis_is_named_until_it_is_back: own_redis slow,
];

/// With every other handler retired, so that no queue lacks a worker.
async fn start_without_findings(
    outbox: &Outbox,
    worker: Command<'_>,
) -> Result<outbox_tests::Process> {
    let worker = worker.start().await?;
    for handler in outbox.handlers().await?.iter().filter(|handler| handler.queue != "default") {
        crate::in_process::admin(outbox).retire(&handler.id).await?;
    }
    Ok(worker)
}

async fn overview_with(site: &Site, text: &str) -> Result<String> {
    let has_it =
        async || Ok(Some(site.get("overview").await?.text).filter(|page| page.contains(text)));
    wait_for(&format!("the overview to say {text:?}"), has_it).await
}

/// Publishes an event that has been due for so many seconds.
async fn publish_overdue(outbox: &Outbox, seconds: u32) -> Result<()> {
    let database = outbox.database();
    let then = database.pick(
        format!("now() - interval '{seconds} seconds'"),
        format!("datetime('now', '-{seconds} seconds')"),
    );
    let insert = format!(
        r#"INSERT INTO outbox_events (event_type, payload, created_at, available_at)
           VALUES ('fixture.basic', '{{"label": "overdue"}}', {then}, {then})"#
    );
    Ok(database.execute(&insert).await?)
}

async fn jobs_that_keep_retrying_need_a_look(outbox: &Outbox) -> Result<()> {
    let _worker = start_without_findings(outbox, outbox.worker(WORKER)).await?;
    let (_server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    assert_mentions(&site.get("overview").await?.text, &["Everything is flowing"]);
    outbox.publish_all(vec![Basic(Script::new("failing").then(fail_for_an_hour())); 70]).await?;
    overview_with(&site, "70 retrying").await?;
    // A success ends the streak of failures, which is a finding of its own.
    outbox.publish(basic("fine")).await?;
    age_events(outbox, "failing", "4 minutes").await?;
    let page =
        overview_with(&site, "basic is retrying 70 of its 70 open jobs, the oldest for 4m").await?;
    assert_mentions(&page, &["Some work needs a look", "handler?id=basic&amp;jobs=retrying"]);
    Ok(())
}

async fn a_blocked_relay_is_stuck(outbox: &Outbox) -> Result<()> {
    publish_overdue(outbox, 85).await?;
    let outbox_tests::Tx::Postgres(mut blocker) = outbox.database().begin().await? else {
        anyhow::bail!("this case is for Postgres");
    };
    sqlx::query("SELECT 1 FROM outbox_events FOR UPDATE").execute(&mut *blocker).await?;
    let _worker = start_without_findings(outbox, outbox.worker(WORKER)).await?;
    let (_server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    assert_mentions(&site.get("overview").await?.text, &["Some work is stuck", "for the relay"]);
    blocker.rollback().await?;
    overview_with(&site, "Everything is flowing").await.map(drop)
}

async fn the_lag_chart_keeps_a_wait_that_has_ended(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    publish_overdue(outbox, 3 * 3600).await?;
    let (_server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    assert_mentions(&site.get("overview").await?.text, &["longest wait 3h"]);
    outbox.worker(WORKER).drain().await?;
    assert_eq!(outbox.journal().successes("basic")?, ["overdue"]);
    assert_mentions(&site.get("overview").await?.text, &["longest wait 3h"]);
    Ok(())
}

async fn a_paused_queue_is_one_finding(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    outbox.cli(["pause", "--queue", "default"]).run().await?;
    let (_server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    let page = site.get("overview").await?.text;
    assert_eq!(page.matches(" is paused").count(), 1);
    assert_mentions(&page, &["the queue default is paused", "resume --queue default"]);
    Ok(())
}

async fn a_replaced_file_is_read_and_changed_at_once(outbox: &Outbox) -> Result<()> {
    let [served, restored] = ["served.db", "restored.db"].map(|name| outbox.folder().join(name));
    let url = |file: &std::path::Path| format!("sqlite://{}", file.display());
    for (program, file) in [(WORKER, &served), (NEXT, &restored)] {
        let migrate = outbox.command(program).args(["migrate", "--service", "fixture"]);
        migrate.env("DATABASE_URL", url(file)).run().await?;
        // As in a backup, all is in the one file.
        let mut connection = sqlx::SqliteConnection::connect(&url(file)).await?;
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").await?;
        connection.close().await?;
    }
    let (_server, site) =
        dashboard(outbox.cli(["dashboard"]).env("DATABASE_URL", url(&served))).await?;
    assert_mentions(&site.get("overview").await?.text, &["name.old"]);

    std::fs::rename(&restored, &served)?;
    let page = site.get("overview").await?.text;
    assert!(page.contains("name.new") && !page.contains("name.old"));
    assert_eq!(from_its_pages(&site).post("pause", &[("handler", "once")]).await?.status, 303);
    let handlers = outbox.cli(["handlers"]).env("DATABASE_URL", url(&served)).json().await?;
    assert_eq!(element(&handlers, "id", "once")?["paused"], true);

    std::fs::remove_file(&served)?;
    assert_eq!(site.get("overview").await?.status, 503);
    assert_eq!(from_its_pages(&site).post("resume", &[("handler", "once")]).await?.status, 503);
    assert!(!served.exists());
    Ok(())
}

async fn a_lost_redis_is_named_until_it_is_back(outbox: &Outbox) -> Result<()> {
    let mut redis = Redis::start().await?;
    let worker = outbox.worker(WORKER).env("REDIS_URL", redis.url()).args(["--lease", "3s"]);
    let _worker = start_without_findings(outbox, worker).await?;
    let (_server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    overview_with(&site, "Everything is flowing").await?;
    redis.kill().await?;
    assert_mentions(
        &overview_with(&site, "Redis cannot be used").await?,
        &["Some work needs a look"],
    );
    redis.resume().await?;
    overview_with(&site, "Everything is flowing").await.map(drop)
}
