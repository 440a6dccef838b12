//! Frees the jobs that a live worker owns without knowing it.
//!
//! A claim may commit while its answer is lost, and a failover may undo a settlement. Looking for
//! such jobs can be slow, so it goes on beside the claims, and judges only those that have ended.

use std::sync::atomic::{AtomicI64, Ordering};

use tokio::sync::Notify;
use tokio::time::timeout;

use crate::runtime::Shared;

#[derive(Default)]
pub(super) struct Reconciler {
    ended_generation: AtomicI64,
    due: Notify,
}

impl Reconciler {
    /// Whatever the claim got is in the ledger by now.
    pub fn claim_ended(&self, generation: i64, failed: bool) {
        self.ended_generation.store(generation, Ordering::Release);
        if failed {
            self.due.notify_one();
        }
    }

    pub async fn run(&self, shared: &Shared) {
        let mut trouble = shared.minor_trouble("looking for lost claims");
        loop {
            timeout(shared.settings.lease / 2, self.due.notified()).await.ok();
            let Some(worker) = shared.board.worker() else { continue };
            // Read first, so that the ledger is at least as new.
            let through = self.ended_generation.load(Ordering::Acquire);
            let held = shared.board.state.lock().ledger.row_ids();
            match trouble.check(shared.store.release_unheld(worker, through, &held).await).await {
                None => self.due.notify_one(),
                Some(0) => {}
                Some(_) => {
                    shared.survey_due.notify_one();
                    shared.jobs_due(&[]);
                }
            }
        }
    }
}
