//! `status` and `handlers`.

use super::output::{Output, age, table};
use crate::admin::{Admin, EventCounts, EventStatus, HandlerInfo, HandlerState, JobCounts};
use outbox_engine::phrases::rate;

pub(super) async fn status(admin: &Admin, exact: bool, output: Output) -> anyhow::Result<()> {
    output.show(&admin.status().exact(exact).await?, |status| {
        let handlers = status.handlers();
        let mut text = counts(status.events(), status.jobs());
        text += &format!("\nworkers  {} live", status.workers().len());
        for (protocol, workers) in status.workers_by_protocol() {
            text += &format!(", {workers} at protocol {protocol}");
        }
        let (version, oldest) = (status.schema().version(), status.schema().oldest_protocol());
        text += &format!("\nschema   version {version}, for protocols from {oldest} on");
        let rows = handlers.iter().map(|handler| {
            [
                handler.id().to_owned(),
                handler.backlog().to_string(),
                handler.oldest().map_or("-".into(), age),
                handler.retrying().to_string(),
                handler.dead().to_string(),
                handler.workers().to_string(),
                match handler.state() {
                    HandlerState::Working => String::new(),
                    state => state.to_string(),
                },
            ]
        });
        if !handlers.is_empty() {
            text += "\n\n";
            text +=
                &table(["HANDLER", "BACKLOG", "OLDEST", "RETRYING", "DEAD", "WORKERS", ""], rows);
        }
        text += &super::sources::overview(status);
        text + &super::process::overview(status) + &super::tenants::overview(status)
    })
}

/// The first two lines of a status.
pub(super) fn counts(events: &EventCounts, jobs: &JobCounts) -> String {
    let counts = [
        (EventStatus::Pending, events.pending()),
        (EventStatus::Dispatched, events.dispatched()),
        (EventStatus::Dead, events.dead()),
    ];
    let counts = counts.map(|(name, count)| {
        format!("{}{count} {name}", if events.estimated().contains(&name) { "about " } else { "" })
    });
    let mut text = format!("events   {}", counts.join(", "));
    if events.delayed() > 0 {
        text += &format!("; {} of the pending are delayed, and not late", events.delayed());
    }
    if events.lag().as_secs() >= 1 {
        text += &format!("; the first has waited {}", age(events.lag()));
    }
    text + &format!("\njobs     {} open, {} dead", jobs.open(), jobs.dead())
}

pub(super) async fn handlers(admin: &Admin, output: Output) -> anyhow::Result<()> {
    let mut handlers = admin.handlers().await?;
    handlers.retain(|handler| !handler.is_retired());
    output.show(&handlers, |handlers| {
        if handlers.is_empty() {
            return "no handler is recorded yet: `run` or `migrate` a worker, or start `relay --bullmq`".into();
        }
        let rows = handlers.iter().map(|handler| {
            let mut workers =
                if handler.is_missing() { "missing".into() } else { handler.workers().to_string() };
            if handler.is_paused() {
                workers += ", paused";
            }
            let event_types = Vec::from_iter(handler.event_types()).join(",");
            let deaths = handler.on_dead().map(|target| {
                let discards = if handler.discards() { ", which it discards" } else { "" };
                format!("dead jobs of {target}{discards}")
            });
            let trigger = handler.schedule().or(deaths.as_deref()).unwrap_or(&event_types);
            let services = match handler.shared_with() {
                [] => handler.service().to_owned(),
                others => format!("{}, shared with {}", handler.service(), others.join(", ")),
            };
            let limits = tenant_limits(handler);
            [handler.id(), trigger, handler.queue(), &services, &workers, &limits].map(str::to_owned)
        });
        table(["HANDLER", "EVENT", "QUEUE", "SERVICE", "WORKERS", ""], rows)
    })
}

fn tenant_limits(handler: &HandlerInfo) -> String {
    let at_once = handler.tenant_concurrency().map(|jobs| format!("{jobs} at once"));
    let limits = Vec::from_iter(at_once.into_iter().chain(handler.tenant_rate_step().map(rate)));
    if limits.is_empty() { String::new() } else { format!("each tenant: {}", limits.join(", ")) }
}
