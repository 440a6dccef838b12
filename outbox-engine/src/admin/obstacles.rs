//! What would keep a retried job or event from running.

use std::collections::BTreeSet;
use std::fmt;

use outbox_core::engine_api::JobId;

use super::bulk::Selection;
use super::{Admin, HandlerState, Result};
use crate::ErrorKind;

/// Why retrying alone will not get some dead jobs or events handled. Its text is for people to read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Obstacle {
    /// No handler takes this type, so its events will be dead again at once.
    Unhandled(String),
    /// The handler with this id is in a state in which its jobs do not run.
    Handler(String, HandlerState),
}

impl fmt::Display for Obstacle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unhandled(name) => write!(
                formatter,
                "no handler takes {name}, so its events will be dead again at once"
            ),
            Self::Handler(id, HandlerState::Retired) => {
                write!(formatter, "{id} is retired, so nothing will run its jobs")
            }
            Self::Handler(id, HandlerState::Missing) => {
                write!(formatter, "{id} is missing, so its jobs will be dead again")
            }
            Self::Handler(id, HandlerState::NoWorker) => {
                write!(formatter, "{id} has no worker, so its jobs wait")
            }
            Self::Handler(id, state) => write!(formatter, "{id} is {state}, so its jobs wait"),
        }
    }
}

/// What is not found is left for the retry itself to report.
fn found<T>(result: Result<T>) -> Result<Option<T>> {
    result.map(Some).or_else(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::InvalidInput => Ok(None),
        _ => Err(error),
    })
}

pub(super) async fn obstacles(admin: &Admin, selection: &Selection) -> Result<Vec<Obstacle>> {
    let (mut types, mut ids) = (BTreeSet::new(), BTreeSet::new());
    match selection {
        Selection::Events(events) => {
            types.extend(events.types().await?.iter().map(|one| one.event_type().to_owned()))
        }
        Selection::EventIds(events) => {
            for id in events {
                let event = found(admin.event(id).max_payload_chars(0).await)?;
                types.extend(event.map(|event| event.summary().event_type().to_owned()));
            }
        }
        Selection::Jobs(jobs) => {
            ids.extend(jobs.causes().await?.iter().map(|one| one.handler_id().to_owned()))
        }
        Selection::JobIds(jobs) => {
            // A job's id has the id that its handler had first.
            let names = jobs.iter().filter_map(|id| id.parse().ok()).map(|job: JobId| job.handler);
            for name in BTreeSet::from_iter(names) {
                ids.extend(
                    found(admin.handler(&name).await)?
                        .map(|handler| handler.info().id().to_owned()),
                );
            }
        }
        Selection::AllJobsOf(_) => {}
    }
    let handlers = admin.handlers().await?;
    types.retain(|name| {
        !handlers.iter().any(|handler| !handler.is_retired() && handler.takes(name))
    });
    let halted = handlers
        .iter()
        .filter(|handler| ids.contains(handler.id()) && handler.state() != HandlerState::Working);
    let halted = halted.map(|handler| Obstacle::Handler(handler.id().to_owned(), handler.state()));
    Ok(types.into_iter().map(Obstacle::Unhandled).chain(halted).collect())
}
