//! The payloads of the last few claims. Handlers of one event work through a backlog side by side, and
//! would each read it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::payload::Payload;
use crate::queue::claim::ClaimedChunk;

/// A payload stays for one or two of these, which is less than a claimed job may wait for its slot.
pub(super) const PERIOD: Duration = Duration::from_millis(200);
pub(super) const MAX_BYTES_IN_PERIOD: usize = 4 << 20;
/// What an entry takes beside its text.
const ENTRY_BYTES: usize = 200;

pub(crate) struct RecentPayloads {
    newer: HashMap<i64, Payload>,
    older: HashMap<i64, Payload>,
    newer_since: Instant,
    newer_bytes: usize,
}

impl RecentPayloads {
    pub fn new(now: Instant) -> Self {
        Self { newer: HashMap::new(), older: HashMap::new(), newer_since: now, newer_bytes: 0 }
    }

    pub fn expire(&mut self, now: Instant) {
        let age = now.duration_since(self.newer_since);
        if age >= PERIOD * 2 {
            *self = Self::new(now);
        } else if age >= PERIOD {
            // Counted from when the period ended, so that none stays for longer than two.
            self.begin_period(self.newer_since + PERIOD);
        }
    }

    fn begin_period(&mut self, at: Instant) {
        self.older = std::mem::take(&mut self.newer);
        (self.newer_since, self.newer_bytes) = (at, 0);
    }

    pub fn keep(&mut self, payloads: &HashMap<i64, Payload>, now: Instant) {
        for (&row, payload) in payloads.iter().filter(|(_, payload)| payload.event().is_some()) {
            if self.newer_bytes >= MAX_BYTES_IN_PERIOD {
                self.begin_period(now);
            }
            self.newer_bytes += payload.bytes() + ENTRY_BYTES;
            self.newer.insert(row, payload.clone());
        }
    }

    /// Adds those that it has of a chunk's events. A retry reads its event again, which someone may have mended.
    pub fn share(&self, chunk: &ClaimedChunk, payloads: &mut HashMap<i64, Payload>) {
        if chunk.attempts > 0 || chunk.replay.is_some() {
            return;
        }
        for &row in &chunk.events {
            let kept = self.newer.get(&row).or_else(|| self.older.get(&row));
            // With another time, it is another event that has had this id.
            if let Some(payload) = kept.filter(|kept| chunk.relayed_at == Some(kept.relayed_at())) {
                payloads.entry(row).or_insert_with(|| payload.clone());
            }
        }
    }
}
