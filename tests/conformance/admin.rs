//! `Admin`: what the commands do, from code.

use std::error::Error as _;
use std::panic::{RefUnwindSafe, UnwindSafe};

use outbox_worker::admin::{
    EventStatus, Finding, HandlerInfo, HandlerState, JobState, Level, Outcome, Page, Target,
};
use outbox_worker::{Admin, Error, ErrorKind};
use serde_json::Value;

use crate::support::*;

cases![
    the_schema_is_checked_and_migrated: unmigrated,
    status_counts_what_the_command_counts,
    workers_and_their_activity_are_listed,
    handlers_and_queues_are_paused_and_resumed,
    a_retired_handler_keeps_its_jobs_until_they_are_discarded,
    dead_jobs_are_filtered_retried_and_discarded,
    dead_events_are_filtered_retried_and_discarded,
    a_backfill_counts_reports_and_resumes,
    a_key_is_counted_and_erased,
    events_are_shown_and_found,
    the_doctor_names_what_is_stuck: dispatch,
    a_statement_that_waits_too_long_times_out,
    waiting_ends_when_the_last_handler_is_done,
    waiting_tells_which_handlers_died,
    waiting_goes_on_through_a_retry,
    waiting_tells_of_a_dead_or_erased_event,
    many_callers_can_wait_at_once,
];

const HOUR: Duration = Duration::from_secs(3600);
/// Only a hang reaches it.
const PATIENCE: Duration = Duration::from_secs(60);

const _: () = {
    const fn is_portable<T: Send + Sync + UnwindSafe + RefUnwindSafe + 'static>() {}
    is_portable::<Error>();
};

fn admin(outbox: &Outbox) -> Admin {
    on_pool!(outbox.database(), pool => Admin::new(pool.clone()))
}

/// The bound also holds each future that comes here to being `Send`.
async fn failure<T>(
    call: impl IntoFuture<Output = Result<T, Error>, IntoFuture: Send>,
    kind: ErrorKind,
) -> Result<Error> {
    let error = call.await.err().context("it succeeded")?;
    assert_eq!(error.kind(), kind, "{error}");
    Ok(error)
}

async fn newest_event(admin: &Admin) -> Result<String> {
    let found = admin.find_events().limit(1).await?;
    Ok(found.events().first().context("there is no event")?.event_id().to_owned())
}

async fn handler(admin: &Admin, id: &str) -> Result<HandlerInfo> {
    admin.handlers().await?.into_iter().find(|one| one.id() == id).context("it is not listed")
}

/// What a wait that has no time is still waiting for.
async fn awaited(admin: &Admin, event: &str) -> Result<String> {
    let error = failure(admin.wait_for(event, Duration::ZERO), ErrorKind::TimedOut).await?;
    Ok(error.to_string().split_once("waiting for ").context("it names nothing")?.1.to_owned())
}

async fn the_schema_is_checked_and_migrated(outbox: &Outbox) -> Result<()> {
    let admin = admin(outbox);
    let error = failure(admin.check_schema(), ErrorKind::Schema).await?;
    assert_mentions(&error.to_string(), &["outbox_migrations", "`migrate`"]);
    let error = failure(admin.status(), ErrorKind::Database).await?;
    let source = error.source().and_then(|source| source.downcast_ref::<sqlx::Error>());
    assert!(source.is_some_and(|source| source.as_database_error().is_some()), "{source:?}");
    let diagnosis = admin.doctor().await?;
    let last = diagnosis.findings().last().context("no finding")?;
    assert_eq!((last.check(), last.level()), ("schema", Level::Problem));
    let refusal = outbox.cli(["status"]).refusal().await?;
    assert_eq!(refusal.matches("outbox_migrations").count(), 1, "{refusal}");

    let version = admin.migrate().await?;
    assert!(version >= 1);
    assert_eq!(admin.check_schema().await?, version);
    assert!(admin.handlers().await?.is_empty());
    outbox.database().execute("DELETE FROM outbox_migrations").await?;
    let error = failure(admin.check_schema(), ErrorKind::Schema).await?;
    assert_mentions(&error.to_string(), &["version 0"]);
    Ok(())
}

