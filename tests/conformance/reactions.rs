//! `#[on_dead]`: what runs when a job dies.

use outbox_core::{
    Death, HandlerError, HandlerResult, Priority, RawEvent, State, erase, on_dead, publish,
};
use outbox_worker::admin::{JobState, Target};
use outbox_worker::testing::TestOutbox;
use sqlx::{Postgres, Sqlite, Transaction};

use crate::in_process::{Running, admin};
use crate::reaction_support::*;
use crate::support::*;

cases![
    every_cause_of_death_gives_each_reaction_a_job: dispatch,
    each_death_has_one_reaction_whatever_becomes_of_the_dead_job,
    a_backlog_of_deaths_keeps_its_keys_tenants_and_priorities: dispatch,
    discard_lets_a_key_go_on_once_the_reaction_has_succeeded: dispatch,
    a_commit_that_its_worker_did_not_outlive_still_discards,
    a_death_goes_with_its_event,
    the_test_kit_runs_reactions,
];

macro_rules! release {
    ($name:ident, $id:tt, $database:ty) => {
        #[on_dead("react.ordered", id = $id, discard, attempts = 1)]
        async fn $name(event: Charge, tx: &mut Transaction<'_, $database>) -> HandlerResult {
            let add = sqlx::query("INSERT INTO released (label) VALUES ($1)");
            add.bind(&event.label).execute(&mut **tx).await?;
            if event.label.ends_with("for good") { Err("stuck".into()) } else { Ok(()) }
        }
    };
}
release!(release_on_postgres, "react.release.postgres", Postgres);
release!(release_on_sqlite, "react.release.sqlite", Sqlite);

/// The `ordered` handler, and its reaction that has a `tx` and `discard`.
async fn releasing(outbox: &Outbox) -> Result<[&'static str; 2]> {
    outbox.database().execute("CREATE TABLE released (label text)").await?;
    Ok(["react.ordered", outbox.database().pick("react.release.postgres", "react.release.sqlite")])
}

async fn released(outbox: &Outbox) -> Result<Vec<String>> {
    outbox.database().texts("SELECT label FROM released ORDER BY label").await
}

#[on_dead("react.charge", id = "react.batch", batch_size = 50, discard)]
async fn in_batches(events: Vec<RawEvent>, deaths: Vec<Death>, seen: State<Seen>) -> HandlerResult {
    for (event, death) in events.iter().zip(&deaths) {
        let label = event.decode::<Charge>()?.label;
        let is_own = !label.starts_with("refuse") || death.error().ends_with(&label);
        if !is_own || event.tenant() != events[0].tenant() {
            return Err(HandlerError::unrecoverable(format!("{label} is in the wrong place")));
        }
        seen.note("batch", label);
    }
    Ok(())
}

async fn every_cause_of_death_gives_each_reaction_a_job(outbox: &Outbox) -> Result<()> {
    let (database, seen) = (outbox.database(), Seen::default());
    let handlers = ["react.charge", "react.raw", "react.typed", "react.last_resort"];
    drain(outbox, &handlers, &seen).await?;
    for cause in ["crash", "unparked"] {
        outbox.publish(charge(cause, cause)).await?;
        relay(outbox).await?;
    }
    crash_for_the_last_time(outbox, "first_event = 1").await?;
    let park = "UPDATE outbox_jobs SET state = 'parked', needs = 'react.gone', needs_version = 1
                WHERE first_event = 2";
    database.execute(park).await?;

    let running = Running::start(worker(outbox, &handlers, &seen)).await?;
    let causes = ["fail", "hang", "ok", "panic", "refuse"];
    outbox.publish_all(causes.map(|cause| charge(cause, cause))).await?;
    let garble = "INSERT INTO outbox_events (event_type, payload) VALUES ('react.charge', '7')";
    database.execute(garble).await?;
    wait_until("the reactions", async || Ok(seen.by("raw").len() >= 7)).await?;
    // The seven, and the typed reaction to what does not decode.
    assert_eq!(outbox.settled().await?.jobs, JobCounts { open: 0, dead: 8 });
    running.stop().await?;

    let expected = [
        "- 1 the react.charge payload does not decode",
        "crash 0 its worker crashed or froze",
        "fail 2 declined",
        "hang 2 timed out after 1s",
        "panic 2 ",
        "refuse 1 run 1 of refuse",
        "unparked 0 the handler no longer takes react.gone",
    ];
    let raw = seen.sorted("raw");
    assert!(
        raw.len() == 7 && raw.iter().zip(expected).all(|(line, own)| line.starts_with(own)),
        "{raw:?}"
    );
    assert_eq!(seen.sorted("typed"), ["crash", "fail", "hang", "panic", "refuse", "unparked"]);
    assert_eq!(seen.by("last resort").len(), 1);
    assert_mentions(&seen.by("last resort")[0], &["7 the react.charge payload does not decode"]);
    Ok(())
}

