//! Lists of waits, waits that a handler names, and the last attempt.

use outbox_core::{
    Context, Database, DomainEvent, HandlerError, HandlerResult, State, on_domain_event,
};
use outbox_worker::testing::{ContextBuilder, TestOutbox};
use serde::{Deserialize, Serialize};
use sqlx::Pool;

use crate::in_process::{Running, Shared, builder};
use crate::support::*;

cases![
    a_list_sets_each_wait_and_the_attempts,
    the_recorded_list_holds_and_its_last_wait_repeats,
    a_named_wait_spends_an_attempt_of_each_job_of_a_batch,
    a_worker_keeps_a_named_wait_and_its_error: dispatch,
];

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize, DomainEvent)]
#[domain_event("retries.due")]
struct Due;

/// For each call, how many events it had and whether it was the last attempt.
type Calls = Shared<Vec<(usize, bool)>>;

#[on_domain_event("retries.due", id = "retries.listed", backoff = ["3h", "1h", "30d"])]
async fn listed(_: Due, job: Context, calls: State<Calls>) -> HandlerResult {
    calls.lock().push((1, job.is_last_attempt()));
    Err("no".into())
}

#[on_domain_event("retries.due", id = "retries.throttled", backoff = ["0s"])]
async fn throttled(events: Vec<Due>, job: Context, calls: State<Calls>) -> HandlerResult {
    calls.lock().push((events.len(), job.is_last_attempt()));
    Err(HandlerError::from("429").retry_in(2 * HOUR))
}

/// Checks that the job runs after each of these waits in hours and no sooner, and is dead then.
async fn assert_waits<DB: Database>(kit: &TestOutbox<DB>, hours: &[u32]) -> Result<()> {
    let mut failures = kit.run_allowing_failures().await?;
    for &wait in hours {
        assert!(!failures.is_empty() && failures.iter().all(|failure| !failure.is_dead()));
        kit.advance(HOUR * wait - HOUR / 2).await?;
        assert!(kit.run_allowing_failures().await?.is_empty(), "before {wait} hours");
        kit.advance(HOUR / 2).await?;
        failures = kit.run_allowing_failures().await?;
    }
    assert!(!failures.is_empty() && failures.iter().all(|failure| failure.is_dead()));
    Ok(())
}

/// With one handler, and so many events for it.
async fn start<DB: Database>(
    pool: &Pool<DB>,
    handler: &str,
    events: usize,
    calls: &Calls,
) -> Result<TestOutbox<DB>> {
    let kit = TestOutbox::on(pool.clone()).handlers([handler]).state(calls.clone()).build().await?;
    for _ in 0..events {
        kit.publish(&Due).await?;
    }
    Ok(kit)
}

async fn a_list_sets_each_wait_and_the_attempts(outbox: &Outbox) -> Result<()> {
    let calls = Calls::default();
    on_pool!(outbox.database(), pool => {
        assert_waits(&start(pool, "retries.listed", 1, &calls).await?, &[3, 1, 720]).await
    })?;
    assert_eq!(*calls.lock(), [(1, false), (1, false), (1, false), (1, true)]);

    let last = ContextBuilder::new().last_attempt(true).build();
    assert!(last.is_last_attempt() && !ContextBuilder::new().build().is_last_attempt());
    Ok(())
}

async fn the_recorded_list_holds_and_its_last_wait_repeats(outbox: &Outbox) -> Result<()> {
    let calls = Calls::default();
    let redeploy =
        "UPDATE outbox_subscriptions SET attempts = 5, backoff_list = '[3600000, 7200000]'";
    on_pool!(outbox.database(), pool => {
        let kit = start(pool, "retries.listed", 1, &calls).await?;
        outbox.database().execute(redeploy).await?;
        assert_waits(&kit, &[1, 2, 2, 2]).await
    })?;
    assert_eq!(calls.lock()[3..], [(1, false), (1, true)]);
    Ok(())
}

async fn a_named_wait_spends_an_attempt_of_each_job_of_a_batch(outbox: &Outbox) -> Result<()> {
    let calls = Calls::default();
    on_pool!(outbox.database(), pool => {
        assert_waits(&start(pool, "retries.throttled", 3, &calls).await?, &[2]).await
    })?;
    assert_eq!(calls.lock()[0], (3, false));
    let dead = outbox.dead_jobs().await?;
    assert_eq!(Vec::from_iter(dead.iter().map(|job| (job.attempts, &*job.error))), [(2, "429"); 3]);
    Ok(())
}

async fn a_worker_keeps_a_named_wait_and_its_error(outbox: &Outbox) -> Result<()> {
    let calls = Calls::default();
    let worker =
        Running::start(builder(outbox, &["retries.throttled"]).state(calls.clone())).await?;
    let published = std::time::SystemTime::now();
    outbox.publish(Due).await?;
    let admin = crate::in_process::admin(outbox);
    let id = admin.find_events().await?.events()[0].event_id().to_owned();
    let job = async || anyhow::Ok(admin.event(&id).await?.handlers()[0].clone());
    wait_until("the first failure", async || Ok(job().await?.attempts() == 1)).await?;

    let job = job().await?;
    assert_eq!(job.error(), Some("429"));
    assert!(job.next_run_at().is_some_and(|at| at > published + HOUR));
    assert_eq!(*calls.lock(), [(1, false)]);
    worker.stop().await
}
