//! What a reaction learns of the job that has died.

use super::HandlerError;
use super::argument::{Argument, Invocation, Need};

/// An argument of an [`on_dead`](crate::on_dead) handler: what the other handler's job died of.
///
/// A batch takes `Vec<Death>`, which has one for each of its events, in their order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Death {
    error: String,
    attempts: u32,
}

#[doc(hidden)]
pub fn new_death(error: String, attempts: u32) -> Death {
    Death { error, attempts }
}

impl Death {
    /// The dead job's error, as `dead list` shows it. It is written for people, and cut at 4 KiB.
    pub fn error(&self) -> &str {
        &self.error
    }

    /// How many of its attempts failed. A crash is no attempt, so this can be 0.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }
}

#[diagnostic::on_unimplemented(
    message = "an `on_dead` handler cannot take `{Self}`",
    label = "not an argument of an `on_dead` handler",
    note = "after the event, it takes `Death`, `Context`, `State<T>` where `T: Clone + Send + Sync`, \
            or `&mut Transaction<'_, Postgres>` (or `Sqlite`)"
)]
#[doc(hidden)]
pub trait ReactionArgument<'a>: Sized {
    const NEED: Need;

    fn extract(invocation: &mut Invocation<'a>) -> Result<Self, HandlerError>;
}

#[diagnostic::do_not_recommend]
impl<'a, A: Argument<'a>> ReactionArgument<'a> for A {
    const NEED: Need = A::NEED;

    fn extract(invocation: &mut Invocation<'a>) -> Result<Self, HandlerError> {
        A::extract(invocation)
    }
}

#[diagnostic::do_not_recommend]
impl ReactionArgument<'_> for Death {
    const NEED: Need = Need::Death { is_batch: false };

    fn extract(invocation: &mut Invocation<'_>) -> Result<Self, HandlerError> {
        Ok(invocation.deaths.first().cloned().ok_or("the handler was called without a death")?)
    }
}

#[diagnostic::do_not_recommend]
impl ReactionArgument<'_> for Vec<Death> {
    const NEED: Need = Need::Death { is_batch: true };

    fn extract(invocation: &mut Invocation<'_>) -> Result<Self, HandlerError> {
        Ok(invocation.deaths.to_vec())
    }
}
