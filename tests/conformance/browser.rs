//! The dashboard in Chromium. The scripts in `tests/node` do the asserting.

use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use outbox_worker::Dashboard;

use crate::support::*;
use crate::tenant_commands::publish_for;

cases![
    an_operator_mends_a_dead_job_by_keyboard: postgres_alone needs_chromium,
    pages_are_accessible_in_light_and_dark_and_on_a_phone: sqlite_only needs_chromium,
    an_empty_outbox_and_a_lost_server_are_explained: sqlite_only needs_chromium,
    nothing_moves_under_the_operator_and_the_age_is_in_view: sqlite_only needs_chromium,
    behind_a_login_and_a_proxy_a_page_outlives_an_outage: own_postgres needs_chromium,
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
    for page in ["overview", "flow", "events", "event", "handler", "dead", "workers", "tenant"] {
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

async fn nothing_moves_under_the_operator_and_the_age_is_in_view(outbox: &Outbox) -> Result<()> {
    let dying =
        |error: &str, jobs| vec![Once(Script::new("a").then(Step::Fail(error.into()))); jobs];
    outbox.publish_all([dying("refused", 5), dying("too late", 30)].concat()).await?;
    let _worker = outbox.worker(WORKER).start().await?;
    outbox.settled().await?;
    let (_server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    let mut browser = outbox.node("steady.js").args([site.url]).spawn()?;
    browser.wait_for_log("aiming at a button").await?;
    outbox.publish_all(dying("the commonest", 40)).await?;
    browser.wait_for_log("text is selected").await?;
    outbox.publish_all(dying("one more", 1)).await?;
    browser.wait().await?.success().map(drop)
}

async fn require_login(request: Request, next: Next) -> Response {
    match request.headers().get("cookie") {
        Some(cookie) if cookie == "session=operator" => next.run(request).await,
        _ => (StatusCode::UNAUTHORIZED, "Log in").into_response(),
    }
}

async fn behind_a_login_and_a_proxy_a_page_outlives_an_outage(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    let pages = on_pool!(outbox.database(), pool => Dashboard::new(pool.clone()).router());
    let application = axum::Router::new().nest("/outbox", pages.layer(from_fn(require_login)));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = format!("http://{}/", listener.local_addr()?);
    tokio::spawn(async { axum::serve(listener, application).await });

    let mut postgres = outbox.own_postgres().await?;
    let mut browser = outbox.node("mounted.js").args([address]).spawn()?;
    browser.wait_for_log("waiting for Postgres to go").await?;
    postgres.crash().await?;
    browser.wait_for_log("waiting for Postgres to return").await?;
    postgres.resume().await?;
    browser.wait().await?.success().map(drop)
}
