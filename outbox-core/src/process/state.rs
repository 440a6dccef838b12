//! An instance's state as JSON, and its versions.

use std::fmt::Display;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::HandlerError;
use crate::handler::input::explain_decoding;
use crate::publish::encode_state;

/// Seals [`Process`](super::Process), and holds the part of it that is not public.
#[doc(hidden)]
pub trait Versioned: Sized {
    /// Reads a state of this version or an older one.
    fn read(version: u32, json: &str) -> Result<Self, HandlerError>;

    /// It is no method, so that it cannot clash with one that the type has.
    fn write(state: &Self) -> Result<String, HandlerError>;
}

#[diagnostic::on_unimplemented(
    message = "the state of a process is stored as JSON, and `{Self}` cannot be",
    label = "cannot be stored",
    note = "put `#[derive(Serialize, Deserialize)]` on it"
)]
#[doc(hidden)]
pub trait Storable: Sized {
    fn decode(json: &str) -> Result<Self, HandlerError>;

    fn encode(&self) -> Result<String, HandlerError>;
}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned> Storable for T {
    fn decode(json: &str) -> Result<Self, HandlerError> {
        OlderState::decode(json)
    }

    fn encode(&self) -> Result<String, HandlerError> {
        encode_state(self).map_err(|cause| {
            HandlerError::unrecoverable(format!("the instance cannot be stored: {cause}"))
        })
    }
}

#[diagnostic::on_unimplemented(
    message = "an older state is read from JSON, and `{Self}` cannot be",
    label = "cannot be read",
    note = "put `#[derive(Deserialize)]` on it"
)]
#[doc(hidden)]
pub trait OlderState: Sized {
    fn decode(json: &str) -> Result<Self, HandlerError>;
}

#[diagnostic::do_not_recommend]
impl<T: DeserializeOwned> OlderState for T {
    fn decode(json: &str) -> Result<Self, HandlerError> {
        serde_json::from_str(json).map_err(|error| {
            let cause = explain_decoding::<T>(json, &error);
            HandlerError::unrecoverable(format!("the instance's state does not decode: {cause}"))
        })
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be made from its previous version, `{Older}`",
    label = "no upgrade from this type",
    note = "write `impl From<{Older}> for {Self}`, or `TryFrom` with an error that is `Display`"
)]
#[doc(hidden)]
pub trait UpgradeState<Older>: Sized {
    fn upgrade(older: Older) -> Result<Self, HandlerError>;
}

#[diagnostic::do_not_recommend]
impl<Older, T: TryFrom<Older, Error: Display>> UpgradeState<Older> for T {
    fn upgrade(older: Older) -> Result<Self, HandlerError> {
        T::try_from(older).map_err(|cause| {
            HandlerError::unrecoverable(format!("the instance's state does not upgrade: {cause:#}"))
        })
    }
}

#[doc(hidden)]
pub fn unknown_version(version: u32) -> HandlerError {
    HandlerError::unrecoverable(format!(
        "the instance's state has version {version}, for which `upgrade_from` names no type"
    ))
}
