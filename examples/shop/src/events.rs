//! The shop's events. Those of a checkout all have the order as their key, so they reach it in order.

#![expect(missing_docs, reason = "the fields say what they are")]

use outbox_core::DomainEvent;
use serde::{Deserialize, Serialize};

/// A customer wants something. It starts a checkout.
#[derive(Serialize, Deserialize, DomainEvent)]
#[domain_event("order.placed")]
pub struct OrderPlaced {
    #[domain_event(key)]
    pub order: i64,
    #[domain_event(tenant)]
    pub tenant: String,
    pub sku: String,
    pub quantity: u16,
    /// The provider's token for the customer's card.
    pub card: String,
}

/// The stock is held, and the provider should take the money.
#[derive(Serialize, Deserialize, DomainEvent)]
#[domain_event("charge.requested")]
pub struct ChargeRequested {
    #[domain_event(key)]
    pub order: i64,
    pub cents: i64,
    pub card: String,
}

/// The provider has the money. This is the body of its webhook.
#[derive(Serialize, Deserialize, DomainEvent)]
#[domain_event("payment.settled")]
pub struct PaymentSettled {
    #[domain_event(key)]
    pub order: i64,
    pub payment: String,
    pub cents: i64,
}

/// A payment bought nothing, and the provider should give it back.
#[derive(Serialize, Deserialize, DomainEvent)]
#[domain_event("refund.requested")]
pub struct RefundRequested {
    #[domain_event(key)]
    pub order: i64,
    #[domain_event(tenant)]
    pub tenant: String,
    pub payment: String,
    pub cents: i64,
}

/// A checkout has ended. Its tenant gets this as a webhook.
#[derive(Serialize, Deserialize, DomainEvent)]
#[domain_event("order.closed")]
pub struct OrderClosed {
    #[domain_event(key)]
    pub order: i64,
    #[domain_event(tenant)]
    pub tenant: String,
    /// `paid`, `expired`, `declined`, `cancelled` or `out_of_stock`.
    pub outcome: String,
}
