//! `status` and `handlers`.

use super::output::{Output, age, table};
use crate::store::{Named, Overview, Precision, Store};

/// The subscriptions that a handler's id or alias stands for; at least one.
pub(super) async fn named(store: &Store, handler: &str) -> anyhow::Result<Vec<Named>> {
    let named = store.named(handler.trim()).await?;
    anyhow::ensure!(!named.is_empty(), "no handler has the id {handler:?}; `handlers` lists them");
    Ok(named)
}

pub(super) async fn status(store: &Store, exact: bool, output: Output) -> anyhow::Result<()> {
    let overview = store.overview(if exact { Precision::Exact } else { Precision::Quick }).await?;
    output.show(&overview, |Overview { events, jobs, handlers, workers }| {
        let counts =
            [("pending", events.pending), ("dispatched", events.dispatched), ("dead", events.dead)];
        let counts = counts.map(|(name, count)| {
            format!(
                "{}{count} {name}",
                if events.estimated.contains(&name) { "about " } else { "" }
            )
        });
        let mut text = format!("events   {}", counts.join(", "));
        if events.lag_ms >= 1000 {
            text += &format!("; the first has waited {}", age(events.lag_ms));
        }
        text += &format!(
            "\njobs     {} open, {} dead\nworkers  {} live",
            jobs.open,
            jobs.dead,
            workers.len()
        );
        let rows = handlers.iter().map(|handler| {
            [
                handler.id.clone(),
                handler.backlog.to_string(),
                handler.oldest_ms.map_or("-".into(), age),
                handler.retrying.to_string(),
                handler.dead.to_string(),
                handler.workers.to_string(),
                handler.condition().unwrap_or_default().into(),
            ]
        });
        if !handlers.is_empty() {
            text += "\n\n";
            text +=
                &table(["HANDLER", "BACKLOG", "OLDEST", "RETRYING", "DEAD", "WORKERS", ""], rows);
        }
        text
    })
}

pub(super) async fn handlers(store: &Store, output: Output) -> anyhow::Result<()> {
    let mut handlers = store.handlers().await?;
    handlers.retain(|handler| !handler.retired);
    output.show(&handlers, |handlers| {
        if handlers.is_empty() {
            return "no handler is recorded yet: `run` or `migrate` a worker, or start `relay --bullmq`".into();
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
