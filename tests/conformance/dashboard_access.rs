//! Who may ask the dashboard, and from where.

use axum::Router;
use outbox_worker::Dashboard;

use crate::dashboard::kill_job;
use crate::support::*;

cases![
    a_change_from_another_site_is_refused: sqlite_only,
    read_only_offers_no_change_and_refuses_any: sqlite_only slow,
    without_a_token_it_serves_only_loopback: sqlite_only slow,
    with_a_token_it_serves_only_who_has_it: sqlite_only,
    the_router_works_under_a_prefix: slow,
];

async fn a_change_from_another_site_is_refused(outbox: &Outbox) -> Result<()> {
    let job = kill_job(outbox).await?;
    let (_server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    let own_origin = site.with("origin", site.url.trim_end_matches('/'));
    for sender in [
        site.clone(),
        site.with("origin", "https://shop.example"),
        site.with("origin", "null"),
        site.with("origin", "http://127.0.0.1:1"),
        site.with("sec-fetch-site", "cross-site"),
        own_origin.with("sec-fetch-site", "same-site"),
    ] {
        assert_eq!(sender.post("discard", &[("job", &job)]).await?.status, 403, "{sender:?}");
    }
    assert_eq!(from_its_pages(&site).get(&format!("retry?job={job}")).await?.status, 405);
    assert_eq!(outbox.status().await?.jobs.dead, 1);
    let browser = site.with("origin", "http://localhost:8443");
    assert_eq!(
        browser.with("host", "localhost:8444").post("discard", &[("job", &job)]).await?.status,
        403
    );
    // A proxy may drop the port, or pass the name on in a header of its own.
    for sender in [
        own_origin,
        browser.with("host", "localhost"),
        browser.with("x-forwarded-host", "localhost:8443"),
    ] {
        assert_eq!(sender.post("discard", &[("job", &job)]).await?.status, 303, "{sender:?}");
    }
    Ok(())
}

async fn read_only_offers_no_change_and_refuses_any(outbox: &Outbox) -> Result<()> {
    kill_job(outbox).await?;
    let (_server, site) = dashboard(outbox.cli(["dashboard", "--read-only"])).await?;
    for path in ["overview", "dead"] {
        let page = site.get(path).await?.text;
        assert!(page.contains("once") && !page.contains(r#"method="post""#), "{path}");
    }
    for path in ["retry", "discard", "pause", "resume"] {
        assert_eq!(from_its_pages(&site).post(path, &[("handler", "once")]).await?.status, 403);
    }
    assert_eq!(outbox.status().await?.jobs.dead, 1);
    Ok(())
}

async fn without_a_token_it_serves_only_loopback(outbox: &Outbox) -> Result<()> {
    let open = outbox.cli(["dashboard", "--listen", "0.0.0.0:0"]);
    assert_mentions(&open.refusal().await?, &["OUTBOX_TOKEN"]);
    let (server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    for (host, status) in [("localhost:8484", 200), ("[::1]", 200), ("rebound.example", 403)] {
        assert_eq!(site.with("host", host).get("overview").await?.status, status, "{host}");
    }
    server.stop().await.map(drop)
}

async fn with_a_token_it_serves_only_who_has_it(outbox: &Outbox) -> Result<()> {
    assert_mentions(&outbox.cli(["dashboard", "--token", "short"]).refusal().await?, &["16"]);
    let command = outbox.cli(["dashboard"]).env("OUTBOX_TOKEN", "0123456789abcdef\n");
    let (_server, site) = dashboard(command).await?;
    assert_eq!(site.get("overview").await?.status, 401);
    for (credentials, status) in [
        ("Bearer 0123456789abcdef", 200),
        ("Basic b3BzOjAxMjM0NTY3ODlhYmNkZWY=", 200),
        ("Bearer 0123456789abcde", 401),
    ] {
        let site = site.with("authorization", credentials).with("host", "ops.example");
        assert_eq!(site.get("overview").await?.status, status, "{credentials}");
    }
    // A browser sends a password unasked, also for another site's form.
    outbox.record_handlers(WORKER).await?;
    for (credentials, status) in
        [("Bearer 0123456789abcdef", 303), ("Basic b3BzOjAxMjM0NTY3ODlhYmNkZWY=", 403)]
    {
        let reply =
            site.with("authorization", credentials).post("pause", &[("handler", "once")]).await?;
        assert_eq!(reply.status, status, "{credentials}");
    }
    Ok(())
}

async fn the_router_works_under_a_prefix(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    let router = on_pool!(outbox.database(), pool => Dashboard::new(pool.clone()).router());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let site = Site::at(format!("http://{}/admin/", listener.local_addr()?));
    let application = Router::new().nest("/admin/outbox", router);
    tokio::spawn(async { axum::serve(listener, application).await });

    assert_eq!(site.get("outbox").await?.headers["location"], "./outbox/overview");
    assert_eq!(site.get("outbox/style.css").await?.status, 200);
    let paused = from_its_pages(&site).post("outbox/pause", &[("handler", "once")]).await?;
    assert_eq!(paused.headers["location"], "overview");
    let page = site.get("outbox/overview").await?.text;
    assert_mentions(&page, &["once is paused"]);
    assert!(!page.contains(r#"="/"#), "a link leads out of the prefix");
    Ok(())
}
