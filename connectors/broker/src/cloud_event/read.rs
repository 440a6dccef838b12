//! From a broker's message to what the outbox stores: a binary or a structured CloudEvent, or plain JSON.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use outbox_engine::connect::Received;
use percent_encoding::percent_decode;
use serde_json::value::RawValue;

use super::{Binding, CAUSATION_ID, CORRELATION_ID, KEY, OTHER_HEADERS, PREFIXES, TENANT, VERSION};
use crate::Inbound;

/// The header that keeps a tenant which the route does not trust.
const CLAIMED_TENANT: &str = "claimed_tenant";
/// Attributes that say nothing more once the event is stored.
const SPENT: [&str; 3] = ["specversion", "time", "datacontenttype"];

type Texts = BTreeMap<String, String>;

/// A message as its broker gave it.
pub struct Delivery<'m> {
    /// The id of the sink that sends to where this was read, or would.
    pub place: String,
    /// What tells it from every other message there, if it has no id of its own.
    pub position: String,
    /// The broker's own key of it.
    pub key: Option<&'m [u8]>,
    /// Its headers, with its content type among them.
    pub headers: Vec<(&'m str, &'m [u8])>,
    /// Its body.
    pub body: &'m [u8],
}

/// A message's headers, sorted.
#[derive(Default)]
struct Envelope {
    attributes: Texts,
    /// Those that are neither the broker's nor the binding's.
    headers: Texts,
    content_type: String,
    /// The header `id`, as Debezium's outbox router sends it.
    id: Option<String>,
    /// The first attribute that is not text.
    flaw: Option<String>,
}

impl Binding {
    /// What cannot be read comes out as [unreadable](Received::unreadable), with all its headers.
    pub fn read(&self, inbound: &Inbound, delivery: Delivery<'_>) -> Received {
        let key = delivery.key.filter(|key| !key.is_empty()).map(text);
        let received = self.read_event(inbound, &delivery, key.clone()).unwrap_or_else(|cause| {
            let unreadable = Received::unreadable(&delivery.position, delivery.body, cause);
            let headers = delivery.headers.iter();
            let kept =
                headers.fold(unreadable, |kept, (name, value)| kept.header(*name, text(value)));
            with(kept, key, Received::key)
        });
        received.place(delivery.place)
    }

    fn read_event(
        &self,
        inbound: &Inbound,
        delivery: &Delivery<'_>,
        key: Option<String>,
    ) -> Result<Received, String> {
        let Envelope { attributes, headers, content_type, id, flaw } = self.open(&delivery.headers);
        flaw.map_or(Ok(()), Err)?;
        let (attributes, data) = if content_type.starts_with("application/cloudevents") {
            if !content_type.starts_with("application/cloudevents+json") {
                return Err(format!(
                    "it is {content_type}, and only one event in JSON can be read"
                ));
            }
            structured(delivery.body)?
        } else if attributes.contains_key("specversion") {
            (attributes, delivery.body.to_vec())
        } else if let Some(event) = unlabelled_structured(delivery.body) {
            event
        } else if let Some(event_type) = &inbound.plain_type {
            let id = id.unwrap_or_else(|| delivery.position.clone());
            let plain = with(Received::new(id, event_type, delivery.body), key, Received::key);
            return Ok(with_headers(plain, headers));
        } else if serde_json::from_slice::<&RawValue>(delivery.body).is_err() {
            return Err("it is no CloudEvent, and not JSON".into());
        } else {
            return Err("it is no CloudEvent; to read plain JSON, give its route a type".into());
        };
        cloud_event(inbound, attributes, data, key, headers)
    }

    fn open(&self, headers: &[(&str, &[u8])]) -> Envelope {
        let mut envelope = Envelope::default();
        for &(name, value) in headers {
            let lower = name.to_ascii_lowercase();
            if let Some(attribute) = PREFIXES.iter().find_map(|prefix| lower.strip_prefix(prefix)) {
                let decoded = match self.is_percent_encoded {
                    true => percent_decode(value).collect(),
                    false => value.to_vec(),
                };
                match String::from_utf8(decoded) {
                    Ok(value) => _ = envelope.attributes.insert(attribute.to_owned(), value),
                    Err(_) => _ = envelope.flaw.get_or_insert(format!("its {name} is not UTF-8")),
                }
            } else if lower == "content-type" {
                envelope.content_type = text(value).trim().to_ascii_lowercase();
            } else if lower == "id" {
                envelope.id = Some(text(value)).filter(|id| !id.is_empty());
            } else if !self.reserves(name) {
                envelope.headers.insert(name.to_owned(), text(value));
            }
        }
        envelope
    }
}

