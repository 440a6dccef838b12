//! `status`, `pause`, `resume` and `dead` for one tenant, and how tenants show in `doctor` and the dashboard.

use outbox_core::{DomainEvent, Priority, RawEvent, on_domain_event, publish, publish_raw};
use serde::Serialize;
use serde_json::{Value, json};

use crate::doctor::{examine, said};
use crate::in_process::{Running, builder};
use crate::support::*;

cases![
    a_paused_tenant_waits_beside_the_others_until_it_is_resumed: dispatch,
    a_tenant_is_paused_for_some_handlers_alone: dispatch slow,
    a_paused_tenants_jobs_are_no_lag_and_no_metric_names_a_tenant,
    a_tenant_at_its_own_limit_is_no_lag: slow,
    status_lists_the_largest_backlogs_and_counts_one_tenant,
    dead_letters_are_listed_retried_and_discarded_by_tenant: dispatch slow,
    a_tenant_stays_text_in_terminals_pages_and_addresses: slow,
    what_cannot_be_a_tenant_is_refused: sqlite_only slow,
];

/// Publishes a tenant's events in one transaction.
pub async fn publish_for<E: DomainEvent + Serialize>(
    outbox: &Outbox,
    tenant: &str,
    events: impl IntoIterator<Item = E>,
) -> Result<()> {
    let mut tx = outbox.database().begin().await?;
    for event in events {
        publish(tx.open(), &event).tenant(tenant).await?;
    }
    Ok(tx.commit().await?)
}

async fn status(outbox: &Outbox) -> Result<Value> {
    outbox.cli(["status"]).json().await
}

async fn handler(outbox: &Outbox, id: &str) -> Result<Value> {
    Ok(element(&status(outbox).await?["handlers"], "id", id)?.clone())
}

async fn make_jobs_two_hours_old(outbox: &Outbox) -> Result<()> {
    Ok(outbox.database().execute("UPDATE outbox_jobs SET due_at = due_at - 7200000").await?)
}

async fn a_paused_tenant_waits_beside_the_others_until_it_is_resumed(
    outbox: &Outbox,
) -> Result<()> {
    // The pause also covers handlers that are recorded after it.
    outbox.cli(["pause", "--tenant", "a"]).run().await?;
    let _worker = outbox.worker(WORKER).start().await?;
    publish_for(outbox, "a", ["a1", "a2"].map(|label| keyed("k", Script::new(label)))).await?;
    publish_for(outbox, "b", [keyed("l", Script::new("b"))]).await?;
    outbox.publish(keyed("m", Script::new("none"))).await?;
    outbox
        .wait_for_status("the others' jobs", |now| now.events.pending == 0 && now.jobs.open == 4)
        .await?;
    outbox.worker(WORKER).drain().await?;
    for id in ["ordered", "unordered"] {
        assert_eq!(outbox.journal().successes(id)?, ["b", "none"]);
    }

    outbox.cli(["resume", "--tenant", "a"]).run().await?;
    // Left alone, the tenant's turn would come within a minute too, so this looks at the turn itself.
    let now = outbox.database().pick("outbox_now()", "unixepoch('subsec') * 1000");
    let put_off = format!(
        "(SELECT 1 FROM outbox_turns GROUP BY subscription_id, tenant HAVING min(due_at) > {now} + 5000) AS lines"
    );
    assert_eq!(outbox.database().count(&put_off).await?, 0);
    outbox.settled().await?;
    assert_eq!(outbox.journal().labels("ordered")?[2..], ["a1", "a2"]);
    assert_eq!(outbox.journal().attempts("unordered")?, [1; 4]);
    Ok(())
}

async fn a_tenant_is_paused_for_some_handlers_alone(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    let two = ["--tenant", "a", "--handler", "fan.first", "--handler", "fan.second"];
    outbox.cli(["pause"]).args(two).run().await?;
    for tenant in ["a", "b"] {
        publish_for(outbox, tenant, [FanOut(Script::new(tenant))]).await?;
    }
    outbox.worker(WORKER).drain().await?;
    let successes = |id| anyhow::Ok(outbox.journal().successes(id)?.concat());
    assert_eq!(
        [successes("fan.first")?, successes("fan.second")?, successes("fan.third")?],
        ["b", "b", "ab"]
    );
    let event = &outbox.journal().wait_for(Phase::Succeeded, "fan.third", "a").await?.event_id;
    let story: Value = outbox.cli(["event", "show", event]).json().await?;
    assert_eq!(element(&story["handlers"], "handler_id", "fan.first")?["state"], "paused");

    outbox.cli(["pause", "--tenant", "a"]).run().await?;
    let resumed = outbox.cli(["resume", "--tenant", "a", "--handler", "fan.first"]).run().await?;
    assert_mentions(&resumed.stdout, &["still paused until `resume --tenant`: fan.first\n"]);
    let resumed: Value = outbox.cli(["resume", "--tenant", "a"]).json().await?;
    assert_eq!(resumed, json!({"tenant": "a", "paused": false, "still_paused": ["fan.second"]}));
    assert_eq!(
        status(outbox).await?["paused_tenants"],
        json!([{"tenant": "a", "handler_id": "fan.second"}])
    );
    outbox.worker(WORKER).drain().await?;
    assert_eq!([successes("fan.first")?, successes("fan.second")?], ["ab", "b"]);
    Ok(())
}

