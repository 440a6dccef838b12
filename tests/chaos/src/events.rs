//! The events of the workload.

use std::time::Duration;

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

/// For the two handlers with limits.
#[derive(Debug, Deserialize, DomainEvent)]
#[domain_event("chaos.metered")]
pub struct Metered(pub Task);

/// For the handler that limits its tenants, and the one that they all have to share.
#[derive(Debug, Deserialize, DomainEvent)]
#[domain_event("chaos.shared")]
pub struct Shared(pub Task);

impl Shared {
    /// The `tenant_concurrency` of the first, and the `concurrency` of the second.
    pub const CONCURRENCY: usize = 2;
    /// The time between two starts under the first one's `tenant_rate`.
    pub const RATE_STEP: Duration = Duration::from_millis(40);
}

/// For the handler of large payloads.
#[derive(Debug, Deserialize, DomainEvent)]
#[domain_event("chaos.padded")]
pub struct Padded(pub Task, pub String);

impl Padded {
    /// The text that this event carries: too long to be read with a claim, and up to 1 MiB.
    pub fn padding(id: i64) -> String {
        format!("{id:016}").repeat((17 << 10) + (id.unsigned_abs() % 47) as usize * 1024)
    }
}

/// For the handler that hangs until its timeout.
#[derive(Debug, Deserialize, DomainEvent)]
#[domain_event("chaos.hung")]
pub struct Hung(pub Task);

/// For the handler that always fails.
#[derive(Debug, Deserialize, DomainEvent)]
#[domain_event("chaos.doomed")]
pub struct Doomed(pub Task);

impl Doomed {
    /// The error that its job dies of.
    pub const ERROR: &str = "doomed, as the event asked";
}

/// For the handler that hangs while the gate is closed.
#[derive(Debug, Deserialize, DomainEvent)]
#[domain_event("chaos.gated")]
pub struct Gated(pub Task);

impl Gated {
    /// The gate is closed while a file of this name lies beside the journal.
    pub const GATE: &str = "gate";
}

/// For the handler whose calls wait for each other.
#[derive(Debug, Deserialize, DomainEvent)]
#[domain_event("chaos.gathered")]
pub struct Gathered(pub Task);

impl Gathered {
    /// How many must run at once before any succeeds: more than one slot of each worker allows.
    pub const QUORUM: usize = 10;
}
