//! Turns due events into jobs.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::supervisor::{Ended, Service};

/// Only one of the transactions that overlap sends a notification, so after work the relay looks
/// again soon, and then less and less often.
const MIN_POLL: Duration = Duration::from_millis(4);
const MAX_POLL: Duration = Duration::from_millis(500);
/// When events come faster than the relay goes round, a short pause makes batches of them.
const BATCHING_PAUSE: Duration = Duration::from_millis(2);
/// With one writer at a time, small batches would keep taking the lock from the application.
const MIN_SINGLE_WRITER_PAUSE: Duration = Duration::from_millis(20);
const MAX_SINGLE_WRITER_PAUSE: Duration = Duration::from_millis(250);
/// How many unhandled types are logged, once each.
const MAX_TYPES_LOGGED: usize = 1000;

pub(super) async fn run(service: Service) -> Ended {
    let mut backoff = service.vital_backoff("relaying events");
    let (mut logged_types, mut logged_waiting) = (HashSet::new(), false);
    let mut poll = MIN_POLL;
    while !service.is_stopping() {
        service.heartbeat();
        let started = Instant::now();
        let Some(relayed) = backoff.check(service.store.queue.relay().await).await else {
            continue;
        };
        if relayed.unsubscribed && !std::mem::replace(&mut logged_waiting, true) {
            tracing::warn!(
                "no handler is recorded yet; events wait until a worker runs or migrates"
            );
        }
        #[cfg(feature = "metrics")]
        crate::observe::metrics::count_relayed(relayed.events);
        if !relayed.subscriptions.is_empty() {
            tracing::debug!(events = relayed.events, "relayed");
            service.wakeups.jobs_due(&relayed.subscriptions);
        }
        for event_type in relayed.unhandled {
            if logged_types.len() < MAX_TYPES_LOGGED && logged_types.insert(event_type.clone()) {
                tracing::error!(
                    ?event_type,
                    "no handler subscribes to this type, and no sink takes it; its events are parked as dead"
                );
            }
        }
        if relayed.more && relayed.events > 0 {
            continue;
        }

        poll = if relayed.events > 0 { MIN_POLL } else { (poll * 2).min(MAX_POLL) };
        if relayed.events > 0 && service.store.profile.single_writer {
            sleep((started.elapsed() * 16).clamp(MIN_SINGLE_WRITER_PAUSE, MAX_SINGLE_WRITER_PAUSE))
                .await;
        } else if relayed.events > 1 {
            sleep(BATCHING_PAUSE).await;
        }
        let wait = relayed.next_due.map_or(poll, |due| due.min(poll));
        timeout(wait, service.wakeups.events_due.notified()).await.ok();
    }
    Ok(())
}
