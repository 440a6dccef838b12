//! Finding events by type, time, tenant, chain and what became of them, by command and on the dashboard.

use outbox_core::publish;
use outbox_worker::admin::EventState;
use serde_json::Value;

use crate::in_process::admin;
use crate::support::*;
use crate::tenant_commands::publish_for;

cases![
    each_event_is_listed_under_what_became_of_it,
    filters_combine_and_pages_list_each_event_once: slow,
    a_search_takes_a_type_a_chain_and_an_id_in_quotes: slow,
    a_search_that_runs_out_of_time_goes_on_where_it_was: heavy,
];

async fn list(outbox: &Outbox, args: &[&str]) -> Result<Vec<Value>> {
    outbox.cli(["event", "list"]).args(args).json().await
}

fn column<'e>(events: &'e [Value], name: &str) -> Vec<&'e str> {
    events.iter().filter_map(|event| event[name].as_str()).collect()
}

/// How many events a page lists.
fn rows(page: &str) -> usize {
    page.matches(r#"<th scope="row"><a href="event?id="#).count()
}

async fn each_event_is_listed_under_what_became_of_it(outbox: &Outbox) -> Result<()> {
    outbox.publish(Limited(Script::new("discarded").then(give_up()))).await?;
    outbox.worker(WORKER).drain().await?;
    outbox.cli(["dead", "discard", "--all"]).run().await?;
    outbox.publish(basic("done")).await?;
    outbox.publish(FanOut(Script::new("dead").then(give_up()).only_in("fan.third"))).await?;
    outbox.publish(Added(Script::new("unhandled"))).await?;
    outbox.publish(Patient(Script::new("retrying").then(fail_for_an_hour()))).await?;
    outbox.publish(Mail(Script::new("waiting"))).await?;
    let worker = outbox.worker(WORKER).start().await?;
    outbox.journal().wait_for(Phase::Failed, "patient", "retrying").await?;
    outbox
        .wait_for_status("the rest to end", |now| now.jobs == JobCounts { open: 2, dead: 1 })
        .await?;
    worker.stop().await?;
    outbox.publish(Plain(Script::new("not relayed"))).await?;
    let mut tx = outbox.database().begin().await?;
    publish(tx.open(), &Once(Script::new("delayed"))).delay(Duration::from_secs(3600)).await?;
    tx.commit().await?;

    let (_server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    for (state, types) in [
        ("dead", &["fixture.added", "fixture.fan_out"][..]),
        ("retrying", &["fixture.patient"]),
        ("waiting", &["fixture.plain", "fixture.mail"]),
        ("delayed", &["fixture.once"]),
        ("discarded", &["fixture.limited"]),
        ("done", &["fixture.basic"]),
    ] {
        let events = list(outbox, &["--state", state]).await?;
        assert_eq!(column(&events, "event_type"), types, "{state}");
        assert_eq!(column(&events, "state"), vec![state; types.len()]);
        let page = site.get(&format!("events?state={state}")).await?.text;
        assert_eq!(rows(&page), types.len(), "{state}");
        assert_eq!(page.contains("badge good"), state == "done", "only what is done is green");
    }
    let status: Value = outbox.cli(["status"]).json().await?;
    assert_eq!(
        (&status["events"]["pending"], &status["events"]["delayed"]),
        (&2.into(), &1.into())
    );
    assert_mentions(&site.get("overview").await?.text, &["Events due</span><b>1</b>", "1 delayed"]);
    let mistyped = outbox.cli(["event", "list", "--state", "ded"]).output().await?;
    assert_mentions(&mistyped.stderr, &["dead, retrying, waiting"]);
    Ok(())
}

async fn filters_combine_and_pages_list_each_event_once(outbox: &Outbox) -> Result<()> {
    publish_for(outbox, "acme", vec![basic("old"); 3]).await?;
    publish_for(outbox, "acme", vec![basic("new"); 60]).await?;
    publish_for(outbox, "acme", vec![Once(Script::new("new").then(fail())); 2]).await?;
    publish_for(outbox, "globex", vec![basic("new"); 4]).await?;
    outbox.worker(WORKER).drain().await?;
    age_events(outbox, "old", "3 hours").await?;

    for (filter, events) in [
        (&["--type", "fixture.basic"][..], 67),
        (&["--type", "fixture.*"], 69),
        (&["--type", "fixture"], 0),
        (&["--type", "%"], 0),
        (&["--tenant", "globex"], 4),
        (&["--tenant", "acme", "--type", "fixture.basic", "--since", "2h"], 60),
        (&["--until", "2h", "--since", "2020-01-31 03:00"], 3),
        (&["--tenant", "acme", "--state", "dead"], 2),
        (&["--tenant", "globex", "--state", "dead"], 0),
    ] {
        let found = list(outbox, &[filter, &["--limit", "100"]].concat()).await?;
        assert_eq!(found.len(), events, "{filter:?}");
    }
    let mut paged = Vec::new();
    for page in ["1", "2", "3", "4"] {
        paged.extend(list(outbox, &["--state", "done", "--limit", "30", "--page", page]).await?);
    }
    assert_eq!(paged, list(outbox, &["--type", "fixture.basic", "--limit", "100"]).await?);

    let (_server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    let (mut next, mut listed) =
        (Some("events?type=fixture.basic&tenant=acme".to_owned()), Vec::new());
    while let Some(path) = next {
        let page = site.get(&path).await?.text;
        listed.push(rows(&page));
        let older = page.split('"').find(|address| address.contains("after="));
        next = older.map(|address| address.replace("&amp;", "&"));
    }
    assert_eq!(listed, [50, 13]);
    let refused = site.get("events?since=yesterdy").await?;
    assert_eq!(refused.status, 400);
    assert_mentions(&refused.text, &["Since: ", r#"value="yesterdy""#]);
    assert_mentions(&site.get("events?since=1m&until=1h").await?.text, &["is later than"]);
    Ok(())
}

async fn a_search_takes_a_type_a_chain_and_an_id_in_quotes(outbox: &Outbox) -> Result<()> {
    outbox.publish(Chained(Script::new("root"))).await?;
    outbox.publish_all(vec![Once(Script::new("other")); 2]).await?;
    full_worker(outbox).drain().await?;
    let root = list(outbox, &["--type", "fixture.chained"]).await?;
    let root = column(&root, "event_id")[0];
    let chain = list(outbox, &["--correlation-id", root]).await?;
    assert!(column(&chain, "event_id").contains(&root) && chain.len() > 1, "{chain:?}");
    assert!(!column(&chain, "event_type").contains(&"fixture.once"));

    let mut tx = outbox.database().begin().await?;
    publish(tx.open(), &basic("request")).correlation_id("request-7").await?;
    tx.commit().await?;
    for pasted in ["request-7", " \"request-7\","] {
        assert_eq!(list(outbox, &["--correlation-id", pasted]).await?.len(), 1, "{pasted}");
    }
    assert_eq!(list(outbox, &["--correlation-id", &format!("'{root}'")]).await?, chain);
    let (_server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    for (text, events) in
        [("fixture.once", 2), (" \"fixture.once\" ", 2), ("request-7", 1), ("once", 0)]
    {
        let found: Vec<Value> = outbox.cli(["event", "find", text]).json().await?;
        assert_eq!(found.len(), events, "{text}");
        let query = text.replace(' ', "+").replace('"', "%22");
        assert_eq!(rows(&site.get(&format!("events?q={query}")).await?.text), events, "{text}");
    }
    for quoted in
        [format!("%22{root}%22"), format!("+'{root}'"), format!("%E2%80%9C{root}%E2%80%9D")]
    {
        let reply = site.get(&format!("events?q={quoted}")).await?;
        assert_eq!(reply.headers["location"], format!("event?id={root}"), "{quoted}");
    }
    outbox.cli(["event", "show", &format!("\"{root}\"")]).run().await.map(drop)
}

async fn a_search_that_runs_out_of_time_goes_on_where_it_was(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    for _ in 0..3 {
        outbox.publish(Once(Script::new("rare"))).await?;
        let common = "
            WITH RECURSIVE counter (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < 35000)
            INSERT INTO outbox_events (event_type, payload) SELECT 'fixture.mail', '{}' FROM counter";
        outbox.database().execute(common).await?;
    }
    outbox.cli(["relay", "--until-idle"]).run().await?;
    let admin = admin(outbox);
    for state in [None, Some(EventState::Waiting)] {
        let search = || {
            let search = admin.find_events().event_type("fixture.once").within(Duration::ZERO);
            state.into_iter().fold(search, |search, state| search.state(state))
        };
        let mut steps = vec![search().await?];
        while let Some(next) = steps.last().and_then(|found| found.next()) {
            let found = search().after(next).await?;
            steps.push(found);
        }
        assert!(steps.len() > 1 && steps[0].searched_back_to().is_some(), "{state:?}");
        assert_eq!(steps.iter().map(|found| found.events().len()).sum::<usize>(), 3, "{state:?}");
    }
    Ok(())
}