async fn status_counts_what_the_command_counts(outbox: &Outbox) -> Result<()> {
    outbox.publish(Basic(Script::new("dies").then(give_up()))).await?;
    outbox.publish(Added(Script::new("unhandled"))).await?;
    outbox.worker(WORKER).drain().await?;
    let admin = admin(outbox);
    let printed: Value = outbox.cli(["status"]).json().await?;
    assert_eq!(serde_json::to_value(admin.status().await?)?, printed);

    outbox.publish(basic("waits")).await?;
    let status = admin.status().exact(true).await?;
    let events = status.events();
    assert_eq!((events.pending(), events.dispatched(), events.dead()), (1, 1, 1));
    assert_eq!(events.estimated(), []);
    assert_eq!((status.jobs().open(), status.jobs().dead()), (0, 1));
    let basic = handler(&admin, "basic").await?;
    assert_eq!((basic.state(), basic.dead(), basic.sink()), (HandlerState::NoWorker, 1, None));
    assert_eq!(Vec::from_iter(basic.event_types()), ["fixture.basic"]);
    Ok(())
}

async fn workers_and_their_activity_are_listed(outbox: &Outbox) -> Result<()> {
    let admin = admin(outbox);
    let worker = outbox.worker(WORKER).env("OUTBOX_QUEUE", "default,mail").start().await?;
    let workers = admin.workers().await?;
    assert_eq!(Vec::from_iter(workers.iter().map(|one| one.pid())), [worker.pid()]);
    assert_eq!(Vec::from_iter(workers[0].queues()), ["default", "mail"]);
    assert_eq!(handler(&admin, "basic").await?.state(), HandlerState::Working);
    outbox.publish(basic("one")).await?;
    outbox.settled().await?;
    worker.stop().await?;

    assert!(admin.workers().await?.is_empty());
    for period in [HOUR, Duration::MAX] {
        let activity = admin.activity(period).await?;
        assert_eq!(activity.iter().map(|minute| minute.done()).sum::<u64>(), 1);
    }
    let seen = "INSERT INTO outbox_emissions (subscription_id, event_type, seen_at)
                SELECT id, 'mail.sent', last_tick FROM outbox_subscriptions WHERE handler_id = 'mail'";
    outbox.database().execute(seen).await?;
    let emissions = admin.emissions().await?;
    let emissions = emissions.iter().map(|one| (one.handler_id(), one.event_type()));
    assert_eq!(Vec::from_iter(emissions), [("mail", "mail.sent")]);
    Ok(())
}

async fn handlers_and_queues_are_paused_and_resumed(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    let admin = admin(outbox);
    admin.pause(Target::queue("mail")).await?;
    admin.pause(Target::handler("mail")).await?;
    assert_eq!(admin.paused_queues().await?, ["mail"]);
    assert_eq!(admin.resume(Target::queue("mail")).await?.still_paused(), ["mail"]);
    assert_eq!(handler(&admin, "mail").await?.state(), HandlerState::Paused);
    assert!(admin.resume(Target::handler("mail")).await?.still_paused().is_empty());
    assert!(!handler(&admin, "mail").await?.is_paused());

    for name in ["nobody", "", "a\0b"] {
        failure(admin.pause(Target::handler(name)), ErrorKind::NotFound).await?;
        failure(admin.resume(Target::queue(name)), ErrorKind::NotFound).await?;
    }
    Ok(())
}

async fn a_retired_handler_keeps_its_jobs_until_they_are_discarded(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    outbox.publish_all(["a", "b"].map(basic)).await?;
    outbox.cli(["relay"]).drain().await?;
    let admin = admin(outbox);
    let retired = admin.retire("basic").await?;
    assert_eq!(retired.jobs(), 2);
    assert_eq!(handler(&admin, "basic").await?.state(), HandlerState::Retired);
    failure(admin.backfill("basic", HOUR), ErrorKind::InvalidInput).await?;

    assert_eq!(retired.discard_jobs().await?, 2);
    assert!(admin.handlers().await?.iter().all(|one| one.id() != "basic"));
    failure(admin.retire("nobody"), ErrorKind::NotFound).await.map(drop)
}

