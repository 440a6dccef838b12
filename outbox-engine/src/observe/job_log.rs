//! The span around one call of a handler, and the log lines for what came of it.

use std::sync::{Arc, Once};
use std::time::Instant;

use outbox_core::engine_api::{JobId, StoredEvent};
use parking_lot::Mutex;
use tracing::{Span, field};

use super::throttle::Throttle;
use crate::queue::outcome::{Needs, NextState, PerJob};
use crate::queue::subscription::Subscription;
use crate::scheduler::call::Call;
use crate::store::cause_of;

/// One for each subscription that a worker serves.
pub(crate) struct JobLog {
    subscription: Subscription,
    /// Keeps the warning about events that the handler cannot read to one.
    parked_once: Once,
    failures: Mutex<Throttle>,
}

impl JobLog {
    pub fn new(subscription: &Subscription) -> Self {
        Self {
            subscription: subscription.clone(),
            parked_once: Once::new(),
            failures: Mutex::default(),
        }
    }

    /// With OpenTelemetry, it continues the trace that published the `events`.
    pub fn span(&self, call: &Call, events: &[Arc<StoredEvent>]) -> Span {
        let span = tracing::info_span!(
            "outbox.job",
            handler = self.subscription.handler.id,
            event_id = field::display(call.first().payload.id()),
            attempt = call.first().attempt,
            otel.name = field::Empty,
            otel.kind = field::Empty
        );
        #[cfg(feature = "opentelemetry")]
        super::trace::continue_in(&span, &self.subscription.handler, events);
        #[cfg(not(feature = "opentelemetry"))]
        let _ = events;
        span
    }

    /// Logs how many failures got no warning of their own: see [`Throttle::take_counts`].
    pub fn log_counts(&self, now: Option<Instant>) {
        let handler = &self.subscription.handler.id;
        for (cause, attempts) in self.failures.lock().take_counts(now) {
            tracing::warn!(handler, attempts, ?cause, "more attempts failed");
        }
    }

    /// Call it inside the span.
    pub fn note(&self, call: &Call, next_states: &PerJob<NextState>) {
        for ((next, jobs), job) in next_states.counted(call.jobs.len()).zip(&call.jobs) {
            #[cfg(feature = "opentelemetry")]
            super::trace::note_next_state(&Span::current(), next);
            let job_id = || {
                field::display(JobId {
                    event: job.payload.id(),
                    handler: self.subscription.job_name.clone(),
                })
            };
            match next {
                NextState::Retry { after, error } => {
                    if self.failures.lock().admits(cause_of(error), Instant::now()) {
                        tracing::warn!(job_id = job_id(), ?error, retry_in = ?after, "job failed");
                    } else {
                        tracing::debug!(job_id = job_id(), ?error, retry_in = ?after, "job failed");
                    }
                }
                NextState::Dead { .. } => {
                    tracing::debug!(job_id = job_id(), "job failed for the last time")
                }
                NextState::Split => tracing::debug!(jobs, "a batch failed; trying its halves"),
                NextState::Park(Needs { event_type, version }) => {
                    self.parked_once.call_once(|| {
                        tracing::warn!(
                            ?event_type,
                            version,
                            "jobs wait for a worker that can read their events"
                        );
                    })
                }
                NextState::Defer { after } => {
                    tracing::debug!(job_id = job_id(), ?after, "job asked to run later")
                }
                // The slot logs a postponement, as one line for the whole outage.
                NextState::Postpone { .. }
                | NextState::Done
                | NextState::Regroup(_)
                | NextState::Void
                | NextState::Return => {}
            }
        }
    }
}
