//! The dashboard over HTTP: who may ask, and what a request changes.

use axum::Router;
use outbox_worker::Dashboard;

use crate::support::*;

cases![
    every_page_answers_and_stored_text_stays_text,
    dead_letters_are_retried_and_discarded: slow,
    a_change_from_another_site_is_refused: sqlite_only,
    read_only_offers_no_change_and_refuses_any: sqlite_only slow,
    without_a_token_it_serves_only_loopback: sqlite_only slow,
    with_a_token_it_serves_only_who_has_it: sqlite_only,
    the_router_works_under_a_prefix: slow,
];

async fn kill_job(outbox: &Outbox) -> Result<String> {
    outbox.publish(Once(Script::new("a").then(fail()))).await?;
    outbox.worker(WORKER).drain().await?;
    Ok(outbox.only_dead_job().await?.job_id)
}

fn from_its_pages(site: &Site) -> Site {
    site.with("sec-fetch-site", "same-origin")
}

async fn every_page_answers_and_stored_text_stays_text(outbox: &Outbox) -> Result<()> {
    let script = Script::new(HOSTILE).then(Step::GiveUp(HOSTILE.into())).only_in("ordered");
    outbox.publish_all([keyed(HOSTILE, script), keyed(HOSTILE, Script::new("behind"))]).await?;
    outbox.publish(Chained(Script::new("root"))).await?;
    full_worker(outbox).drain().await?;
    let (_server, site) = dashboard(outbox.cli(["dashboard"])).await?;

    let story = format!("event?id={}", outbox.only_dead_job().await?.event_id);
    for (path, status, text) in [
        ("overview", 200, "&lt;img"),
        ("overview?range=day", 200, "Some work is stuck"),
        ("flow", 200, "pass_on</th><td>fixture.basic</td>"),
        ("events", 200, "&lt;img"),
        ("events?q=%00%3Cimg+src%3Dx", 200, "No kept event matches"),
        (&story, 200, "&lt;img"),
        ("event?id=nonsense", 404, "No such event"),
        ("dead", 200, "&lt;img"),
        ("dead?page=18446744073709551615", 200, "Previous"),
        ("dead?handler=%3Cimg+src%3Dx%00", 404, "No such handler"),
        ("discard?handler=ordered", 200, "Discard 1 job for good?"),
        ("workers", 200, "No worker is running"),
    ] {
        let reply = site.get(path).await?;
        assert_eq!(reply.status, status, "{path}");
        assert_mentions(&reply.text, &[text]);
        assert!(!reply.text.contains("<img src=x"), "{path}");
        assert_inert(&reply.text);
        assert_mentions(
            reply.headers["content-security-policy"].to_str()?,
            &["default-src 'none'"],
        );
    }
    assert_eq!(outbox.status().await?.jobs.dead, 1);
    Ok(())
}

async fn dead_letters_are_retried_and_discarded(outbox: &Outbox) -> Result<()> {
    let job = kill_job(outbox).await?;
    let errors = [fail(), Step::Fail("no account 1".into()), Step::Fail("no account 2".into())];
    outbox.publish_all(errors.map(|error| Once(Script::new("b").then(error)))).await?;
    outbox.publish(Added(Script::new("unhandled"))).await?;
    outbox.worker(WORKER).drain().await?;
    let (_server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    let site = from_its_pages(&site);

    for (path, form, next) in [
        ("retry", &[("job", &*job)][..], "dead?retried=1"),
        ("retry", &[("job", &job)], "dead?retried=0"),
        ("discard", &[("handler", "once"), ("cause", "no account #")], "dead?discarded=2"),
        ("discard", &[("events", "all")], "dead?discarded=1"),
    ] {
        assert_eq!(site.post(path, form).await?.headers["location"], next);
    }
    assert_eq!(site.post("discard", &[]).await?.status, 400);
    let status = outbox.status().await?;
    assert_eq!((status.jobs, status.events.dead), (JobCounts { open: 1, dead: 1 }, 0));
    Ok(())
}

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
    assert_eq!(own_origin.post("discard", &[("job", &job)]).await?.status, 303);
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
