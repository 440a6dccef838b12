//! What this module tells the others.
//!
//! Handlers run late, at once and in any order, so by then the tables may say something else.
//! Each event therefore carries everything as it was when the change was made.

use outbox_core::DomainEvent;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{TotalChange, Transaction};

/// A transaction was recorded.
#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
#[domain_event("transaction.created", schema)]
pub struct TransactionCreated {
    /// The new transaction.
    pub after: Transaction,
    /// What it did to its category.
    pub total: TotalChange,
}

/// A transaction was edited.
#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
#[domain_event("transaction.updated", schema)]
pub struct TransactionUpdated {
    /// The transaction as it was.
    pub before: Transaction,
    /// The transaction as it became.
    pub after: Transaction,
    /// What that did to its category, or to both if it moved.
    pub totals: Vec<TotalChange>,
}

/// A transaction was removed.
#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
#[domain_event("transaction.deleted", schema)]
pub struct TransactionDeleted {
    /// The transaction as it was.
    pub before: Transaction,
    /// What that did to its category.
    pub total: TotalChange,
}
