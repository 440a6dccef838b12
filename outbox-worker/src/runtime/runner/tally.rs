//! What the board tells of its work.

use outbox_core::__private::{EventId, JobId};

use super::board::{Board, Slot, State};
use super::fate::Fate;
use super::ledger::RunKey;
use crate::runtime::meter::{Ending, announce_death};
use crate::store::{Activity, PartState, Settlement};

impl Board {
    pub(super) fn tally(&self, state: &mut State, slot: &Slot, jobs: usize, fate: &Fate) {
        let ending = match fate {
            Fate::Done => Ending::Done,
            Fate::Retry { .. } | Fate::Dead { .. } => Ending::Failed,
            Fate::Defer { .. } => Ending::Deferred,
            _ => return,
        };
        match ending {
            Ending::Done => state.activity.done += jobs as i64,
            Ending::Failed => state.activity.failed += jobs as i64,
            Ending::Deferred => {}
        }
        self.meters[slot.lane].note(ending, jobs, || slot.assigned.elapsed());
    }

    /// Until it is settled a death can still be excused, and the job would then die a second time.
    pub(super) fn announce_deaths(&self, keys: &[RunKey], settlements: &[Settlement]) {
        for (&key, settlement) in keys.iter().zip(settlements) {
            for part in settlement.parts.iter().filter(|part| part.state == PartState::Dead) {
                let find = |state: &State| {
                    let run = state.ledger.get(key)?;
                    let place =
                        run.claimed.events.iter().position(|row| part.events.contains(row))?;
                    Some((
                        run.lane,
                        EventId { row: run.claimed.events[place], nonce: *run.nonces.get(place)? },
                    ))
                };
                let Some((lane, event)) = find(&self.state.lock()) else { continue };
                let route = &self.routes[lane];
                let job_id = JobId { event, handler: route.job_name.clone() }.to_string();
                let error = part.error.as_deref().unwrap_or_default();
                announce_death(&route.handler_id, &event.to_string(), &job_id, error);
            }
        }
    }

    pub fn activity(&self) -> Activity {
        self.state.lock().activity
    }

    /// The event types that each subscription's handler has published since the last call.
    pub fn take_emissions(&self) -> Vec<(i64, std::borrow::Cow<'static, str>)> {
        let emissions = self.routes.iter().flat_map(|route| {
            route.emissions.take().into_iter().map(|event_type| (route.subscription, event_type))
        });
        emissions.collect()
    }

    /// Waits until the handlers' runtime has run a task. False if that runtime is gone.
    pub async fn answers(&self) -> bool {
        self.handlers.spawn(async {}).await.is_ok()
    }
}
