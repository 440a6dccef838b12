//! `dead retry`, `dead discard` and `handlers retire`.

use std::time::UNIX_EPOCH;

use anyhow::bail;
use serde_json::json;

use super::dead_options::{DeadAction, Filter, Selection};
use super::output::{Output, Progress, confirm, counted, inert};
use crate::admin::{Admin, DeadEvents, DeadJobs, HandlerState, Obstacle, Review};

/// Discarding more than this takes a confirmation.
const MAX_UNCONFIRMED: u64 = 10;
const MAX_OBSTACLES_TOLD: usize = 20;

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
            if event_type.ends_with('*') {
                eprintln!(
                    "--type takes one exact type here; `dead list --events --causes` lists them"
                );
            }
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
    let review = match (selection.events, ids.is_empty()) {
        (true, true) => events.review().await?,
        (false, true) => jobs.review().await?,
        _ => Review::default(),
    };
    // What dies from here on has not been counted or shown, and is left alone.
    let last = review.last_death().unwrap_or(UNIX_EPOCH);
    let (events, jobs) = (events.died_by(last), jobs.died_by(last));
    let (retry, discard) = match (selection.events, ids.is_empty()) {
        (true, true) => (events.retry(), events.discard()),
        (false, true) => (jobs.retry(), jobs.discard()),
        (true, false) => (admin.retry_events(ids), admin.discard_events(ids)),
        (false, false) => (admin.retry_jobs(ids), admin.discard_jobs(ids)),
    };
    let total = review.total() + ids.len() as u64;
    if change == Change::Discard && total > MAX_UNCONFIRMED && !selection.yes {
        let things = counted(total, &format!("dead {noun}"));
        if confirm(&format!("{}Discard {things} for good?", listed(&review)))? != Some(true) {
            bail!("nothing was discarded; to discard {things} without being asked, add --yes");
        }
    }
    let mut progress = Progress::default();
    let obstacles = if change == Change::Retry { retry.obstacles().await? } else { Vec::new() };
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
    let is_told = |obstacle: &&Obstacle| {
        !is_of_all_handlers || !matches!(obstacle, Obstacle::Handler(_, HandlerState::Retired))
    };
    for obstacle in obstacles.iter().filter(is_told).take(MAX_OBSTACLES_TOLD) {
        eprintln!("{}", inert(&obstacle.to_string()));
    }
    let verb = if change == Change::Retry { "retried" } else { "discarded" };
    output.show(&json!({ verb: count }), |_| format!("{verb} {}", counted(count, noun)))
}

/// A line for each error or type that a discard would take.
fn listed(review: &Review) -> String {
    let line = |(kind, count)| format!("{count:>7}  {}\n", inert(&format!("{kind:.300}")));
    let others = Some(("others", review.unnamed())).filter(|(_, count)| *count > 0);
    review.kinds().chain(others).map(line).collect()
}

/// It asks about the jobs, unless `discards` says.
pub(super) async fn retire(
    admin: &Admin,
    id: &str,
    discards: Option<bool>,
    output: Output,
) -> anyhow::Result<()> {
    let retired = admin.retire(id).await?;
    let jobs = retired.jobs();
    let question = format!("Discard its {} too?", counted(jobs, "job"));
    let discard = match discards {
        Some(discards) => discards,
        None => jobs > 0 && confirm(&question)? == Some(true),
    };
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
