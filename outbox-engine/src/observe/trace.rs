//! Makes a job's span a part of the trace that published its event, named by OpenTelemetry's
//! conventions for messaging.

use std::sync::Arc;

use opentelemetry::Context;
use opentelemetry::trace::{Status, TraceContextExt};
use outbox_core::engine_api::{StoredEvent, published_in};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::queue::outcome::NextState;
use crate::queue::subscription::HandlerSpec;

/// The span must not have been entered yet.
pub(super) fn continue_in(span: &Span, handler: &HandlerSpec, events: &[Arc<StoredEvent>]) {
    let Some(first) = events.first() else { return };
    // A batch has many origins, so it links to them instead.
    let is_batch = handler.batch.is_some();
    let parent = if is_batch { Context::new() } else { published_in(first) };
    if span.set_parent(parent).is_err() {
        // The subscriber has no OpenTelemetry layer, or does not want this span.
        return;
    }
    let destination = &first.event_type;
    if events.iter().all(|event| event.event_type == *destination) {
        span.record("otel.name", format!("process {destination}"));
        span.set_attribute("messaging.destination.name", destination.clone());
    } else {
        span.record("otel.name", "process");
    }
    span.record("otel.kind", "consumer");
    span.set_attribute("messaging.system", "domain_outbox");
    span.set_attribute("messaging.operation.name", "process");
    span.set_attribute("messaging.operation.type", "process");
    span.set_attribute("messaging.destination.subscription.name", handler.id.clone());
    if is_batch {
        span.set_attribute("messaging.batch.message_count", events.len() as i64);
        for event in events {
            span.add_link(published_in(event).span().span_context().clone());
        }
    } else {
        let id = first.id.to_string();
        let chain = first.lineage.as_ref().ok().and_then(|lineage| lineage.correlation_id.clone());
        span.set_attribute(
            "messaging.message.conversation_id",
            chain.unwrap_or_else(|| id.clone()),
        );
        span.set_attribute("messaging.message.id", id);
    }
}

pub(super) fn note_next_state(span: &Span, next: &NextState) {
    let (kind, error) = match next {
        NextState::Retry { error, .. } => ("failed", error.clone()),
        NextState::Dead { error, .. } => ("dead", error.clone()),
        NextState::Split => ("failed", "the batch failed, and is tried in halves".into()),
        _ => return,
    };
    span.set_attribute("error.type", kind);
    span.set_status(Status::error(error));
}
