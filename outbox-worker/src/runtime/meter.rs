//! Counting what a worker does: for the dashboard always, and for `metrics` with that feature.

use std::time::Duration;

use crate::store::admin::HandlerInfo;

#[derive(Clone, Copy)]
pub(super) enum Ending {
    Done,
    Failed,
    Deferred,
}

/// One handler's instruments, looked up once.
pub(super) struct Meter {
    #[cfg(feature = "telemetry")]
    endings: [metrics::Counter; 3],
    #[cfg(feature = "telemetry")]
    durations: metrics::Histogram,
}

#[cfg_attr(not(feature = "telemetry"), allow(unused_variables))]
impl Meter {
    pub fn new(handler: &str) -> Self {
        // A counter that appears only with its first increase hides that one from `increase()`.
        #[cfg(feature = "telemetry")]
        deaths(handler).increment(0);
        Self {
            #[cfg(feature = "telemetry")]
            endings: ["done", "failed", "deferred"].map(|outcome| {
                metrics::counter!("outbox_attempts_total", "handler" => handler.to_owned(), "outcome" => outcome)
            }),
            #[cfg(feature = "telemetry")]
            durations: metrics::histogram!("outbox_job_duration_seconds", "handler" => handler.to_owned()),
        }
    }

    pub fn note(&self, ending: Ending, jobs: usize, took: impl FnOnce() -> Duration) {
        #[cfg(feature = "telemetry")]
        {
            self.endings[ending as usize].increment(jobs as u64);
            self.durations.record(took());
        }
    }
}

#[cfg(feature = "telemetry")]
fn deaths(handler: &str) -> metrics::Counter {
    metrics::counter!("outbox_jobs_died_total", "handler" => handler.to_owned())
}

/// Called once for each death, when the database has it.
pub(super) fn announce_death(handler: &str, event_id: &str, job_id: &str, error: &str) {
    tracing::error!(handler, event_id, job_id, ?error, "job is dead");
    #[cfg(feature = "telemetry")]
    deaths(handler).increment(1);
    #[cfg(feature = "sentry")]
    report_to_sentry(
        format!("a job of {handler} is dead: {error}"),
        ["outbox.dead", handler, &crate::store::cause_of(error)],
        &[("handler", handler), ("event_id", event_id), ("job_id", job_id)],
    );
}

/// Called once for a handler, and not for each of its jobs.
pub(super) fn announce_missing(handler: &str) {
    const MISSING: &str = "a handler is missing, so its jobs go dead: deploy it again, give its \
                           successor an alias, or run `handlers retire`";
    tracing::error!(handler, "{MISSING}");
    #[cfg(feature = "sentry")]
    report_to_sentry(MISSING.into(), ["outbox.missing", handler, ""], &[("handler", handler)]);
}

/// Reports that share an `issue` are grouped.
#[cfg(feature = "sentry")]
fn report_to_sentry(message: String, issue: [&str; 3], tags: &[(&str, &str)]) {
    sentry_core::capture_event(sentry_core::protocol::Event {
        message: Some(message),
        fingerprint: issue.iter().map(|&part| part.to_owned().into()).collect(),
        tags: tags.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        ..Default::default()
    });
}

#[cfg_attr(not(feature = "telemetry"), allow(unused_variables))]
pub(super) fn count_relayed(events: usize) {
    #[cfg(feature = "telemetry")]
    metrics::counter!("outbox_events_relayed_total").increment(events as u64);
}

/// The state of the whole outbox, which every process reports alike.
#[derive(Default)]
pub(super) struct Gauges {
    #[cfg(feature = "telemetry")]
    shown: std::collections::HashMap<(&'static str, String), metrics::Gauge>,
}

#[cfg_attr(not(feature = "telemetry"), allow(unused_variables))]
impl Gauges {
    pub fn set(&mut self, handlers: &[HandlerInfo], relay_lag_ms: i64, dead_events: i64) {
        #[cfg(feature = "telemetry")]
        {
            metrics::gauge!("outbox_relay_lag_seconds").set(relay_lag_ms as f64 / 1000.0);
            metrics::gauge!("outbox_dead_events").set(dead_events as f64);
            let mut gone = std::mem::take(&mut self.shown);
            for handler in handlers {
                for (name, value) in [
                    ("outbox_handler_lag_seconds", handler.lag().as_secs_f64()),
                    ("outbox_handler_backlog", handler.backlog() as f64),
                    ("outbox_handler_dead_jobs", handler.dead() as f64),
                    ("outbox_handler_workers", handler.workers() as f64),
                    ("outbox_handler_paused", handler.is_paused().into()),
                ] {
                    let key = (name, handler.id().to_owned());
                    let register = || metrics::gauge!(name, "handler" => handler.id().to_owned());
                    let gauge = gone.remove(&key).unwrap_or_else(register);
                    gauge.set(value);
                    self.shown.insert(key, gauge);
                }
            }
            // A gauge cannot be taken back, and a retired handler's must not keep an alert firing.
            gone.values().for_each(|gauge| gauge.set(0));
        }
    }
}
