//! `status` and `handlers`.

use serde_json::json;

use super::output::{Output, table};
use crate::store::{Named, Store};

/// The subscriptions that a handler's id or alias stands for; at least one.
pub(super) async fn named(store: &Store, handler: &str) -> anyhow::Result<Vec<Named>> {
    let named = store.named(handler.trim()).await?;
    anyhow::ensure!(!named.is_empty(), "no handler has the id {handler:?}; `handlers` lists them");
    Ok(named)
}

pub(super) async fn status(store: &Store, output: Output) -> anyhow::Result<()> {
    let counts = store.counts().await?;
    let (pending, dispatched, dead) =
        (counts.pending_events, counts.dispatched_events, counts.dead_events);
    let status = json!({
        "events": { "pending": pending, "dispatched": dispatched, "dead": dead },
        "jobs": { "open": counts.open_jobs, "dead": counts.dead_jobs },
    });
    output.show(&status, |_| {
        format!(
            "events  {pending} pending, {dispatched} dispatched, {dead} dead\njobs    {} open, {} dead",
            counts.open_jobs, counts.dead_jobs
        )
    })
}

pub(super) async fn handlers(store: &Store, output: Output) -> anyhow::Result<()> {
    output.show(&store.handlers().await?, |handlers| {
        if handlers.is_empty() {
            return "no handler is recorded yet: `run` or `migrate` a worker".into();
        }
        let rows = handlers.iter().map(|handler| {
            let mut workers =
                if handler.missing { "missing".into() } else { handler.workers.to_string() };
            if handler.paused {
                workers += ", paused";
            }
            let trigger = handler.schedule.as_ref().unwrap_or(&handler.event_type);
            [&handler.id, trigger, &handler.queue, &handler.service, &workers].map(String::clone)
        });
        table(["HANDLER", "EVENT", "QUEUE", "SERVICE", "WORKERS"], rows)
    })
}