async fn each_death_has_one_reaction_whatever_becomes_of_the_dead_job(
    outbox: &Outbox,
) -> Result<()> {
    let (admin, seen, handlers) = (admin(outbox), Seen::default(), ["react.charge", "react.raw"]);
    drain(outbox, &handlers, &seen).await?;
    outbox.publish_all([charge("a", "ok"), charge("b", "refuse"), charge("c", "ok")]).await?;
    relay(outbox).await?;
    crash_for_the_last_time(outbox, "size = 3").await?;
    drain(outbox, &handlers, &seen).await?;
    assert_eq!(seen.by("raw").len(), 3);

    // This cuts the dead chunk in three, of which one dies again.
    let dead = outbox.dead_jobs().await?;
    outbox.cli(["dead", "retry", &dead[1].job_id]).run().await?;
    admin.pause(Target::handler("react.raw")).await?;
    drain(outbox, &handlers, &seen).await?;
    outbox.cli(["dead", "discard", "--all"]).run().await?;
    let states = async || {
        let event = admin.event(&dead[1].event_id).await?;
        anyhow::Ok(Vec::from_iter(event.handlers().iter().map(|job| job.state())))
    };
    assert_eq!(states().await?, [JobState::Discarded, JobState::Paused]);

    admin.resume(Target::handler("react.raw")).await?;
    drain(outbox, &handlers, &seen).await?;
    assert_eq!(seen.by("raw")[3..], ["b 1 run 1 of refuse"]);
    assert_eq!(states().await?, [JobState::Discarded, JobState::Done]);
    Ok(())
}

async fn a_backlog_of_deaths_keeps_its_keys_tenants_and_priorities(outbox: &Outbox) -> Result<()> {
    let (database, admin, seen) = (outbox.database(), admin(outbox), Seen::default());
    let handlers = ["react.charge", "react.typed", "react.batch"];
    drain(outbox, &handlers, &seen).await?;
    let mut labels = Vec::new();
    let mut tx = database.begin().await?;
    for number in 0..120 {
        // Retries and deaths share settlements, of the handler and of its ordered reaction.
        labels.push(format!("{} {number}", ["refuse", "flaky"][number % 2]));
        let key = ["a", "b", "c"][number % 3];
        let priority = if key == "a" { Priority::High } else { Priority::Normal };
        publish(tx.open(), &charge(key, &labels[number])).tenant(key).priority(priority).await?;
    }
    tx.commit().await?;
    admin.pause(Target::handler("react.batch")).await?;
    drain(outbox, &handlers, &seen).await?;
    let lines = "SELECT tenant || ' ' || priority || ' ' || count(*) FROM outbox_jobs
                 WHERE state = 'ready' GROUP BY tenant, priority ORDER BY tenant";
    assert_eq!(database.texts(lines).await?, ["a 1 40", "b 0 40", "c 0 40"]);

    admin.resume(Target::handler("react.batch")).await?;
    drain(outbox, &handlers, &seen).await?;
    labels.sort();
    assert_eq!([seen.sorted("typed"), seen.sorted("batch")], [labels.clone(), labels]);
    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);

    // The first of a key fails once, and the second waits for it.
    outbox.publish_all([charge("k", "flaky"), charge("k", "second")]).await?;
    relay(outbox).await?;
    crash_for_the_last_time(outbox, "size = 2").await?;
    drain(outbox, &handlers, &seen).await?;
    assert_eq!(seen.by("typed")[120..], ["flaky", "second"]);
    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);
    Ok(())
}

