//! One claimed chunk, and what has become of its jobs since the database last heard.

use std::time::Duration;

use outbox_core::engine_api::EventId;

use super::payload::Payload;
use crate::convert::millis;
use crate::queue::chunk::WorkerId;
use crate::queue::claim::{ClaimedChunk, Policy};
use crate::queue::outcome::NextState;
use crate::queue::settle::{Requeue, Settlement};
use crate::queue::state::{CRASHES_TO_SUSPECT, JobState};

/// What the chunks of one grant share.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub handler: usize,
    /// The handler's transaction records each success, so only the chunk's end needs settling.
    pub transactional: bool,
    pub worker: WorkerId,
    pub generation: i64,
    pub policy: Policy,
}

pub(crate) struct HeldChunk {
    pub claimed: ClaimedChunk,
    pub origin: Origin,
    /// With `claimed.events`, these make the events' ids.
    nonces: Vec<i64>,
    pub(super) bytes_in_memory: usize,
    is_open: Vec<bool>,
    open_jobs: usize,
    /// The next three are what has happened since the last settlement.
    leaving: Vec<i64>,
    requeued: Vec<Requeue>,
    /// The places of jobs that go back as they came.
    returned: Vec<usize>,
    pub(super) has_news: bool,
    /// How many jobs have ended since then.
    pub(super) ended_jobs: usize,
    /// How many had ended for the settlement that is under way, if one is. The next waits for it.
    pub(super) settling_jobs: Option<usize>,
}

impl HeldChunk {
    /// `payloads` has one for each of its events that is still there.
    pub(super) fn new(
        claimed: ClaimedChunk,
        origin: Origin,
        payloads: &[Option<&Payload>],
    ) -> Self {
        Self {
            claimed,
            origin,
            nonces: payloads
                .iter()
                .map(|found| found.map_or(0, |found| found.id().nonce))
                .collect(),
            bytes_in_memory: payloads.iter().flatten().map(|found| found.bytes_in_memory()).sum(),
            is_open: vec![true; payloads.len()],
            open_jobs: payloads.len(),
            leaving: Vec::new(),
            requeued: Vec::new(),
            returned: Vec::new(),
            has_news: payloads.is_empty(),
            ended_jobs: 0,
            settling_jobs: None,
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.open_jobs == 0
    }

    pub fn event_id(&self, row: i64) -> Option<EventId> {
        let place = self.claimed.events.iter().position(|&event| event == row)?;
        Some(EventId { row, nonce: self.nonces[place] })
    }

    pub(super) fn is_suspect(&self) -> bool {
        self.claimed.crashes >= CRASHES_TO_SUSPECT
    }

    /// Whether other jobs wait for its end, so that it is settled without lingering.
    pub(super) fn is_awaited(&self) -> bool {
        self.claimed.keyed || self.origin.policy.limited || self.is_suspect()
    }

    /// Jobs as they were claimed, ready to be claimed again.
    fn unchanged(&self, events: Vec<i64>) -> Requeue {
        let ClaimedChunk { attempts, crashes, .. } = self.claimed;
        Requeue {
            events,
            state: JobState::claimable(crashes),
            attempts,
            crashes,
            delay_ms: None,
            error: None,
            needs: None,
            needs_version: None,
            refundable: false,
        }
    }

    fn requeue(&self, place: usize, next: &NextState) -> Option<Requeue> {
        let unchanged = || self.unchanged(vec![self.claimed.events[place]]);
        // A handler that returned did not end the process, so its job is no longer a suspect.
        let cleared = |state| Requeue { state, crashes: 0, ..unchanged() };
        let failed = |state, after, error: &String| Requeue {
            attempts: self.claimed.attempts + 1,
            delay_ms: Some(millis(after)),
            error: Some(error.clone()),
            refundable: next.is_refundable(),
            ..cleared(state)
        };
        Some(match next {
            NextState::Done
            | NextState::Void
            | NextState::Return
            | NextState::Split
            | NextState::Regroup(_) => return None,
            NextState::Retry { after, error } => failed(JobState::Ready, *after, error),
            NextState::Dead { error, .. } => failed(JobState::Dead, Duration::ZERO, error),
            NextState::Park(needs) => Requeue {
                needs: Some(needs.event_type.clone()),
                needs_version: Some(needs.version),
                ..cleared(JobState::Parked)
            },
            NextState::Defer { after } => {
                Requeue { delay_ms: Some(millis(*after)), ..cleared(JobState::Ready) }
            }
            NextState::Postpone { after, error } => Requeue {
                delay_ms: Some(millis(*after)),
                error: Some(error.clone()),
                ..unchanged()
            },
        })
    }

    /// Returns false if the job had ended already.
    pub(super) fn end_job(&mut self, place: usize, next: &NextState) -> bool {
        if !std::mem::take(&mut self.is_open[place]) {
            return false;
        }
        self.open_jobs -= 1;
        self.ended_jobs += 1;
        // Once one job of a key goes back, those after it go back behind it, unchanged.
        let is_behind =
            self.claimed.keyed && !(self.requeued.is_empty() && self.returned.is_empty());
        match self.requeue(place, next) {
            None if matches!(next, NextState::Done | NextState::Void) => {}
            Some(requeue) if !is_behind => self.requeued.push(requeue),
            _ => self.returned.push(place),
        }
        let is_recorded = self.origin.transactional && *next == NextState::Done;
        if !is_recorded {
            self.leaving.push(self.claimed.events[place]);
        }
        self.has_news |= !is_recorded || self.has_ended();
        true
    }

    pub(super) fn refund_attempts(&mut self) {
        self.requeued.iter_mut().for_each(Requeue::refund_attempt);
    }

    pub(super) fn take_settlement(&mut self) -> Settlement {
        self.has_news = false;
        self.settling_jobs = Some(std::mem::take(&mut self.ended_jobs));
        let mut requeued = std::mem::take(&mut self.requeued);
        let mut returned = std::mem::take(&mut self.returned);
        if !returned.is_empty() {
            returned.sort_unstable();
            let events = returned.iter().map(|&place| self.claimed.events[place]);
            requeued.push(self.unchanged(events.collect()));
        }
        let leaving = std::mem::take(&mut self.leaving);
        Settlement {
            chunk: self.claimed.id,
            generation: self.origin.generation,
            keyed: self.claimed.keyed,
            limited: self.origin.policy.limited,
            leaving: (leaving.len() < self.claimed.events.len()).then_some(leaving),
            last: self.open_jobs == 0,
            requeued,
        }
    }
}
