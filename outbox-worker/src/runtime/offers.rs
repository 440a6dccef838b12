//! With a broker: relays keep the head of each queue on offer, and workers wait for offers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::Shared;
use super::trouble::Trouble;
use crate::transport::{Transport, TransportError};

const SOONEST_POLL: Duration = Duration::from_millis(2);
const LATEST_POLL: Duration = Duration::from_secs(1);
/// An offer that nobody claimed is made again after this, or a third of a shorter lease.
const LATEST_REPEAT: Duration = Duration::from_secs(5);

/// The transport, and whether it can be relied on. While not, workers claim straight from SQL.
pub(super) struct Broker {
    pub transport: Box<dyn Transport>,
    pub offers_due: Notify,
    shun_for: Duration,
    health: Mutex<Health>,
}

struct Health {
    watching: bool,
    shunned_until: Instant,
    trouble: Trouble,
}

impl Broker {
    pub fn new(transport: Box<dyn Transport>, lease: Duration) -> Self {
        let trouble =
            Trouble::new("using Redis (meanwhile jobs come straight from the database)", lease);
        // Taken to work until it fails, so that a start does not bypass it.
        let health = Health { watching: true, shunned_until: Instant::now(), trouble };
        Self {
            transport,
            offers_due: Notify::new(),
            shun_for: (lease / 3).min(LATEST_REPEAT),
            health: Mutex::new(health),
        }
    }

    pub fn works(&self) -> bool {
        let health = self.health.lock();
        health.watching && health.shunned_until <= Instant::now()
    }

    /// Returns how long to pause.
    pub fn failed(&self, shared: &Shared, error: TransportError) -> Duration {
        let mut health = self.health.lock();
        health.shunned_until = Instant::now() + self.shun_for;
        shared.survey_due.notify_one();
        health.trouble.note(error)
    }

    fn answered(&self) {
        let mut health = self.health.lock();
        if health.shunned_until <= Instant::now() {
            health.trouble.recovered();
        }
    }
}

pub(super) async fn offer(shared: Arc<Shared>) {
    let Some(broker) = &shared.broker else { return };
    let mut trouble = shared.trouble("choosing jobs to offer");
    let latest = LATEST_POLL.min(shared.settings.lease / 6);
    let mut poll = SOONEST_POLL;
    // The relay before this one may have stopped between marking an offer and sending it.
    let mut again = Duration::ZERO;
    loop {
        let Some(offered) = trouble.check(shared.store.offer(again).await).await else { continue };
        again = (shared.settings.lease / 3).min(LATEST_REPEAT);
        if offered.runs.is_empty() {
            poll = (poll * 2).min(latest);
        } else {
            poll = SOONEST_POLL;
            match broker.transport.offer(&offered.runs).await {
                Ok(()) => broker.answered(),
                Err(error) => sleep(broker.failed(&shared, error)).await,
            }
        }
        let wait = match offered.next_due {
            // Runs are waiting, and each that is claimed makes room in the window.
            Some(Duration::ZERO) => poll,
            Some(due) => due.min(latest),
            None => latest,
        };
        timeout(wait, broker.offers_due.notified()).await.ok();
    }
}

pub(super) async fn watch(shared: Arc<Shared>) {
    let subscriptions = shared.board.subscriptions();
    let Some(broker) = shared.broker.as_ref().filter(|_| !subscriptions.is_empty()) else { return };
    let hear = |fresh: &[i64]| {
        broker.health.lock().watching = true;
        broker.answered();
        shared.board.expect(fresh.iter().map(|&id| (id, Duration::ZERO)));
    };
    loop {
        let Err(error) = broker.transport.watch(&subscriptions, &hear).await;
        broker.health.lock().watching = false;
        sleep(broker.failed(&shared, error)).await;
    }
}
