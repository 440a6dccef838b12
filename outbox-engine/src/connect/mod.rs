//! Connecting the outbox to other systems: a [`Sink`] sends events out, and a [`Source`] brings
//! them in.

mod lag;
mod origin;
mod sink;
mod source;

pub use lag::LagProbe;
pub use origin::Origin;
pub(crate) use sink::{DynSink, Verdict};
pub use sink::{Message, SendError, Sink, SinkOptions};
pub(crate) use source::DynSource;
pub use source::{Received, Source};

/// Any error, as a [`Source`] returns it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
