//! From the row that either database gives for an event to the payload of its jobs.

use std::sync::Arc;

use outbox_core::Priority;
use outbox_core::engine_api::{EventId, Lineage, StoredEvent};
use serde::Deserialize;

use super::error::Result;
use crate::convert::to_usize;
use crate::scheduler::payload::Payload;

#[derive(Deserialize)]
pub(super) struct EventRow {
    pub id: i64,
    pub nonce: i64,
    pub event_type: String,
    pub bytes: i64,
    /// `None` if it is over the size that was asked for.
    pub payload: Option<String>,
    /// Then `payload` is empty.
    #[serde(skip)]
    pub is_not_utf8: bool,
    /// [`Extras`] as a JSON array, unless they are all as by default.
    pub extras: Option<String>,
    /// `None` while it is pending.
    pub relayed_at: Option<i64>,
}

/// The last four come only with [`Detail::Raw`](super::roles::Detail::Raw).
#[derive(Deserialize)]
#[serde(default)]
struct Extras {
    version: i64,
    correlation_id: Option<String>,
    causation_id: Option<String>,
    headers: Option<String>,
    tenant: Option<String>,
    ordering_key: Option<String>,
    created_ms: Option<i64>,
    priority: Option<i64>,
    origin: Option<String>,
}

impl Default for Extras {
    fn default() -> Self {
        let (correlation_id, causation_id, headers, tenant) = Default::default();
        let (ordering_key, created_ms, priority, origin) = Default::default();
        Self {
            version: 1,
            correlation_id,
            causation_id,
            headers,
            tenant,
            ordering_key,
            created_ms,
            priority,
            origin,
        }
    }
}

impl EventRow {
    /// With the event's row, as the key of [`Payloads`](super::roles::Payloads).
    pub fn into_payload(self) -> Result<(i64, Payload)> {
        let (id, bytes) = (EventId { row: self.id, nonce: self.nonce }, to_usize(self.bytes));
        let relayed_at = self.relayed_at.unwrap_or(i64::MAX);
        let Some(payload) = self.payload else {
            return Ok((id.row, Payload::Large { id, bytes, relayed_at }));
        };
        let extras: Extras =
            self.extras.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default();
        let lineage = match extras.headers.as_deref().map(serde_json::from_str).transpose() {
            _ if self.is_not_utf8 => Err("the payload is not UTF-8, so it is not JSON".into()),
            Ok(headers) => Ok(Lineage {
                correlation_id: extras.correlation_id.filter(|id| !id.is_empty()),
                causation_id: extras.causation_id,
                headers: headers.unwrap_or_default(),
                tenant: None,
            }),
            Err(error) => Err(format!("the headers are not a JSON object of strings: {error}")),
        };
        let event = StoredEvent {
            id,
            event_type: self.event_type,
            version: extras.version,
            payload,
            lineage,
            ordering_key: extras.ordering_key,
            tenant: extras.tenant.filter(|tenant| !tenant.is_empty()),
            priority: Priority::from_column(extras.priority.unwrap_or(0)),
            created_ms: extras.created_ms.unwrap_or(0),
            origin: extras.origin,
        };
        Ok((id.row, Payload::Loaded { event: Arc::new(event), bytes, relayed_at }))
    }
}
