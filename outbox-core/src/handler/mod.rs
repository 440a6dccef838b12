//! What a handler takes and returns, and how the worker finds and calls it.

pub(crate) mod argument;
pub(crate) mod context;
pub(crate) mod death;
pub(crate) mod error;
pub(crate) mod input;
pub(crate) mod middleware;
pub(crate) mod output;
pub(crate) mod raw_event;
pub(crate) mod registry;
pub(crate) mod running;
pub(crate) mod tick;
mod unit_struct;

pub use argument::State;
pub use context::Context;
pub use death::Death;
pub use error::{HandlerError, HandlerResult};
pub use middleware::{Job, Middleware};
pub use raw_event::RawEvent;
pub use tick::Tick;
