//! `Admin`: what the commands do, from code.

use std::error::Error as _;
use std::panic::{RefUnwindSafe, UnwindSafe};

use outbox_worker::admin::{
    EventStatus, Finding, HandlerInfo, HandlerState, JobState, Level, Target,
};
use outbox_worker::{Admin, Error, ErrorKind};
use serde_json::Value;

use crate::in_process::admin;
use crate::support::*;

cases![
    the_schema_is_checked_and_migrated: unmigrated,
    status_counts_what_the_command_counts,
    workers_and_their_activity_are_listed,
    handlers_and_queues_are_paused_and_resumed,
    a_retired_handler_keeps_its_jobs_until_they_are_discarded,
    a_backfill_counts_reports_and_resumes,
    a_key_is_counted_and_erased,
    events_are_shown_and_found,
    the_doctor_names_what_is_stuck: dispatch,
    a_statement_that_waits_too_long_times_out,
];

pub const HOUR: Duration = Duration::from_secs(3600);

const _: () = {
    const fn is_portable<T: Send + Sync + UnwindSafe + RefUnwindSafe + 'static>() {}
    is_portable::<Error>();
};

/// The bound also holds each future that comes here to being `Send`.
pub async fn failure<T>(
    call: impl IntoFuture<Output = Result<T, Error>, IntoFuture: Send>,
    kind: ErrorKind,
) -> Result<Error> {
    let error = call.await.err().context("it succeeded")?;
    assert_eq!(error.kind(), kind, "{error}");
    Ok(error)
}

async fn handler(admin: &Admin, id: &str) -> Result<HandlerInfo> {
    admin.handlers().await?.into_iter().find(|one| one.id() == id).context("it is not listed")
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
