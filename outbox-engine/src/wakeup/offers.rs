//! With Redis: relays keep the head of each queue on offer, and workers claim only what is offered.
//!
//! A queue with tenants or priorities has no head to offer: turns decide, so it is claimed from SQL.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::REDIS_IS_AWAY;
use super::Wakeups;
use super::transport::{Transport, TransportError};
use crate::observe::backoff::Backoff;
use crate::observe::health::HealthState;
use crate::queue::claim::{Grant, Request};
use crate::scheduler::lease::LeaseTiming;
use crate::store::roles::Offers;

const MIN_POLL: Duration = Duration::from_millis(2);
const MAX_POLL: Duration = Duration::from_secs(1);

/// The transport, and whether it can be relied on. While it cannot, workers claim straight from SQL.
pub(super) struct OfferChannel {
    transport: Box<dyn Transport>,
    pub offers: Arc<dyn Offers>,
    pub offers_due: Notify,
    trust: Mutex<Trust>,
    /// The subscriptions that take turns.
    in_turn: Mutex<HashSet<i64>>,
    turns_begun: Notify,
    health: Arc<HealthState>,
}

struct Trust {
    is_watching: bool,
    /// After a failure it is avoided until then, by when the lost offers have been made again.
    avoided_until: Instant,
    backoff: Backoff,
}

impl OfferChannel {
    pub fn new(
        transport: Box<dyn Transport>,
        offers: Arc<dyn Offers>,
        timing: LeaseTiming,
        health: &Arc<HealthState>,
    ) -> Self {
        let backoff =
            Backoff::new("using Redis (meanwhile jobs come straight from the database)", timing.0);
        // Taken to work until it fails, so that a start does not bypass it.
        let trust = Trust { is_watching: true, avoided_until: Instant::now(), backoff };
        Self {
            transport,
            offers,
            offers_due: Notify::new(),
            trust: Mutex::new(trust),
            in_turn: Mutex::default(),
            turns_begun: Notify::new(),
            health: Arc::clone(health),
        }
    }

    pub fn works(&self) -> bool {
        let trust = self.trust.lock();
        trust.is_watching && trust.avoided_until <= Instant::now()
    }

    fn answered(&self) {
        let mut trust = self.trust.lock();
        if trust.avoided_until <= Instant::now() {
            if trust.backoff.is_failing() {
                self.health.outage_over(REDIS_IS_AWAY);
            }
            trust.backoff.recovered();
        }
    }
}

impl Wakeups {
    /// Returns how long to pause.
    fn transport_failed(&self, channel: &OfferChannel, error: TransportError) -> Duration {
        let mut trust = channel.trust.lock();
        trust.avoided_until = Instant::now() + self.timing.offer_again_after();
        self.poll_due.notify_one();
        channel.health.outage_met(REDIS_IS_AWAY, &error.to_string());
        trust.backoff.failed(error)
    }

    /// A relay's part. It returns only if there is no Redis.
    pub async fn make_offers(&self, mut backoff: Backoff) {
        let Some(channel) = &self.channel else { return };
        let max_poll = MAX_POLL.min(self.timing.0 / 6);
        let mut poll = MIN_POLL;
        // The relay before this one may have stopped between marking an offer and sending it.
        let mut again_after = Duration::ZERO;
        loop {
            let Some(mut offered) = backoff.check(channel.offers.offer(again_after).await).await
            else {
                continue;
            };
            if again_after.is_zero() {
                // Replacing what Redis holds would lose the offers that another relay has just made.
                offered.chunks.iter_mut().for_each(|offer| offer.afresh = false);
            }
            again_after = self.timing.offer_again_after();
            if offered.chunks.is_empty() {
                poll = (poll * 2).min(max_poll);
            } else {
                poll = MIN_POLL;
                match channel.transport.offer(&offered.chunks).await {
                    Ok(()) => channel.answered(),
                    Err(error) => sleep(self.transport_failed(channel, error)).await,
                }
            }
            let wait = match offered.next_due {
                // Chunks are waiting, and each that is claimed makes room in the window.
                Some(Duration::ZERO) => poll,
                Some(due) => due.min(max_poll),
                None => max_poll,
            };
            timeout(wait, channel.offers_due.notified()).await.ok();
        }
    }

    /// A worker's part. It returns only if there is no Redis.
    pub async fn watch_offers(&self) {
        let Some(channel) = &self.channel else { return };
        let hear = |offered: &[i64]| {
            channel.trust.lock().is_watching = true;
            channel.answered();
            self.claim_now(offered);
        };
        loop {
            let Err(error) = channel.transport.watch(&self.subscriptions, &hear).await;
            channel.trust.lock().is_watching = false;
            sleep(self.transport_failed(channel, error)).await;
        }
    }

    /// Those of the subscriptions whose jobs come straight from the database now.
    pub(super) fn claimed_directly(&self, subscriptions: &[i64]) -> Vec<i64> {
        let Some(channel) = self.channel.as_ref().filter(|channel| channel.works()) else {
            return subscriptions.to_vec();
        };
        let in_turn = channel.in_turn.lock();
        subscriptions.iter().copied().filter(|id| in_turn.contains(id)).collect()
    }

    /// A subscription goes back to offers only once nothing is due, as it has thrown some away.
    pub fn note_grants(&self, grants: &[Grant]) {
        let Some(channel) = &self.channel else { return };
        let mut in_turn = channel.in_turn.lock();
        for grant in grants {
            if grant.takes_turns && in_turn.insert(grant.subscription) {
                channel.turns_begun.notify_one();
            } else if !grant.takes_turns && grant.next_due != Some(Duration::ZERO) {
                in_turn.remove(&grant.subscription);
            }
        }
    }

    /// Until then, Redis tells a worker that does not relay all that it needs to know.
    pub async fn wait_for_turns(&self) {
        if let Some(channel) = &self.channel {
            channel.turns_begun.notified().await;
        }
    }

    /// While Redis works, narrows a claim's requests to the chunks on offer.
    pub async fn narrow_to_offers(&self, requests: Vec<Request>) -> Vec<Request> {
        let Some(channel) = self.channel.as_ref().filter(|channel| channel.works()) else {
            return requests;
        };
        let (direct, mut ordinary): (Vec<_>, Vec<_>) = (requests.into_iter())
            .partition(|request| request.is_for_suspects() || request.is_for_spare_slots());
        let wanted: Vec<_> =
            ordinary.iter().map(|request| (request.subscription, request.jobs)).collect();
        if !wanted.is_empty() {
            match channel.transport.take(&wanted).await {
                Ok(offers) => {
                    let in_turn = channel.in_turn.lock();
                    let narrow = |(request, chunks): (Request, Vec<i64>)| {
                        if in_turn.contains(&request.subscription) {
                            return Some(request);
                        }
                        (!chunks.is_empty()).then_some(Request { offers: Some(chunks), ..request })
                    };
                    ordinary = ordinary.into_iter().zip(offers).filter_map(narrow).collect();
                }
                Err(error) => _ = self.transport_failed(channel, error),
            }
        }
        ordinary.extend(direct);
        ordinary
    }
}
