//! One lease covers all of a worker's jobs, so holding a job costs no writes.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::time::sleep;

use super::{Phase, Shared};
use crate::store::{WorkerId, new_worker_id};

/// Whether this worker may judge others. After an outage every lease looks overdue, so it first
/// gives the others time to renew theirs.
#[derive(Default)]
pub(super) struct Standing(Mutex<Option<Instant>>);

impl Standing {
    pub fn may_evict(&self) -> bool {
        self.0.lock().is_some_and(|from| from <= Instant::now())
    }
}

pub(super) async fn keep(shared: Arc<Shared>) {
    let mut trouble = shared.trouble("registering the worker");
    let mut first = true;
    loop {
        shared.beat("the lease");
        let worker = new_worker_id();
        if trouble.check(shared.store.enrol(worker, &shared.enrolment).await).await.is_none() {
            continue;
        }
        renew_until_lost(&shared, worker, &mut first).await;
        tracing::warn!("this worker lost its lease, and its jobs went to others; it starts afresh");
        shared.board.lose_lease();
    }
}

/// `first` lasts until a renewal has worked, as a lease can be lost before that.
async fn renew_until_lost(shared: &Shared, worker: WorkerId, first: &mut bool) {
    let lease = shared.settings.lease;
    let mut trouble = shared.trouble("renewing the lease");
    let mut renewed: Option<Instant> = None;
    loop {
        shared.beat("the lease");
        let asked = Instant::now();
        match shared.store.renew(worker).await {
            Ok(false) => return,
            Ok(true) => {
                trouble.recovered();
                shared.board.hold_lease(worker, asked + lease);
                let unbroken =
                    renewed.replace(asked).is_some_and(|last| last.elapsed() < lease / 2);
                if std::mem::take(first) {
                    *shared.standing.0.lock() = Some(asked + lease / 4);
                    let (service, handlers) =
                        (&shared.settings.service, shared.board.subscriptions().len());
                    let (relay, redis) = (shared.settings.relay, shared.broker.is_some());
                    shared.vitals.enter(Phase::Running);
                    tracing::info!(service, handlers, relay, redis, "worker started");
                } else if !unbroken {
                    *shared.standing.0.lock() = Some(Instant::now() + lease / 2);
                }
                sleep(lease / 5).await;
            }
            Err(error) => {
                renewed = None;
                *shared.standing.0.lock() = None;
                if !shared.store.is_embedded() && error.is_silence() {
                    shared.board.interrupt_transactions(asked);
                }
                sleep(trouble.note(error)).await;
            }
        }
    }
}
