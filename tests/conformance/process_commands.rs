//! What an operator sees of processes, by command and on the dashboard.

use serde_json::{Value, json};

use crate::in_process::Running;
use crate::process_support::{keyed, *};
use crate::support::*;

cases![every case: slow; commands_show_list_and_cancel, the_dashboard_finds_shows_and_cancels];

async fn populate(outbox: &Outbox, gate: &Gate) -> Result<()> {
    let starts = [
        ("7", "set a 3600"),
        ("done", "finish"),
        ("stuck", "set a 3600"),
        ("idle", "start"),
        (HOSTILE, HOSTILE),
    ];
    send(outbox, starts.map(|(id, script)| keyed("opened", id, script))).await?;
    send(outbox, [keyed("noted", "stuck", "gated"), keyed("noted", "early", "")]).await?;
    drain(outbox, gate).await?;
    let age =
        "UPDATE outbox_instances SET status_since = 0, updated_at = 0 WHERE id IN ('idle', '7')";
    Ok(outbox.database().execute(age).await?)
}

async fn commands_show_list_and_cancel(outbox: &Outbox) -> Result<()> {
    let gate = Gate::default();
    populate(outbox, &gate).await?;
    let shown: Value = outbox.cli(["process", "show", PROCESS, "7"]).json().await?;
    assert_eq!(
        [&shown["status"], &shown["outcome"], &shown["state"]],
        [&json!("open"), &Value::Null, &json!({ "log": ["set a 3600"] })]
    );
    assert_eq!(shown["waits_for"], json!(["scripted.noted", "scripted.hinted"]));
    assert!(element(&shown["timers"], "name", "a")?["due_at"].is_string());
    let event =
        element(&shown["history"], "step", "opened")?["event_id"].as_str().context("no id")?;
    assert_mentions(
        &outbox.cli(["event", "show", event]).run().await?.stdout,
        &["scripted.opened"],
    );
    let text =
        async |id| anyhow::Ok(outbox.cli(["process", "show", PROCESS, id]).run().await?.stdout);
    assert_mentions(&text("stuck").await?, &["open, stuck", "the gate is shut", "evt:"]);
    assert_mentions(
        &text("early").await?,
        &["waiting", "waits for    scripted.opened", "early until"],
    );
    assert_inert(&text(HOSTILE).await?);
    assert_inert(&outbox.cli(["process", "list"]).run().await?.stdout);

    for (flags, ids) in [
        (&["--stuck"][..], json!(["stuck"])),
        (&["--idle"], json!(["idle"])),
        (&["--status", "finished"], json!(["done"])),
        (&["--status", "waiting"], json!(["early"])),
        (&["--limit", "4", "--page", "2"], json!(["idle", "7"])),
    ] {
        let listed: Vec<Value> =
            outbox.cli(["process", "list", PROCESS]).args(flags).json().await?;
        assert_eq!(Value::from_iter(listed.iter().map(|one| one["id"].clone())), ids, "{flags:?}");
    }
    let status: Value = outbox.cli(["status"]).json().await?;
    let counts =
        ["open", "waiting", "stuck", "idle"].map(|count| status["processes"][0][count].as_u64());
    assert_eq!(counts, [4, 1, 1, 1].map(Some));
    let doctor = outbox.cli(["doctor"]).output().await?.stdout;
    assert_mentions(
        &doctor,
        &["scripted has 1 instance stuck on a dead step", "1 open instance with no timer"],
    );
    assert!(!outbox.cli(["handlers"]).run().await?.stdout.contains("outbox:"));

    for (words, cause) in [
        (["show", "scriptd", "7"], "there are: scripted"),
        (["show", PROCESS, "8"], r#"scripted has no instance "8""#),
        (["cancel", PROCESS, "done"], "is finished"),
    ] {
        assert_mentions(&outbox.cli(["process"]).args(words).refusal().await?, &[cause]);
    }
    // Its key is held up by a dead job.
    let running = Running::start(worker(outbox, &gate)).await?;
    outbox.cli(["process", "cancel", PROCESS, "stuck"]).run().await?;
    wait_until("the cancellation", async || {
        Ok(log(outbox, "stuck").await? == ["set a 3600", "cancelled"])
    })
    .await?;
    let shown: Value = outbox.cli(["process", "show", PROCESS, "stuck"]).json().await?;
    assert_eq!([&shown["status"], &shown["timers"]], [&json!("cancelled"), &json!([])]);
    running.stop().await
}

async fn the_dashboard_finds_shows_and_cancels(outbox: &Outbox) -> Result<()> {
    let gate = Gate::default();
    populate(outbox, &gate).await?;
    let (_dashboard, site) = dashboard(outbox.cli(["dashboard"])).await?;
    let (_reader, read_only) =
        dashboard(outbox.cli(["dashboard"]).env("OUTBOX_READ_ONLY", "1")).await?;
    for (path, parts) in [
        ("events?q=7", &["instance?process=scripted&amp;id=7"][..]),
        ("overview", &["processes?process=scripted&amp;only=stuck", "stuck on a dead step"]),
        ("processes?process=scripted&only=stuck", &["id=stuck"]),
        (
            "instance?process=scripted&id=stuck",
            &[
                "the gate is shut",
                "Retry",
                "event?id=",
                "Timers",
                "scripted.noted, scripted.hinted",
            ],
        ),
        ("flow", &["Steps of scripted", "4 open instances", "dead in scripted.outside"]),
    ] {
        assert_mentions(&site.get(path).await?.text, parts);
    }
    let hostile = String::from_iter(url::form_urlencoded::byte_serialize(HOSTILE.as_bytes()));
    for path in ["processes".into(), format!("instance?process=scripted&id={hostile}")] {
        let page = site.get(&path).await?;
        assert!(page.status == 200 && !page.text.contains("<img src=x"), "{path}");
    }
    assert_eq!(site.get("instance?process=scripted&id=%00").await?.status, 404);

    let cancel = "cancel?process=scripted&id=7";
    assert_eq!(site.with("sec-fetch-site", "cross-site").post(cancel, &[]).await?.status, 403);
    let [site, read_only] =
        [site, read_only].map(|site| site.with("sec-fetch-site", "same-origin"));
    assert_eq!(read_only.post(cancel, &[]).await?.status, 403);
    assert_eq!(site.post("cancel?process=scripted&id=done", &[]).await?.status, 409);
    assert_eq!(site.post(cancel, &[]).await?.status, 303);
    drain(outbox, &gate).await?;
    assert_eq!(kinds(outbox, "7").await?, ["start", "cancel"]);
    Ok(())
}
