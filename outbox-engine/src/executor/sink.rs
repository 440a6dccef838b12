//! Hands one batch to a sink, and turns its answers into an outcome for each job.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use outbox_core::engine_api::StoredEvent;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::panics::catch_panic;
use crate::connect::{DynSink, Message, SendError, Verdict};
use crate::convert::duration;
use crate::observe::backoff::Backoff;
use crate::observe::health::HealthState;
use crate::queue::outcome::{Outcome, PerJob};
use crate::queue::subscription::HandlerSpec;
use crate::scheduler::call::Call;

/// For one call of the sink. No call starts after this long either, so a batch ends well before the
/// five minutes at which its jobs would time out and spend an attempt.
const SEND_DEADLINE: Duration = Duration::from_secs(120);
/// How long a batch keeps trying a system that is away. Going back at once would make the worker
/// load a whole backlog again and again.
const KEEP_TRYING: Duration = Duration::from_secs(5);
const AGAIN_AFTER: Duration = Duration::from_millis(250);

pub(super) struct SinkSender {
    sink: Arc<dyn DynSink>,
    ordered: bool,
    backoff: Mutex<Backoff>,
    health: Arc<HealthState>,
    /// How `doctor` words its outage.
    outage: String,
}

impl SinkSender {
    pub fn new(
        sink: &Arc<dyn DynSink>,
        spec: &HandlerSpec,
        lease: Duration,
        health: &Arc<HealthState>,
    ) -> Self {
        let system = spec.sink.as_ref().unwrap_or(&spec.id);
        Self {
            sink: Arc::clone(sink),
            ordered: spec.ordered,
            backoff: Mutex::new(Backoff::new(format!("sending to {system}"), lease)),
            health: Arc::clone(health),
            outage: format!("{} cannot send to {system}", spec.id),
        }
    }

    pub async fn send(&self, call: &Call, events: &[Arc<StoredEvent>]) -> PerJob<Outcome> {
        let replay = call.replay.map(|began| UNIX_EPOCH + duration(began));
        let mut outcomes = HashMap::with_capacity(events.len());
        let mut unsent: Vec<&Arc<StoredEvent>> = events.iter().collect();
        let (started, mut failing_since) = (Instant::now(), None);
        while !unsent.is_empty() && started.elapsed() < SEND_DEADLINE {
            let wave = self.next_wave(&unsent);
            let messages = wave.iter().map(|&event| Message::stored(event, replay));
            let results = match self.call_sink(&messages.collect::<Vec<_>>()).await {
                Ok(results) => results,
                // As with a handler's batch, halves are tried until one message fails alone.
                Err(cause) if outcomes.is_empty() => return PerJob::All(Outcome::Failed(cause)),
                // What was sent is recorded first, so that no half repeats it.
                Err(_) => {
                    outcomes
                        .extend(unsent.drain(..).map(|event| (event.id.row, Outcome::Withdrawn)));
                    break;
                }
            };

            let (mut outage, mut halted_keys) = (None, HashSet::new());
            for (event, result) in wave.into_iter().zip(results) {
                let outcome = match result {
                    Ok(()) => Outcome::Succeeded,
                    Err(error) if error.verdict == Verdict::Unavailable => {
                        outage = Some(error);
                        continue;
                    }
                    Err(error) if error.verdict == Verdict::Failed => {
                        Outcome::Failed(error.to_string())
                    }
                    Err(error) => Outcome::Unrecoverable(error.to_string()),
                };
                halted_keys.extend(self.key(event).filter(|_| outcome != Outcome::Succeeded));
                outcomes.insert(event.id.row, outcome);
            }
            unsent.retain(|event| {
                if self.key(event).is_some_and(|key| halted_keys.contains(key)) {
                    outcomes.entry(event.id.row).or_insert(Outcome::Withdrawn);
                }
                !outcomes.contains_key(&event.id.row)
            });

            let Some(error) = outage else {
                self.backoff.lock().recovered();
                self.health.outage_over(&self.outage);
                failing_since = None;
                continue;
            };
            self.health.outage_met(&self.outage, &error.to_string());
            let pause = self.backoff.lock().failed(error);
            if failing_since.get_or_insert_with(Instant::now).elapsed() >= KEEP_TRYING {
                break;
            }
            sleep(pause).await;
        }

        outcomes.extend(unsent.iter().map(|event| (event.id.row, Outcome::Deferred(AGAIN_AFTER))));
        // A job with no outcome had no event to send, as that was erased meanwhile.
        let of_job = |row| outcomes.remove(&row).unwrap_or(Outcome::Succeeded);
        let each: Vec<Outcome> =
            call.jobs.iter().map(|job| job.payload.id().row).map(of_job).collect();
        match each.iter().all(|outcome| *outcome == Outcome::Succeeded) {
            true => PerJob::All(Outcome::Succeeded),
            false => PerJob::Each(each),
        }
    }

    /// The key within which this event must keep its place, if any.
    fn key<'e>(&self, event: &'e StoredEvent) -> Option<&'e str> {
        event.ordering_key.as_deref().filter(|_| self.ordered)
    }

    /// All that may go in one call: of each key only the first, so that none can overtake another.
    fn next_wave<'e>(&self, unsent: &[&'e Arc<StoredEvent>]) -> Vec<&'e Arc<StoredEvent>> {
        let mut keys = HashSet::new();
        let is_first =
            |event: &&'e Arc<StoredEvent>| self.key(event).is_none_or(|key| keys.insert(key));
        unsent.iter().copied().filter(is_first).collect()
    }

    /// One result for each message, or else how the sink broke.
    async fn call_sink(&self, messages: &[Message]) -> Result<Vec<Result<(), SendError>>, String> {
        let sending = catch_panic(async { self.sink.send(messages).await });
        let Ok(results) = timeout(SEND_DEADLINE, sending).await else {
            let silence = SendError::unavailable("the sink did not answer within two minutes");
            return Ok(vec![Err(silence); messages.len()]);
        };
        match results? {
            results if results.len() == messages.len() => Ok(results),
            results => Err(format!(
                "the sink gave {} results for {} messages",
                results.len(),
                messages.len()
            )),
        }
    }
}
