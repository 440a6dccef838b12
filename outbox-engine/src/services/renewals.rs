//! What the other services ask of the lease. Its connection is a witness to the database's health.

use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};

pub(super) struct Renewals {
    lease: Duration,
    /// Makes the next renewal happen now.
    pub wanted: Notify,
    /// Makes the worker give up its lease, and with it all of its jobs.
    pub surrender: Notify,
    last: watch::Sender<Last>,
}

#[derive(Clone, Copy, Default)]
struct Last {
    /// When the last renewal that worked was sent.
    success: Option<Instant>,
    failure: Option<Instant>,
}

impl Renewals {
    pub fn new(lease: Duration) -> Self {
        let (wanted, surrender, last) = Default::default();
        Self { lease, wanted, surrender, last }
    }

    pub fn note_success(&self, asked: Instant) {
        self.last.send_modify(|last| last.success = Some(asked));
    }

    pub fn note_failure(&self) {
        self.last.send_modify(|last| last.failure = Some(Instant::now()));
    }

    /// Has the lease renewed now. Returns whether that worked, as did all renewals since then and for
    /// a lease before: while it connects again after one fault, it would miss the next.
    pub async fn have_worked_since(&self, since: Instant) -> bool {
        let (mut last, now) = (self.last.subscribe(), Instant::now());
        self.wanted.notify_one();
        let has_failed = |last: &Last| last.failure.is_some_and(|at| at + self.lease >= since);
        let known = last.wait_for(|last| has_failed(last) || last.success >= Some(now)).await;
        known.is_ok_and(|last| !has_failed(&last))
    }
}
