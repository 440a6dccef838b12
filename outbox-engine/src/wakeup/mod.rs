//! How a worker learns that there is work: by notification, by polling, and by offers through Redis.
//!
//! Each of them only says where to look. Any may be lost, repeated or late, and the claim in SQL
//! decides who gets a job.

mod listening;
mod offers;
pub(crate) mod pacing;
#[cfg(all(feature = "redis", feature = "postgres"))]
mod streams;
pub(crate) mod transport;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use crate::observe::health::HealthState;
use crate::scheduler::lease::LeaseTiming;
use crate::store::Store;
use offers::OfferChannel;
use transport::Transport;

/// How a worker's trouble with Redis begins.
pub(crate) const REDIS_IS_AWAY: &str =
    "Redis cannot be used, so jobs come straight from the database";

/// Tells the scheduler that each of these subscriptions has a job which is due after so long.
pub(crate) type OnJobsDue = Box<dyn Fn(&[(i64, Duration)]) + Send + Sync>;

pub(crate) struct Wakeups {
    /// Wakes the relay.
    pub events_due: Arc<Notify>,
    /// Makes the next poll happen now.
    poll_due: Notify,
    channel: Option<OfferChannel>,
    on_jobs_due: OnJobsDue,
    /// Those that this worker serves.
    subscriptions: Vec<i64>,
    store: Store,
    timing: LeaseTiming,
}

impl Wakeups {
    pub fn new(
        store: &Store,
        subscriptions: Vec<i64>,
        transport: Option<Box<dyn Transport>>,
        timing: LeaseTiming,
        events_due: Arc<Notify>,
        on_jobs_due: OnJobsDue,
        health: &Arc<HealthState>,
    ) -> Self {
        let channel = transport.zip(store.offers.clone());
        Self {
            events_due,
            poll_due: Notify::new(),
            channel: channel
                .map(|(transport, offers)| OfferChannel::new(transport, offers, timing, health)),
            on_jobs_due,
            subscriptions,
            store: store.clone(),
            timing,
        }
    }

    /// These subscriptions have new jobs.
    pub fn jobs_due(&self, subscriptions: &[i64]) {
        self.offers_due();
        self.claim_now(&self.claimed_directly(subscriptions));
    }

    /// Any subscription may have new jobs, even ones that are older than its low watermark.
    pub fn anything_due(&self) {
        self.poll_due.notify_one();
        self.offers_due();
    }

    /// There may be chunks to offer.
    pub fn offers_due(&self) {
        self.channel.iter().for_each(|channel| channel.offers_due.notify_one());
    }

    /// Whether jobs come through Redis now, or straight from the database.
    pub fn takes_offers(&self) -> bool {
        self.channel.as_ref().is_some_and(OfferChannel::works)
    }

    pub fn claim_now(&self, subscriptions: &[i64]) {
        (self.on_jobs_due)(
            &subscriptions.iter().map(|&id| (id, Duration::ZERO)).collect::<Vec<_>>(),
        );
    }
}
