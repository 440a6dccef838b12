//! A limit on slots, and when a handler may go beyond it.
//!
//! A call cannot be taken back, so a handler that hangs may come to hold every slot. The others then
//! get spare ones, up to the share that they would have had. So does a tenant, one at a time.

use std::time::Duration;

use super::handler_queue::HandlerQueue;

/// A slot is stuck once it has been taken for this long.
pub(super) const STUCK_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Capacity {
    pub limit: usize,
    taken: usize,
    pub has_spares: bool,
    spares_taken: usize,
    /// These are as of the last review: a busy handler's part of the limit, how many spare slots each
    /// may have, and whether nearly all slots are stuck.
    share: usize,
    spares: usize,
    is_stuck: bool,
}

impl Capacity {
    pub fn new(limit: usize, has_spares: bool) -> Self {
        Self {
            limit,
            taken: 0,
            has_spares,
            spares_taken: 0,
            share: limit,
            spares: 0,
            is_stuck: false,
        }
    }

    pub fn free(&self) -> usize {
        self.limit.saturating_sub(self.taken)
    }

    pub fn is_full(&self) -> bool {
        self.free() == 0
    }

    /// Takes, for each busy handler, how many of the slots within the limit it has stuck.
    pub fn review(&mut self, stuck: impl Iterator<Item = usize> + Clone) {
        self.share = (self.limit / stuck.clone().count().max(1)).max(1);
        let beyond_share: usize = stuck.clone().map(|slots| slots.saturating_sub(self.share)).sum();
        let stuck: usize = stuck.sum();
        let all_are_stuck = stuck >= self.limit;
        // Not all: where calls that hang keep timing out, some slots are always freshly taken.
        self.is_stuck = self.has_spares && stuck * 4 >= self.limit * 3;
        self.spares = if self.has_spares { beyond_share.max(all_are_stuck.into()) } else { 0 };
    }

    /// A handler gets more than one only if its calls are known to return, as it may hang too. Spares
    /// may double the limit, and the last quarter of them is kept for handlers with nothing running.
    pub fn allows_spare(&self, queue: &HandlerQueue) -> bool {
        let most =
            if queue.is_timed() && self.spares_taken * 4 < self.limit * 3 { self.share } else { 1 };
        !self.is_full() || queue.spare_calls < self.spares && queue.running_calls < most
    }

    /// How many more tenants can get a spare. The last eighth is kept for handlers with nothing running.
    pub fn tenant_spares(&self) -> usize {
        let most = if self.is_stuck { self.limit - self.limit / 8 } else { 0 };
        most.saturating_sub(self.spares_taken)
    }

    pub fn count_spare(&mut self, is_taken: bool) {
        self.spares_taken = if is_taken { self.spares_taken + 1 } else { self.spares_taken - 1 };
    }

    /// Counts one more slot as taken, or one fewer.
    pub fn count(&mut self, is_taken: bool) {
        self.taken = if is_taken { self.taken + 1 } else { self.taken - 1 };
        if self.taken == 0 {
            (self.spares, self.is_stuck) = (0, false);
        }
    }
}
