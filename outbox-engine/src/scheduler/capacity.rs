//! A limit on slots, and when a handler may go beyond it.

use std::time::{Duration, Instant};

/// When no slot has come free for this long, a handler with nothing running gets a spare one.
const STUCK_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Capacity {
    pub limit: usize,
    taken: usize,
    pub has_spares: bool,
    last_change: Instant,
}

impl Capacity {
    pub fn new(limit: usize, has_spares: bool, now: Instant) -> Self {
        Self { limit, taken: 0, has_spares, last_change: now }
    }

    pub fn free(&self) -> usize {
        self.limit.saturating_sub(self.taken)
    }

    pub fn is_full(&self) -> bool {
        self.free() == 0
    }

    pub fn allows_spare(&self, now: Instant) -> bool {
        !self.is_full() || self.has_spares && now.duration_since(self.last_change) >= STUCK_AFTER
    }

    /// Counts one more slot as taken, or one fewer.
    pub fn count(&mut self, is_taken: bool, now: Instant) {
        self.taken = if is_taken { self.taken + 1 } else { self.taken - 1 };
        self.last_change = now;
    }
}
