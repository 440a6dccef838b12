//! `Admin::wait_for`: waiting until an event's handlers are done.

use outbox_tests::wait_for;
use outbox_worker::admin::{JobState, Outcome, Target};
use outbox_worker::{Admin, ErrorKind};

use crate::admin::{HOUR, failure};
use crate::in_process::admin;
use crate::support::*;

cases![
    waiting_ends_when_the_last_handler_is_done,
    waiting_tells_which_handlers_died,
    waiting_goes_on_through_a_retry,
    waiting_tells_of_a_dead_or_erased_event,
    many_callers_can_wait_at_once,
];

/// Only a hang reaches it.
const PATIENCE: Duration = Duration::from_secs(120);

async fn newest_event(admin: &Admin) -> Result<String> {
    let found = admin.find_events().limit(1).await?;
    Ok(found.events().first().context("there is no event")?.event_id().to_owned())
}

/// What a wait that has no time is still waiting for.
async fn awaited(admin: &Admin, event: &str) -> Result<String> {
    wait_for("the database to answer in time", async || {
        let error = failure(admin.wait_for(event, Duration::ZERO), ErrorKind::TimedOut).await?;
        let error = error.to_string();
        let (_, awaited) = error.split_once("waiting for ").context("it names nothing")?;
        Ok((awaited != "the database").then(|| awaited.to_owned()))
    })
    .await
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
    let waits = (0..200).map(|_| admin.wait_for(&event, PATIENCE));
    assert_eq!(futures_util::future::try_join_all(waits).await?, vec![Outcome::Done; 200]);
    Ok(())
}
