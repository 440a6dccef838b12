//! The events that the two services agree on. Neither has a line of code about the broker.

use outbox_core::DomainEvent;
use serde::{Deserialize, Serialize};

/// From the orders service.
#[derive(Serialize, Deserialize, DomainEvent)]
#[domain_event("order.placed")]
pub struct OrderPlaced {
    /// The order's number.
    pub order: i64,
    /// Each customer's events stay in order.
    #[domain_event(key)]
    pub customer: String,
    /// What it costs.
    pub cents: i64,
}

/// From the billing service.
#[derive(Serialize, Deserialize, DomainEvent)]
#[domain_event("invoice.issued")]
pub struct InvoiceIssued {
    /// The order that it is for.
    pub order: i64,
    /// What the customer owes with it.
    pub balance: i64,
}
