//! Keeps a share of a handler's starts for the lower priorities, however much waits above them.

use crate::queue::chunk::{LOW, NORMAL};
use crate::queue::claim::{ClaimedChunk, Reserved};

/// A priority is owed one job for so many of those above it. That is more than the promised one start
/// in twenty, which leaves room for a claim's jobs to start in any order.
const JOBS_PER_RESERVED: usize = 15;

/// How many jobs have been claimed ahead of each lower priority, and not yet made up for.
#[derive(Default)]
pub(super) struct PriorityDebts {
    low: usize,
    normal: usize,
}

impl PriorityDebts {
    pub fn reserved(&self) -> Reserved {
        Reserved { low: self.low / JOBS_PER_RESERVED, normal: self.normal / JOBS_PER_RESERVED }
    }

    /// A debt is paid once its jobs have had the first place, even if there were none.
    pub fn note(&mut self, reserved: Reserved, claimed: &[ClaimedChunk]) {
        let above = |priority| -> usize {
            let chunks = claimed.iter().filter(|chunk| chunk.priority > priority);
            chunks.map(|chunk| chunk.events.len()).sum()
        };
        let (all, above_low, above_normal) = (above(i64::MIN), above(LOW), above(NORMAL));
        let pay = |debt: usize, jobs: usize| debt.saturating_sub(jobs * JOBS_PER_RESERVED);
        self.low = pay(self.low, reserved.low.min(all)) + above_low;
        self.normal = pay(self.normal, reserved.normal.min(above_low)) + above_normal;
    }
}
