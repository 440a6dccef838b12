//! An event that comes from a source, checked and ready to be inserted.

use outbox_core::engine_api::EventId;

pub(crate) struct NewEvent {
    pub event_type: String,
    pub payload: String,
    pub version: i64,
    pub ordering_key: Option<String>,
    pub dedupe_key: Option<String>,
    pub tenant: Option<String>,
    pub correlation_id: Option<String>,
    pub causation_id: Option<String>,
    /// A JSON object of strings.
    pub headers: Option<String>,
    /// Where it was read, as JSON.
    pub origin: Option<String>,
    /// The id that an outbox gave it. If this is that outbox, it has the event already.
    pub outbox_id: Option<EventId>,
    /// Set for an event that is dead from the start, to the cause.
    pub error: Option<String>,
}

impl NewEvent {
    pub fn new(event_type: String, payload: String) -> Self {
        Self {
            event_type,
            payload,
            version: 1,
            ordering_key: None,
            dedupe_key: None,
            tenant: None,
            correlation_id: None,
            causation_id: None,
            headers: None,
            origin: None,
            outbox_id: None,
            error: None,
        }
    }
}
