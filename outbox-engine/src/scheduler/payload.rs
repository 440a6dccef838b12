//! Payloads within a bound on memory: small ones are read with the claim, large ones at their start.

use std::sync::Arc;

use outbox_core::engine_api::{EventId, StoredEvent};

use crate::queue::claim::ClaimedChunk;

/// For the payloads of jobs that have not started.
const MAX_WAITING_BYTES: usize = 32 << 20;
const ALWAYS_SMALL_BYTES: usize = 1 << 10;
pub(crate) const MAX_SMALL_BYTES: usize = 256 << 10;

/// `relayed_at` is in milliseconds since 1970, or the largest number while the event is pending.
#[derive(Clone)]
pub(crate) enum Payload {
    Loaded { event: Arc<StoredEvent>, bytes: usize, relayed_at: i64 },
    Large { id: EventId, bytes: usize, relayed_at: i64 },
}

impl Payload {
    pub fn id(&self) -> EventId {
        match self {
            Self::Loaded { event, .. } => event.id,
            Self::Large { id, .. } => *id,
        }
    }

    pub fn bytes(&self) -> usize {
        let (Self::Loaded { bytes, .. } | Self::Large { bytes, .. }) = self;
        *bytes
    }

    /// Whether its event is one that the chunk was made for, and not a later one with the same id.
    pub fn belongs_to(&self, chunk: &ClaimedChunk) -> bool {
        chunk.relayed_at.is_none_or(|latest| self.relayed_at() <= latest)
    }

    pub fn relayed_at(&self) -> i64 {
        let (Self::Loaded { relayed_at, .. } | Self::Large { relayed_at, .. }) = self;
        *relayed_at
    }

    pub fn event(&self) -> Option<&Arc<StoredEvent>> {
        match self {
            Self::Loaded { event, .. } => Some(event),
            Self::Large { .. } => None,
        }
    }

    pub fn bytes_in_memory(&self) -> usize {
        self.event().map_or(0, |_| self.bytes())
    }
}

/// The largest payload to read now, for each of so many events.
pub(crate) fn max_bytes_to_load(events: usize, bytes_held: usize) -> usize {
    let share = MAX_WAITING_BYTES.saturating_sub(bytes_held) / events.max(1);
    share.clamp(ALWAYS_SMALL_BYTES, MAX_SMALL_BYTES)
}
