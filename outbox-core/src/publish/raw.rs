//! Publishing an event whose type and payload are only known as text.

use std::fmt;
use std::time::{Duration, SystemTime};

use super::options::{debounce_option, envelope_options, single_options};
use super::row::{Due, Envelope, MAX_KEY_BYTES, Row};
use super::{PublishError, PublishFuture, Published, insert, payload};
use crate::connection::AnyConnection;
use crate::{Context, OpenTransaction, Priority};

/// Starts the types of the outbox's own events, such as a schedule's ticks.
const RESERVED_PREFIX: &str = "outbox:";
/// How much of a refused type its error repeats.
const MAX_SHOWN_CHARS: usize = 64;

/// Writes an event that has no Rust type in your transaction, with one statement. The payload is
/// JSON text, and is stored byte for byte.
///
/// ```
/// # async fn example(pool: sqlx::PgPool, delivery_id: &str, body: &str) -> anyhow::Result<()> {
/// let mut tx = pool.begin().await?;
/// outbox_core::publish_raw(&mut tx, "payment.settled", body).dedupe_key(delivery_id).await?;
/// tx.commit().await?;
/// # Ok(()) }
/// ```
///
/// The payload is one JSON value, of up to 8 MiB and 100 levels. The type has 1 to 512 bytes, no
/// control character and no space at either end. It is not a pattern, and does not start with
/// `outbox:`. Anything else is [refused](PublishError::Refused) before any SQL is sent.
pub fn publish_raw<'c>(
    transaction: &'c mut dyn OpenTransaction,
    event_type: &str,
    payload: impl Into<String>,
) -> PublishRaw<'c> {
    let payload = payload.into();
    let (envelope, checked) = match check_type(event_type) {
        Ok(()) => (Envelope::named(event_type.to_owned().into()), payload::check(&payload)),
        Err(reason) => (Envelope::bare(printable(event_type).into()), Err(reason)),
    };
    PublishRaw {
        connection: transaction.connection(),
        envelope,
        row: checked.map(|()| Row::of_payload(payload)),
        returning_id: false,
    }
}

/// Says why [`publish_raw`] would refuse this type or payload.
#[doc(hidden)]
pub fn check_raw(event_type: &str, payload: &str) -> Result<(), String> {
    check_type(event_type).and_then(|()| payload::check(payload))
}

fn check_type(name: &str) -> Result<(), String> {
    let flaw = if name.is_empty() {
        "is empty".into()
    } else if name.len() > MAX_KEY_BYTES {
        format!("has {} bytes, over the limit of {MAX_KEY_BYTES}", name.len())
    } else if let Some(control) = name.chars().find(|character| character.is_control()) {
        format!("contains the control character {control:?}")
    } else if name.trim() != name {
        "has a space at one end".into()
    } else if name == "*" || name.ends_with(".*") {
        "is a pattern, which only a handler can have".into()
    } else if name.starts_with(RESERVED_PREFIX) {
        format!("starts with `{RESERVED_PREFIX}`, which is reserved")
    } else {
        return Ok(());
    };
    Err(format!("the event type {flaw}"))
}

/// A refused type may be anything that a stranger sent, and its error gets logged.
fn printable(name: &str) -> String {
    let shown: String = name.chars().take(MAX_SHOWN_CHARS).collect();
    let ellipsis = if shown.len() < name.len() { "…" } else { "" };
    format!("{}{ellipsis}", shown.escape_debug())
}

/// An event about to be published. Made by [`publish_raw`].
#[must_use = "nothing is published until this is awaited"]
pub struct PublishRaw<'c> {
    connection: AnyConnection<'c>,
    envelope: Envelope,
    row: Result<Row, String>,
    returning_id: bool,
}

impl PublishRaw<'_> {
    /// Sets the key that `ordered` handlers keep in order, and that [`erase`](crate::erase) finds.
    /// It has up to 512 bytes.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.row = self.row.and_then(|row| row.with_ordering_key(key.into()));
        self
    }

    /// Sets the version of the payload, from 1, which is the default.
    pub fn version(mut self, version: u32) -> Self {
        match i32::try_from(version) {
            Ok(version @ 1..) => self.envelope.version = version,
            _ => {
                let reason = format!("the version is {version}, and not from 1 to {}", i32::MAX);
                self.row = self.row.and(Err(reason));
            }
        }
        self
    }

    /// Says that it is fine if no handler subscribes. Otherwise such an event is parked as dead.
    pub fn allow_unhandled(mut self) -> Self {
        self.envelope.allow_unhandled = true;
        self
    }

    single_options!();
    debounce_option!();
    envelope_options!();
}

impl<'c> IntoFuture for PublishRaw<'c> {
    type Output = Result<Published, PublishError>;
    type IntoFuture = PublishFuture<'c, Published>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(insert::one(self.connection, self.envelope, self.row, self.returning_id))
    }
}

impl fmt::Debug for PublishRaw<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("PublishRaw").field(&self.envelope.event_type).finish()
    }
}
