//! How much a claim may take of a subscription, and of each tenant: pausing, concurrency and rate.

use std::time::Duration;

use super::claim::{Allowance, Request};
use crate::convert::{duration, to_i64, to_usize};

/// Unused allowance of a `rate` that is kept, to make up for the time between claims.
const RATE_SLACK_NS: i64 = 20_000_000;
pub(super) const NS_PER_MS: i64 = 1_000_000;
/// How long a worker waits before it asks again.
const WHILE_PAUSED: Duration = Duration::from_secs(1);
const WHILE_FULL: Duration = Duration::from_millis(50);
/// How far a tenant's turn is put off. Resuming it, or the end of one of its calls, gives it one at once.
const TENANT_PAUSED_MS: i64 = 60_000;
const TENANT_FULL_MS: i64 = 1000;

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
    pub tenant_concurrency: Option<i64>,
    pub tenant_rate_step_ns: Option<i64>,
    pub has_paused_tenants: bool,
}

/// How much of its own limits a tenant has used, across all workers.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TenantUsage {
    pub paused: bool,
    /// Less the call that the request is filling.
    pub running_calls: i64,
    /// When its next job may start. `None` if none has started of late.
    pub rate_next_ns: Option<i64>,
}

/// What a tenant's limits leave of one turn.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TenantAllowance {
    pub jobs: usize,
    pub chunks: usize,
    /// Its next turn is no sooner than this.
    pub put_off_until: Option<i64>,
    /// When its next job may start, before this turn's are counted.
    pub rate_next_ns: Option<i64>,
}

impl Limits {
    /// Whether starts are counted, so that each call must be a chunk of its own.
    pub fn is_limited(&self) -> bool {
        self.concurrency.or(self.rate_step_ns).is_some() || self.limits_tenants()
    }

    fn limits_tenants(&self) -> bool {
        self.tenant_concurrency.or(self.tenant_rate_step_ns).is_some()
    }

    /// Whether a claim has to look at each tenant's [`TenantUsage`].
    pub fn has_tenant_rules(&self) -> bool {
        self.has_paused_tenants || self.limits_tenants()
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
        }
        let counts_calls = self.concurrency.or(self.tenant_concurrency).is_some();
        if let Some(filling) = request.batch.filter(|_| counts_calls && allowance.chunks > 0) {
            let jobs = wanted.min(filling.room);
            allowance = Allowance { jobs, chunks: jobs, call: Some(filling.call), ..allowance };
        }
        if let Some(step) = self.rate_step_ns {
            let early_by = next_start_ns(self.rate_next_ns, step, now_ms) - now_ms * NS_PER_MS;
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
        let next = next_start_ns(self.rate_next_ns, step, now_ms);
        Some(next.saturating_add(step.saturating_mul(to_i64(jobs))))
    }

    /// For a turn of `share` jobs. With `fills_call`, all of its chunks join one call.
    pub fn allow_tenant(
        &self,
        usage: TenantUsage,
        share: usize,
        fills_call: bool,
        now_ms: i64,
    ) -> TenantAllowance {
        let free =
            self.tenant_concurrency.map_or(share, |most| to_usize(most - usage.running_calls));
        let (chunks, put_off_by) = match free {
            _ if usage.paused => (0, Some(TENANT_PAUSED_MS)),
            0 => (0, Some(TENANT_FULL_MS)),
            _ if fills_call => (share, None),
            _ => (share.min(free), None),
        };
        let put_off_until = put_off_by.map(|wait| now_ms + wait);
        let Some(step) = self.tenant_step_ns() else {
            return TenantAllowance { jobs: share, chunks, put_off_until, rate_next_ns: None };
        };
        let now = now_ms * NS_PER_MS;
        let next = next_start_ns(usage.rate_next_ns.unwrap_or(now), step, now_ms);
        let jobs = if next > now { 0 } else { share.min(to_usize((now - next) / step + 1)) };
        TenantAllowance { jobs, chunks, put_off_until, rate_next_ns: Some(next) }
    }

    /// A fortieth longer than the rate asks for, so that even with the slack no second has a start too many.
    fn tenant_step_ns(&self) -> Option<i64> {
        self.tenant_rate_step_ns.map(|step| step + step / 40)
    }

    /// The tenant's new `rate_next_ns` after its turn took this many jobs.
    pub fn tenant_rate_after(&self, allowed: TenantAllowance, jobs: usize) -> Option<i64> {
        let spent = self.tenant_step_ns()?.saturating_mul(to_i64(jobs));
        Some(allowed.rate_next_ns?.saturating_add(spent))
    }
}

/// At most one step ahead, so that a rate which was raised takes effect at once.
fn next_start_ns(recorded: i64, step: i64, now_ms: i64) -> i64 {
    let now = now_ms * NS_PER_MS;
    recorded.clamp(now - RATE_SLACK_NS, now.saturating_add(step))
}
