//! From an event to the headers of its message.

use std::time::{Duration, UNIX_EPOCH};

use outbox_engine::connect::{Message, SendError};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value};

use super::{
    Binding, CAUSATION_ID, CORRELATION_ID, KEY, OTHER_HEADERS, TENANT, TRACE_HEADERS, VERSION,
};

/// What the bindings for HTTP and NATS escape, beside all that is not ASCII.
const ESCAPED_IN_HEADER: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');
const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// The end of the year 9999, after which RFC 3339 has no time.
const LAST_TIME: Duration = Duration::from_secs(253_402_300_799);
const MAX_NAME_BYTES: usize = 128;

impl Binding {
    /// All headers of the message that this `service` sends for an event, but its content type.
    ///
    /// # Errors
    ///
    /// The event has no payload to send.
    pub fn headers(
        &self,
        message: &Message,
        service: &str,
    ) -> Result<Vec<(String, String)>, SendError> {
        let event = message.event();
        if event.payload().is_empty() {
            return Err(SendError::refused("the payload is empty or not UTF-8, so it is not JSON"));
        }
        // An event that is passed on stays the same event, so that a ring of routes comes to an end.
        let passed_on = message.origin().and_then(|origin| Some((origin.id(), origin.producer()?)));
        let own_source = format!("/{}", utf8_percent_encode(service, ESCAPED_IN_PATH));
        let (id, source) = passed_on.unwrap_or((event.id(), &own_source));
        let time = event.time().clamp(UNIX_EPOCH, UNIX_EPOCH + LAST_TIME);
        let time = humantime::format_rfc3339_millis(time).to_string();
        let version = event.version().to_string();

        let (mut headers, mut others) = (Vec::with_capacity(12), Map::new());
        for (name, value) in event.headers() {
            if self.carries_as_it_is(name, value) {
                headers.push((name.to_owned(), value.to_owned()));
            } else {
                others.insert(name.into(), value.into());
            }
        }
        let others = (!others.is_empty()).then(|| Value::Object(others).to_string());
        let attributes = [
            ("specversion", Some("1.0")),
            ("id", Some(id)),
            ("source", Some(source)),
            ("type", Some(event.event_type())),
            ("time", Some(&time)),
            (VERSION, Some(&version)),
            (KEY, event.key()),
            (TENANT, event.tenant()),
            (CORRELATION_ID, Some(event.correlation_id())),
            (CAUSATION_ID, event.causation_id()),
            (OTHER_HEADERS, others.as_deref()),
        ];
        let trace = TRACE_HEADERS.map(|name| (name, event.header(name)));
        for (name, value) in attributes.into_iter().chain(trace) {
            let Some(value) = value else { continue };
            let value = match self.is_percent_encoded {
                true => utf8_percent_encode(value, ESCAPED_IN_HEADER).to_string(),
                false => value.to_owned(),
            };
            headers.push(([self.prefix, name].concat(), value));
        }
        Ok(headers)
    }

    /// Whether a header is plain enough for every client, and is no instruction to the broker.
    fn carries_as_it_is(&self, name: &str, value: &str) -> bool {
        (1..=MAX_NAME_BYTES).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
            && !self.reserves(name)
            && !value.is_empty()
            && value.trim() == value
            && value.bytes().all(|byte| (b' '..=b'~').contains(&byte))
    }
}
