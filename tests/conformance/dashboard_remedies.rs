//! Retry and Discard take what the dashboard showed, and say what they did.

use serde_json::Value;

use crate::support::*;

cases![
    what_dies_after_the_question_is_kept,
    each_unhandled_type_has_its_own_count_and_buttons: slow,
    errors_that_differ_are_told_apart_before_a_discard: slow,
    a_filter_that_would_be_ignored_is_refused: sqlite_only slow,
    no_cause_is_lost_among_thousands: heavy,
    a_double_click_is_told_the_same_twice: slow,
    a_retry_that_cannot_help_says_so: slow,
    a_change_leads_back_to_the_page_that_it_came_from: sqlite_only slow,
];

async fn kill(outbox: &Outbox, errors: impl IntoIterator<Item = impl Into<String>>) -> Result<()> {
    let event = |error| Once(Script::new("a").then(Step::Fail(error)));
    outbox.publish_all(errors.into_iter().map(Into::into).map(event)).await?;
    outbox.worker(WORKER).drain().await.map(drop)
}

/// A form as a browser would send it.
struct Form {
    action: String,
    fields: Vec<(String, String)>,
}

fn attribute(tag: &str, name: &str) -> Option<String> {
    let (_, rest) = tag.split_once(&format!(" {name}=\""))?;
    Some(rest.split('"').next()?.replace("&amp;", "&"))
}

/// The first form of a page that has this text.
fn form_with<'p>(page: &'p str, text: &str) -> Result<&'p str> {
    let mut forms = page.split("<form").skip(1).filter_map(|rest| rest.split("</form>").next());
    forms.find(|form| form.contains(text)).with_context(|| format!("no form has {text:?}"))
}

impl Form {
    fn with(page: &str, text: &str) -> Result<Self> {
        let form = form_with(page, text)?;
        let field = |input| attribute(input, "name").zip(attribute(input, "value"));
        let fields = form.split("<input").skip(1).filter_map(field).collect();
        Ok(Self { action: attribute(form, "action").context("no action")?, fields })
    }

    /// Returns the page that it leads to.
    async fn send(&self, site: &Site) -> Result<String> {
        let fields = Vec::from_iter(self.fields.iter().map(|(name, value)| (&**name, &**value)));
        let browser = from_its_pages(site).with("referer", &format!("{}dead", site.url));
        let reply = browser.post(&self.action, &fields).await?;
        Ok(site.get(reply.headers.get("location").context(reply.text)?.to_str()?).await?.text)
    }
}

/// Follows the Discard that has this label on the page of dead letters.
async fn open_discard(site: &Site, label: &str) -> Result<String> {
    let page = site.get("dead").await?.text;
    let link = attribute(form_with(&page, &format!("Discard {label}"))?, "href");
    Ok(site.get(&link.context("no link")?).await?.text)
}

/// Presses the Retry that has this label there.
async fn retry(site: &Site, label: &str) -> Result<String> {
    Form::with(&site.get("dead").await?.text, &format!("Retry {label}"))?.send(site).await
}

