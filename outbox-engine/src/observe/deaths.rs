//! Telling people that jobs are dead: in the log, the metrics and Sentry.

use std::collections::BTreeMap;
use std::time::Instant;

use parking_lot::Mutex;

use super::throttle::Throttle;
use crate::store::cause_of;

/// A worker's deaths, by handler.
#[derive(Default)]
pub(crate) struct Deaths(Mutex<BTreeMap<String, Throttle>>);

impl Deaths {
    /// Called once for each death, when the database has it.
    pub fn announce(&self, handler: &str, event_id: &str, job_id: &str, error: &str) {
        let cause = cause_of(error);
        #[cfg(feature = "sentry")]
        report_to_sentry(
            format!("a job of {handler} is dead: {error}"),
            ["outbox.dead", handler, &cause],
            &[("handler", handler), ("event_id", event_id), ("job_id", job_id)],
        );
        if self.0.lock().entry(handler.into()).or_default().admits(cause, Instant::now()) {
            tracing::error!(handler, event_id, job_id, ?error, "job is dead");
        }
        #[cfg(feature = "metrics")]
        super::metrics::deaths(handler).increment(1);
    }

    /// Logs how many got no line of their own: see [`Throttle::take_counts`].
    pub fn log_counts(&self, now: Option<Instant>) {
        for (handler, throttle) in self.0.lock().iter_mut() {
            for (cause, jobs) in throttle.take_counts(now) {
                tracing::error!(handler, jobs, ?cause, "more jobs are dead; `dead list` has them");
            }
        }
    }
}

/// Called once for a handler, and not for each of its jobs.
pub(crate) fn announce_missing(handler: &str) {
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
