//! The record that `#[on_domain_event]` leaves for each handler.

use std::time::Duration;

use super::HandlerError;
use super::argument::{Invocation, Need};
use super::output::HandlerFuture;
use crate::event::EventType;
use crate::process::record::ProcessRecord;

/// A handler: its options, and how to call it.
#[doc(hidden)]
pub struct Handler {
    pub name: HandlerName,
    /// `module::path::name`, whatever the id is.
    pub function: &'static str,
    pub aliases: &'static [&'static str],
    /// For a handler of raw events: the names and patterns as written, with version `u32::MAX`.
    pub event_types: &'static [EventType],
    pub schedule: Option<Schedule>,
    pub reaction: Option<Reaction>,
    /// The process whose steps it runs. One has a further handler for each target of `on_dead`.
    pub process: Option<&'static ProcessRecord>,
    pub queue: &'static str,
    pub attempts: u32,
    pub backoff: Duration,
    /// Empty unless `backoff` was given as a list.
    pub backoff_list: &'static [Duration],
    pub timeout: Duration,
    pub ordered: bool,
    pub concurrency: Option<u32>,
    pub rate: Option<Rate>,
    pub tenant_concurrency: Option<u32>,
    pub tenant_rate: Option<Rate>,
    pub batch: Option<Batch>,
    pub needs: &'static [Need],
    /// `file:line`.
    pub location: &'static str,
    /// Decodes the event, extracts the other arguments and starts the function.
    pub call: for<'a> fn(Invocation<'a>) -> Result<HandlerFuture<'a>, HandlerError>,
}

/// Where a handler's id comes from.
#[doc(hidden)]
pub enum HandlerName {
    /// The `id` option.
    Given(&'static str),
    /// `module::path::function`.
    Path(&'static str),
}

/// When a scheduled function runs.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct Schedule {
    pub cron: &'static str,
    pub time_zone: &'static str,
}

/// What `#[on_dead]` says.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct Reaction {
    /// An id or alias of the handler whose dead jobs it takes.
    pub target: &'static str,
    /// Its success removes the dead job.
    pub discards: bool,
}

/// At most `count` starts in each `per`.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct Rate {
    pub count: u32,
    pub per: Duration,
}

#[doc(hidden)]
impl Rate {
    /// The time between two starts, in nanoseconds.
    pub fn step_ns(self) -> i64 {
        let step = self.per.as_nanos().div_ceil(self.count.max(1).into());
        i64::try_from(step).unwrap_or(i64::MAX).clamp(1, i64::MAX / 4)
    }
}

/// How many events one call may take, and how long to wait for that many.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct Batch {
    pub size: u32,
    pub wait: Duration,
}

#[doc(hidden)]
impl Handler {
    pub fn id(&self) -> String {
        match self.name {
            HandlerName::Given(id) => id.to_owned(),
            HandlerName::Path(path) => path.replace("::", ".").replace("r#", ""),
        }
    }
}

inventory::collect!(Handler);

/// Every handler linked into this program, by id, so that link order never matters.
#[doc(hidden)]
pub fn registered() -> Vec<&'static Handler> {
    let mut handlers: Vec<_> = inventory::iter::<Handler>().collect();
    handlers.sort_by_cached_key(|handler| (handler.id(), handler.location));
    handlers
}
