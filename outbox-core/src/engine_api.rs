//! What the other domain-outbox crates need from this one. It is not for applications: our crates
//! are pinned to each other exactly, so anything here may change in any release.

pub use crate::catalog::{Described, EventRecord, described};
pub use crate::connection::{AnyPool, AnyTransaction, DatabaseKind};
pub use crate::event::{EventType, StoredEvent};
pub use crate::event_id::{EventId, JobId};
pub use crate::handler::argument::{Invocation, Need, States};
pub use crate::handler::context::new_context;
pub use crate::handler::death::new_death;
pub use crate::handler::input::{Readable, explain_decoding};
pub use crate::handler::middleware::BoxedMiddleware;
pub use crate::handler::output::HandlerFuture;
pub use crate::handler::raw_event::raw_event;
pub use crate::handler::registry::{
    Batch, Handler, HandlerName, Rate, Reaction, Schedule, registered,
};
pub use crate::handler::running::{Emissions, invoke};
pub use crate::handler::tick::TICK;
pub use crate::lineage::Lineage;
#[cfg(feature = "sqlite")]
pub use crate::migrate::is_sqlite_busy;
pub use crate::process::call::{StateSlot, StepCall};
pub use crate::process::record::{ProcessRecord, SIGNAL_PREFIX, StepKind, StepRecord};
pub use crate::process::state::Versioned;
pub use crate::process::step::{TimerChanges, new_step, timer_changes};
pub use crate::publish::check_raw;
#[cfg(feature = "sqlite")]
pub use crate::remove::SQLITE_SHORTEN_CHUNKS;
#[cfg(feature = "opentelemetry")]
pub use crate::trace::published_in;

/// No pattern takes a type that starts so. Relays go by the view `outbox_reserved_types`, which has the same.
pub const RESERVED_PREFIXES: [&str; 2] = ["bullmq:", "outbox:"];