async fn a_paused_tenants_jobs_are_no_lag_and_no_metric_names_a_tenant(
    outbox: &Outbox,
) -> Result<()> {
    publish_for(outbox, "a", [Mail(Script::new("a"))]).await?;
    outbox.worker(WORKER).drain().await?;
    make_jobs_two_hours_old(outbox).await?;
    assert!(handler(outbox, "mail").await?["lag_ms"].as_u64() >= Some(7_200_000));

    outbox.cli(["pause", "--tenant", "a"]).run().await?;
    let mail = handler(outbox, "mail").await?;
    let figures = ["lag_ms", "oldest_ms", "backlog", "paused_backlog"].map(|name| &mail[name]);
    assert_eq!(json!(figures), json!([0, null, 1, 1]));
    publish_for(outbox, "busy-tenant", [Mail(Script::new("b"))]).await?;
    let (_worker, site) = monitored(outbox.worker(WORKER).env("OUTBOX_QUEUE", "mail")).await?;
    let report = examine(outbox.cli(["doctor"])).await?;
    assert_eq!((&report["healthy"], &*said(&report, "handlers", "warning")), (&json!(true), ""));
    assert_mentions(
        &said(&report, "tenants", "warning"),
        &["every handler", "`resume --tenant a`"],
    );

    let mut metrics = String::new();
    wait_until("the metrics", async || {
        metrics = site.get("metrics").await?.text;
        Ok(metrics.contains("outbox_handler_paused_backlog{handler=\"mail\"} 1\n")
            && metrics.contains("outbox_attempts_total{handler=\"mail\",outcome=\"done\"} 1\n"))
    })
    .await?;
    assert!(!metrics.contains("busy-tenant") && !metrics.contains("\"a\""), "{metrics}");
    Ok(())
}

#[on_domain_event("lag.due", id = "lag.full", queue = "lag", tenant_concurrency = 1)]
async fn hang(_: RawEvent) {
    std::future::pending().await
}

#[on_domain_event("lag.due", id = "lag.slow", queue = "lag", tenant_rate = "1/h")]
async fn run_rarely(_: RawEvent) {}

async fn a_tenant_at_its_own_limit_is_no_lag(outbox: &Outbox) -> Result<()> {
    let ids = ["lag.full", "lag.slow"];
    let worker = Running::start(builder(outbox, &ids).shutdown_grace(Duration::ZERO)).await?;
    let mut tx = outbox.database().begin().await?;
    for _ in 0..3 {
        publish_raw(tx.open(), "lag.due", "{}").tenant("a").await?;
    }
    tx.commit().await?;
    wait_until("a call of each handler", async || {
        let tenant = &status(outbox).await?["tenants"][0];
        Ok(tenant["backlog"] == 5 && tenant["running"] == 1)
    })
    .await?;
    make_jobs_two_hours_old(outbox).await?;
    for id in ids {
        assert!(handler(outbox, id).await?["lag_ms"].as_u64() < Some(3_600_000), "{id}");
    }

    // Once the limits would let them start, the same jobs do wait for a worker.
    worker.stop().await?;
    outbox.database().execute("UPDATE outbox_turns SET due_at = due_at - 7200000").await?;
    for id in ids {
        assert!(handler(outbox, id).await?["lag_ms"].as_u64() > Some(3_600_000), "{id}");
    }
    Ok(())
}

