//! Code around every handler.

use std::sync::{Arc, Mutex};

use outbox_core::{DomainEvent, HandlerResult, Job, State, on_domain_event, publish};
use outbox_worker::{Builder, Worker};
use serde::{Deserialize, Serialize};

use crate::support::*;

cases![
    the_first_is_outermost_and_sees_each_attempt,
    running_a_job_twice_or_panicking_fails_it,
    a_batch_never_mixes_tenants_and_keeps_each_keys_order: postgres_only,
];

#[derive(Serialize, Deserialize, DomainEvent)]
#[domain_event("wrapped.happened")]
struct Happened;

#[derive(Clone, Default)]
struct Trace(Arc<Mutex<Vec<String>>>);

impl Trace {
    fn note(&self, text: impl Into<String>) {
        self.0.lock().unwrap().push(text.into());
    }
}

#[on_domain_event(
    "wrapped.happened",
    id = "wrapped",
    queue = "wrapped",
    attempts = 2,
    backoff = "1ms"
)]
async fn wrapped(_: Happened, trace: State<Trace>) {
    trace.note("handler");
}

async fn run_with(outbox: &Outbox, wrap: impl FnOnce(Builder) -> Builder) -> Result<Vec<String>> {
    outbox.publish(Happened).await?;
    let trace = Trace::default();
    let mut builder = on_pool!(outbox.database(), pool => Worker::builder(pool.clone()));
    if let Some(url) = outbox.redis_url() {
        builder = builder.redis_url(url);
    }
    wrap(builder.handlers(["wrapped"]).queues(["wrapped"]).state(trace.clone()))
        .build()
        .await?
        .run_until_idle()
        .await?;
    Ok(trace.0.lock().unwrap().clone())
}

async fn the_first_is_outermost_and_sees_each_attempt(outbox: &Outbox) -> Result<()> {
    async fn outer(mut job: Job<'_>) -> HandlerResult {
        let trace = job.state::<Trace>().ok_or("no trace")?;
        trace.note(format!("{} #{}", job.handler_id(), job.context().attempt()));
        let result = job.run().await;
        trace.note(if result.is_ok() { "ok" } else { "failed" });
        result
    }
    async fn inner(mut job: Job<'_>) -> HandlerResult {
        assert!(job.tx::<sqlx::Postgres>().is_none());
        if job.context().attempt() == 1 { Err("not yet".into()) } else { job.run().await }
    }
    let trace = run_with(outbox, |builder| builder.middleware(outer).middleware(inner)).await?;
    assert_eq!(trace, ["wrapped #1", "failed", "wrapped #2", "handler", "ok"]);
    Ok(())
}

async fn running_a_job_twice_or_panicking_fails_it(outbox: &Outbox) -> Result<()> {
    async fn unruly(mut job: Job<'_>) -> HandlerResult {
        if job.context().attempt() == 1 {
            panic_quietly("a panic that this test expects");
        }
        job.run().await?;
        job.run().await
    }
    assert_eq!(run_with(outbox, |builder| builder.middleware(unruly)).await?, ["handler"]);
    let dead = outbox.only_dead_job().await?;
    assert_eq!((dead.attempts, dead.error.as_str()), (2, "middleware ran one job twice"));
    Ok(())
}

async fn create_notes(outbox: &Outbox) -> Result<()> {
    let schema = "
        CREATE TABLE notes (tenant text, stamps text DEFAULT '');
        INSERT INTO notes VALUES ('a'), ('b'), ('c');
        GRANT ALL ON notes TO PUBLIC;
        ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own_rows ON notes USING (tenant = current_setting('app.tenant'))";
    Ok(outbox.database().execute(schema).await?)
}

async fn a_batch_never_mixes_tenants_and_keeps_each_keys_order(outbox: &Outbox) -> Result<()> {
    create_notes(outbox).await?;
    let mut tx = outbox.database().begin().await?;
    // The key `shared` goes from one tenant to the other and back, so 5 cannot join 1.
    let events = [("a", "own"), ("b", "other"), ("a", "shared"), ("b", "shared"), ("a", "shared")];
    for ((tenant, key), label) in events.into_iter().zip(1..) {
        let event = Keyed { key: key.into(), script: Script::new(format!("{label}")) };
        publish(tx.open(), &event).header("tenant", tenant).await?;
    }
    tx.commit().await?;
    outbox.worker(env!("CARGO_BIN_EXE_fixture-tenants")).drain().await?;

    let stamps = outbox.database().texts("SELECT stamps FROM notes ORDER BY tenant").await?;
    assert_eq!([&*stamps[0], &stamps[1].replace("][", ""), &stamps[2]], ["[13][5]", "[24]", ""]);
    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);
    Ok(())
}
