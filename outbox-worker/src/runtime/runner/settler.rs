//! Writes the ledger to the database, in batches.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::board::Board;
use super::ledger::{RunKey, excuse};
use crate::runtime::Shared;
use crate::store::{PartState, Settlement, duration};

/// Lets the rest of a quick run finish, so that one write ends it.
const LINGER: Duration = Duration::from_millis(5);

pub(in crate::runtime) async fn settle(shared: Arc<Shared>) {
    let board = &shared.board;
    let mut trouble = shared.trouble("recording jobs");
    loop {
        board.settle_due.notified().await;
        if !board.state.lock().ledger.urgent {
            timeout(LINGER, board.settle_due.notified()).await.ok();
        }
        let (worker, (keys, mut settlements)) = {
            let mut state = board.state.lock();
            (state.lease.map(|(worker, _)| worker), state.ledger.take_news())
        };
        let Some(worker) = worker.filter(|_| !keys.is_empty()) else { continue };

        let mut was_away = false;
        while let Err(error) = shared.store.settle(worker, &settlements).await {
            // Handlers most likely failed for the same reason, which is not their fault.
            was_away = !shared.store.is_embedded();
            if was_away {
                settlements
                    .iter_mut()
                    .flat_map(|settlement| &mut settlement.parts)
                    .for_each(excuse);
            }
            sleep(trouble.note(error)).await;
        }
        trouble.recovered();
        if was_away {
            board.state.lock().ledger.excuse_failures();
        }
        board.announce_deaths(&keys, &settlements);
        if board.confirm(&keys, &settlements, shared.takes_offers()) {
            shared.jobs_due(&[]);
        }
    }
}

impl Board {
    /// Returns whether the settlements may have made jobs ready.
    fn confirm(&self, keys: &[RunKey], settlements: &[Settlement], takes_offers: bool) -> bool {
        let now = Instant::now();
        let state = &mut *self.state.lock();
        let mut made_ready = false;
        for (&key, settlement) in keys.iter().zip(settlements) {
            let Some(run) = state.ledger.get(key) else { continue };
            let lane = &mut state.lanes[run.lane];
            let ready = settlement.parts.iter().filter(|part| part.state == PartState::Ready);
            let unblocked = (settlement.keyed && settlement.last).then_some(0);
            if let Some(delay) = ready.map(|part| part.delay_ms.unwrap_or(0)).chain(unblocked).min()
            {
                made_ready = true;
                if !takes_offers {
                    lane.expect(now + duration(delay));
                }
            }
            if settlement.last {
                lane.refused_until = None;
                state.ledger.confirm(key);
            }
        }
        self.claim_due.notify_one();
        if state.ledger.is_empty() {
            self.emptied.notify_waiters();
        }
        made_ready
    }
}
