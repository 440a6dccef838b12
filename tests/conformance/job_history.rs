//! A handler's own page and commands, and the errors that a job keeps.

use outbox_tests::wait_for;
use serde_json::{Value, json};

use crate::support::*;

cases![
    a_job_keeps_its_last_errors_for_as_long_as_its_event: dispatch,
    a_handler_shows_its_options_its_work_and_its_jobs: slow,
];

/// The attempts whose errors the newest event of a type has kept, for one handler.
async fn failed_attempts(outbox: &Outbox, event_type: &str, handler: &str) -> Result<Value> {
    let events: Value = outbox.cli(["event", "list", "--type", event_type]).json().await?;
    let id = events[0]["event_id"].as_str().context("no event")?;
    let story: Value = outbox.cli(["event", "show", id]).json().await?;
    let failures = element(&story["handlers"], "handler_id", handler)?["failures"].as_array();
    Ok(failures.into_iter().flatten().map(|one| json!([one["attempt"], one["error"]])).collect())
}

async fn a_job_keeps_its_last_errors_for_as_long_as_its_event(outbox: &Outbox) -> Result<()> {
    let script = Script::new("mended").then(fail()).only_in("ordered").through_attempt(2);
    outbox.publish(keyed("account-7", script)).await?;
    outbox.publish(Basic(Script::new("hopeless").then(Step::Fail("no".into())))).await?;
    outbox.worker(WORKER).drain().await?;
    let closed = "the bank is closed";
    assert_eq!(
        failed_attempts(outbox, "fixture.keyed", "ordered").await?,
        json!([[1, closed], [2, closed]])
    );
    assert_eq!(failed_attempts(outbox, "fixture.keyed", "unordered").await?, json!([]));

    outbox.cli(["dead", "retry", "--all"]).run().await?;
    outbox.worker(WORKER).drain().await?;
    let last_five = Value::from_iter((1..=5).map(|attempt| json!([attempt, "no"])));
    assert_eq!(failed_attempts(outbox, "fixture.basic", "basic").await?, last_five);
    let (_server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    let story = site.get(&format!("event?id={}", outbox.only_dead_job().await?.event_id)).await?;
    assert_mentions(&story.text, &["Failed attempts"]);

    let kept = async || outbox.database().count("outbox_failures").await;
    outbox.cli(["erase", "account-7", "--yes"]).run().await?;
    assert_eq!(kept().await?, 1, "an error may quote what was erased");
    outbox.cli(["dead", "discard", "--all"]).run().await?;
    let _worker = outbox.worker(WORKER).args(["--retention", "500ms"]).start().await?;
    wait_until("the errors to go with their event", async || Ok(kept().await? == 0)).await
}

async fn a_handler_shows_its_options_its_work_and_its_jobs(outbox: &Outbox) -> Result<()> {
    let only = |label, step| Script::new(label).then(step).only_in("ordered");
    let events = [
        keyed("done-key", only("done", Step::Work(Duration::from_millis(300)))),
        keyed("dead-key", only("dead", give_up())),
        keyed("retrying-key", only("retrying", fail_for_an_hour())),
        keyed("retrying-key", Script::new("behind")),
    ];
    outbox.publish_all(events).await?;
    let worker = outbox.worker(WORKER).start().await?;
    outbox.journal().wait_for(Phase::Failed, "ordered", "retrying").await?;
    outbox
        .wait_for_status("the rest to end", |now| now.jobs == JobCounts { open: 2, dead: 1 })
        .await?;
    worker.stop().await?;

    let has_reported = async || {
        let shown: Value = outbox.cli(["handlers", "show", "ordered"]).json().await?;
        Ok(Some(shown).filter(|shown| shown["last_hour"]["done"] == 1))
    };
    let shown = wait_for("the worker's last report", has_reported).await?;
    assert_eq!(
        (&shown["options"]["attempts"], &shown["last_hour"]["failed"]),
        (&json!(3), &json!(2))
    );
    assert!(shown["last_hour"]["mean_run_us"].as_u64() >= Some(100_000), "{shown}");
    assert!(shown["last_hour"]["max_wait_ms"].is_u64(), "{shown}");

    let (_server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    for (state, key) in
        [("waiting", "retrying-key"), ("retrying", "retrying-key"), ("dead", "dead-key")]
    {
        let jobs: Vec<Value> =
            outbox.cli(["handlers", "jobs", "ordered", "--state", state]).json().await?;
        let [job] = &jobs[..] else { anyhow::bail!("expected one job that is {state}: {jobs:?}") };
        assert_eq!(job["key"], key);
        let page = site.get(&format!("handler?id=ordered&jobs={state}")).await?.text;
        let event = job["event_id"].as_str().context("no event")?;
        assert_mentions(
            &page,
            &[event, key, "by key", "run time", "1 done, 2 failed attempts", "Retrying (1)"],
        );
    }
    assert_mentions(&outbox.cli(["handlers", "show", "nobody"]).refusal().await?, &["nobody"]);
    Ok(())
}
