//! One call of a step: its state, its arguments and its result.

use super::record::StepRecord;
use super::{Process, Step};
use crate::event::{EventType, StoredEvent};
use crate::handler::argument::{Argument, Invocation, Need};
use crate::handler::death::ReactionArgument;
use crate::handler::input::Readable;
use crate::handler::output::HandlerFuture;
use crate::{Death, HandlerError, HandlerResult};

const NO_INSTANCE: &str = "the step was called without its instance";

/// What the engine adds to an [`Invocation`] for a step.
#[doc(hidden)]
pub struct StepCall<'a> {
    record: &'static StepRecord,
    state: Option<&'a mut StateSlot>,
    step: Option<&'a mut Step>,
}

/// The state on its way to a step, and back.
#[derive(Default)]
#[doc(hidden)]
pub struct StateSlot {
    pub version: u32,
    /// Empty for an instance that has not started.
    pub before: String,
    /// In today's version. It is set only once the step has succeeded.
    pub after: Option<String>,
}

#[doc(hidden)]
impl<'a> StepCall<'a> {
    pub fn new(record: &'static StepRecord, state: &'a mut StateSlot, step: &'a mut Step) -> Self {
        Self { record, state: Some(state), step: Some(step) }
    }

    pub(crate) fn lend(&mut self) -> StepCall<'_> {
        let (state, step) = (self.state.as_deref_mut(), self.step.as_deref_mut());
        StepCall { record: self.record, state, step }
    }
}

#[doc(hidden)]
impl StateSlot {
    pub fn of<'a>(invocation: &mut Invocation<'a>) -> Result<&'a mut Self, HandlerError> {
        Ok(invocation.step.as_mut().and_then(|call| call.state.take()).ok_or(NO_INSTANCE)?)
    }

    pub fn read<P: Process>(&self) -> Result<P, HandlerError> {
        P::read(self.version, &self.before)
    }

    pub fn write<P: Process>(&mut self, state: &P) -> HandlerResult {
        self.after = Some(P::write(state)?);
        Ok(())
    }
}

/// The function of each handler of a process. It calls the step that the engine has chosen.
#[doc(hidden)]
pub fn call_step(invocation: Invocation<'_>) -> Result<HandlerFuture<'_>, HandlerError> {
    (invocation.step.as_ref().ok_or(NO_INSTANCE)?.record.call)(invocation)
}

#[diagnostic::on_unimplemented(
    message = "this step takes its event first, and `{Self}` is not one",
    label = "not an event",
    note = "take, by value, a type with `#[derive(Deserialize, DomainEvent)]`"
)]
#[doc(hidden)]
pub trait StepEvent: Sized {
    const TYPE: EventType;

    fn read(event: &StoredEvent) -> Result<Self, HandlerError>;

    fn extract(invocation: &Invocation<'_>) -> Result<Self, HandlerError> {
        Self::read(invocation.first_event()?)
    }
}

#[diagnostic::do_not_recommend]
impl<E: Readable> StepEvent for E {
    const TYPE: EventType = E::TYPE;

    fn read(event: &StoredEvent) -> Result<Self, HandlerError> {
        E::read(event)
    }
}

#[diagnostic::on_unimplemented(
    message = "a step cannot take `{Self}`",
    label = "not an argument of a step",
    note = "after its event, a step takes `&mut Step`, `Context`, `State<T>` where `T: Clone + Send + Sync`, \
            or `&mut Transaction<'_, Postgres>` (or `Sqlite`). `on_timer` and `on_cancel` have no event"
)]
#[doc(hidden)]
pub trait StepArgument<'a>: Sized {
    const NEED: Need;

    fn extract(invocation: &mut Invocation<'a>) -> Result<Self, HandlerError>;
}

#[diagnostic::do_not_recommend]
impl<'a, A: Argument<'a>> StepArgument<'a> for A {
    const NEED: Need = A::NEED;

    fn extract(invocation: &mut Invocation<'a>) -> Result<Self, HandlerError> {
        A::extract(invocation)
    }
}

#[diagnostic::do_not_recommend]
impl<'a> StepArgument<'a> for &'a mut Step {
    const NEED: Need = Need::Step;

    fn extract(invocation: &mut Invocation<'a>) -> Result<Self, HandlerError> {
        Ok(invocation.step.as_mut().and_then(|call| call.step.take()).ok_or(NO_INSTANCE)?)
    }
}

#[diagnostic::do_not_recommend]
impl StepArgument<'_> for Death {
    const NEED: Need = <Self as ReactionArgument<'_>>::NEED;

    fn extract(invocation: &mut Invocation<'_>) -> Result<Self, HandlerError> {
        <Self as ReactionArgument<'_>>::extract(invocation)
    }
}

#[diagnostic::on_unimplemented(
    message = "a `start` step gives the instance's first state, and `{Self}` is not that",
    label = "not the state",
    note = "return `Result<Self, HandlerError>`, `anyhow::Result<Self>` or `Self`"
)]
#[doc(hidden)]
pub trait StartOutput<P> {
    fn into_state(self) -> Result<P, HandlerError>;
}

#[diagnostic::do_not_recommend]
impl<P> StartOutput<P> for P {
    fn into_state(self) -> Result<P, HandlerError> {
        Ok(self)
    }
}

#[diagnostic::do_not_recommend]
impl<P, E: Into<HandlerError>> StartOutput<P> for Result<P, E> {
    fn into_state(self) -> Result<P, HandlerError> {
        self.map_err(Into::into)
    }
}
