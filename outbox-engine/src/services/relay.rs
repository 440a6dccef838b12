//! Turns due events into jobs.

use std::collections::HashSet;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::claimer::relay_and_claim;
use super::supervisor::{Ended, Service};
use crate::queue::fan_out::Relayed;
use crate::queue::look_ahead::{HEAD, Reach, Sweep, Window};
use crate::store::Result;

/// Only one of the transactions that overlap sends a notification, so after work the relay looks
/// again soon, and then less and less often.
const MIN_POLL: Duration = Duration::from_millis(4);
const MAX_POLL: Duration = Duration::from_millis(500);
/// When events come faster than the relay goes round, a short pause makes batches of them.
const BATCHING_PAUSE: Duration = Duration::from_millis(2);
/// With one writer at a time, small batches would keep taking the lock from the application.
const MIN_SINGLE_WRITER_PAUSE: Duration = Duration::from_millis(20);
const MAX_SINGLE_WRITER_PAUSE: Duration = Duration::from_millis(250);
/// After this long without a batch, the relay notes how long events have waited for it.
const LONG_ABSENCE: Duration = Duration::from_secs(5);
/// How many unhandled types are logged, once each.
const MAX_TYPES_LOGGED: usize = 1000;
/// How many events that a sweep has chosen are relayed at a time.
const CHOSEN_BATCH: usize = 1000;

pub(super) async fn run(service: Service) -> Ended {
    let mut backoff = service.vital_backoff("relaying events");
    let mut look_ahead_backoff = service.backoff("looking past a backlog of events");
    let mut relay = Relay { service: &service, logged_types: HashSet::new(), last_batch: None };
    let (mut poll, mut logged_waiting, mut sweeps) = (MIN_POLL, false, None);
    // A look ahead that fails must not hold up the batches of the oldest events.
    let mut look_ahead_from = Instant::now();
    while !service.is_stopping() {
        let started = Instant::now();
        let Some(relayed) = backoff.check(relay.batch(&[]).await).await else {
            continue;
        };
        if relayed.unsubscribed && !std::mem::replace(&mut logged_waiting, true) {
            tracing::warn!(
                "no handler is recorded yet; events wait until a worker runs or migrates"
            );
        }
        if relayed.is_behind() {
            if look_ahead_from <= started {
                let sweeps = sweeps.get_or_insert_with(|| Sweeps::new(started));
                match relay.look_ahead(sweeps, started.elapsed(), relayed.keeps_order).await {
                    Ok(()) => look_ahead_backoff.recovered(),
                    Err(error) => {
                        look_ahead_from = Instant::now() + look_ahead_backoff.failed(error)
                    }
                }
            }
            continue;
        }

        sweeps = None;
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

struct Sweeps {
    recent: Sweep,
    full: Sweep,
}

impl Sweeps {
    fn new(now: Instant) -> Self {
        Self { recent: Sweep::new(Reach::Recent, now), full: Sweep::new(Reach::Full, now) }
    }
}

struct Relay<'s> {
    service: &'s Service,
    logged_types: HashSet<String>,
    last_batch: Option<Instant>,
}

impl Relay<'_> {
    /// Relays the `chosen` events, or else the oldest.
    async fn batch(&mut self, chosen: &[i64]) -> Result<Relayed> {
        let Self { service, logged_types, last_batch } = self;
        service.heartbeat();
        if last_batch.is_none_or(|at| at.elapsed() >= LONG_ABSENCE) {
            match service.store.admin.relay_lag_ms().await {
                Ok(waited) => {
                    _ = service.reported.relay_wait_ms.fetch_max(waited, Ordering::Relaxed)
                }
                Err(error) => tracing::debug!(%error, "cannot tell how long events have waited"),
            }
        }
        let relayed = match chosen {
            [] => relay_and_claim(service).await?,
            _ => service.store.queue.relay(chosen).await?,
        };
        *last_batch = Some(Instant::now());
        #[cfg(feature = "metrics")]
        crate::observe::metrics::count_relayed(relayed.events);
        if relayed.events > 0 {
            tracing::debug!(events = relayed.events, "relayed");
        }
        if !relayed.subscriptions.is_empty() {
            service.wakeups.jobs_due(&relayed.subscriptions);
        }
        for event_type in &relayed.unhandled {
            if logged_types.len() < MAX_TYPES_LOGGED && logged_types.insert(event_type.clone()) {
                tracing::error!(
                    ?event_type,
                    "no handler subscribes to this type, and no sink takes it; its events are parked as dead"
                );
            }
        }
        Ok(relayed)
    }

    /// Gives the sweeps of `queue::look_ahead` as much `time` as a batch of the oldest events took.
    async fn look_ahead(
        &mut self,
        sweeps: &mut Sweeps,
        time: Duration,
        keeps_order: bool,
    ) -> Result<()> {
        let (Sweeps { recent, full }, began) = (sweeps, Instant::now());
        loop {
            let now = Instant::now();
            if recent.is_due(now) || full.is_due(now) {
                let head = self.service.store.queue.survey(Window::Oldest(HEAD)).await?;
                for sweep in
                    [&mut *recent, &mut *full].into_iter().filter(|sweep| sweep.is_due(now))
                {
                    sweep.begin(&head);
                }
                // With an `ordered` handler, packing would break off at every key that two groups share.
                if !keeps_order && !full.is_packing() {
                    full.pack_if_scattered(&head);
                }
            }
            self.advance(recent).await?;
            self.advance(full).await?;
            let has_time = began.elapsed() < time && (recent.is_busy() || full.is_busy());
            if self.service.is_stopping() || !(has_time || full.is_packing()) {
                return Ok(());
            }
        }
    }

    async fn advance(&mut self, sweep: &mut Sweep) -> Result<()> {
        if let Some(window) = sweep.window() {
            let began = Instant::now();
            let survey = self.service.store.queue.survey(window).await?;
            sweep.note(survey, began.elapsed(), Instant::now());
        }
        let chosen = sweep.take(CHOSEN_BATCH);
        if !chosen.is_empty() {
            self.batch(&chosen).await?;
        }
        Ok(())
    }
}
