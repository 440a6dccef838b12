//! The public way into the outbox.

use std::collections::BTreeMap;
use std::fmt;

use futures_util::future::BoxFuture;
use outbox_core::engine_api::{EventId, check_raw};
use serde_json::json;

use super::{BoxError, LagProbe, Origin};
use crate::queue::inbox::NewEvent;

const MAX_KEY_BYTES: usize = 512;
const MAX_HEADER_BYTES: usize = 8 << 10;
/// The type of the dead event that keeps a message which cannot be read.
const UNREADABLE: &str = "outbox:unreadable";

/// Brings messages from another system, such as a broker, into the outbox as events.
///
/// The worker calls [`receive`](Self::receive), commits what it gave, and only then calls
/// [`acknowledge`](Self::acknowledge). A message that comes again is dropped by its id for as long
/// as its event is kept, so a `tx` handler takes effect exactly once.
///
/// After an error the worker logs it, is not ready, backs off and calls `receive` again. At a stop it
/// drops the source in the middle of any call.
pub trait Source: Send + 'static {
    /// Waits for the next messages, and gives them in the order in which they are to be handled.
    fn receive(&mut self) -> impl Future<Output = Result<Vec<Received>, BoxError>> + Send;

    /// Tells the other system that all which `receive` has given so far is stored. It gets a minute.
    fn acknowledge(&mut self) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// What tells `status`, the metrics and the dashboard how many messages wait. It is called once.
    fn lag_probe(&self) -> Option<LagProbe> {
        None
    }
}

/// [`Source`] as a trait object.
pub(crate) trait DynSource: Send {
    fn receive(&mut self) -> BoxFuture<'_, Result<Vec<Received>, BoxError>>;
    fn acknowledge(&mut self) -> BoxFuture<'_, Result<(), BoxError>>;
    fn lag_probe(&self) -> Option<LagProbe>;
}

impl<S: Source> DynSource for S {
    fn receive(&mut self) -> BoxFuture<'_, Result<Vec<Received>, BoxError>> {
        Box::pin(Source::receive(self))
    }

    fn acknowledge(&mut self) -> BoxFuture<'_, Result<(), BoxError>> {
        Box::pin(Source::acknowledge(self))
    }

    fn lag_probe(&self) -> Option<LagProbe> {
        Source::lag_probe(self)
    }
}

/// A message from a [`Source`].
///
/// One that `publish_raw` would refuse, such as one that is not JSON, is kept as a dead event of the
/// type `outbox:unreadable`, with its bytes and the cause.
#[derive(Clone)]
#[must_use = "a message is stored only once its source returns it"]
pub struct Received {
    id: String,
    /// The error is why the source could not read it.
    event_type: Result<String, String>,
    body: Vec<u8>,
    key: Option<String>,
    tenant: Option<String>,
    version: u32,
    correlation_id: Option<String>,
    causation_id: Option<String>,
    headers: BTreeMap<String, String>,
    producer: Option<String>,
    place: Option<String>,
}

impl Received {
    /// `id` tells this message from all others of its source, and is the same when it comes again.
    /// With the source's name it has up to 511 bytes. `payload` is JSON.
    pub fn new(
        id: impl Into<String>,
        event_type: impl Into<String>,
        payload: impl Into<Vec<u8>>,
    ) -> Self {
        Self::of(id.into(), Ok(event_type.into()), payload.into())
    }

    /// A message that the source itself could make nothing of.
    pub fn unreadable(
        id: impl Into<String>,
        body: impl Into<Vec<u8>>,
        cause: impl fmt::Display,
    ) -> Self {
        Self::of(id.into(), Err(format!("{cause:#}")), body.into())
    }

    fn of(id: String, event_type: Result<String, String>, body: Vec<u8>) -> Self {
        let (key, tenant, correlation_id, causation_id, headers) = Default::default();
        let (producer, place) = Default::default();
        Self {
            id,
            event_type,
            body,
            key,
            tenant,
            version: 1,
            correlation_id,
            causation_id,
            headers,
            producer,
            place,
        }
    }

    /// The ordering key.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Whose event it is, in up to 512 bytes. An empty one is none.
    pub fn tenant(self, tenant: impl Into<String>) -> Self {
        Self { tenant: Some(tenant.into()).filter(|tenant| !tenant.is_empty()), ..self }
    }

    /// The payload's version: 1 by default.
    pub fn version(self, version: u32) -> Self {
        Self { version, ..self }
    }

    /// The chain of events that it belongs to.
    pub fn correlation_id(self, id: impl Into<String>) -> Self {
        Self { correlation_id: Some(id.into()), ..self }
    }

    /// The id of the event that caused it.
    pub fn causation_id(self, id: impl Into<String>) -> Self {
        Self { causation_id: Some(id.into()), ..self }
    }

