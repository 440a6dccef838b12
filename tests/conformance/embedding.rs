//! `Worker::builder` runs the handlers of this very program, inside a runtime that it does not own.

use std::sync::Arc;

use outbox_core::{DomainEvent, HandlerResult, State, on_domain_event};
use outbox_worker::Worker;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, oneshot};

use crate::support::*;

cases![
    a_worker_runs_until_its_shutdown_future_ends: unmigrated dispatch,
    a_worker_runs_until_idle: dispatch,
    building_fails_without_the_state_that_a_handler_needs,
];

#[derive(Serialize, Deserialize, DomainEvent)]
#[domain_event("embedded.greeted")]
struct Greeted {
    name: String,
}

#[derive(Clone, Default)]
struct Guests(Arc<Mutex<Vec<String>>>);

/// Arguments are recognised by their types, however they are spelt.
type GuestBook = State<Guests>;

#[on_domain_event("embedded.greeted")]
async fn sign(event: Greeted, State(guests): GuestBook) -> HandlerResult {
    guests.0.lock().await.push(event.name);
    Ok(())
}

async fn build(outbox: &Outbox, guests: Option<&Guests>) -> Result<Worker, outbox_worker::Error> {
    let mut builder = on_pool!(outbox.database(), pool => Worker::builder(pool.clone()));
    if let Some(guests) = guests {
        builder = builder.state(guests.clone());
    }
    if let Some(url) = outbox.redis_url() {
        builder = builder.redis_url(url);
    }
    builder.service("server").handlers(["conformance.embedding.sign"]).concurrency(4).build().await
}

async fn a_worker_runs_until_its_shutdown_future_ends(outbox: &Outbox) -> Result<()> {
    let guests = Guests::default();
    let worker = build(outbox, Some(&guests)).await?;
    let ids: Vec<_> = outbox.handlers().await?.into_iter().map(|row| row.id).collect();
    assert!(ids.iter().any(|id| id == "conformance.embedding.sign"), "{ids:?}");

    let (stop, stopped) = oneshot::channel::<()>();
    let running = tokio::spawn(worker.run(async { drop(stopped.await) }));
    outbox.publish(Greeted { name: "first".into() }).await?;
    wait_until("the handler", async || Ok(*guests.0.lock().await == ["first"])).await?;
    drop(stop);
    running.await??;

    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);
    // The pool is the application's, and stays open.
    outbox.publish(Greeted { name: "second".into() }).await
}

async fn a_worker_runs_until_idle(outbox: &Outbox) -> Result<()> {
    outbox.publish_all(labels(20).into_iter().map(|name| Greeted { name })).await?;
    let guests = Guests::default();
    build(outbox, Some(&guests)).await?.run_until_idle().await?;

    let mut names = guests.0.lock().await.clone();
    names.sort();
    assert_eq!(names, labels(20));
    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);
    Ok(())
}

async fn building_fails_without_the_state_that_a_handler_needs(outbox: &Outbox) -> Result<()> {
    let error = build(outbox, None).await.err().context("the worker was built")?;
    assert_mentions(&error.to_string(), &["Guests", "conformance/embedding.rs:"]);
    Ok(())
}
