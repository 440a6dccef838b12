//! How much of a subscription a claim may take: pausing, `concurrency` and `rate`.

use std::time::Duration;

use super::claim::{Allowance, Request};
use crate::convert::{duration, to_i64, to_usize};

/// Unused allowance of a `rate` that is kept, to make up for the time between claims.
const RATE_SLACK_NS: i64 = 20_000_000;
const NS_PER_MS: i64 = 1_000_000;
/// How long a worker waits before it asks again.
const WHILE_PAUSED: Duration = Duration::from_secs(1);
const WHILE_FULL: Duration = Duration::from_millis(50);

/// A subscription's limits, and how much of them is used across all workers.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Limits {
    pub paused: bool,
    pub concurrency: Option<i64>,
    /// Less the call that the request is [filling](super::claim::Filling).
    pub running_calls: i64,
    /// The time between two starts.
    pub rate_step_ns: Option<i64>,
    /// When the next job may start.
    pub rate_next_ns: i64,
}

impl Limits {
    /// Whether starts are counted, so that each call must be a chunk of its own.
    pub fn is_limited(&self) -> bool {
        self.concurrency.is_some() || self.rate_step_ns.is_some()
    }

    pub fn allow(&self, request: &Request, now_ms: i64) -> Allowance {
        let wanted = request.jobs;
        let mut allowance =
            Allowance { jobs: wanted, chunks: wanted, call: None, refused_for: None };
        if self.paused {
            return Allowance { chunks: 0, refused_for: Some(WHILE_PAUSED), ..allowance };
        }
        if let Some(concurrency) = self.concurrency {
            allowance.chunks = wanted.min(to_usize(concurrency - self.running_calls));
            allowance.refused_for = (allowance.chunks == 0).then_some(WHILE_FULL);
            if let Some(filling) = request.batch.filter(|_| allowance.chunks > 0) {
                let jobs = wanted.min(filling.room);
                allowance = Allowance { jobs, chunks: jobs, call: Some(filling.call), ..allowance };
            }
        }
        if let Some(step) = self.rate_step_ns {
            let early_by = self.next_start_ns(step, now_ms) - now_ms * NS_PER_MS;
            if early_by > 0 {
                allowance.jobs = 0;
                allowance.refused_for = Some(duration(early_by / NS_PER_MS + 1));
            } else {
                allowance.jobs = allowance.jobs.min(to_usize(-early_by / step + 1));
            }
        }
        allowance
    }

    /// The new `rate_next_ns` after a claim took this many jobs. `None` if it stays.
    pub fn rate_after(&self, jobs: usize, now_ms: i64) -> Option<i64> {
        let step = self.rate_step_ns.filter(|_| jobs > 0)?;
        Some(self.next_start_ns(step, now_ms).saturating_add(step.saturating_mul(to_i64(jobs))))
    }

    /// At most one step ahead, so that a rate which was raised takes effect at once.
    fn next_start_ns(&self, step: i64, now_ms: i64) -> i64 {
        let now = now_ms * NS_PER_MS;
        self.rate_next_ns.clamp(now - RATE_SLACK_NS, now.saturating_add(step))
    }
}
