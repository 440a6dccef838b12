//! The dashboard over HTTP: its pages, and what a script can change.

use crate::support::*;

cases![
    every_page_answers_and_stored_text_stays_text,
    dead_letters_are_retried_and_discarded: slow,
];

pub async fn kill_job(outbox: &Outbox) -> Result<String> {
    outbox.publish(Once(Script::new("a").then(fail()))).await?;
    outbox.worker(WORKER).drain().await?;
    Ok(outbox.only_dead_job().await?.job_id)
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
        ("flow", 200, r#"data-label="Publishes"><a href="flow?event=fixture.basic">"#),
        ("flow?handler=ordered", 200, "Flow around ordered"),
        ("flow?event=%3Cimg+src%3Dx", 404, "Not in the flow"),
        ("handler?id=ordered&jobs=dead", 200, "&lt;img"),
        ("handler?id=%3Cimg+src%3Dx%00", 404, "No such handler"),
        ("events?type=%3Cimg+src%3Dx%00&correlation=%00", 200, "No kept event matches"),
        ("events?after=abc", 400, "This filter cannot be read"),
        ("dead?page=abc", 400, "The value of “page” is not one that this page takes."),
        ("no/such/page", 404, r#"href="../../overview""#),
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