async fn what_dies_after_the_question_is_kept(outbox: &Outbox) -> Result<()> {
    kill(outbox, ["refused"; 5]).await?;
    outbox.publish_all(vec![Added(Script::new("shown")); 2]).await?;
    outbox.worker(WORKER).drain().await?;
    let (_server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    let jobs = Form::with(&open_discard(&site, "all of once").await?, "Discard 5 jobs for good?")?;
    let events =
        Form::with(&open_discard(&site, "all unhandled").await?, "Discard 2 events for good?")?;

    outbox.publish_all(vec![Added(Script::new("later")); 3]).await?;
    kill(outbox, ["refused"; 7]).await?;
    assert_mentions(&jobs.send(&site).await?, &["Discarded 5 dead letters."]);
    assert_mentions(&events.send(&site).await?, &["Discarded 2 dead letters."]);
    let status = outbox.status().await?;
    assert_eq!((status.jobs.dead, status.events.dead), (7, 3));
    Ok(())
}

async fn each_unhandled_type_has_its_own_count_and_buttons(outbox: &Outbox) -> Result<()> {
    let mut tx = outbox.database().begin().await?;
    for name in ["audit.ping"; 41].into_iter().chain(["invoice.paid"; 2]) {
        outbox_core::publish_raw(tx.open(), name, "{}").await?;
    }
    tx.commit().await?;
    outbox.worker(WORKER).drain().await?;
    let (_server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    let page = site.get("dead").await?.text;
    assert_mentions(&page, &[">41</td>", ">2</td>", "Retry all unhandled invoice.paid"]);

    let question = open_discard(&site, "all unhandled audit.ping").await?;
    Form::with(&question, "Discard 41 events for good?")?.send(&site).await?;
    let kept = outbox.database().texts("SELECT event_type FROM outbox_events").await?;
    assert_eq!(kept, ["invoice.paid"; 2]);
    Ok(())
}

async fn a_filter_that_would_be_ignored_is_refused(outbox: &Outbox) -> Result<()> {
    outbox.publish(Added(Script::new("unhandled"))).await?;
    kill(outbox, ["refused"]).await?;
    let (_server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    for (path, fields, why) in [
        ("discard", &[("handler", "once"), ("error", "mailbox")][..], "takes no “error”"),
        ("discard", &[("events", "all"), ("typ", "a.b")], "takes no “typ”"),
        ("discard?tenat=acme", &[("events", "all")], "takes no “tenat”"),
        ("discard", &[("events", "a.b")], "takes only “all”"),
        ("discard", &[("handler", "once"), ("type", "a.b")], "chosen by handler"),
        ("retry", &[("events", "all"), ("handler", "once")], "chosen by handler"),
        ("pause", &[("handler", "once"), ("tenat", "acme")], "takes no “tenat”"),
    ] {
        assert_mentions(&from_its_pages(&site).post(path, fields).await?.text, &[why]);
    }
    let status = outbox.status().await?;
    assert_eq!((status.jobs.dead, status.events.dead), (1, 1));
    assert_mentions(&site.get("handler?id=once").await?.text, &["It has 1 dead."]);
    Ok(())
}

async fn errors_that_differ_are_told_apart_before_a_discard(outbox: &Outbox) -> Result<()> {
    let preamble = "while sending the receipt: ".repeat(12);
    let long = ["timed out", "no such user"].map(|end| format!("{preamble}{end}"));
    let short = ["550 5.1.1 rejected", "552 5.2.2 rejected", "no account 7", "no account 8"];
    kill(outbox, short.map(String::from).into_iter().chain(long)).await?;
    let causes: Vec<Value> = outbox.cli(["dead", "list", "--causes"]).json().await?;
    assert_eq!(
        Value::from_iter(causes.iter().map(|cause| cause["jobs"].clone())),
        Value::from([2, 1, 1, 1, 1])
    );

    let (_server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    let question = open_discard(&site, "all of once: no account #").await?;
    assert_mentions(&question, &["no account 7", "no account 8"]);
    let question = open_discard(&site, "all of once: 550").await?;
    Form::with(&question, "550 5.1.1 rejected")?.send(&site).await?;
    let errors = Vec::from_iter(outbox.dead_jobs().await?.into_iter().map(|job| job.error));
    assert!(errors.len() == 5 && errors.contains(&"552 5.2.2 rejected".into()), "{errors:?}");
    Ok(())
}

async fn no_cause_is_lost_among_thousands(outbox: &Outbox) -> Result<()> {
    kill(outbox, ["the bank is closed"; 3]).await?;
    let distinct = "
        WITH RECURSIVE counter (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < 12000)
        INSERT INTO outbox_jobs (id, subscription_id, due_at, first_event, last_event, state, error, events)
        SELECT id + 256 * (n + 100), subscription_id, due_at, first_event, last_event, state, 'no account ' || n, events
        FROM counter, (SELECT * FROM outbox_jobs ORDER BY id LIMIT 1) AS model";
    outbox.database().execute(distinct).await?;
    let causes: Vec<Value> = outbox.cli(["dead", "list", "--causes"]).json().await?;
    assert_eq!(
        Value::from_iter(causes.iter().map(|cause| cause["jobs"].clone())),
        Value::from([12_000, 3])
    );
    let (_server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    assert_mentions(
        &site.get("dead").await?.text,
        &["(12,003)", ">12,000<", "all of once: the bank is closed"],
    );
    Ok(())
}

async fn a_double_click_is_told_the_same_twice(outbox: &Outbox) -> Result<()> {
    kill(outbox, ["refused"; 5]).await?;
    let (_server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    let form = Form::with(&site.get("dead").await?.text, "Retry all of once")?;
    let (first, second) = tokio::try_join!(form.send(&site), form.send(&site))?;
    for page in [first, second] {
        assert_mentions(&page, &["Put 5 dead letters back, but no worker runs the handler"]);
    }
    Ok(())
}

async fn a_retry_that_cannot_help_says_so(outbox: &Outbox) -> Result<()> {
    outbox.publish(Added(Script::new("unhandled"))).await?;
    kill(outbox, ["refused"]).await?;
    let told = outbox.cli(["dead", "retry", "--events", "--all"]).run().await?.stderr;
    assert_mentions(&told, &["no handler takes fixture.added"]);
    outbox.worker(WORKER).drain().await?;
    outbox.cli(["handlers", "retire", "once", "--keep-jobs"]).run().await?;

    let (_server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    for (label, why) in
        [("all unhandled", "dead again at once"), ("all of once", "the handler is retired")]
    {
        assert_mentions(&retry(&site, label).await?, &[why, r#"class="wary" id="notice""#]);
    }
    Ok(())
}

async fn a_change_leads_back_to_the_page_that_it_came_from(outbox: &Outbox) -> Result<()> {
    kill(outbox, ["refused"]).await?;
    let (_server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    for (from, back) in [
        (
            "http://ops.example/outbox/dead?handler=once&page=2&retried=4",
            "dead?handler=once&page=2&now=paused",
        ),
        ("http://ops.example/handler?id=once&jobs=dead", "handler?id=once&jobs=dead&now=paused"),
        ("http://ops.example//elsewhere.example", "overview"),
    ] {
        let reply = from_its_pages(&site)
            .with("referer", from)
            .post("pause", &[("handler", "once")])
            .await?;
        assert_eq!(reply.headers["location"], back);
    }
    Ok(())
}
