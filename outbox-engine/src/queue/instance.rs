//! An instance of a process, and how a step changes it.

use std::collections::BTreeMap;
use std::time::Duration;

use outbox_core::Step;
use outbox_core::engine_api::{ProcessRecord, StepKind, StoredEvent, timer_changes};
use serde::{Deserialize, Serialize};

use super::process::{HistoryKind, InstanceStatus};

/// The start, and the newest entries.
const MAX_HISTORY: usize = 100;
const MAX_TEXT_BYTES: usize = 512;
const MAX_TIMER: Duration = Duration::from_secs(100 * 366 * 24 * 3600);

#[derive(Debug)]
pub(crate) struct Instance {
    pub status: InstanceStatus,
    pub version: u32,
    /// JSON. Empty until it has started.
    pub state: String,
    pub outcome: Option<String>,
    /// The UUID of each timer's event. One that comes with another has been moved or stopped.
    pub timers: BTreeMap<String, String>,
    pub history: Vec<Entry>,
    pub has_line: bool,
    pub start_event: Option<i64>,
    pub ordering_key: Option<String>,
    pub tenant: Option<String>,
}

/// One line of an instance's history, as it is stored.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Entry {
    /// From 1. A gap shows what has been dropped.
    pub number: u64,
    /// Milliseconds since 1970.
    pub at: i64,
    pub kind: HistoryKind,
    /// The event's UUID.
    pub event: String,
    /// The event's type, or the timer's name.
    pub name: String,
    /// The method that ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
}

/// What an arrival has come to.
pub(crate) struct Taken<'t> {
    pub kind: HistoryKind,
    pub event: &'t StoredEvent,
    /// As in an [`Entry`].
    pub name: &'t str,
    pub at: i64,
    /// If a step has run: its method, the state after it, and what it has asked for.
    pub step: Option<(&'static str, String, Step)>,
}

/// What the store has to do for the timers.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct TimerWork {
    /// The UUIDs of their events.
    pub stop: Vec<String>,
    pub set: Vec<(String, Duration)>,
}

impl Instance {
    /// The timers to set are left for the caller to add, once they have their events.
    pub fn take(&mut self, process: &ProcessRecord, taken: Taken<'_>) -> Result<TimerWork, String> {
        let Taken { kind, event, name, at, step } = taken;
        let (method, asked) = match step {
            Some((method, state, asked)) => {
                check(process, &asked)?;
                (self.state, self.version) = (state, process.version);
                (Some(method.to_owned()), asked)
            }
            None => (None, Step::default()),
        };
        match kind {
            HistoryKind::Start => {
                self.status = InstanceStatus::Open;
                self.start_event = Some(event.id.row);
                (self.ordering_key, self.tenant) =
                    (event.ordering_key.clone(), event.tenant.clone());
            }
            HistoryKind::SecondStart if event.tenant.is_some() && event.tenant != self.tenant => {
                return Err(
                    "another tenant's instance has this id: ids are global to a process, so \
                            give `by` a field that no two tenants share"
                        .into(),
                );
            }
            HistoryKind::Cancel => self.status = InstanceStatus::Cancelled,
            HistoryKind::Timer => _ = self.timers.remove(name),
            _ => {}
        }
        if let Some(outcome) = asked.outcome() {
            self.outcome = Some(outcome.into());
            if self.status == InstanceStatus::Open {
                self.status = InstanceStatus::Finished;
            }
        }
        let number = self.history.last().map_or(1, |last| last.number + 1);
        let (event, name) = (event.id.to_string(), name.into());
        self.history.push(Entry { number, at, kind, event, name, step: method });
        if self.history.len() > MAX_HISTORY {
            self.history.remove(1);
        }
        Ok(self.change_timers(&asked))
    }

    /// Notes an event that joins the line. Until the start, the instance has the key and the tenant
    /// that all such events share, so that it is erased with them.
    pub fn make_wait(&mut self, event: &StoredEvent) {
        let is_first = !std::mem::replace(&mut self.has_line, true);
        if self.status == InstanceStatus::Waiting {
            self.ordering_key = event
                .ordering_key
                .clone()
                .filter(|_| is_first || self.ordering_key == event.ordering_key);
            self.tenant = event.tenant.clone().filter(|_| is_first || self.tenant == event.tenant);
        }
    }

    fn change_timers(&mut self, asked: &Step) -> TimerWork {
        let mut work = TimerWork::default();
        if self.status != InstanceStatus::Open {
            work.stop.extend(std::mem::take(&mut self.timers).into_values());
            return work;
        }
        for (name, after) in timer_changes(asked) {
            work.stop.extend(self.timers.remove(name));
            work.set.extend(after.map(|after| (name.clone(), after)));
        }
        work
    }
}

fn check(process: &ProcessRecord, asked: &Step) -> Result<(), String> {
    for (name, after) in timer_changes(asked) {
        if process.step(StepKind::Timer, name).is_none() {
            return Err(format!(
                "the timer {name:?} has no step: add a method with `#[on_timer]` for it"
            ));
        }
        if after.is_some_and(|after| after > MAX_TIMER) {
            return Err(format!(
                "the timer {name:?} is set for longer than the limit of 100 years"
            ));
        }
    }
    asked.outcome().map_or(Ok(()), |outcome| check_text("the outcome", outcome))
}

pub(crate) fn check_id(id: &str) -> Result<(), String> {
    match id {
        "" => Err("the instance's id is empty".into()),
        id => check_text("the instance's id", id),
    }
}

fn check_text(what: &str, text: &str) -> Result<(), String> {
    match text.len() {
        bytes if bytes > MAX_TEXT_BYTES => {
            Err(format!("{what} has {bytes} bytes, over the limit of {MAX_TEXT_BYTES}"))
        }
        _ if text.contains('\0') => Err(format!("{what} holds NUL")),
        _ => Ok(()),
    }
}