async fn dead_jobs_are_filtered_retried_and_discarded(outbox: &Outbox) -> Result<()> {
    let errors = ["card 1 refused", "card 2 refused", "card 3 refused", "no account"];
    let script = |error: &str| Script::new(error).then(Step::GiveUp(error.into()));
    outbox.publish_all(errors.map(script).map(Basic)).await?;
    outbox.worker(WORKER).drain().await?;
    let admin = admin(outbox);
    let all = admin.dead_jobs();
    let causes = all.causes().await?;
    let causes = Vec::from_iter(causes.iter().map(|cause| (cause.cause(), cause.jobs())));
    assert_eq!(causes, [("card # refused", 3), ("no account", 1)]);
    assert_eq!(all.clone().handler("basic").since(HOUR).count().await?, 4);
    assert_eq!(all.clone().handler("mail").count().await?, 0);
    let cards = all.clone().error_contains("REFUSED");
    let jobs = cards.list(Page::ALL).await?;
    assert_eq!((jobs.len(), jobs[0].handler_id(), jobs[0].attempts()), (3, "basic", 1));
    let page = cards.list(Page::new(1, 1)).await?;
    assert_eq!(Vec::from_iter(page.iter().map(|job| job.job_id())), [jobs[1].job_id()]);

    let id = jobs[0].job_id();
    failure(all.clone().handler("nobody").discard(), ErrorKind::NotFound).await?;
    failure(admin.discard_jobs([id, "nonsense"]), ErrorKind::InvalidInput).await?;
    for unknown in [format!("{id}x"), format!("{id}\0")] {
        failure(admin.discard_jobs([id, &unknown]), ErrorKind::NotFound).await?;
    }
    assert_eq!(admin.discard_jobs([""; 0]).await?, 0);
    assert_eq!(all.count().await?, 4);

    assert_eq!(admin.discard_jobs([id, id]).await?, 1);
    assert_eq!(admin.retry_jobs([jobs[1].job_id()]).await?, 1);
    let mut progress = Vec::new();
    assert_eq!(cards.retry().on_progress(|done| progress.push(done)).await?, 1);
    assert_eq!(progress, [1]);
    assert_eq!(all.cause("no account").discard().await?, 1);
    assert_eq!(outbox.status().await?.jobs, JobCounts { open: 2, dead: 0 });
    Ok(())
}

async fn dead_events_are_filtered_retried_and_discarded(outbox: &Outbox) -> Result<()> {
    outbox.publish_all(labels(4).into_iter().map(Script::new).map(Added)).await?;
    outbox.worker(WORKER).drain().await?;
    age_events(outbox, "0003", "2 hours").await?;
    let admin = admin(outbox);
    let all = admin.dead_events();
    let types = all.types().await?;
    let types = Vec::from_iter(types.iter().map(|one| (one.event_type(), one.events())));
    assert_eq!(types, [("fixture.added", 4)]);
    assert_eq!(all.clone().event_type("other").count().await?, 0);
    failure(all.clone().event_type("\0").discard(), ErrorKind::InvalidInput).await?;

    let recent = all.clone().since(HOUR);
    let events = recent.list(Page::new(0, 2)).await?;
    assert_eq!(admin.discard_events([events[0].event_id()]).await?, 1);
    let both = events.iter().map(|event| event.event_id());
    failure(admin.retry_events(both), ErrorKind::NotFound).await?;
    assert_eq!(admin.retry_events([events[1].event_id()]).await?, 1);
    assert_eq!(recent.retry().await?, 1);
    assert_eq!(all.discard().await?, 1);
    assert_eq!(event_statuses(outbox).await?, ["pending", "pending"]);
    Ok(())
}

async fn a_backfill_counts_reports_and_resumes(outbox: &Outbox) -> Result<()> {
    outbox.publish_all(["a", "b", "c"].map(basic)).await?;
    outbox.worker(WORKER).drain().await?;
    let admin = admin(outbox);
    assert_eq!(admin.backfill("basic", HOUR).dry_run(true).await?.replayed(), 3);
    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);

    // The first report comes before the first step, so this one is dropped with all of it to go.
    let begun = tokio::sync::Notify::new();
    tokio::select! {
        biased;
        () = begun.notified() => {}
        ended = admin.backfill("basic", HOUR).on_progress(|_| begun.notify_one()) => {
            anyhow::bail!("it was not interrupted: {ended:?}")
        }
    }
    let mut progress = Vec::new();
    let backfill = admin.backfill("basic", HOUR);
    let report = backfill.on_progress(|so_far| progress.push(so_far.replayed())).await?;
    assert_eq!((report.resumed(), report.total(), progress), (true, 3, vec![0, 3]));

    let again = admin.backfill("basic", HOUR).await?;
    assert_eq!((again.resumed(), again.replayed(), again.skipped()), (false, 0, 3));
    Ok(())
}