async fn discard_lets_a_key_go_on_once_the_reaction_has_succeeded(outbox: &Outbox) -> Result<()> {
    let (handlers, seen) = (releasing(outbox).await?, Seen::default());
    let running = Running::start(worker(outbox, &handlers, &seen)).await?;
    let jobs =
        [("a", "fail 1"), ("a", "fail 2"), ("a", "ok"), ("b", "fail for good"), ("b", "behind")];
    outbox.publish_all(jobs.map(|(key, label)| charge(key, label))).await?;
    let stuck = JobCounts { open: 1, dead: 2 };
    outbox.wait_for_status("one key to be through", |status| status.jobs == stuck).await?;
    running.stop().await?;

    assert_eq!(released(outbox).await?, ["fail 1", "fail 2"]);
    assert_eq!(seen.sorted("charge"), ["fail 1", "fail 2", "fail for good", "ok"]);
    let dead = outbox.dead_jobs().await?;
    assert_eq!(Vec::from_iter(dead.iter().map(|job| &*job.error)), ["declined", "stuck"]);
    Ok(())
}

async fn a_commit_that_its_worker_did_not_outlive_still_discards(outbox: &Outbox) -> Result<()> {
    let (handlers, seen, admin) = (releasing(outbox).await?, Seen::default(), admin(outbox));
    drain(outbox, &handlers, &seen).await?;
    admin.pause(Target::handler(handlers[1])).await?;
    outbox.publish_all([charge("a", "fail"), charge("a", "ok")]).await?;
    drain(outbox, &handlers, &seen).await?;
    let committed = format!(
        "UPDATE outbox_jobs SET state = 'running', owner = 1, generation = 1, events = '{}' WHERE state = 'ready'",
        outbox.database().pick("{}", "[]")
    );
    outbox.database().execute(&committed).await?;

    admin.resume(Target::handler(handlers[1])).await?;
    drain(outbox, &handlers, &seen).await?;
    assert_eq!(seen.by("charge"), ["fail", "ok"]);
    assert_eq!((outbox.status().await?.jobs, released(outbox).await?.len()), (JobCounts::NONE, 0));
    Ok(())
}

async fn a_death_goes_with_its_event(outbox: &Outbox) -> Result<()> {
    let (database, admin, seen) = (outbox.database(), admin(outbox), Seen::default());
    let handlers = ["react.charge", "react.batch"];
    drain(outbox, &handlers, &seen).await?;
    outbox.publish(charge("pruned", "refuse 0")).await?;
    drain(outbox, &handlers, &seen).await?;
    admin.pause(Target::handler("react.batch")).await?;
    outbox.publish_all([charge("erased", "refuse 1"), charge("kept", "refuse 2")]).await?;
    drain(outbox, &handlers, &seen).await?;

    let mut tx = database.begin().await?;
    erase(tx.open(), "erased").await?;
    tx.commit().await?;
    let errors = async || database.texts("SELECT error FROM outbox_deaths ORDER BY event_id").await;
    assert_eq!(errors().await?, ["run 1 of refuse 0", "run 1 of refuse 2"]);

    // The reaction's job alone keeps its event.
    outbox.cli(["dead", "discard", "--all"]).run().await?;
    age_events(outbox, "refuse", "30 days").await?;
    let running = Running::start(worker(outbox, &handlers, &seen)).await?;
    wait_until("the pruning", async || Ok(errors().await? == ["run 1 of refuse 2"])).await?;
    admin.resume(Target::handler("react.batch")).await?;
    assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);
    assert_eq!(seen.by("batch"), ["refuse 0", "refuse 2"]);
    running.stop().await
}

async fn the_test_kit_runs_reactions(outbox: &Outbox) -> Result<()> {
    let (handlers, seen) = (releasing(outbox).await?, Seen::default());
    on_pool!(outbox.database(), pool => {
        let kit = TestOutbox::on(pool.clone()).handlers(handlers).state(seen.clone()).build().await?;
        kit.publish(&charge("a", "fail")).await?;
        kit.publish(&charge("a", "ok")).await?;
        let failures = kit.run_allowing_failures().await?;
        assert!(matches!(&failures[..], [failure] if failure.is_dead()), "{failures:?}");
    });
    assert_eq!(seen.by("charge"), ["fail", "ok"]);
    assert_eq!(released(outbox).await?, ["fail"]);
    assert!(outbox.dead_jobs().await?.is_empty());
    Ok(())
}
