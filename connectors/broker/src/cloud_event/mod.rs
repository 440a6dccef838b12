//! Events as CloudEvents 1.0, in the headers and the body of a broker's message.

mod read;
mod write;

pub use read::Delivery;

/// Of every message that is sent. Each broker has its own place for it.
pub const CONTENT_TYPE: &str = "application/json";

/// What each broker's binding puts before an attribute's name. All are read on all, as bridges keep them.
const PREFIXES: [&str; 4] = ["ce_", "ce-", "cloudevents_", "cloudevents:"];

const KEY: &str = "partitionkey";
const TENANT: &str = "tenant";
const VERSION: &str = "dataversion";
const CORRELATION_ID: &str = "correlationid";
const CAUSATION_ID: &str = "causationid";
/// A JSON object of those headers of the event that cannot travel as the broker's own.
const OTHER_HEADERS: &str = "outboxheaders";
/// They go as attributes for CloudEvents' readers, and as plain headers for OpenTelemetry's.
const TRACE_HEADERS: [&str; 2] = ["traceparent", "tracestate"];

/// How one broker carries a CloudEvent in binary mode.
pub struct Binding {
    /// What it puts before an attribute's name.
    pub prefix: &'static str,
    /// Whether values are percent-encoded, as its headers take only printable ASCII.
    pub is_percent_encoded: bool,
    /// The headers that mean something to the broker, in lower case. A `*` stands for any ending.
    pub reserved: &'static [&'static str],
}

impl Binding {
    /// Whether a header's name is the broker's or the binding's, and so never an event's.
    fn reserves(&self, name: &str) -> bool {
        let name = name.to_ascii_lowercase();
        let matches = |reserved: &&str| match reserved.strip_suffix('*') {
            Some(start) => name.starts_with(start),
            None => name == *reserved,
        };
        ["content-type", "id"].iter().chain(self.reserved).any(matches)
            || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    }
}
