//! W3C trace context, carried in an event's headers.

use std::collections::{BTreeMap, HashMap};

use opentelemetry::Context;
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry_sdk::propagation::TraceContextPropagator;

use crate::event::StoredEvent;
use crate::lineage::Lineage;

const STATE: &str = "tracestate";
/// What the standard asks to be passed on. A caller's longer one must not get the event refused.
const MAX_STATE_BYTES: usize = 512;

pub(crate) fn with_current_context(mut lineage: Lineage) -> Lineage {
    let mut current = HashMap::new();
    TraceContextPropagator::new().inject(&mut current);
    if !current.is_empty() {
        current.retain(|name, value| name != STATE || (1..=MAX_STATE_BYTES).contains(&value.len()));
        lineage.headers.remove(STATE);
        lineage.headers.extend(current);
    }
    lineage
}

struct Headers<'h>(&'h BTreeMap<String, String>);

impl Extractor for Headers<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(String::as_str).collect()
    }
}

/// The context in which an event was published. It is empty if there was none.
#[doc(hidden)]
pub fn published_in(event: &StoredEvent) -> Context {
    match &event.lineage {
        Ok(Lineage { headers, .. }) if !headers.is_empty() => {
            TraceContextPropagator::new().extract_with_context(&Context::new(), &Headers(headers))
        }
        _ => Context::new(),
    }
}
