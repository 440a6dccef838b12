//! `status`, and `completions`.

use serde_json::{Value, json};

use crate::support::*;

cases![
    each_handler_shows_its_backlog_retries_dead_jobs_and_workers: dispatch,
    a_worker_that_died_stops_counting_as_live: slow,
    few_events_are_counted_exactly_however_far_apart: slow,
    completions_need_no_database: sqlite_only unmigrated,
];

async fn status(outbox: &Outbox) -> Result<Value> {
    outbox.cli(["status"]).json().await
}

async fn each_handler_shows_its_backlog_retries_dead_jobs_and_workers(
    outbox: &Outbox,
) -> Result<()> {
    let worker = outbox.worker(WORKER).start().await?;
    outbox.publish_all(["a", "b"].map(|label| Mail(Script::new(label)))).await?;
    outbox.publish(Once(Script::new("a").then(fail()))).await?;
    outbox.publish(Plain(Script::new("a").then(fail()))).await?;
    let expected = [
        ("mail", json!([2, 0, 0, 0])),
        ("once", json!([0, 0, 1, 1])),
        ("fixture_worker.defaults.on_plain", json!([1, 1, 0, 1])),
        ("basic", json!([0, 0, 0, 1])),
    ];
    wait_until("each handler's counts", async || {
        let status = status(outbox).await?;
        for (id, expected) in &expected {
            let handler = element(&status["handlers"], "id", id)?;
            if json!(["backlog", "retrying", "dead", "workers"].map(|name| &handler[name]))
                != *expected
            {
                return Ok(false);
            }
        }
        Ok(true)
    })
    .await?;

    age_events(outbox, "b", "2 hours").await?;
    age_events(outbox, "a", "2 hours").await?;
    let status = status(outbox).await?;
    let oldest = |id| anyhow::Ok(element(&status["handlers"], "id", id)?["oldest_ms"].as_u64());
    assert_eq!((oldest("mail")?.map(|ms| ms / 3_600_000), oldest("basic")?), (Some(2), None));
    assert_eq!(element(&status["workers"], "service", "fixture")?["pid"], worker.pid());

    let text = outbox.cli(["status"]).run().await?.stdout;
    let line = |start| text.lines().find(|line| line.starts_with(start)).unwrap_or_default();
    assert_eq!(line("mail ").find("2h"), line("HANDLER").find("OLDEST"), "{text}");
    assert!(line("mail ").ends_with("no worker"), "{text}");
    Ok(())
}

async fn a_worker_that_died_stops_counting_as_live(outbox: &Outbox) -> Result<()> {
    drop(outbox.worker(WORKER).args(["--lease", "1s"]).start().await?);
    wait_until("no worker to be live", async || Ok(status(outbox).await?["workers"] == json!([])))
        .await?;
    assert_eq!(element(&status(outbox).await?["handlers"], "id", "basic")?["workers"], 0);
    Ok(())
}

async fn few_events_are_counted_exactly_however_far_apart(outbox: &Outbox) -> Result<()> {
    // Two events far apart are what a long life and its clean-ups leave, and are not many.
    let overriding = outbox.database().pick("OVERRIDING SYSTEM VALUE", "");
    let two = format!(
        "INSERT INTO outbox_events (id, event_type, payload) {overriding}
         VALUES (1, 'a.b', '1'), (90000000, 'a.b', '2')"
    );
    outbox.database().execute(&two).await?;
    for flags in [&[][..], &["--exact"]] {
        let events = &outbox.cli(["status"]).args(flags).json::<Value>().await?["events"];
        assert_eq!(
            json!([events["pending"], events["dispatched"], events["estimated"]]),
            json!([2, 0, []])
        );
    }
    Ok(())
}

async fn completions_need_no_database(outbox: &Outbox) -> Result<()> {
    for shell in ["bash", "zsh", "fish"] {
        let script =
            outbox.command(WORKER).args(["completions", shell]).without_env("DATABASE_URL");
        assert_mentions(
            &script.run().await?.stdout,
            &["fixture-worker", "doctor", "old-transaction"],
        );
    }
    Ok(())
}
