//! What becomes of an event that has found its instance of a process.
//!
//! A process is an `ordered` handler whose job locks the instance, and stores it in the job's own
//! transaction. An event that cannot be taken yet joins the instance's *line*: its job is replaced by one
//! without a key, due when the wait is over, so that it holds nothing up. While a line is not empty all
//! that arrives joins it, and each job that leaves makes the next one due.

use outbox_core::engine_api::{ProcessRecord, StepKind, StepRecord};
use serde::{Deserialize, Serialize};

/// How far an instance of a process has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum InstanceStatus {
    /// Events have come for it, but not the one that starts it.
    Waiting,
    /// It has started.
    Open,
    /// A step has finished it.
    Finished,
    /// An operator has cancelled it.
    Cancelled,
}

impl InstanceStatus {
    /// As the commands print it: `waiting`, `open`, `finished` or `cancelled`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Open => "open",
            Self::Finished => "finished",
            Self::Cancelled => "cancelled",
        }
    }
}

/// What an event has done to an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HistoryKind {
    /// It started the instance.
    Start,
    /// An `on` step took it.
    Event,
    /// It was a timer, which fired.
    Timer,
    /// An `on_dead` step took it.
    Death,
    /// It cancelled the instance.
    Cancel,
    /// It came after the end. An `on_late` step took it, if there is one.
    Late,
    /// It would have started the instance a second time, and changed nothing.
    SecondStart,
    /// No step ran: the event has only an `on_late` step, or middleware has passed over it.
    Ignored,
}

impl HistoryKind {
    /// As the commands print it, such as `second_start`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Event => "event",
            Self::Timer => "timer",
            Self::Death => "death",
            Self::Cancel => "cancel",
            Self::Late => "late",
            Self::SecondStart => "second_start",
            Self::Ignored => "ignored",
        }
    }
}

/// The payload of an event that the outbox itself sends to an instance.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Signal {
    pub instance: String,
    /// `None` asks to cancel it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timer: Option<String>,
}

/// What has come for an instance, with the steps that could take it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Arrival {
    Event {
        start: Method,
        on: Method,
        late: Method,
    },
    /// `is_set` unless it has been moved or stopped since.
    Timer {
        step: Method,
        is_set: bool,
    },
    Cancel(Method),
}

pub(crate) type Method = Option<&'static StepRecord>;

/// Where an arrival stands to its instance's line.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Standing {
    pub is_in_line: bool,
    /// Another event is first in the line.
    pub is_behind: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Action {
    /// It goes into the history, after its step if it has one.
    Take(HistoryKind, Method),
    /// It leaves no trace.
    Drop,
    Wait,
    /// It has waited for a start that has not come.
    Expire,
}

impl Arrival {
    /// An event of this type, or with a `target` the death of that handler's job for one.
    pub fn of_event(
        process: &ProcessRecord,
        event_type: &str,
        target: Option<&'static str>,
    ) -> Self {
        let step = |kind| process.step(kind, event_type);
        match target {
            Some(target) => {
                Self::Event { start: None, on: step(StepKind::Dead(target)), late: None }
            }
            None => Self::Event {
                start: step(StepKind::Start),
                on: step(StepKind::On),
                late: step(StepKind::Late),
            },
        }
    }

    /// Whether it has any business with an instance that has not started.
    pub fn outlasts_absence(self) -> bool {
        let Self::Event { start, on, .. } = self else { return false };
        start.is_some() || on.is_some_and(|step| !step.if_started)
    }
}

pub(crate) fn decide(status: InstanceStatus, arrival: Arrival, standing: Standing) -> Action {
    use {Action::Take, HistoryKind as Kind, InstanceStatus::Open, InstanceStatus::Waiting};
    match (status, arrival) {
        (Waiting, Arrival::Event { start: start @ Some(_), .. }) => Take(Kind::Start, start),
        (Waiting, _) if !arrival.outlasts_absence() => Action::Drop,
        // Before the start, nothing but the end of its wait makes its job due.
        (Waiting, _) if standing.is_in_line => Action::Expire,
        (Waiting, _) => Action::Wait,

        // It passes the line, as a stuck instance is the one that people cancel.
        (Open, Arrival::Cancel(step)) => Take(Kind::Cancel, step),
        (_, Arrival::Cancel(_) | Arrival::Timer { is_set: false, .. }) => Action::Drop,
        _ if standing.is_behind => Action::Wait,

        (Open, Arrival::Timer { step, .. }) => Take(Kind::Timer, step),
        (_, Arrival::Timer { .. }) => Action::Drop,
        (Open, Arrival::Event { on: Some(step), .. }) => {
            Take(if step.kind == StepKind::On { Kind::Event } else { Kind::Death }, Some(step))
        }
        (Open, Arrival::Event { start: None, .. }) => Take(Kind::Ignored, None),
        (Open, _) | (_, Arrival::Event { start: Some(_), on: None, late: None }) => {
            Take(Kind::SecondStart, None)
        }
        (_, Arrival::Event { late, .. }) => Take(Kind::Late, late),
    }
}
