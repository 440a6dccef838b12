//! A handler's first argument: its event, or a batch of them.

use serde::de::DeserializeOwned;

use super::HandlerError;
use super::argument::Invocation;
use crate::event::{DomainEvent, StoredEvent};

/// A type that stored events decode into.
#[doc(hidden)]
pub trait Subscribable: Sized {
    const EVENT_TYPES: &'static [&'static str];

    fn decode(event: &StoredEvent) -> Result<Self, HandlerError>;
}

#[diagnostic::do_not_recommend]
impl<E: DomainEvent + DeserializeOwned> Subscribable for E {
    const EVENT_TYPES: &'static [&'static str] = &[E::NAME];

    fn decode(event: &StoredEvent) -> Result<Self, HandlerError> {
        serde_json::from_str(&event.payload).map_err(|error| {
            // Tracking the path slows decoding, so only a payload that failed pays for it.
            let mut json = serde_json::Deserializer::from_str(&event.payload);
            let cause = match serde_path_to_error::deserialize::<_, E>(&mut json) {
                Err(located) => located.to_string(),
                Ok(_) => error.to_string(),
            };
            HandlerError::unrecoverable(format!("the {} payload does not decode: {cause}", E::NAME))
        })
    }
}

#[diagnostic::on_unimplemented(
    message = "a handler's first argument is its event, and `{Self}` is not one",
    label = "not an event",
    note = "take, by value, a type with `#[derive(Deserialize, DomainEvent)]`"
)]
#[doc(hidden)]
pub trait Input: Sized {
    const EVENT_TYPES: &'static [&'static str];
    const IS_BATCH: bool;

    fn decode(invocation: &Invocation<'_>) -> Result<Self, HandlerError>;
}

#[diagnostic::do_not_recommend]
impl<E: Subscribable> Input for E {
    const EVENT_TYPES: &'static [&'static str] = E::EVENT_TYPES;
    const IS_BATCH: bool = false;

    fn decode(invocation: &Invocation<'_>) -> Result<Self, HandlerError> {
        E::decode(invocation.first_event()?)
    }
}

#[diagnostic::do_not_recommend]
impl<E: Subscribable> Input for Vec<E> {
    const EVENT_TYPES: &'static [&'static str] = E::EVENT_TYPES;
    const IS_BATCH: bool = true;

    fn decode(invocation: &Invocation<'_>) -> Result<Self, HandlerError> {
        invocation.events.iter().map(|event| E::decode(event)).collect()
    }
}
