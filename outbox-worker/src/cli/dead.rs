//! `dead retry`, `dead discard` and `handlers retire`.

use anyhow::bail;
use serde_json::json;

use super::arguments::{DeadAction, Filter, HandlersAction, Selection};
use super::output::{Output, Progress, confirm, counted, inert};
use crate::admin::{Admin, DeadEvents, DeadJobs};

/// Discarding more than this takes a confirmation.
const MAX_UNCONFIRMED: u64 = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Change {
    Retry,
    Discard,
}

pub(super) async fn act(admin: &Admin, action: DeadAction, output: Output) -> anyhow::Result<()> {
    match action {
        DeadAction::List(options) => super::dead_list::list(admin, options, output).await,
        DeadAction::Retry(selection) => apply(admin, Change::Retry, selection, output).await,
        DeadAction::Discard(selection) => apply(admin, Change::Discard, selection, output).await,
    }
}

impl Filter {
    pub(super) fn events(&self, admin: &Admin) -> DeadEvents {
        let mut events = admin.dead_events();
        if let Some(event_type) = &self.event_type {
            events = events.event_type(event_type);
        }
        if let Some(tenant) = &self.tenant {
            events = events.tenant(tenant);
        }
        if let Some(age) = self.since {
            events = events.since(age);
        }
        events
    }

    pub(super) fn jobs(&self, admin: &Admin) -> DeadJobs {
        let mut jobs = admin.dead_jobs();
        if let Some(handler) = &self.handler {
            jobs = jobs.handler(handler);
        }
        if let Some(tenant) = &self.tenant {
            jobs = jobs.tenant(tenant);
        }
        if let Some(text) = &self.error {
            jobs = jobs.error_contains(text);
        }
        if let Some(age) = self.since {
            jobs = jobs.since(age);
        }
        jobs
    }
}

async fn apply(
    admin: &Admin,
    change: Change,
    selection: Selection,
    output: Output,
) -> anyhow::Result<()> {
    let noun = if selection.events { "event" } else { "job" };
    let (events, jobs) = (selection.filter.events(admin), selection.filter.jobs(admin));
    let ids = &selection.ids;
    let (total, retry, discard) = match (selection.events, ids.len() as u64) {
        (true, 0) => (events.count().await?, events.retry(), events.discard()),
        (false, 0) => (jobs.count().await?, jobs.retry(), jobs.discard()),
        (true, named) => (named, admin.retry_events(ids), admin.discard_events(ids)),
        (false, named) => (named, admin.retry_jobs(ids), admin.discard_jobs(ids)),
    };
    if change == Change::Discard && total > MAX_UNCONFIRMED && !selection.yes {
        let things = counted(total, &format!("dead {noun}"));
        if confirm(&format!("Discard {things} for good?"))? != Some(true) {
            bail!("nothing was discarded; to discard {things} without being asked, add --yes");
        }
    }
    let mut progress = Progress::default();
    let action = if change == Change::Retry { retry } else { discard };
    let count = action.on_progress(|done| progress.show(done, total, &format!("{noun}s"))).await?;
    let is_of_all_handlers = ids.is_empty() && selection.filter.handler.is_none();
    if change == Change::Retry && is_of_all_handlers && !selection.events {
        for handler in
            admin.handlers().await?.iter().filter(|one| one.is_retired() && one.dead() > 0)
        {
            let left = jobs.clone().handler(handler.id()).count().await?;
            if left > 0 {
                let (left, id) = (counted(left, "dead job"), inert(handler.id()));
                eprintln!("left {left} of {id}, which is retired; --handler retries those too");
            }
        }
    }
    let verb = if change == Change::Retry { "retried" } else { "discarded" };
    output.show(&json!({ verb: count }), |_| format!("{verb} {}", counted(count, noun)))
}

pub(super) async fn retire(
    admin: &Admin,
    action: HandlersAction,
    output: Output,
) -> anyhow::Result<()> {
    let HandlersAction::Retire { id, discard_jobs, keep_jobs } = action;
    let retired = admin.retire(&id).await?;
    let jobs = retired.jobs();
    let question = format!("Discard its {} too?", counted(jobs, "job"));
    let discard = discard_jobs || !keep_jobs && jobs > 0 && confirm(&question)? == Some(true);
    let discarded = if discard {
        let mut progress = Progress::default();
        retired.discard_jobs().on_progress(|done| progress.show(done, jobs, "jobs")).await?
    } else {
        0
    };
    let kept = jobs.saturating_sub(discarded);
    output.show(&json!({ "retired": id, "discarded": discarded, "kept": kept }), |_| {
        let mut text = format!("retired {id}; discarded {}", counted(discarded, "job"));
        if kept > 0 {
            text +=
                &format!(" and kept {kept}, which `handlers retire {id} --discard-jobs` discards");
        }
        text
    })
}
