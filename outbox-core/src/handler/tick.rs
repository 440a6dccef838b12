//! What a scheduled handler takes in place of an event.

use std::time::{Duration, SystemTime};

use super::HandlerError;
use super::argument::{Argument, Invocation, Need};
use crate::event::EventType;

/// The type of the event behind each tick. No user's event can have this name.
#[doc(hidden)]
pub const TICK: EventType = EventType { name: "outbox:tick", version: 1 };

/// An argument of an [`on_schedule`](crate::on_schedule) function: the time that this run was
/// scheduled for, however late it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tick(pub SystemTime);

#[diagnostic::on_unimplemented(
    message = "a scheduled function cannot take `{Self}`",
    label = "not an argument of a scheduled function",
    note = "it has no event, and takes `Tick`, `Context`, `State<T>` where `T: Clone + Send + Sync`, \
            or `&mut Transaction<'_, Postgres>` (or `Sqlite`)"
)]
#[doc(hidden)]
pub trait ScheduleArgument<'a>: Sized {
    const NEED: Need;

    fn extract(invocation: &mut Invocation<'a>) -> Result<Self, HandlerError>;
}

#[diagnostic::do_not_recommend]
impl<'a, A: Argument<'a>> ScheduleArgument<'a> for A {
    const NEED: Need = A::NEED;

    fn extract(invocation: &mut Invocation<'a>) -> Result<Self, HandlerError> {
        A::extract(invocation)
    }
}

#[diagnostic::do_not_recommend]
impl ScheduleArgument<'_> for Tick {
    const NEED: Need = Need::Nothing;

    /// The payload is the tick's milliseconds since 1970.
    fn extract(invocation: &mut Invocation<'_>) -> Result<Self, HandlerError> {
        let millis = invocation.first_event()?.payload.parse().ok();
        let time =
            millis.and_then(|ms| SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(ms)));
        time.map(Self)
            .ok_or_else(|| HandlerError::unrecoverable("the tick's payload is not a time"))
    }
}
