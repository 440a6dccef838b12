//! `dead retry`, `dead discard` and `handlers retire`.

use anyhow::{anyhow, bail};
use serde_json::json;

use super::arguments::{DeadAction, Filter, HandlersAction, Selection};
use super::inspect::named;
use super::output::{Output, Progress, confirm, counted, inert};
use crate::store::{DeadEventFilter, DeadFilter, Remedy, Store};

/// Discarding more than this takes a confirmation.
const MANY: i64 = 10;

pub(super) async fn act(store: &Store, action: DeadAction, output: Output) -> anyhow::Result<()> {
    match action {
        DeadAction::List(options) => super::dead_list::list(store, options, output).await,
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

impl Filter {
    pub(super) fn of_events(&self) -> DeadEventFilter {
        DeadEventFilter { event_type: self.event_type.clone(), since: self.since }
    }

    pub(super) async fn of_jobs(self, store: &Store) -> anyhow::Result<DeadFilter> {
        let (subscriptions, _) = find(store, self.handler.as_deref()).await?;
        Ok(DeadFilter { subscriptions, text: self.error, cause: None, since: self.since })
    }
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
    let event_filter = selection.filter.of_events();
    let filter = selection.filter.of_jobs(store).await?;
    let total = match (selection.events, selection.ids.len()) {
        (true, 0) => store.count_dead_events(&event_filter).await?,
        (false, 0) => store.count_dead_jobs(&filter).await?,
        (_, named) => i64::try_from(named)?,
    };
    if remedy == Remedy::Discard && total > MANY && !selection.yes {
        let things = counted(total, &format!("dead {noun}"));
        if confirm(&format!("Discard {things} for good?"))? != Some(true) {
            bail!("nothing was discarded; to discard {things} without being asked, add --yes");
        }
    }
    let mut progress = Progress::default();
    let progress = |done| progress.show(done, total, &format!("{noun}s"));
    let count = match (selection.events, selection.ids.is_empty()) {
        (false, true) => store.remedy_all_jobs(remedy, &filter, false, progress).await?,
        (true, true) => store.remedy_all_events(remedy, &event_filter, progress).await?,
        (false, false) => {
            let jobs = parse_ids(&selection.ids)?;
            if let Some(job) = store.remedy_jobs(remedy, &jobs).await? {
                bail!("there is no dead job {job}; nothing was changed");
            }
            i64::try_from(jobs.len())?
        }
        (true, false) => {
            let events = parse_ids(&selection.ids)?;
            if let Some(event) = store.remedy_events(remedy, &events).await? {
                bail!("there is no dead event {event}; nothing was changed");
            }
            i64::try_from(events.len())?
        }
    };
    if remedy == Remedy::Retry && selection.all && !selection.events {
        for handler in store.handlers().await?.iter().filter(|one| one.retired && one.dead > 0) {
            let (jobs, id) = (counted(handler.dead, "dead job"), inert(&handler.id));
            eprintln!("left {jobs} of {id}, which is retired; --handler retries those too");
        }
    }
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
        let (filter, mut progress) =
            (DeadFilter { subscriptions, ..DeadFilter::default() }, Progress::default());
        store
            .remedy_all_jobs(Remedy::Discard, &filter, true, |done| {
                progress.show(done, jobs, "jobs")
            })
            .await?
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