async fn status_lists_the_largest_backlogs_and_counts_one_tenant(outbox: &Outbox) -> Result<()> {
    outbox.publish(Mail(Script::new("nobody's"))).await?;
    outbox.worker(WORKER).drain().await?;
    assert!(!outbox.cli(["status"]).run().await?.stdout.contains("TENANT"));
    for size in 1..=12 {
        let mails = labels(size).into_iter().map(Script::new).map(Mail);
        publish_for(outbox, &format!("t{size}"), mails).await?;
    }
    publish_for(outbox, "t3", [Once(Script::new("dies").then(fail()))]).await?;
    publish_for(outbox, "t3", [Added(Script::new("unhandled"))]).await?;
    outbox.worker(WORKER).drain().await?;
    publish_for(outbox, "t3", [basic("pending")]).await?;
    outbox.publish(basic("pending")).await?;

    let tenants = status(outbox).await?["tenants"].as_array().cloned().unwrap_or_default();
    let listed = tenants.iter().map(|row| json!([row["tenant"], row["backlog"]]));
    let largest = (3..=12).rev().map(|size| json!([format!("t{size}"), size]));
    assert_eq!(Vec::from_iter(listed), Vec::from_iter(largest));

    let one: Value = outbox.cli(["status", "--tenant", "t3"]).json().await?;
    assert_eq!(
        json!(["pending", "dispatched", "dead"].map(|name| &one["events"][name])),
        json!([1, 4, 1])
    );
    assert_eq!(one["jobs"], json!({"open": 3, "dead": 1}));
    assert_eq!(element(&one["handlers"], "id", "mail")?["backlog"], 3);
    assert_eq!(element(&one["handlers"], "id", "once")?["dead"], 1);
    let text = outbox.cli(["status", "--tenant", "T3"]).run().await?.stdout;
    assert_mentions(&text, &["0 pending, 0 dispatched, 0 dead", "0 open, 0 dead"]);
    Ok(())
}

async fn dead_letters_are_listed_retried_and_discarded_by_tenant(outbox: &Outbox) -> Result<()> {
    let mut tx = outbox.database().begin().await?;
    for (tenant, label) in [("a", "a1"), ("a", "a2"), ("a", "a3"), ("b", "b")] {
        let event = Batched(Script::new(label).then(Step::FailUntil("mended".into())));
        publish(tx.open(), &event).tenant(tenant).priority(Priority::Low).await?;
        publish(tx.open(), &Added(Script::new(label))).tenant(tenant).await?;
    }
    tx.commit().await?;
    full_worker(outbox).drain().await?;
    // A dead chunk of several jobs, as when their handler went missing.
    let of_a = "tenant = 'a' AND state = 'dead'";
    let gather =
        outbox.database().pick("array_agg(id ORDER BY id)", "json_group_array(id ORDER BY id)");
    let merge = format!(
        "DELETE FROM outbox_jobs WHERE {of_a} AND id > (SELECT min(id) FROM outbox_jobs WHERE {of_a});
         UPDATE outbox_jobs SET first_event = 1, last_event = 8, events = (
             SELECT {gather} FROM outbox_events WHERE tenant = 'a' AND priority = -1) WHERE {of_a}"
    );
    outbox.database().execute(&merge).await?;

    let dead: Vec<Value> = outbox.cli(["dead", "list", "--tenant", "a"]).json().await?;
    let shown = Vec::from_iter(dead.iter().map(|job| json!([job["tenant"], job["priority"]])));
    assert_eq!(shown, vec![json!(["a", "low"]); 3]);
    let causes: Value = outbox.cli(["dead", "list", "--causes", "--tenant", "b"]).json().await?;
    assert_eq!(causes[0]["jobs"], 1);
    assert_mentions(
        &outbox.cli(["dead", "list"]).run().await?.stdout,
        &["TENANT", "PRIORITY", "low"],
    );

    // Taking one job out of a chunk leaves all the pieces with their tenant and priority.
    outbox.cli(["dead", "discard", dead[1]["job_id"].as_str().unwrap_or_default()]).run().await?;
    assert_eq!(
        outbox.database().count("outbox_jobs WHERE tenant = 'a' AND priority = -1").await?,
        2
    );
    outbox.journal().open_gate("mended")?;
    let retried: Value = outbox.cli(["dead", "retry", "--tenant", "a"]).json().await?;
    assert_eq!(retried, json!({"retried": 2}));
    full_worker(outbox).drain().await?;
    assert_eq!(outbox.journal().successes("batch.each")?, ["a1", "a3"]);
    for (tenant, count) in [("a", 0), ("b", 1)] {
        let discard = outbox.cli(["dead", "discard", "--handler", "batch", "--tenant", tenant]);
        assert_eq!(discard.json::<Value>().await?, json!({"discarded": count}));
    }

    outbox.cli(["dead", "discard", "--events", "--tenant", "a"]).run().await?;
    let events: Vec<Value> = outbox.cli(["dead", "list", "--events"]).json().await?;
    assert_eq!(Vec::from_iter(events.iter().map(|event| &event["tenant"])), ["b"]);
    Ok(())
}

