//! A handler's first argument: its event, or a batch of them.

use std::fmt::Display;

use serde::de::DeserializeOwned;

use super::argument::Invocation;
use super::raw_event::raw_event;
use super::{HandlerError, RawEvent, unit_struct};
use crate::event::{DomainEvent, EventType, StoredEvent};

/// One event type that can be read back.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an event that can be read",
    label = "not an event",
    note = "name a type with `#[derive(Deserialize, DomainEvent)]`"
)]
#[doc(hidden)]
pub trait Readable: Sized {
    const TYPE: EventType;

    fn read(event: &StoredEvent) -> Result<Self, HandlerError>;
}

#[diagnostic::do_not_recommend]
impl<E: DomainEvent + DeserializeOwned> Readable for E {
    const TYPE: EventType = EventType { name: E::NAME, version: E::VERSION };

    fn read(event: &StoredEvent) -> Result<Self, HandlerError> {
        if event.version < i64::from(E::VERSION)
            && let Some(upgraded) = E::upgrade(event)
        {
            return upgraded;
        }
        decode(E::NAME, &event.payload)
    }
}

/// Reads a payload. No retry can mend one that does not decode, so the error is unrecoverable.
pub(super) fn decode<T: DeserializeOwned>(
    event_type: &str,
    payload: &str,
) -> Result<T, HandlerError> {
    let decoded = serde_json::from_str(payload);
    decoded.or_else(|error| unit_struct::from_empty_object(payload).ok_or(error)).map_err(|error| {
        let cause = explain_decoding::<T>(payload, &error);
        HandlerError::unrecoverable(format!("the {event_type} payload does not decode: {cause}"))
    })
}

/// Says why a payload does not decode, and names the field. Tracking the path slows decoding, so
/// only a payload that failed pays for it.
#[doc(hidden)]
pub fn explain_decoding<T: DeserializeOwned>(payload: &str, error: &serde_json::Error) -> String {
    let mut json = serde_json::Deserializer::from_str(payload);
    match serde_path_to_error::deserialize::<_, T>(&mut json) {
        Err(located) if located.path().iter().len() > 0 => {
            format!("{}: {}", located.path(), without_value(located.inner()))
        }
        _ => without_value(error),
    }
}

/// serde quotes the value that it did not expect, and this text is logged.
fn without_value(error: &serde_json::Error) -> String {
    let text = error.to_string();
    let quotes = ["invalid type: ", "invalid value: ", "unknown variant "];
    match (text.find(['`', '"']), text.rfind(", expected ")) {
        (Some(start), Some(end))
            if start < end && quotes.iter().any(|kind| text.starts_with(kind)) =>
        {
            format!("{}{}", text[..start].trim_end(), &text[end..])
        }
        _ => text,
    }
}

/// An event type that is made from its previous version, `Older`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be made from its previous version, `{Older}`",
    label = "no upgrade from this type",
    note = "write `impl From<{Older}> for {Self}`, or `TryFrom` with an error that is `Display`"
)]
#[doc(hidden)]
pub trait UpgradeFrom<Older>: Sized {
    fn upgrade(older: Older) -> Result<Self, HandlerError>;
}

#[diagnostic::do_not_recommend]
impl<Older, E: DomainEvent + TryFrom<Older, Error: Display>> UpgradeFrom<Older> for E {
    fn upgrade(older: Older) -> Result<Self, HandlerError> {
        E::try_from(older).map_err(|cause| {
            let (name, version) = (E::NAME, E::VERSION);
            let message = format!("the {name} payload does not upgrade to version {version}");
            HandlerError::unrecoverable(format!("{message}: {cause:#}"))
        })
    }
}

/// A type that stored events decode into: an event, or an `EventSet`.
#[doc(hidden)]
pub trait Subscribable: Sized {
    const EVENT_TYPES: &'static [EventType];

    fn decode(event: &StoredEvent) -> Result<Self, HandlerError>;
}

#[diagnostic::do_not_recommend]
impl<E: DomainEvent + DeserializeOwned> Subscribable for E {
    const EVENT_TYPES: &'static [EventType] = &[E::TYPE];

    fn decode(event: &StoredEvent) -> Result<Self, HandlerError> {
        E::read(event)
    }
}

#[diagnostic::on_unimplemented(
    message = "a handler's first argument is its event, and `{Self}` is not one",
    label = "not an event",
    note = "take, by value, a type with `#[derive(Deserialize, DomainEvent)]` or an `EventSet`"
)]
#[doc(hidden)]
pub trait Input: Sized {
    const EVENT_TYPES: &'static [EventType];
    const IS_BATCH: bool;
    /// It takes whatever the attribute names, and has no `EVENT_TYPES` of its own.
    const IS_RAW: bool = false;

    fn decode(invocation: &Invocation<'_>) -> Result<Self, HandlerError>;
}

#[diagnostic::do_not_recommend]
impl<E: Subscribable> Input for E {
    const EVENT_TYPES: &'static [EventType] = E::EVENT_TYPES;
    const IS_BATCH: bool = false;

    fn decode(invocation: &Invocation<'_>) -> Result<Self, HandlerError> {
        E::decode(invocation.first_event()?)
    }
}

#[diagnostic::do_not_recommend]
impl<E: Subscribable> Input for Vec<E> {
    const EVENT_TYPES: &'static [EventType] = E::EVENT_TYPES;
    const IS_BATCH: bool = true;

    fn decode(invocation: &Invocation<'_>) -> Result<Self, HandlerError> {
        invocation.events.iter().map(|event| E::decode(event)).collect()
    }
}

#[diagnostic::do_not_recommend]
impl Input for RawEvent {
    const EVENT_TYPES: &'static [EventType] = &[];
    const IS_BATCH: bool = false;
    const IS_RAW: bool = true;

    fn decode(invocation: &Invocation<'_>) -> Result<Self, HandlerError> {
        invocation.first_event().cloned().map(raw_event)
    }
}

#[diagnostic::do_not_recommend]
impl Input for Vec<RawEvent> {
    const EVENT_TYPES: &'static [EventType] = &[];
    const IS_BATCH: bool = true;
    const IS_RAW: bool = true;

    fn decode(invocation: &Invocation<'_>) -> Result<Self, HandlerError> {
        Ok(invocation.events.iter().cloned().map(raw_event).collect())
    }
}
