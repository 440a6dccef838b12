//! Turns due events into jobs.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::Shared;

/// Only one of the transactions that overlap sends a notification, so after work the relay looks
/// again soon, and then less and less often.
const SOONEST_POLL: Duration = Duration::from_millis(4);
const LATEST_POLL: Duration = Duration::from_millis(500);
/// When events come faster than the relay goes round, a short pause makes batches of them.
const GATHER: Duration = Duration::from_millis(2);
/// With one writer at a time, small batches would take the lock from the application.
const GATHER_EMBEDDED: RangeInclusive<Duration> =
    Duration::from_millis(20)..=Duration::from_millis(250);
const MOST_TYPES_REMEMBERED: usize = 1000;

pub(super) async fn relay(shared: Arc<Shared>) {
    let mut trouble = shared.trouble("relaying events");
    let mut reported = HashSet::new();
    let mut said_waiting = false;
    let mut poll = SOONEST_POLL;
    while !*shared.stopping.borrow() {
        shared.beat("the relay");
        let started = Instant::now();
        let Some(relayed) = trouble.check(shared.store.relay().await).await else { continue };
        if relayed.unsubscribed && !std::mem::replace(&mut said_waiting, true) {
            tracing::warn!(
                "no handler is recorded yet; events wait until a worker runs or migrates"
            );
        }
        super::meter::count_relayed(relayed.events);
        if !relayed.subscriptions.is_empty() {
            tracing::debug!(events = relayed.events, "relayed");
            shared.jobs_due(&relayed.subscriptions);
        }
        for event_type in relayed.unhandled {
            if reported.len() < MOST_TYPES_REMEMBERED && reported.insert(event_type.clone()) {
                tracing::error!(
                    ?event_type,
                    "no handler subscribes to this type, and no BullMQ queue takes it; its events are parked as dead"
                );
            }
        }
        if relayed.more && relayed.events > 0 {
            continue;
        }
        poll = if relayed.events > 0 { SOONEST_POLL } else { (poll * 2).min(LATEST_POLL) };
        if relayed.events > 0 && shared.store.is_embedded() {
            sleep((started.elapsed() * 16).clamp(*GATHER_EMBEDDED.start(), *GATHER_EMBEDDED.end()))
                .await;
        } else if relayed.events > 1 {
            sleep(GATHER).await;
        }
        let wait = relayed.next_due.map_or(poll, |due| due.min(poll));
        timeout(wait, shared.events_due.notified()).await.ok();
    }
}
