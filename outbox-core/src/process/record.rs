//! The record that `#[process]` leaves, within that of each of its handlers.

use std::time::Duration;

use crate::HandlerError;
use crate::event::StoredEvent;
use crate::handler::argument::Invocation;
use crate::handler::output::HandlerFuture;

/// With a process's name, the type of the events that are its timers and its requests to cancel.
#[doc(hidden)]
pub const SIGNAL_PREFIX: &str = "outbox:process:";

#[derive(Debug)]
#[doc(hidden)]
pub struct ProcessRecord {
    pub name: &'static str,
    pub version: u32,
    /// The oldest version of the state that it can read.
    pub oldest_version: u32,
    /// How long an event waits for its instance to start.
    pub early: Duration,
    pub steps: &'static [StepRecord],
}

/// One method of a process.
#[derive(Debug)]
#[doc(hidden)]
pub struct StepRecord {
    pub method: &'static str,
    pub kind: StepKind,
    /// The type of its event, or the name of its timer. Empty for `on_cancel`.
    pub trigger: &'static str,
    /// For a step that takes an event.
    pub by: Option<By>,
    /// An event whose instance has not started is dropped, where it would otherwise wait.
    pub if_started: bool,
    /// Reads the state and the arguments, calls the method, and writes the state.
    pub call: for<'a> fn(Invocation<'a>) -> Result<HandlerFuture<'a>, HandlerError>,
}

/// The attribute of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum StepKind {
    Start,
    On,
    Late,
    Timer,
    /// With the id of the handler whose job has died.
    Dead(&'static str),
    Cancel,
}

/// Where an event has the id of its instance.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct By {
    pub field: &'static str,
    /// `None` if the event is for no instance.
    pub read: fn(&StoredEvent) -> Result<Option<String>, HandlerError>,
}

#[doc(hidden)]
impl ProcessRecord {
    pub fn step(&self, kind: StepKind, trigger: &str) -> Option<&'static StepRecord> {
        self.steps.iter().find(|step| step.kind == kind && step.trigger == trigger)
    }
}

#[doc(hidden)]
impl StepKind {
    /// As it is written on the method.
    pub fn attribute(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::On => "on",
            Self::Late => "on_late",
            Self::Timer => "on_timer",
            Self::Dead(_) => "on_dead",
            Self::Cancel => "on_cancel",
        }
    }
}
