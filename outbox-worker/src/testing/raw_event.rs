use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use outbox_core::engine_api::{EventId, Lineage, StoredEvent, raw_event};
use outbox_core::{Priority, RawEvent};

/// Makes a [`RawEvent`], for calling a pattern handler or a sink as the plain code that it is.
///
/// ```
/// use outbox_worker::testing::RawEventBuilder;
///
/// let event = RawEventBuilder::new("order.placed", r#"{"cents": 950}"#).key("7").build();
/// assert_eq!((event.event_type(), event.key()), ("order.placed", Some("7")));
/// ```
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until `build` is called"]
pub struct RawEventBuilder {
    event: StoredEvent,
    lineage: Lineage,
}

impl RawEventBuilder {
    /// A new event of version 1, published now. Its clones keep its id.
    pub fn new(event_type: impl Into<String>, payload: impl Into<String>) -> Self {
        let event = StoredEvent {
            id: EventId { row: 1, nonce: fastrand::i64(0..1 << 60) },
            event_type: event_type.into(),
            version: 1,
            payload: payload.into(),
            lineage: Ok(Lineage::default()),
            ordering_key: None,
            tenant: None,
            priority: Priority::Normal,
            created_ms: 0,
            origin: None,
        };
        Self { event, lineage: Lineage::default() }.time(SystemTime::now())
    }

    /// Sets [`RawEvent::key`].
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.event.ordering_key = Some(key.into());
        self
    }

    /// Sets [`RawEvent::tenant`]. An empty one is none.
    pub fn tenant(mut self, tenant: impl Into<String>) -> Self {
        self.event.tenant = Some(tenant.into()).filter(|tenant| !tenant.is_empty());
        self
    }

    /// Sets [`RawEvent::priority`].
    pub fn priority(mut self, priority: Priority) -> Self {
        self.event.priority = priority;
        self
    }

    /// Sets [`RawEvent::version`].
    pub fn version(mut self, version: u32) -> Self {
        self.event.version = version.into();
        self
    }

    /// Sets [`RawEvent::time`], to the millisecond.
    pub fn time(mut self, time: SystemTime) -> Self {
        let since_1970 = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        self.event.created_ms = i64::try_from(since_1970.as_millis()).unwrap_or(i64::MAX);
        self
    }

    /// Sets a [`RawEvent::header`].
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.lineage.headers.insert(name.into(), value.into());
        self
    }

    /// Makes the event.
    pub fn build(self) -> RawEvent {
        raw_event(Arc::new(StoredEvent { lineage: Ok(self.lineage), ..self.event }))
    }
}
