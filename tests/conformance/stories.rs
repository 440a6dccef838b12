//! `event show` and `event find`.

use outbox_core::publish;
use serde_json::{Value, json};

use crate::support::*;

cases![
    each_handlers_state_and_error_is_told,
    an_event_is_followed_from_pending_to_running: slow,
    what_caused_an_event_and_what_it_caused_are_told: slow,
    a_backfill_changes_the_story_of_a_later_subscriber: slow,
    a_list_that_is_cut_says_so: slow,
    events_are_found_by_ordering_key_and_dedupe_key: slow,
    stored_text_cannot_steer_the_terminal: slow,
    an_unknown_id_is_refused_with_the_reason: slow,
];

async fn story(outbox: &Outbox, id: &str) -> Result<Value> {
    outbox.cli(["event", "show", id]).json().await
}

async fn newest(outbox: &Outbox) -> Result<String> {
    let events: Value = outbox.cli(["event", "find"]).json().await?;
    Ok(events[0]["event_id"].as_str().context("no event was found")?.to_owned())
}

fn each(list: &Value, field: &str) -> Value {
    list.as_array().into_iter().flatten().map(|element| element[field].clone()).collect()
}

async fn each_handlers_state_and_error_is_told(outbox: &Outbox) -> Result<()> {
    outbox.publish(FanOut(Script::new("a").then(fail()).only_in("fan.second"))).await?;
    outbox.record_handlers(WORKER).await?;
    outbox.cli(["pause", "--handler", "fan.third"]).run().await?;
    outbox.worker(WORKER).drain().await?;
    let dead = outbox.only_dead_job().await?;

    let told = story(outbox, &dead.event_id).await?;
    assert_eq!(json!([told["status"], told["payload"]["label"]]), json!(["dispatched", "a"]));
    assert_eq!(each(&told["handlers"], "state"), json!(["done", "dead", "paused"]));
    assert_eq!(each(&told["handlers"], "attempts"), json!([0, 2, 0]));
    assert_eq!(told["handlers"][1]["error"], "the bank is closed");
    assert_eq!(story(outbox, &format!(" {} ", dead.job_id)).await?, told);
    let text = outbox.cli(["event", "show", &dead.event_id.to_uppercase()]).run().await?.stdout;
    assert_mentions(
        &text,
        &["fixture.fan_out", r#""label": "a""#, "fan.second", "the bank is closed"],
    );

    outbox.cli(["dead", "discard", &dead.job_id]).run().await?;
    let told = story(outbox, &dead.event_id).await?;
    assert_eq!(each(&told["handlers"], "state"), json!(["done", "discarded", "paused"]));
    Ok(())
}

async fn an_event_is_followed_from_pending_to_running(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    outbox.publish(Basic(Script::new("a").then(Step::WaitAt("go".into())))).await?;
    let id = newest(outbox).await?;
    let state = async || anyhow::Ok(story(outbox, &id).await?["handlers"][0]["state"].clone());
    assert_eq!(state().await?, "not relayed");
    outbox.cli(["relay"]).drain().await?;
    assert_eq!(state().await?, "waiting");
    let _worker = outbox.worker(WORKER).start().await?;
    outbox.journal().wait_for_runs("basic", 1).await?;
    assert_eq!(state().await?, "running");
    outbox.journal().open_gate("go")?;
    outbox.settled().await?;
    assert_eq!(state().await?, "done");
    Ok(())
}

async fn what_caused_an_event_and_what_it_caused_are_told(outbox: &Outbox) -> Result<()> {
    outbox.publish(Chained(Script::new("root"))).await?;
    let root = newest(outbox).await?;
    full_worker(outbox).drain().await?;
    let id = async |label| {
        anyhow::Ok(outbox.journal().wait_for(Phase::Succeeded, "basic", label).await?.event_id)
    };

    let caused = each(&story(outbox, &root).await?["caused"], "event_id");
    assert_eq!(caused, json!([id("inherited").await?, id("adopted").await?]));
    let child = story(outbox, &id("inherited").await?).await?;
    assert_eq!(each(&child["caused_by"], "event_id"), json!([root]));
    assert_eq!(child["headers"], json!({ "step": "2" }));
    Ok(())
}

async fn a_backfill_changes_the_story_of_a_later_subscriber(outbox: &Outbox) -> Result<()> {
    outbox.publish(Added(Script::new("old"))).await?;
    outbox.worker(WORKER).drain().await?;
    age_events(outbox, "old", "2 days").await?;
    outbox.database().execute("UPDATE outbox_events SET status = 'dispatched'").await?;
    outbox.record_handlers(NEXT).await?;
    let id = newest(outbox).await?;

    for (since, state) in [("1d", "subscribed later"), ("3d", "done"), ("1d", "done")] {
        outbox.cli(["backfill", "--handler", "added", "--since", since]).run().await?;
        outbox.worker(NEXT).drain().await?;
        assert_eq!(each(&story(outbox, &id).await?["handlers"], "state"), json!([state]));
    }
    Ok(())
}

async fn a_list_that_is_cut_says_so(outbox: &Outbox) -> Result<()> {
    outbox.publish(basic("root")).await?;
    let root = newest(outbox).await?;
    outbox.publish_all(vec![keyed("k", Script::new("child")); 103]).await?;
    let link = format!("UPDATE outbox_events SET causation_id = '{root}' WHERE ordering_key = 'k'");
    outbox.database().execute(&link).await?;

    assert_mentions(&outbox.cli(["event", "show", &root]).run().await?.stdout, &["and 3 more"]);
    for (limit, is_cut) in [(102, true), (103, false)] {
        let find = outbox.cli(["event", "find", "k", "--json", "--limit", &limit.to_string()]);
        let found = find.run().await?;
        assert_eq!(serde_json::from_str::<Vec<Value>>(&found.stdout)?.len(), limit);
        assert_eq!(found.stderr.contains("--limit"), is_cut);
    }
    Ok(())
}

async fn events_are_found_by_ordering_key_and_dedupe_key(outbox: &Outbox) -> Result<()> {
    outbox.publish_all(["a", "b", "a"].map(|key| keyed(key, Script::new(key)))).await?;
    let mut tx = outbox.database().begin().await?;
    publish(tx.open(), &basic("x")).dedupe_key("order:1").await?;
    tx.commit().await?;

    for (key, types) in [
        ("a", json!(["fixture.keyed", "fixture.keyed"])),
        ("order:1", json!(["fixture.basic"])),
        ("%", json!([])),
    ] {
        assert_eq!(each(&outbox.cli(["event", "find", key]).json().await?, "event_type"), types);
    }
    Ok(())
}

async fn stored_text_cannot_steer_the_terminal(outbox: &Outbox) -> Result<()> {
    let script = Script::new(HOSTILE).then(Step::GiveUp(HOSTILE.into())).only_in("ordered");
    outbox.publish_all([keyed(HOSTILE, script), keyed(HOSTILE, Script::new("behind"))]).await?;
    assert_inert(&outbox.worker(WORKER).drain().await?.stderr);

    let id = outbox.only_dead_job().await?.event_id;
    for args in [&["event", "show", &id][..], &["dead", "list"], &["doctor"]] {
        let text = outbox.cli([]).args(args).output().await?.stdout;
        assert_mentions(&text, &["<img src=x"]);
        assert_inert(&text);
    }
    assert_eq!(story(outbox, &id).await?["key"], HOSTILE);
    Ok(())
}

async fn an_unknown_id_is_refused_with_the_reason(outbox: &Outbox) -> Result<()> {
    for (id, reason) in
        [("order:1", "event find"), ("00000000-0000-8000-8000-000000000000", "retention")]
    {
        assert_mentions(&outbox.cli(["event", "show", id]).refusal().await?, &[id, reason]);
    }
    Ok(())
}