fn cloud_event(
    inbound: &Inbound,
    mut attributes: Texts,
    data: Vec<u8>,
    key: Option<String>,
    mut headers: Texts,
) -> Result<Received, String> {
    let mut take = |name: &str| attributes.remove(name).filter(|value| !value.is_empty());
    let mut require =
        |name| take(name).ok_or_else(|| format!("it is a CloudEvent without its {name}"));
    let spec_version = require("specversion")?;
    if !spec_version.starts_with("1.") {
        return Err(format!("it is of CloudEvents {spec_version:.20}, and only 1.0 can be read"));
    }
    let (id, source, event_type) = (require("id")?, require("source")?, require("type")?);
    // A CloudEvent need not have data.
    let data = if data.is_empty() { b"null".to_vec() } else { data };
    let mut event = Received::new(id, event_type, data).producer(source);
    event = with(event, take(KEY).or(key), Received::key);
    event = with(event, take(CORRELATION_ID), Received::correlation_id);
    event = with(event, take(CAUSATION_ID), Received::causation_id);
    if let Some(version) = take(VERSION) {
        let flaw = |_| format!("its {VERSION}, {version:.20}, is not a whole number");
        event = event.version(version.parse().map_err(flaw)?);
    }
    if let Some(others) = take(OTHER_HEADERS) {
        let flaw = |_| format!("its {OTHER_HEADERS} is not a JSON object of strings");
        headers.extend(serde_json::from_str::<Texts>(&others).map_err(flaw)?);
    }
    match take(TENANT) {
        Some(tenant) if inbound.trusts_tenant => event = event.tenant(tenant),
        Some(tenant) => _ = headers.insert(CLAIMED_TENANT.into(), tenant),
        None => {}
    }
    headers.extend(attributes.into_iter().filter(|(name, _)| !SPENT.contains(&name.as_str())));
    Ok(with_headers(event, headers))
}

/// The attributes and the data of a CloudEvent in JSON. The data stays as it was written.
fn structured(body: &[u8]) -> Result<(Texts, Vec<u8>), String> {
    let mut members: BTreeMap<String, &RawValue> =
        serde_json::from_slice(body).map_err(|error| {
            let (line, column) = (error.line(), error.column());
            format!("it is not the JSON object of a CloudEvent, at line {line} column {column}")
        })?;
    members.retain(|_, value| value.get() != "null");
    // Numbers and booleans are taken as they are spelt.
    let text = |value: &RawValue| {
        serde_json::from_str::<String>(value.get()).unwrap_or_else(|_| value.get().to_owned())
    };
    let data = match (members.remove("data"), members.remove("data_base64")) {
        (Some(_), Some(_)) => return Err("it has both data and data_base64".into()),
        (Some(data), None) => data.get().into(),
        (None, Some(encoded)) => (BASE64_STANDARD.decode(text(encoded)))
            .map_err(|error| format!("its data_base64 cannot be decoded: {error}"))?,
        (None, None) => Vec::new(),
    };
    Ok((members.into_iter().map(|(name, value)| (name, text(value))).collect(), data))
}

/// Many producers send a structured CloudEvent with no content type, and on NATS that was the only way.
fn unlabelled_structured(body: &[u8]) -> Option<(Texts, Vec<u8>)> {
    let may_be_one = str::from_utf8(body).is_ok_and(|text| text.contains("\"specversion\""));
    let event = may_be_one.then(|| structured(body).ok()).flatten();
    event.filter(|(attributes, _)| attributes.contains_key("specversion"))
}

/// Bytes that are not text, such as a binary key, are kept as `\xNN` escapes.
fn text(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => text.to_owned(),
        _ => bytes.escape_ascii().to_string(),
    }
}

fn with(event: Received, value: Option<String>, set: fn(Received, String) -> Received) -> Received {
    value.into_iter().fold(event, set)
}

fn with_headers(event: Received, headers: Texts) -> Received {
    headers.into_iter().fold(event, |event, (name, value)| event.header(name, value))
}
