//! Runs one source: receive, commit, and only then acknowledge.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::context::Context;
use super::supervisor::{Ended, Service};
use crate::connect::DynSource;
use crate::queue::inbox::NewEvent;
use crate::{Error, ErrorKind};

const ACKNOWLEDGE_DEADLINE: Duration = Duration::from_secs(60);
/// For a source that answers "nothing" where it should wait.
const PAUSE_WHEN_EMPTY: Duration = Duration::from_millis(50);

pub(super) async fn run(service: Service, name: String, source: Box<dyn DynSource>) -> Ended {
    // The source is the application's code, so it runs there. Dropping the set cancels it.
    let mut task = JoinSet::new();
    let receiving = receive(Arc::clone(&service.context), Handle::current(), name.clone(), source);
    task.spawn_on(receiving, &service.slots.application);
    let mut stopping = service.stopping.subscribe();
    tokio::select! {
        _ = stopping.wait_for(|&is_stopping| is_stopping) => Ok(()),
        Some(Err(ended)) = task.join_next() => {
            Err(Error::with_source(ErrorKind::Internal, format!("the source {name} ended: {ended}"), ended))
        }
    }
}

/// Returns only when the `services`' runtime has shut down.
async fn receive(
    context: Arc<Context>,
    services: Handle,
    name: String,
    mut source: Box<dyn DynSource>,
) {
    let mut backoff = context.vital_backoff(format!("receiving from {name}"));
    let mut acknowledging = context.vital_backoff(format!("acknowledging to {name}"));
    loop {
        let received = {
            let mut receiving = source.receive();
            match timeout(context.settings.lease, &mut receiving).await {
                Ok(received) => received,
                Err(_) => {
                    // On a quiet topic, a long wait is the only sign that earlier errors are over.
                    backoff.recovered();
                    acknowledging.recovered();
                    receiving.await
                }
            }
        };
        let Some(messages) = backoff.check(received).await else { continue };
        if messages.is_empty() {
            sleep(PAUSE_WHEN_EMPTY).await;
            continue;
        }
        let events = messages.into_iter().map(|message| message.into_event(&name)).collect();
        if services.spawn(store(Arc::clone(&context), name.clone(), events)).await.is_err() {
            return;
        }
        let acknowledged = timeout(ACKNOWLEDGE_DEADLINE, source.acknowledge()).await;
        acknowledging
            .check(acknowledged.unwrap_or_else(|_| Err("no answer within a minute".into())))
            .await;
    }
}

/// Returns once the events are committed, however long the database is away.
async fn store(context: Arc<Context>, source: String, events: Vec<NewEvent>) {
    let mut backoff = context.vital_backoff(format!("storing what came from {source}"));
    while backoff.check(context.store.inbox.insert(&events).await).await.is_none() {}
    context.wakeups.events_due.notify_one();
    let mut unreadable = events.iter().filter_map(|event| event.error.as_deref());
    if let Some(error) = unreadable.next() {
        let messages = 1 + unreadable.count();
        tracing::error!(
            source,
            messages,
            ?error,
            "messages cannot be read, and are kept as dead events"
        );
    }
}
