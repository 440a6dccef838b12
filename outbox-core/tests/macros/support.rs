//! Finds and calls handlers the way a worker does.

use std::sync::Arc;

use outbox_core::engine_api::{
    AnyTransaction, EventId, Handler, Invocation, Lineage, States, StoredEvent, registered,
};
use outbox_core::{DomainEvent, HandlerResult, Priority};
use serde::{Deserialize, Serialize};

pub const EVENT_ID: EventId = EventId { row: 7, nonce: 42 };

#[derive(Debug, Serialize, Deserialize, DomainEvent)]
#[domain_event("order.placed")]
pub struct OrderPlaced {
    pub cents: i64,
}

pub fn handler(id: &str) -> &'static Handler {
    let found = registered().into_iter().find(|handler| handler.id() == id);
    found.unwrap_or_else(|| panic!("no handler has the id {id}"))
}

/// Calls a handler for its third attempt, with one event for each payload.
pub async fn call(
    id: &str,
    payloads: &[&str],
    states: &States,
    tx: Option<&mut sqlx::Transaction<'static, sqlx::Sqlite>>,
) -> HandlerResult {
    let stored = |payload: &&str| StoredEvent {
        id: EVENT_ID,
        event_type: OrderPlaced::NAME.into(),
        version: 1,
        payload: (*payload).into(),
        ordering_key: None,
        tenant: None,
        priority: Priority::Normal,
        created_ms: 0,
        origin: None,
        lineage: Ok(Lineage::default()),
    };
    let events: Vec<_> = payloads.iter().map(stored).map(Arc::new).collect();
    let transaction = tx.map(AnyTransaction::Sqlite);
    let invocation = Invocation {
        events: &events,
        deaths: &[],
        handler_id: id,
        job_name: id,
        attempt: 3,
        is_last_attempt: false,
        replay: None,
        states,
        transaction,
        step: None,
    };
    (handler(id).call)(invocation)?.await
}