async fn a_tenant_stays_text_in_terminals_pages_and_addresses(outbox: &Outbox) -> Result<()> {
    let tenant = &format!("{HOSTILE}\n&handler=x#$(id)");
    let mut tx = outbox.database().begin().await?;
    let dies = Once(Script::new("a").then(fail()));
    publish(tx.open(), &dies).tenant(tenant).priority(Priority::High).await?;
    publish(tx.open(), &dies).tenant("other").await?;
    tx.commit().await?;
    outbox.worker(WORKER).drain().await?;
    let dead: Value = outbox.cli(["dead", "list", "--tenant", tenant]).json().await?;
    let event = dead[0]["event_id"].as_str().unwrap_or_default();

    for command in [
        &["pause", "--tenant", tenant][..],
        &["status"],
        &["status", "--tenant", tenant],
        &["doctor"],
        &["dead", "list"],
        &["event", "show", event],
    ] {
        let text = outbox.cli([]).args(command).output().await?.stdout;
        assert_mentions(&text, &["<img src=x", "\\n&handler"]);
        assert_inert(&text);
    }
    assert_mentions(&outbox.cli(["doctor"]).output().await?.stdout, &["`resume --tenant TENANT`"]);

    let (_server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    let query =
        url::form_urlencoded::Serializer::new(String::new()).append_pair("tenant", tenant).finish();
    for (path, parts) in [
        ("overview".into(), ["Paused tenants", &format!("action=\"resume?{query}\"")]),
        (format!("tenant?{query}"), ["0 open, 1 dead", &format!("action=\"resume?{query}\"")]),
        (format!("dead?{query}"), ["high priority", &format!("action=\"retry?{query}\"")]),
        (
            format!("discard?handler=once&{query}"),
            ["Discard 1 job", &format!("action=\"discard?{query}\"")],
        ),
        (format!("event?id={event}"), ["<dd>high</dd>", &format!("href=\"tenant?{query}\"")]),
    ] {
        let page = site.get(&path).await?.text;
        assert!(parts.iter().all(|part| page.contains(part)), "{parts:?} in {page}");
        assert!(page.contains("&lt;img") && !page.contains("<img src=x"), "{path}");
        assert_inert(&page);
    }
    assert_eq!(site.get("tenant?tenant=%00").await?.status, 404);
    let site = site.with("sec-fetch-site", "same-origin");
    assert_eq!(site.post("pause?tenant=", &[]).await?.status, 400);
    assert_eq!(site.post(&format!("resume?{query}"), &[]).await?.status, 303);
    assert_eq!(site.post("pause?tenant=other", &[("handler", "once")]).await?.status, 303);
    assert_eq!(site.post(&format!("discard?{query}"), &[("handler", "once")]).await?.status, 303);
    let status = status(outbox).await?;
    assert_eq!(status["paused_tenants"], json!([{"tenant": "other", "handler_id": "once"}]));
    assert_eq!(
        (&status["jobs"]["dead"], &status["tenants"][0]["tenant"]),
        (&json!(1), &json!("other"))
    );
    Ok(())
}

async fn what_cannot_be_a_tenant_is_refused(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    for command in
        [&["status"][..], &["pause"], &["resume"], &["dead", "discard"], &["erase", "--yes"]]
    {
        let refusal = outbox.cli([]).args(command).args(["--tenant", ""]).refusal().await?;
        assert_mentions(&refusal, &["a tenant cannot be empty"]);
    }
    for (command, cause) in [
        (&["pause", "--tenant", &"é".repeat(257)][..], "514 bytes"),
        (&["pause", "--tenant", "a", "--handler", "basic", "--handler", "nobody"], "nobody"),
        (&["pause", "--tenant", "a", "--queue", "mail"], "--queue"),
        (&["pause", "--handler", "basic", "--handler", "once"], "only with --tenant"),
        (&["dead", "retry", "some-id", "--tenant", "a"], "--tenant"),
        (&["erase"], "KEY"),
    ] {
        assert_mentions(&outbox.cli([]).args(command).refusal().await?, &[cause]);
    }
    assert_eq!(status(outbox).await?["paused_tenants"], json!([]));
    Ok(())
}
