//! Every few seconds: how far behind the outbox is, and what this worker has done.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::context::{Context, Emission};
use super::supervisor::{Ended, Service};
use crate::convert::{duration, millis};
use crate::phrases::age;
use crate::scheduler::Scheduler;
use crate::store::{Activity, Result, Streak};

const EVERY: Duration = Duration::from_secs(10);
const MAX_REST: Duration = Duration::from_secs(30);
/// A shorter wait is not reported by itself, so that an idle worker writes nothing.
const NOTABLE_LAG: Duration = Duration::from_secs(1);
const LONG_WRITE: Duration = Duration::from_secs(10);
const REPEAT_EMISSIONS: Duration = Duration::from_secs(3600);

pub(super) async fn run(service: Service) -> Ended {
    let every = EVERY.min(service.settings.lease * 2 / 3);
    let mut backoff = service.backoff("reporting activity");
    #[cfg(feature = "metrics")]
    let mut gauges = crate::observe::metrics::Gauges::default();
    sleep(every.min(Duration::from_secs(1))).await;
    loop {
        let started = Instant::now();
        let measure = async {
            let admin = &service.store.admin;
            let (handlers, (relay_lag_ms, _dead_events)) =
                (admin.handlers().await?, admin.relay_state().await?);
            let relay_lag = duration(relay_lag_ms);
            #[cfg(feature = "metrics")]
            gauges.set(&handlers, relay_lag, _dead_events);
            let working =
                handlers.iter().filter(|handler| !handler.is_paused() && !handler.is_retired());
            report(&service, working.map(|handler| handler.lag()).fold(relay_lag, Duration::max))
                .await
        };
        if backoff.check(measure.await).await.is_some() {
            // It reads every open job, so a large backlog earns a longer rest.
            let until = Instant::now() + (started.elapsed() * 100).clamp(every, MAX_REST);
            sleep(every).await;
            // What this worker has done is cheap to report, and `doctor` goes by it.
            while Instant::now() + every / 2 < until {
                backoff.check(report(&service, Duration::ZERO).await).await;
                sleep(every).await;
            }
        }
    }
}

/// Tells what needs no database, so that it is told when that is away too.
pub(super) async fn report_locally(service: Service) -> Ended {
    let mut write_lock = service.vital_backoff("sharing the database");
    loop {
        service.log_counts(Some(Instant::now()));
        match hogs_write_lock(&service) {
            Some(complaint) => _ = write_lock.failed(complaint),
            None => write_lock.recovered(),
        }
        #[cfg(feature = "metrics")]
        crate::observe::metrics::set_ready(
            &service.settings.service,
            service.health.why_not_ready().is_empty(),
        );
        sleep(Duration::from_secs(1)).await;
    }
}

/// Where there is one writer at a time, a `tx` handler that hangs stops all the others.
fn hogs_write_lock(context: &Context) -> Option<String> {
    let oldest = context.slots.read(Scheduler::oldest_transaction);
    let (handler, since) = oldest.filter(|_| context.store.profile.single_writer)?;
    let (id, held) =
        (&context.slots.executor.served[handler].subscription.handler.id, since.elapsed());
    (held >= LONG_WRITE).then(|| {
        format!(
            "the `tx` handler {id} has held the write lock for {}, and every other writer waits",
            age(held)
        )
    })
}

/// Writes what has happened since the last report.
pub(super) async fn report(context: &Context, lag: Duration) -> Result<()> {
    let Context { reported, slots, store, .. } = context;
    let _writing = reported.writing.lock().await;
    let (total, before) = (slots.activity(), *reported.activity.lock());
    // A look every few seconds would miss a wait that ended in between, as when a worker starts.
    let (workloads, relay_wait) =
        (slots.workloads(), reported.relay_wait_ms.load(Ordering::Relaxed));
    let waits = workloads.iter().map(|(_, workload)| workload.max_wait_ms);
    let lag = lag.max(duration(waits.fold(relay_wait, i64::max)));
    if total != before || lag >= NOTABLE_LAG {
        let news =
            Activity { done: total.done - before.done, failed: total.failed - before.failed };
        store.activity.add(reported.reporter, news, millis(lag)).await?;
        *reported.activity.lock() = total;
    }
    reported.relay_wait_ms.store(0, Ordering::Relaxed);
    if !workloads.is_empty() {
        store.activity.add_workloads(&workloads).await?;
        slots.note_reported(&workloads);
    }
    report_streaks(context).await?;
    let seen = slots.executor.served.iter().flat_map(|served| {
        served.emissions.take().into_iter().map(|event_type| (served.subscription.id, event_type))
    });
    let due = unreported(&mut reported.emissions.lock(), seen);
    for emission in due {
        store.activity.note_emission(emission.0, &emission.1).await?;
        reported.emissions.lock().insert(emission, Some(Instant::now()));
    }
    Ok(())
}

async fn report_streaks(Context { reported, slots, store, .. }: &Context) -> Result<()> {
    let (streaks, before) = (slots.streaks(), reported.streaks.lock().clone());
    let news: Vec<_> = (streaks.iter())
        .map(|(&id, streak)| (id, streak.since(before.get(&id).copied().unwrap_or_default())))
        .filter(|(_, new)| *new != Streak::default())
        .collect();
    if !news.is_empty() {
        store.activity.add_streaks(&news).await?;
        *reported.streaks.lock() = streaks;
    }
    Ok(())
}

fn unreported(
    reported: &mut HashMap<Emission, Option<Instant>>,
    seen: impl IntoIterator<Item = Emission>,
) -> Vec<Emission> {
    for emission in seen {
        reported.entry(emission).or_default().take_if(|at| at.elapsed() >= REPEAT_EMISSIONS);
    }
    reported.iter().filter(|(_, at)| at.is_none()).map(|(emission, _)| emission.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_emission_is_kept_until_it_has_been_reported() {
        let (mut reported, emission) = (HashMap::new(), (1, "order.placed".into()));
        unreported(&mut reported, [emission.clone()]);
        assert_eq!(unreported(&mut reported, []), std::slice::from_ref(&emission));

        reported.insert(emission.clone(), Some(Instant::now()));
        assert_eq!(unreported(&mut reported, [emission]), []);
    }
}
