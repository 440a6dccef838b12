//! One slot: a task on the handlers' runtime that makes calls for as long as the board has any.

use std::sync::Arc;

use outbox_core::__private::{AnyTransaction, EventId, JobId, StoredEvent};
use tracing::{Instrument, Span, field};

use super::board::{Board, SlotId};
use super::call::Delivery;
use super::fate::{Fate, Needs, Outcome, decide};
use super::payloads::Payload;
use crate::store::{Commit, JobFence, JobTransaction, Policy, StoreError};

/// One call, as its slot needs to know it.
pub(super) struct Assignment {
    pub lane: usize,
    pub payloads: Vec<Payload>,
    pub jobs: usize,
    /// Of the first job.
    pub event: EventId,
    pub attempt: i64,
    pub replay: Option<i64>,
    pub policy: Policy,
    /// For a `tx` handler.
    pub fence: Option<JobFence>,
}

/// A transaction that the last job's commit began for the next job of its run.
type Begun = Option<Box<dyn JobTransaction>>;

impl Assignment {
    fn run(&self) -> Option<(i64, i64)> {
        self.fence.as_ref()?.runs.first().map(|run| (run.id, run.generation))
    }
}

pub(super) async fn work(board: Arc<Board>, id: SlotId, mut next: Option<Assignment>) {
    let mut begun: Begun = None;
    while let Some(mut assignment) = next {
        let payloads = std::mem::take(&mut assignment.payloads);
        let loaded = board.loader.load(assignment.lane, payloads).await;
        let span = board.span(&assignment);
        let outcome = match loaded {
            Ok(loaded) => {
                #[cfg(feature = "opentelemetry")]
                super::trace::continue_in(&span, &board.routes[assignment.lane], &loaded.events);
                board
                    .perform(id, &assignment, &loaded.events, &mut begun)
                    .instrument(span.clone())
                    .await
            }
            Err(error) => Outcome::Interrupted(error),
        };
        let fate = match outcome {
            Outcome::Succeeded => Fate::Done,
            // The watchdog has judged it already.
            _ if !board.conclude(id) => return,
            outcome => span.in_scope(|| board.judge(outcome, &assignment)),
        };
        drop(span);
        next = board.finish(id, &fate);
        if let Some(unused) =
            begun.take_if(|_| next.as_ref().and_then(Assignment::run) != assignment.run())
            && let Err(error) = board.store.roll_back_job(unused).await
        {
            board.interruptions.lock().note(error);
        }
        // A handler that never waits would otherwise keep its thread for a whole backlog.
        tokio::task::coop::consume_budget().await;
    }
}

impl Board {
    pub(super) fn span(&self, assignment: &Assignment) -> Span {
        let event = field::display(assignment.event);
        let handler = &self.routes[assignment.lane].handler_id;
        tracing::info_span!(
            "outbox.job",
            handler,
            event_id = event,
            attempt = assignment.attempt,
            otel.name = field::Empty,
            otel.kind = field::Empty
        )
    }

    /// Decides an outcome's fate, and logs it.
    pub(super) fn judge(&self, outcome: Outcome, assignment: &Assignment) -> Fate {
        let jobs = assignment.jobs;
        let fate = decide(outcome, jobs, assignment.attempt, assignment.policy, fastrand::f64());
        let handler = self.routes[assignment.lane].job_name.clone();
        let job_id = field::display(JobId { event: assignment.event, handler });
        #[cfg(feature = "opentelemetry")]
        super::trace::note_fate(&Span::current(), &fate);
        match &fate {
            Fate::Retry { after, error } => {
                tracing::warn!(job_id, ?error, retry_in = ?after, "job failed")
            }
            Fate::Dead { .. } => tracing::debug!(job_id, "job failed for the last time"),
            Fate::Split => tracing::debug!(jobs, "a batch failed; trying its halves"),
            Fate::Park(Needs { event_type, version }) => {
                self.routes[assignment.lane].parked_once.call_once(|| {
                    tracing::warn!(
                        ?event_type,
                        version,
                        "jobs wait for a worker that can read their events"
                    )
                });
            }
            Fate::Defer { after } => tracing::debug!(job_id, ?after, "job asked to run later"),
            Fate::Postpone { error, .. } => _ = self.interruptions.lock().note(error),
            Fate::Done | Fate::Void | Fate::Return => {}
        }
        fate
    }

    async fn perform(
        &self,
        id: SlotId,
        assignment: &Assignment,
        events: &[Arc<StoredEvent>],
        begun: &mut Begun,
    ) -> Outcome {
        if events.is_empty() {
            return Outcome::Succeeded;
        }
        if let Some(needs) = self.routes[assignment.lane].lacks(events) {
            return Outcome::Unfit(needs);
        }
        match &assignment.fence {
            None => self.call(id, assignment, events, None).await,
            Some(fence) => Box::pin(self.call_in_transaction(id, assignment, events, fence, begun))
                .await
                .unwrap_or_else(|error| Outcome::Interrupted(error.to_string())),
        }
    }

    async fn call_in_transaction(
        &self,
        id: SlotId,
        assignment: &Assignment,
        events: &[Arc<StoredEvent>],
        fence: &JobFence,
        begun: &mut Begun,
    ) -> Result<Outcome, StoreError> {
        let mut tx = match begun.take() {
            Some(tx) => tx,
            None => self.store.begin_job(fence).await?,
        };
        let outcome = self.call(id, assignment, events, Some(tx.lend())).await;
        if !self.conclude(id) {
            return Ok(Outcome::Withdrawn);
        }
        if outcome != Outcome::Succeeded {
            // If this fails too, it was the connection that failed, and not the handler.
            self.store.roll_back_job(tx).await?;
            return Ok(outcome);
        }
        Ok(match self.store.commit_job(tx, fence).await? {
            Commit::Done(next) => {
                *begun = next;
                Outcome::Succeeded
            }
            Commit::Lost => Outcome::Withdrawn,
            Commit::Refused(error) => Outcome::Failed(error),
        })
    }

    async fn call<'a>(
        &'a self,
        id: SlotId,
        assignment: &Assignment,
        events: &'a [Arc<StoredEvent>],
        transaction: Option<AnyTransaction<'a>>,
    ) -> Outcome {
        let route = &self.routes[assignment.lane];
        let timeout = assignment.policy.timeout;
        let Some(started) = self.start(id, timeout) else { return Outcome::Withdrawn };
        let delivery = Delivery { events, attempt: assignment.attempt, replay: assignment.replay };
        let outcome = route.call(&self.provisions, delivery, transaction).await;
        if started.elapsed() > timeout { Outcome::timed_out(timeout) } else { outcome }
    }
}
