//! `#[on_dead]` as handlers come, go and change, and as an operator sees it.

use outbox_core::{RawEvent, State, on_dead};
use outbox_worker::ErrorKind;
use serde_json::{Value, json};

use crate::in_process::{Running, admin};
use crate::reaction_support::*;
use crate::support::*;

cases![
    a_reaction_that_could_never_run_is_refused,
    a_missing_handler_is_no_death_and_a_retired_reaction_gets_none,
    a_reaction_waits_for_a_version_and_takes_only_its_types,
    a_reaction_of_another_service_runs_and_shows: dispatch,
];

#[on_dead("once", id = "react.foreign")]
async fn foreign(event: Once, seen: State<Seen>) {
    seen.note("foreign", event.0.label);
}

#[on_dead("react.charge", id = "react.mismatched")]
async fn mismatched(_: Once) {}

#[on_dead("react.egg", id = "react.hen")]
async fn hen(_: RawEvent) {}

#[on_dead("react.hen", id = "react.egg")]
async fn egg(_: RawEvent) {}

async fn a_reaction_that_could_never_run_is_refused(outbox: &Outbox) -> Result<()> {
    for (handler, flaw) in [
        ("react.foreign", r#"has `on_dead("once")`, but no handler has that id or alias"#),
        ("react.mismatched", "takes none of that handler's events, which are react.charge"),
        ("react.hen", "leads back to itself"),
    ] {
        let built = worker(outbox, &[handler], &Seen::default()).build().await;
        let error = built.err().context("it started")?;
        assert_eq!(error.kind(), ErrorKind::Handlers);
        assert_mentions(&error.to_string(), &[handler, "reaction_deploys.rs", flaw]);
    }
    assert_eq!(outbox.database().count("outbox_subscriptions").await?, 0);
    Ok(())
}

async fn a_missing_handler_is_no_death_and_a_retired_reaction_gets_none(
    outbox: &Outbox,
) -> Result<()> {
    let (database, seen) = (outbox.database(), Seen::default());
    drain(outbox, &["react.charge", "react.raw"], &seen).await?;
    outbox.publish(charge("a", "refuse")).await?;
    relay(outbox).await?;
    // The same service, without either handler.
    let rollback = outbox.worker(AUDITED).args(["--service", "server", "--missing-grace", "1s"]);
    let rollback = rollback.start().await?;
    wait_until("the job to be dead", async || Ok(outbox.status().await?.jobs.dead == 1)).await?;
    rollback.stop().await?;
    assert_eq!(database.count("outbox_jobs").await?, 1);

    outbox.cli(["handlers", "retire", "react.raw"]).run().await?;
    drain(outbox, &["react.charge"], &seen).await?;
    assert_eq!(outbox.only_dead_job().await?.error, "run 1 of refuse");
    assert_eq!(database.count("outbox_jobs").await?, 1);

    // What died before a reaction was recorded gets none.
    drain(outbox, &["react.raw"], &seen).await?;
    assert!(seen.by("raw").is_empty());
    outbox.cli(["handlers", "retire", "react.charge"]).run().await?;
    let doctor = outbox.cli(["doctor"]).output().await?.stdout;
    assert_mentions(&doctor, &["react.raw takes the dead jobs of react.charge, which is retired"]);
    Ok(())
}

async fn a_reaction_waits_for_a_version_and_takes_only_its_types(outbox: &Outbox) -> Result<()> {
    let (database, seen, handlers) =
        (outbox.database(), Seen::default(), ["react.charge", "react.typed"]);
    drain(outbox, &handlers, &seen).await?;
    outbox.publish_all([charge("newer", "ok"), charge("other", "ok")]).await?;
    relay(outbox).await?;
    let change = "UPDATE outbox_events SET version = 2 WHERE id = 1;
                  UPDATE outbox_events SET event_type = 'react.other' WHERE id = 2";
    database.execute(change).await?;
    crash_for_the_last_time(outbox, "size = 2").await?;
    // The second worker begins with a round of maintenance, which must leave the parked job alone.
    for _ in 0..2 {
        drain(outbox, &handlers, &seen).await?;
    }
    let states = "SELECT state || ' ' || size FROM outbox_jobs ORDER BY state";
    assert_eq!(database.texts(states).await?, ["dead 2", "parked 1"]);

    // A deploy gives the reaction's id to a function that takes raw events.
    let rename = "UPDATE outbox_handler_ids SET name = 'react.raw' WHERE name = 'react.typed';
                  UPDATE outbox_subscriptions SET handler_id = 'react.raw' WHERE handler_id = 'react.typed'";
    database.execute(rename).await?;
    let running = Running::start(worker(outbox, &["react.raw"], &seen)).await?;
    wait_until("the reaction", async || Ok(!seen.by("raw").is_empty())).await?;
    assert_mentions(&seen.by("raw")[0], &["newer 0 its worker crashed"]);
    running.stop().await
}

async fn a_reaction_of_another_service_runs_and_shows(outbox: &Outbox) -> Result<()> {
    let (seen, fixture) = (Seen::default(), outbox.worker(AUDITED).start().await?);
    let running = Running::start(worker(outbox, &["react.foreign"], &seen)).await?;
    outbox.publish(Once(Script::new("a").then(fail()).only_in("once"))).await?;
    wait_until("the reaction", async || Ok(seen.by("foreign") == ["a"])).await?;
    assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);
    assert_eq!(outbox.journal().successes("once.undo")?, ["a"]);
    running.stop().await?;
    fixture.stop().await?;

    let handlers = admin(outbox).handlers().await?;
    let undo = handlers.iter().find(|handler| handler.id() == "once.undo").context("not listed")?;
    assert_eq!(
        (undo.on_dead(), undo.discards(), undo.event_types().count()),
        (Some("once"), true, 0)
    );
    let listed = outbox.cli(["handlers"]).run().await?.stdout;
    assert_mentions(&listed, &["dead jobs of once, which it discards"]);
    let backfill =
        outbox.cli(["backfill", "--handler", "once.undo", "--since", "1h"]).refusal().await?;
    assert_mentions(&backfill, &["takes dead jobs"]);
    let (_process, site) = dashboard(outbox.cli(["dashboard"])).await?;
    assert_mentions(&site.get("flow").await?.text, &["dead jobs of once", "edge dies"]);

    let catalog =
        async |args: &[&str]| outbox.command(AUDITED).args(["catalog"]).args(args).output().await;
    assert_mentions(&catalog(&["--format", "mermaid"]).await?.stdout, &["-. dead .->"]);
    let mut document: Value = serde_json::from_str(&catalog(&[]).await?.stdout)?;
    let described = json!({ "id": "once.undo", "aliases": [], "queue": "default", "events": ["fixture.once"],
                            "on_dead": "once", "discard": true });
    assert_eq!(document["x-reactions"], json!([described]));
    document["x-reactions"][0]["id"] = "once.earlier".into();
    std::fs::write(outbox.folder().join("catalog.json"), document.to_string())?;
    assert_mentions(
        &catalog(&["check", "catalog.json"]).await?.stdout,
        &["handler once.earlier is gone"],
    );
    Ok(())
}
