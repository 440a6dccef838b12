//! What a handler takes and returns, and how the worker finds and calls it.

pub(crate) mod argument;
mod context;
pub(crate) mod error;
pub(crate) mod input;
pub(crate) mod output;
pub(crate) mod registry;

pub use argument::State;
pub use context::Context;
pub use error::{HandlerError, HandlerResult};
