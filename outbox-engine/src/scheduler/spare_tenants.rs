//! Spare slots for the tenants with nothing running, while other tenants' calls hold the rest.
//!
//! A worker with no room does not claim, so it cannot know that such a tenant waits. It asks now and
//! then, for a few calls of each tenant that it does not name.

use std::time::{Duration, Instant};

use super::Scheduler;
use super::call::Job;
use crate::queue::claim::Request;

/// The rest between two such requests, and that after news of jobs.
const REST: Duration = Duration::from_millis(250);
const REST_AFTER_NEWS: Duration = Duration::from_millis(50);

/// What a tenant gets at a time. They run one after the other, and go back if the first hangs.
const JOBS_PER_TENANT: usize = 16;

/// When a handler next asks for spare slots.
#[derive(Default)]
pub(super) struct SpareClaims {
    last: Option<Instant>,
    has_news: bool,
}

impl SpareClaims {
    pub fn note_news(&mut self) {
        self.has_news = true;
    }

    /// A call in a spare slot has ended, and its tenant may have more.
    pub fn ask_now(&mut self) {
        self.last = None;
    }

    fn next(&self) -> Option<Instant> {
        self.last.map(|last| last + if self.has_news { REST_AFTER_NEWS } else { REST })
    }
}

impl Scheduler {
    /// How many spare slots the handler's tenants could get now.
    fn tenant_spares(&self, handler: usize) -> usize {
        let full = self.capacities_of(handler).filter(|capacity| capacity.is_full());
        full.map(|capacity| capacity.tenant_spares()).min().unwrap_or(0)
    }

    fn tenant_of(&self, job: Option<&Job>) -> Option<&str> {
        Some(&self.in_flight.get(job?.chunk)?.claimed.tenant)
    }

    fn running_tenants(&self, handler: usize) -> Vec<&str> {
        let slots = self.slots.values().filter(|slot| slot.handler == handler);
        slots.filter_map(|slot| self.tenant_of(slot.jobs.first())).collect()
    }

    /// The place of the handler's first chain that gets a spare slot for its tenant. A handler with
    /// nothing running gets one as a handler.
    pub(super) fn chain_of_idle_tenant(&self, handler: usize) -> Option<usize> {
        if self.queues[handler].running_calls == 0 || self.tenant_spares(handler) == 0 {
            return None;
        }
        let running = self.running_tenants(handler);
        self.queues[handler].chains.iter().position(|(chain, _)| {
            self.tenant_of(chain.next_job()).is_some_and(|tenant| !running.contains(&tenant))
        })
    }

    /// When the handler may next ask for spare slots, if it could use any.
    pub(super) fn next_spare_claim(&self, handler: usize, now: Instant) -> Option<Instant> {
        let queue = &self.queues[handler];
        let could_use = queue.running_calls > 0 && self.tenant_spares(handler) > 0;
        could_use.then(|| queue.spare_claims.next().unwrap_or(now))
    }

    /// For a handler that has jobs to claim, and no room for them.
    pub(super) fn spare_request(&mut self, handler: usize, now: Instant) -> Option<Request> {
        self.next_spare_claim(handler, now).filter(|&at| at <= now)?;
        let mut passed_over = self.running_tenants(handler);
        passed_over.sort_unstable();
        passed_over.dedup();
        let passed_over = Some(passed_over.into_iter().map(str::to_owned).collect());
        let spares = self.tenant_spares(handler);
        let queue = &mut self.queues[handler];
        queue.spare_claims = SpareClaims { last: Some(now), has_news: false };
        let each = if queue.limited { 1 } else { JOBS_PER_TENANT };
        let jobs = spares * each.max(queue.handler.batch_size());
        Some(Request { passed_over, ..queue.request_for(jobs, each) })
    }
}
