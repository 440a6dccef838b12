//! The events of the workload.

use outbox_core::DomainEvent;
use serde::{Deserialize, Serialize};

/// What an event asks of its handlers. The seed decides it, so handlers need no chance of their own.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Task {
    /// The id of its row in `facts`.
    pub id: i64,
    /// How long a slow handler takes over it.
    pub work_ms: u64,
    /// Whether a flaky handler fails its first attempt.
    pub stumbles: bool,
}

/// For the plain, the flaky and the batch handler.
#[derive(Debug, Serialize, Deserialize, DomainEvent)]
#[domain_event("chaos.noted")]
pub struct Noted(pub Task);

/// For the `ordered` handler.
#[derive(Debug, Serialize, Deserialize, DomainEvent)]
#[domain_event("chaos.moved")]
pub struct Moved {
    /// The ordering key.
    #[domain_event(key)]
    pub account: i64,
    /// What to do.
    pub task: Task,
}

/// For the same handler, which keeps one order across both types.
#[derive(Debug, Serialize, Deserialize, DomainEvent)]
#[domain_event("chaos.moved_back")]
pub struct MovedBack(#[domain_event(key)] pub i64, pub Task);

/// For the `tx` handler that publishes [`Booked`].
#[derive(Debug, Serialize, Deserialize, DomainEvent)]
#[domain_event("chaos.paid")]
pub struct Paid(pub Task);

/// The follow-up, for a second `tx` handler.
#[derive(Debug, Serialize, Deserialize, DomainEvent)]
#[domain_event("chaos.booked")]
pub struct Booked(pub Task);
