//! The intervals that follow from a lease, and when a worker may take another for dead.
//!
//! Together they keep the promise that a dead worker's jobs run elsewhere within two leases.

use std::time::{Duration, Instant};

/// The shortest rest of a service that looks for work by itself.
pub(crate) const MIN_REST: Duration = Duration::from_millis(25);

#[derive(Clone, Copy)]
pub(crate) struct LeaseTiming(pub Duration);

impl LeaseTiming {
    pub fn renew_every(self) -> Duration {
        self.0 / 5
    }

    /// How often a worker looks for leases that have run out, among its other maintenance.
    pub fn maintain_every(self, missing_grace: Duration) -> Duration {
        (self.0 / 5).min(missing_grace / 4).clamp(MIN_REST, Duration::from_secs(2))
    }

    /// The longest rest between two searches for jobs whose worker has gone.
    pub fn max_orphan_rest(self) -> Duration {
        self.0 / 4
    }

    /// The rest between two polls for jobs that nobody told of, if `wanted` is what the last earned.
    pub fn poll_rest(self, wanted: Duration) -> Duration {
        wanted.clamp(Duration::from_secs(1).min(self.0 / 4), self.0 / 2)
    }

    /// An offer that nobody has claimed is made again after this long.
    pub fn offer_again_after(self) -> Duration {
        (self.0 / 3).min(Duration::from_secs(5))
    }
}

/// Whether this worker may evict others. After an outage every lease looks overdue, so it first gives
/// the others time to renew theirs.
#[derive(Default)]
pub(crate) struct EvictionGuard {
    has_started: bool,
    last_renewal: Option<Instant>,
    may_evict_from: Option<Instant>,
}

impl EvictionGuard {
    /// Not while its own renewal is late: whatever stalled this worker may have stalled the others.
    pub fn may_evict(&self, LeaseTiming(lease): LeaseTiming, now: Instant) -> bool {
        self.may_evict_from.is_some_and(|from| from <= now)
            && self.last_renewal.is_some_and(|last| now.duration_since(last) < lease / 2)
    }

    /// A renewal that was sent at `asked` has worked. Returns whether it was this process's first.
    pub fn renewed(
        &mut self,
        LeaseTiming(lease): LeaseTiming,
        asked: Instant,
        now: Instant,
    ) -> bool {
        let last = self.last_renewal.replace(asked);
        let is_first = !std::mem::replace(&mut self.has_started, true);
        if is_first {
            self.may_evict_from = Some(asked + lease / 4);
        } else if last.is_none_or(|last| now.duration_since(last) >= lease / 2) {
            self.may_evict_from = Some(now + lease / 2);
        }
        is_first
    }

    /// A renewal has failed, or has found the lease lost.
    pub fn interrupted(&mut self) {
        (self.last_renewal, self.may_evict_from) = (None, None);
    }
}
