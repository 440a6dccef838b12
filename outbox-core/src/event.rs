use crate::event_id::EventId;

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

    /// The text of the field marked `#[domain_event(key)]`, if there is one.
    fn ordering_key(&self) -> Option<String>;
}

/// Seals [`DomainEvent`], and holds the part of it that is not public.
#[doc(hidden)]
pub trait Derived {
    const ALLOW_UNHANDLED: bool;
}

/// An event as the worker read it from the database.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct StoredEvent {
    pub id: EventId,
    pub event_type: String,
    pub payload: String,
}