async fn a_key_is_counted_and_erased(outbox: &Outbox) -> Result<()> {
    outbox.publish_all(["ann", "ann", "bob"].map(|key| keyed(key, Script::new(key)))).await?;
    let admin = admin(outbox);
    assert_eq!(admin.erase("ann").dry_run(true).await?, 2);
    assert_eq!(admin.erase("ann\0").dry_run(true).await?, 0);
    assert_eq!(admin.erase("ann").await?, 2);
    assert_eq!(outbox.database().texts("SELECT ordering_key FROM outbox_events").await?, ["bob"]);
    Ok(())
}

async fn events_are_shown_and_found(outbox: &Outbox) -> Result<()> {
    outbox.publish_all(["ann", "ann", "bob"].map(|key| keyed(key, Script::new(key)))).await?;
    outbox.worker(WORKER).drain().await?;
    let admin = admin(outbox);
    let found = admin.find_events().matching("ann").limit(1).await?;
    assert!(found.has_more());
    assert_eq!(admin.find_events().limit(usize::MAX).await?.events().len(), 3);

    let id = found.events()[0].event_id();
    let event = admin.event(id).await?;
    let summary = event.summary();
    assert_eq!((summary.status(), summary.key()), (EventStatus::Dispatched, Some("ann")));
    assert!(event.processed_at() >= Some(summary.created_at()));
    assert_eq!(event.payload().len() as u64, event.payload_bytes());
    let jobs = Vec::from_iter(event.handlers().iter().map(|job| (job.handler_id(), job.state())));
    assert_eq!(jobs, [("ordered", JobState::Done), ("unordered", JobState::Done)]);
    let start = admin.event(event.handlers()[0].job_id()).max_payload_chars(3).await?;
    assert_eq!(start.payload(), &event.payload()[..3]);

    outbox.database().execute("UPDATE outbox_events SET status = 'archived'").await?;
    assert_eq!(admin.event(id).await?.summary().status(), EventStatus::Unknown);
    admin.erase("ann").await?;
    failure(admin.event(id), ErrorKind::NotFound).await?;
    failure(admin.event("ann"), ErrorKind::InvalidInput).await.map(drop)
}

async fn the_doctor_names_what_is_stuck(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    let admin = admin(outbox);
    let own = Finding::new("smtp", Level::Problem, "it is away").with_remedy("start it");
    let diagnosis = admin.doctor().findings([own.clone()]).await?;
    assert!(diagnosis.findings().contains(&own) && !diagnosis.is_healthy());
    assert_eq!(admin.doctor().await?.level(), Level::Warning);

    let url = outbox.redis_url().unwrap_or("not a URL");
    let diagnosis = admin.doctor().redis_url(url).await?;
    let redis = diagnosis.findings().iter().find(|finding| finding.check() == "redis");
    let is_problem = redis.context("Redis was not checked")?.level() == Level::Problem;
    assert_eq!(is_problem, outbox.redis_url().is_none());

    outbox.publish(basic("waits")).await?;
    outbox.cli(["relay"]).drain().await?;
    let diagnosis = admin.diagnose(&admin.status().await?).await?;
    let stuck = diagnosis.findings().iter().find(|finding| finding.level() == Level::Problem);
    let stuck = stuck.context("nothing is stuck")?;
    assert_mentions(stuck.text(), &["queue default", "1 job waiting"]);
    assert_mentions(stuck.remedy().unwrap_or_default(), &["run --queue default"]);
    Ok(())
}

async fn a_statement_that_waits_too_long_times_out(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    let admin = admin(outbox).statement_timeout(Duration::from_millis(200));
    on_pool!(outbox.database(), pool => {
        let mut holder = pool.begin().await?;
        sqlx::query("UPDATE outbox_subscriptions SET paused = FALSE").execute(&mut *holder).await?;
        let error = failure(admin.pause(Target::handler("mail")), ErrorKind::TimedOut).await?;
        assert_mentions(&error.to_string(), &["200ms"]);
        Ok(holder.rollback().await?)
    })
}

