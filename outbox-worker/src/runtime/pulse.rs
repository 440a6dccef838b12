//! Every few seconds: how far behind the outbox is, and what this worker has done.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::sleep;

use super::Shared;
use super::meter::Gauges;
use crate::store::admin::AdminStore;
use crate::store::{Activity, Result, millis, new_worker_id};

const EVERY: Duration = Duration::from_secs(10);
const LONGEST_REST: Duration = Duration::from_secs(30);
/// A shorter wait is not reported by itself, so that an idle worker writes nothing.
const NOTABLE_LAG_MS: i64 = 1000;
const REPEAT_EMISSIONS: Duration = Duration::from_secs(3600);

pub(super) async fn take(shared: Arc<Shared>) {
    let every = EVERY.min(shared.settings.lease * 2 / 3);
    let mut trouble = shared.minor_trouble("reporting activity");
    let mut gauges = Gauges::default();
    sleep(every.min(Duration::from_secs(1))).await;
    loop {
        let started = Instant::now();
        if trouble.check(measure(&shared, &mut gauges).await).await.is_some() {
            // It reads every open job, so a large backlog earns a longer rest.
            sleep((started.elapsed() * 100).clamp(every, LONGEST_REST)).await;
        }
    }
}

async fn measure(shared: &Shared, gauges: &mut Gauges) -> Result<()> {
    let store = AdminStore::new(shared.store.clone());
    let (handlers, (relay_lag_ms, dead_events)) =
        (store.handlers().await?, store.relay_state().await?);
    gauges.set(&handlers, relay_lag_ms, dead_events);
    let working = handlers.iter().filter(|handler| !handler.is_paused() && !handler.is_retired());
    let lag_ms = working.map(|handler| millis(handler.lag())).fold(relay_lag_ms, i64::max);
    shared.report.send(shared, lag_ms).await
}

type Emission = (i64, Cow<'static, str>);

/// What has been reported so far.
pub(super) struct Report {
    reporter: i64,
    sent: Mutex<Activity>,
    /// When each was last reported. One stays here as `None` until it is, as a send may be cut short.
    emissions: Mutex<HashMap<Emission, Option<Instant>>>,
}

impl Default for Report {
    fn default() -> Self {
        Self { reporter: new_worker_id(), sent: Mutex::default(), emissions: Mutex::default() }
    }
}

impl Report {
    pub async fn send(&self, shared: &Shared, lag_ms: i64) -> Result<()> {
        let (total, sent) = (shared.board.activity(), *self.sent.lock());
        if total != sent || lag_ms >= NOTABLE_LAG_MS {
            let news = Activity {
                done: total.done - sent.done,
                failed: total.failed - sent.failed,
                lag_ms,
            };
            shared.store.report_activity(self.reporter, news).await?;
            *self.sent.lock() = total;
        }
        for emission in self.unreported(shared.board.take_emissions()) {
            shared.store.report_emission(emission.0, &emission.1).await?;
            self.emissions.lock().insert(emission, Some(Instant::now()));
        }
        Ok(())
    }

    fn unreported(&self, seen: Vec<Emission>) -> Vec<Emission> {
        let mut emissions = self.emissions.lock();
        for emission in seen {
            emissions.entry(emission).or_default().take_if(|at| at.elapsed() >= REPEAT_EMISSIONS);
        }
        let unreported = emissions.iter().filter(|(_, reported)| reported.is_none());
        unreported.map(|(emission, _)| emission.clone()).collect()
    }
}

/// Handlers that never yield can take every thread of their runtime, and no loop here would notice.
pub(super) async fn probe_handlers(shared: Arc<Shared>) {
    let lease = shared.settings.lease;
    loop {
        shared.vitals.beat("the handlers' runtime", lease * 2);
        sleep(lease / 3).await;
        if !shared.board.answers().await {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_emission_is_kept_until_it_has_been_reported() {
        let (report, emission) = (Report::default(), (1, Cow::from("order.placed")));
        report.unreported(vec![emission.clone()]);
        assert_eq!(report.unreported(Vec::new()), std::slice::from_ref(&emission));

        report.emissions.lock().insert(emission.clone(), Some(Instant::now()));
        assert_eq!(report.unreported(vec![emission]), []);
    }
}
