//! An event of any type, with its payload left as text.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;

use super::{HandlerError, input};
use crate::Priority;
use crate::event::StoredEvent;
use crate::lineage::Lineage;

/// An event as it is stored, whatever its type and version. Clones share the payload.
///
/// A handler that takes it, or a `Vec` of it, may subscribe by pattern:
///
/// ```
/// use outbox_core::{RawEvent, on_domain_event};
///
/// #[on_domain_event("order.*", id = "orders.audit")]
/// async fn audit(event: RawEvent) {
///     println!("{} {} has {} bytes", event.event_type(), event.id(), event.payload().len());
/// }
/// ```
#[derive(Clone)]
pub struct RawEvent {
    stored: Arc<StoredEvent>,
    /// The id as text, written when it is first asked for.
    id: OnceLock<String>,
}

/// Wraps a stored event. A lineage that cannot be read counts as empty.
#[doc(hidden)]
pub fn raw_event(stored: Arc<StoredEvent>) -> RawEvent {
    RawEvent { stored, id: OnceLock::new() }
}

impl RawEvent {
    /// The event's UUID, as [`Context::event_id`](crate::Context::event_id) gives it.
    pub fn id(&self) -> &str {
        self.id.get_or_init(|| self.stored.id.to_string())
    }

    /// The name that it was published under, such as `order.placed`.
    pub fn event_type(&self) -> &str {
        &self.stored.event_type
    }

    /// The payload, byte for byte as it was stored. Plain SQL can store text that is not JSON.
    pub fn payload(&self) -> &str {
        &self.stored.payload
    }

    /// Reads the payload as a `T`.
    ///
    /// # Errors
    ///
    /// If it does not decode. The error is unrecoverable, names the field, and leaves out its value.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, HandlerError> {
        input::decode(self.event_type(), self.payload())
    }

    /// The ordering key, if it has one.
    pub fn key(&self) -> Option<&str> {
        self.stored.ordering_key.as_deref()
    }

    /// The tenant, if it has one.
    pub fn tenant(&self) -> Option<&str> {
        self.stored.tenant.as_deref()
    }

    /// The priority that it was published with.
    pub fn priority(&self) -> Priority {
        self.stored.priority
    }

    /// The version that the payload was written in. A raw event is never upgraded.
    pub fn version(&self) -> u32 {
        u32::try_from(self.stored.version.max(0)).unwrap_or(u32::MAX)
    }

    /// One of its headers. Names are case-sensitive.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.lineage()?.headers.get(name).map(String::as_str)
    }

    /// Its headers, by name.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        let headers = self.lineage().into_iter().flat_map(|lineage| &lineage.headers);
        headers.map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// What all the events of one chain share: the id that its first event was published with, or
    /// else that event's own id.
    pub fn correlation_id(&self) -> &str {
        let given = self.lineage().and_then(|lineage| lineage.correlation_id.as_deref());
        given.unwrap_or_else(|| self.id())
    }

    /// The id of the event whose handler published this one.
    pub fn causation_id(&self) -> Option<&str> {
        self.lineage()?.causation_id.as_deref()
    }

    /// When it was published, by the database's clock and to the millisecond.
    pub fn time(&self) -> SystemTime {
        let (epoch, millis) = (SystemTime::UNIX_EPOCH, self.stored.created_ms);
        let distance = Duration::from_millis(millis.unsigned_abs());
        let time =
            if millis < 0 { epoch.checked_sub(distance) } else { epoch.checked_add(distance) };
        time.unwrap_or(epoch)
    }

    fn lineage(&self) -> Option<&Lineage> {
        self.stored.lineage.as_ref().ok()
    }
}

/// Leaves out the payload, which does not belong in a log.
impl fmt::Debug for RawEvent {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("RawEvent")
            .field("id", &self.id())
            .field("event_type", &self.event_type())
            .field("version", &self.version())
            .finish_non_exhaustive()
    }
}