async fn waiting_ends_when_the_last_handler_is_done(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    let script = Script::new("slow").then(Step::WaitAt("gate".into())).only_in("fan.second");
    outbox.publish(FanOut(script)).await?;
    let admin = admin(outbox);
    let event = newest_event(&admin).await?;
    assert_eq!(awaited(&admin, &event).await?, "the relay");

    let waiting = admin.wait_for(&event, Duration::MAX);
    let work = async {
        let worker = outbox.worker(WORKER).start().await?;
        let only_one_is_left = async || Ok(awaited(&admin, &event).await? == "fan.second");
        wait_until("the other handlers", only_one_is_left).await?;
        outbox.journal().open_gate("gate")?;
        anyhow::Ok(worker)
    };
    let waiting = async { anyhow::Ok((waiting.await?, outbox.journal().successes("fan.second")?)) };
    let (seen, _worker) = tokio::try_join!(waiting, work)?;
    assert_eq!(seen, (Outcome::Done, vec!["slow".to_owned()]));
    Ok(())
}

async fn waiting_tells_which_handlers_died(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    let admin = admin(outbox);
    admin.pause(Target::handler("fan.first")).await?;
    outbox.publish(FanOut(Script::new("x").then(give_up()).only_in("fan.second"))).await?;
    outbox.worker(WORKER).drain().await?;
    let event = newest_event(&admin).await?;
    assert_eq!(awaited(&admin, &event).await?, "fan.first");

    admin.resume(Target::handler("fan.first")).await?;
    outbox.worker(WORKER).drain().await?;
    for state in [JobState::Dead, JobState::Discarded] {
        let Outcome::DeadJobs(jobs) = admin.wait_for(&event, PATIENCE).await? else {
            anyhow::bail!("no job is {state}");
        };
        let died = Vec::from_iter(jobs.iter().map(|job| (job.handler_id(), job.state())));
        assert_eq!(died, [("fan.second", state)]);
        if state == JobState::Dead {
            assert_eq!(jobs[0].error(), Some("no such account"));
            admin.discard_jobs([jobs[0].job_id()]).await?;
        }
    }
    Ok(())
}

async fn waiting_goes_on_through_a_retry(outbox: &Outbox) -> Result<()> {
    let script = Script::new("flaky").then(fail()).through_attempt(1);
    outbox.publish(Basic(script)).await?;
    let admin = admin(outbox);
    let event = newest_event(&admin).await?;
    let waiting = async {
        let outcome = admin.wait_for(&event, PATIENCE).await?;
        anyhow::Ok((outcome, outbox.journal().attempts("basic")?))
    };
    let (seen, _worker) = tokio::try_join!(waiting, outbox.worker(WORKER).start())?;
    assert_eq!(seen, (Outcome::Done, vec![1, 2]));

    // Between two attempts, the job is open.
    admin.pause(Target::handler("basic")).await?;
    admin.backfill("basic", HOUR).await?;
    outbox.database().execute("UPDATE outbox_jobs SET attempts = 1, error = 'failed'").await?;
    assert_eq!(awaited(&admin, &event).await?, "basic");
    Ok(())
}

async fn waiting_tells_of_a_dead_or_erased_event(outbox: &Outbox) -> Result<()> {
    let admin = admin(outbox);
    outbox.publish(Added(Script::new("unhandled"))).await?;
    outbox.worker(WORKER).drain().await?;
    assert_eq!(admin.wait_for(&newest_event(&admin).await?, PATIENCE).await?, Outcome::DeadEvent);

    outbox.publish(keyed("ann", Script::new("erased"))).await?;
    let event = newest_event(&admin).await?;
    let (outcome, _) =
        tokio::try_join!(admin.wait_for(&event, PATIENCE), admin.erase("ann").into_future())?;
    assert_eq!(outcome, Outcome::Gone);
    failure(admin.wait_for("ann", PATIENCE), ErrorKind::InvalidInput).await.map(drop)
}

/// There are more of them than Postgres allows connections.
async fn many_callers_can_wait_at_once(outbox: &Outbox) -> Result<()> {
    outbox.publish(basic("one")).await?;
    outbox.worker(WORKER).drain().await?;
    let admin = admin(outbox);
    let event = newest_event(&admin).await?;
    let waits = (0..1000).map(|_| admin.wait_for(&event, PATIENCE));
    assert_eq!(futures_util::future::try_join_all(waits).await?, vec![Outcome::Done; 1000]);
    Ok(())
}
