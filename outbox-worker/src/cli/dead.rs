//! `dead …` and `handlers retire`.

use anyhow::{anyhow, bail};
use outbox_core::__private::{EventId, JobId};
use serde::Serialize;
use serde_json::json;

use super::arguments::{DeadAction, HandlersAction, Selection};
use super::inspect::named;
use super::output::{Output, confirm, counted, table};
use crate::store::{DeadJob, Remedy, Store};

/// Discarding more than this takes a confirmation.
const MANY: i64 = 10;

pub(super) async fn act(store: &Store, action: DeadAction, output: Output) -> anyhow::Result<()> {
    match action {
        DeadAction::List { events: true, .. } => list_events(store, output).await,
        DeadAction::List { handler, .. } => list_jobs(store, handler.as_deref(), output).await,
        DeadAction::Retry(selection) => remedy(store, Remedy::Retry, selection, output).await,
        DeadAction::Discard(selection) => remedy(store, Remedy::Discard, selection, output).await,
    }
}

/// A handler's subscriptions and how many jobs they have; none, which stands for all, without one.
async fn find(store: &Store, handler: Option<&str>) -> anyhow::Result<(Vec<i64>, i64)> {
    let Some(handler) = handler else { return Ok((Vec::new(), 0)) };
    let named = named(store, handler).await?;
    Ok((
        named.iter().map(|named| named.subscription).collect(),
        named.iter().map(|named| named.jobs).sum(),
    ))
}

#[derive(Serialize)]
struct ListedJob {
    job_id: String,
    event_id: String,
    event_type: String,
    handler_id: String,
    attempts: i64,
    error: String,
}

impl From<DeadJob> for ListedJob {
    fn from(job: DeadJob) -> Self {
        let DeadJob { row, nonce, event_type, handler_id, job_name, attempts, error, .. } = job;
        let event = EventId { row, nonce };
        let job_id = JobId { event, handler: job_name }.to_string();
        Self { job_id, event_id: event.to_string(), event_type, handler_id, attempts, error }
    }
}

async fn list_jobs(store: &Store, handler: Option<&str>, output: Output) -> anyhow::Result<()> {
    let (subscriptions, _) = find(store, handler).await?;
    let (mut jobs, mut after) = (Vec::new(), 0);
    loop {
        let page = store.dead_jobs(&subscriptions, after).await?;
        let Some(last) = page.last() else { break };
        after = last.run;
        jobs.extend(page.into_iter().map(ListedJob::from));
    }
    output.show(&jobs, |jobs| {
        if jobs.is_empty() {
            return "no dead jobs".into();
        }
        let rows = jobs
            .iter()
            .map(|job| [job.job_id.clone(), job.attempts.to_string(), job.error.clone()]);
        table(["JOB", "ATTEMPTS", "ERROR"], rows)
    })
}

async fn list_events(store: &Store, output: Output) -> anyhow::Result<()> {
    #[derive(Serialize)]
    struct ListedEvent {
        event_id: String,
        event_type: String,
        error: String,
    }
    let (mut events, mut after) = (Vec::new(), 0);
    loop {
        let page = store.dead_events(after).await?;
        let Some(last) = page.last() else { break };
        after = last.row;
        events.extend(page.into_iter().map(|event| ListedEvent {
            event_id: EventId { row: event.row, nonce: event.nonce }.to_string(),
            event_type: event.event_type,
            error: event.error,
        }));
    }
    output.show(&events, |events| {
        if events.is_empty() {
            return "no dead events".into();
        }
        let rows = events
            .iter()
            .map(|event| [&event.event_id, &event.event_type, &event.error].map(String::clone));
        table(["EVENT", "TYPE", "ERROR"], rows)
    })
}

fn parse_ids<T: std::str::FromStr<Err = String>>(ids: &[String]) -> anyhow::Result<Vec<T>> {
    let mut ids: Vec<&str> = ids.iter().map(|id| id.trim()).collect();
    ids.sort_unstable();
    ids.dedup();
    ids.into_iter().map(|id| id.parse().map_err(|cause: String| anyhow!(cause))).collect()
}

async fn remedy(
    store: &Store,
    remedy: Remedy,
    selection: Selection,
    output: Output,
) -> anyhow::Result<()> {
    let noun = if selection.events { "event" } else { "job" };
    let (subscriptions, _) = find(store, selection.handler.as_deref()).await?;
    if remedy == Remedy::Discard && selection.ids.is_empty() && !selection.yes {
        let dead = if selection.events {
            store.count_dead_events().await?
        } else {
            store.count_dead_jobs(&subscriptions).await?
        };
        let things = counted(dead, &format!("dead {noun}"));
        if dead > MANY && confirm(&format!("Discard {things} for good?"))? != Some(true) {
            bail!("nothing was discarded; to discard {things} without being asked, add --yes");
        }
    }
    let count = match (selection.events, selection.ids.is_empty()) {
        (false, true) => {
            u64::try_from(store.remedy_handlers(remedy, &subscriptions, false).await?)?
        }
        (true, true) => store.remedy_all_events(remedy).await?,
        (false, false) => {
            let jobs = parse_ids(&selection.ids)?;
            if let Some(job) = store.remedy_jobs(remedy, &jobs).await? {
                bail!("there is no dead job {job}; nothing was changed");
            }
            u64::try_from(jobs.len())?
        }
        (true, false) => {
            let events = parse_ids(&selection.ids)?;
            if let Some(event) = store.remedy_events(remedy, &events).await? {
                bail!("there is no dead event {event}; nothing was changed");
            }
            u64::try_from(events.len())?
        }
    };
    let verb = if remedy == Remedy::Retry { "retried" } else { "discarded" };
    output.show(&json!({ verb: count }), |_| format!("{verb} {}", counted(count, noun)))
}

pub(super) async fn retire(
    store: &Store,
    action: HandlersAction,
    output: Output,
) -> anyhow::Result<()> {
    let HandlersAction::Retire { id, discard_jobs, keep_jobs } = action;
    let (subscriptions, _) = find(store, Some(&id)).await?;
    for &subscription in &subscriptions {
        store.retire(subscription).await?;
    }
    // Counted now that no more can be made.
    let (_, jobs) = find(store, Some(&id)).await?;
    let question = format!("Discard its {} too?", counted(jobs, "job"));
    let discard = discard_jobs || !keep_jobs && jobs > 0 && confirm(&question)? == Some(true);
    let discarded = if discard {
        store.remedy_handlers(Remedy::Discard, &subscriptions, true).await?
    } else {
        0
    };
    let kept = (jobs - discarded).max(0);
    output.show(&json!({ "retired": id, "discarded": discarded, "kept": kept }), |_| {
        let mut text = format!("retired {id}; discarded {}", counted(discarded, "job"));
        if kept > 0 {
            text +=
                &format!(" and kept {kept}, which `handlers retire {id} --discard-jobs` discards");
        }
        text
    })
}
