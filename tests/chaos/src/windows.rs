//! The side load of debounced events, and of dedupe keys with a life of their own. It has its own tables
//! and journal, as not all of its events are meant to run. Each of its transactions first locks `editor`,
//! so ids rise in the order of commits.

use outbox_core::DomainEvent;
use serde::{Deserialize, Serialize};

/// The name of its journal, which lies beside the other.
pub const JOURNAL: &str = "windows-journal";

/// Debounced by its document, for an `ordered` handler.
#[derive(Debug, Serialize, Deserialize, DomainEvent)]
#[domain_event("window.edited")]
pub struct Edited {
    /// The ordering key, and the debounce key.
    #[domain_event(key)]
    pub document: i64,
    /// The id of its row in `edits`.
    pub id: i64,
}

/// Has a dedupe key with a life. It holds the id of its row in `alerts`.
#[derive(Debug, Serialize, Deserialize, DomainEvent)]
#[domain_event("window.alerted")]
pub struct Alerted(pub i64);
