use crate::event_id::EventId;
use crate::lineage::Lineage;
use crate::{HandlerError, Priority};

/// A fact that a module announces to the others. Implemented by `#[derive(DomainEvent)]` only.
///
/// To be published a type also needs `Serialize`, and to be handled `Deserialize`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a domain event",
    note = "put `#[derive(DomainEvent)]` and `#[domain_event(\"some.name\")]` on it"
)]
pub trait DomainEvent: Derived {
    /// The name that the event is stored and subscribed to under.
    const NAME: &'static str;

    /// The version of its payload: 1, unless `#[domain_event]` gives another.
    const VERSION: u32;

    /// The text of the field marked `#[domain_event(key)]`, if there is one.
    fn ordering_key(&self) -> Option<String>;
}

/// Seals [`DomainEvent`], and holds the part of it that is not public.
#[doc(hidden)]
pub trait Derived: Sized {
    const ALLOW_UNHANDLED: bool;

    /// The text of the field marked `#[domain_event(tenant)]`. It is no method, so that it cannot
    /// clash with one that the type has.
    fn tenant_field(_event: &Self) -> Option<String> {
        None
    }

    /// Reads a payload of an older version, if that takes more than deserializing it.
    fn upgrade(_event: &StoredEvent) -> Option<Result<Self, HandlerError>> {
        None
    }
}

/// A kind of event that a handler takes, and the newest version of it that it can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct EventType {
    pub name: &'static str,
    pub version: u32,
}

/// An event as the worker read it from the database.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct StoredEvent {
    pub id: EventId,
    pub event_type: String,
    pub version: i64,
    pub payload: String,
    pub ordering_key: Option<String>,
    /// Never empty.
    pub tenant: Option<String>,
    pub priority: Priority,
    /// When it was published, in milliseconds since 1970.
    pub created_ms: i64,
    /// Where a source read it, as JSON. Only sinks look at it.
    pub origin: Option<String>,
    /// Another language may have stored headers that cannot be read.
    pub lineage: Result<Lineage, String>,
}