    /// Sets a header.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// Who gave the message its id, such as a CloudEvent's `source`. Repeats are then told by that and
    /// the id, whichever source brings them. An event of this very outbox that comes back is one too.
    pub fn producer(self, producer: impl Into<String>) -> Self {
        Self { producer: Some(producer.into()), ..self }
    }

    /// Where it was read, such as a topic, in up to 512 bytes. Sinks see that in the event's
    /// [`Origin`], and so do not send it back there.
    pub fn place(self, place: impl Into<String>) -> Self {
        Self { place: Some(place.into()), ..self }
    }

    /// Its id, if an outbox gave it that. Those are the UUIDs of version 8.
    fn outbox_id(&self) -> Option<EventId> {
        let id: EventId = self.producer.as_ref().and_then(|_| self.id.parse().ok())?;
        (id.to_string() == self.id).then_some(id)
    }

    /// The row for this message: its event, or a dead one that keeps all that it held.
    pub(crate) fn into_event(self, source: &str) -> NewEvent {
        let outbox_id = self.outbox_id();
        let dedupe_key = match (self.id.as_str(), &self.producer) {
            ("", _) => Err("its id is empty".to_owned()),
            // It is unique by itself, and another service of that outbox may be the one to send it again.
            (id, _) if outbox_id.is_some() => Ok(format!("outbox {id}")),
            (id, Some(producer)) => storable("producer and id", &format!("{producer:?} {id}")),
            (id, None) => storable("id", &format!("{source}:{id}")),
        };
        let read = || Ok::<_, String>(NewEvent { outbox_id, ..self.read(dedupe_key.clone()?)? });
        read().unwrap_or_else(|cause| {
            let (field, body) = match str::from_utf8(&self.body) {
                Ok(text) => ("body", text.to_owned()),
                Err(_) => ("escaped_body", self.body.escape_ascii().to_string()),
            };
            let payload = json!({
                "source": source, "id": self.id, "type": self.event_type.as_ref().ok(), "key": self.key,
                "tenant": self.tenant, "version": self.version, "correlation_id": self.correlation_id,
                "causation_id": self.causation_id, "headers": self.headers, "cause": cause, field: body,
            });
            NewEvent {
                dedupe_key: dedupe_key.ok(),
                // `erase` finds it by its key or its tenant, as it would have found the event.
                ordering_key: self.key.as_deref().and_then(|key| storable("key", key).ok()),
                tenant: self.tenant.as_deref().and_then(|tenant| storable("tenant", tenant).ok()),
                error: Some(format!("a message from {source} cannot be read: {cause:.1000}").replace('\0', "\\0")),
                ..NewEvent::new(UNREADABLE.into(), payload.to_string())
            }
        })
    }

    fn read(&self, dedupe_key: String) -> Result<NewEvent, String> {
        let event_type = self.event_type.clone()?;
        let payload =
            str::from_utf8(&self.body).map_err(|error| format!("it is not UTF-8: {error}"))?;
        check_raw(&event_type, payload)?;
        // Another system must not be able to add jobs to a queue that `enqueue` writes for.
        if event_type.contains(':') {
            return Err("its type has a `:`, which marks the outbox's own types".into());
        }
        let headers = (!self.headers.is_empty()).then(|| json!(self.headers).to_string());
        if headers.as_ref().is_some_and(|headers| headers.len() > MAX_HEADER_BYTES) {
            return Err("its headers are over the limit of 8 KiB".into());
        }
        if self.version == 0 || i32::try_from(self.version).is_err() {
            return Err(format!("its version, {}, is out of range", self.version));
        }
        let optional = |what, text: &Option<String>| {
            text.as_deref().map(|text| storable(what, text)).transpose()
        };
        let origin = optional("place", &self.place)?.map(|place| Origin {
            place,
            producer: self.producer.clone(),
            id: self.id.clone(),
        });
        Ok(NewEvent {
            origin: origin.map(|origin| json!(origin).to_string()),
            dedupe_key: Some(dedupe_key),
            ordering_key: optional("key", &self.key)?,
            tenant: optional("tenant", &self.tenant)?,
            version: self.version.into(),
            correlation_id: optional("correlation id", &self.correlation_id)?,
            causation_id: optional("causation id", &self.causation_id)?,
            headers,
            ..NewEvent::new(event_type, payload.to_owned())
        })
    }
}

fn storable(what: &str, text: &str) -> Result<String, String> {
    if text.len() > MAX_KEY_BYTES || text.contains('\0') {
        return Err(format!("its {what} has over {MAX_KEY_BYTES} bytes, or a NUL character"));
    }
    Ok(text.to_owned())
}

/// Leaves out the body, which does not belong in a log.
impl fmt::Debug for Received {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Received");
        fields.field("id", &self.id).field("event_type", &self.event_type).finish_non_exhaustive()
    }
}
