//! A request, with all that decides how much it gets.

use super::claim::{Allowance, Claim, Cutter, Request};
use super::limits::Limits;

#[derive(Clone, Copy)]
pub(crate) struct Demand<'c> {
    pub claim: &'c Claim,
    pub request: &'c Request,
    pub limits: Limits,
    pub now: i64,
}

impl<'c> Demand<'c> {
    pub fn allowance(&self) -> Allowance {
        self.limits.allow(self.request, self.now)
    }

    /// For a subscription with no turns, whose jobs count as one tenant's.
    pub fn allowance_without_turns(&self) -> Allowance {
        let mut allowed = self.allowance();
        if self.request.passes_over("") {
            allowed.jobs = 0;
        } else if self.request.is_for_spare_slots() {
            allowed.jobs = allowed.jobs.min(self.cutter(allowed).jobs_per_turn());
        }
        allowed
    }

    pub fn cutter(&self, allowed: Allowance) -> Cutter<'c> {
        Cutter::new(self.claim, self.request, self.limits.is_limited(), allowed)
    }
}
