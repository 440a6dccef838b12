//! Retrying or discarding many jobs or events, by id or by filter.

use std::fmt;
use std::str::FromStr;

use outbox_core::engine_api::{EventId, JobId};

use super::{Admin, DeadEvents, DeadJobs, Obstacle, Pending, Result, invalid_input, not_found};
use crate::Error;
use crate::phrases::unquoted;
use crate::store::admin::{DeadAction, DeadJobFilter};

/// Retries or discards when awaited, and gives the number of jobs or events that it changed.
///
/// By id, it changes all or nothing. By filter, it commits a batch at a time, so what it did before
/// an error or before it was dropped stays done.
#[must_use = "it does nothing until it is awaited"]
pub struct BulkAction<'a> {
    admin: Admin,
    action: DeadAction,
    selection: Selection,
    on_progress: Box<dyn FnMut(u64) + Send + 'a>,
}

#[derive(Debug)]
pub(super) enum Selection {
    JobIds(Vec<String>),
    EventIds(Vec<String>),
    Jobs(DeadJobs),
    Events(DeadEvents),
    /// The open and dead jobs of these subscriptions.
    AllJobsOf(Vec<i64>),
}

impl BulkAction<'_> {
    pub(super) fn new(admin: &Admin, action: DeadAction, selection: Selection) -> Self {
        Self { admin: admin.clone(), action, selection, on_progress: Box::new(drop) }
    }

    /// Calls `report` after each batch of a filter, with the number changed so far.
    pub fn on_progress<'p>(self, report: impl FnMut(u64) + Send + 'p) -> BulkAction<'p> {
        let Self { admin, action, selection, .. } = self;
        BulkAction { admin, action, selection, on_progress: Box::new(report) }
    }

    /// What would keep them from being handled after a retry. Ask before awaiting it.
    pub fn obstacles(&self) -> impl Future<Output = Result<Vec<Obstacle>>> + Send + '_ {
        super::obstacles::obstacles(&self.admin, &self.selection)
    }

    async fn run(self) -> Result<u64> {
        let Self { admin, action, selection, on_progress } = self;
        let store = admin.store().await?;
        Ok(match selection {
            Selection::JobIds(ids) => {
                let jobs: Vec<JobId> = parse_ids(&ids)?;
                // No id holds NUL, and Postgres would fail the statement.
                let missing = match jobs.iter().find(|job| job.handler.contains('\0')) {
                    Some(job) => Some(job.clone()),
                    None => store.apply_to_jobs(action, &jobs).await?,
                };
                missing.map_or(Ok(jobs.len() as u64), |job| Err(not_dead("job", job)))?
            }
            Selection::EventIds(ids) => {
                let events: Vec<EventId> = parse_ids(&ids)?;
                let missing = store.apply_to_events(action, &events).await?;
                missing.map_or(Ok(events.len() as u64), |event| Err(not_dead("event", event)))?
            }
            Selection::Jobs(jobs) => {
                let filter = jobs.filter(&store).await?;
                store.apply_to_matching_jobs(action, &filter, false, on_progress).await?
            }
            Selection::Events(events) => {
                store.apply_to_matching_events(action, events.filter()?, on_progress).await?
            }
            Selection::AllJobsOf(subscriptions) => {
                let filter = DeadJobFilter { subscriptions, ..DeadJobFilter::default() };
                store.apply_to_matching_jobs(action, &filter, true, on_progress).await?
            }
        })
    }
}

impl<'a> IntoFuture for BulkAction<'a> {
    type Output = Result<u64>;
    type IntoFuture = Pending<'a, u64>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

impl fmt::Debug for BulkAction<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("BulkAction")
            .field("action", &self.action)
            .field("selection", &self.selection)
            .finish_non_exhaustive()
    }
}

/// Without quotes or space around them, and each only once.
pub(super) fn distinct(ids: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    let mut ids: Vec<String> = ids.into_iter().map(|id| unquoted(id.as_ref()).to_owned()).collect();
    ids.sort_unstable();
    ids.dedup();
    ids
}

fn parse_ids<T: FromStr<Err = String>>(ids: &[String]) -> Result<Vec<T>> {
    ids.iter().map(|id| id.parse().map_err(invalid_input)).collect()
}

fn not_dead(noun: &str, id: impl fmt::Display) -> Error {
    not_found(format!("there is no dead {noun} {id}; nothing was changed"))
}
