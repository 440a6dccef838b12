//! The scheduler's side of a settlement: what to write, and what follows once it is written.

use std::time::Instant;

use outbox_core::engine_api::EventId;

use super::Scheduler;
use super::call::ChunkKey;
use crate::convert::duration;
use crate::queue::settle::Settlement;
use crate::queue::state::JobState;

/// A job that the database now has as dead.
pub(crate) struct Death {
    pub handler: usize,
    pub event: EventId,
    pub error: String,
}

#[derive(Default)]
pub(crate) struct Confirmed {
    pub deaths: Vec<Death>,
    /// The settlements may have made jobs ready.
    pub made_ready: bool,
}

impl Scheduler {
    pub fn take_settlements(&mut self) -> (Vec<ChunkKey>, Vec<Settlement>) {
        self.in_flight.take_settlements()
    }

    /// Gives their attempts back to the failures that have not been taken for settling yet.
    pub fn refund_attempts(&mut self) {
        self.in_flight.refund_attempts();
    }

    /// The database has these settlements. With `takes_offers`, Redis tells of requeued jobs.
    pub fn confirm(
        &mut self,
        keys: &[ChunkKey],
        settlements: &[Settlement],
        takes_offers: bool,
        now: Instant,
    ) -> Confirmed {
        let mut confirmed = Confirmed::default();
        for (&key, settlement) in keys.iter().zip(settlements) {
            let Some(chunk) = self.in_flight.get(key) else { continue };
            let handler = chunk.origin.handler;
            let requeued_as =
                |state| settlement.requeued.iter().filter(move |requeue| requeue.state == state);
            confirmed.deaths.extend(requeued_as(JobState::Dead).filter_map(|dead| {
                let event = chunk.event_id(*dead.events.first()?)?;
                Some(Death { handler, event, error: dead.error.clone().unwrap_or_default() })
            }));

            let queue = &mut self.queues[handler];
            let delays = requeued_as(JobState::Ready).map(|ready| ready.delay_ms.unwrap_or(0));
            let unblocked = (settlement.keyed && settlement.last).then_some(0);
            if let Some(delay) = delays.chain(unblocked).min() {
                confirmed.made_ready = true;
                if !takes_offers {
                    queue.expect(now + duration(delay));
                }
            }
            if settlement.last {
                queue.refused_until = None;
                self.in_flight.remove(key);
            }
        }
        self.effects.claim_due = true;
        self.effects.emptied |= self.in_flight.is_empty();
        confirmed
    }
}
