//! Makes one call of a handler or a sink, in its transaction if it takes one.
//!
//! A worker and the test kit both run jobs through this. They differ only in their [`Supervisor`].

pub(crate) mod handler;
pub(crate) mod panics;
mod process;
mod sink;
mod tenants;

use std::sync::Arc;
use std::time::{Duration, Instant};

use outbox_core::engine_api::{
    AnyTransaction, BoxedMiddleware, Emissions, Invocation, States, StepCall, StoredEvent, invoke,
};
use outbox_core::{Death, HandlerError};

use crate::observe::health::HealthState;
use crate::queue::outcome::{Needs, Outcome, PerJob};
use crate::queue::settle::JobFence;
use crate::queue::subscription::Subscription;
use crate::scheduler::call::Call;
use crate::store::StoreError;
use crate::store::instances::Instances;
use crate::store::reactions::Reactions;
use crate::store::roles::{Commit, JobTransaction, JobTransactions};
use handler::Code;
use panics::catch_panic;
use process::Addressed;
use sink::SinkSender;

/// What the application gives a worker for its handlers.
#[derive(Clone, Default)]
pub(crate) struct Dependencies {
    pub states: States,
    /// The outermost first.
    pub middleware: Vec<BoxedMiddleware>,
}

/// Watches over one call.
pub(crate) trait Supervisor: Sync {
    /// Runs the user's code, if the call may still start, and holds it to its timeout.
    fn supervise(
        &self,
        timeout: Duration,
        work: impl Future<Output = PerJob<Outcome>> + Send,
    ) -> impl Future<Output = PerJob<Outcome>> + Send;

    /// Asked once the handler has returned, if it has a transaction.
    fn may_commit(&self) -> bool;

    /// Whether the worker's own connection has worked from then until now.
    fn has_database_been_well(&self, since: Instant) -> impl Future<Output = bool> + Send;
}

/// A transaction that one job's commit has begun for the next job of its chunk.
pub(crate) type Begun = Option<Box<dyn JobTransaction>>;

pub(crate) struct Executor {
    /// Indexed by [`Call::handler`].
    pub served: Vec<Served>,
    dependencies: Dependencies,
    transactions: Arc<dyn JobTransactions>,
    reactions: Reactions,
    instances: Instances,
}

/// A subscription that this worker runs.
pub(crate) struct Served {
    pub subscription: Subscription,
    pub emissions: Emissions,
    target: Target,
}

/// What a call is about.
#[derive(Clone, Copy)]
struct Input<'a> {
    events: &'a [Arc<StoredEvent>],
    /// For a reaction, one for each event.
    deaths: &'a [Death],
}

/// What a job's transaction is for.
enum Work<'e> {
    Handler,
    Step(Box<Addressed<'e>>),
    /// Its event is for no instance of the process.
    Nothing,
}

enum Target {
    Function(&'static outbox_core::engine_api::Handler),
    Sink(SinkSender),
}

impl Executor {
    pub fn new(
        served: &[(Subscription, Code)],
        dependencies: Dependencies,
        transactions: Arc<dyn JobTransactions>,
        reactions: Reactions,
        instances: Instances,
        lease: Duration,
        health: &Arc<HealthState>,
    ) -> Self {
        let serve = |(subscription, code): &(Subscription, Code)| Served {
            subscription: subscription.clone(),
            emissions: Emissions::default(),
            target: match code {
                Code::Function(function) => Target::Function(function),
                Code::Sink(sink) => {
                    Target::Sink(SinkSender::new(sink, &subscription.handler, lease, health))
                }
            },
        };
        Self {
            served: served.iter().map(serve).collect(),
            dependencies,
            transactions,
            reactions,
            instances,
        }
    }

    /// `events` are those of the call's jobs, in order, less any that have been deleted.
    pub async fn execute(
        &self,
        call: &Call,
        events: &[Arc<StoredEvent>],
        supervisor: &impl Supervisor,
        begun: &mut Begun,
    ) -> PerJob<Outcome> {
        if let Some(verdict) = &call.verdict {
            return PerJob::Each(vec![Outcome::Failed(verdict.clone()); call.jobs.len()]);
        }
        if events.is_empty() {
            return PerJob::All(Outcome::Succeeded);
        }
        let served = &self.served[call.handler];
        if let Some(needs) = served.cannot_read(events) {
            return PerJob::All(Outcome::Unreadable(needs));
        }
        if let Some(cause) = events.iter().find_map(|event| event.lineage.as_ref().err()) {
            return PerJob::All(Outcome::Unrecoverable(cause.clone()));
        }
        if let Target::Function(_) = served.target
            && let Some(calls) = tenants::separate_calls(&call.jobs, events)
        {
            return PerJob::All(Outcome::Mixed(calls));
        }
        let mut deaths = Vec::new();
        if served.is_reaction() {
            match Box::pin(self.deaths(served, events)).await {
                Ok(found) => deaths = found,
                Err(outcome) => return PerJob::All(outcome),
            }
        }
        let input = Input { events, deaths: &deaths };
        match &call.fence {
            None => {
                supervisor
                    .supervise(call.policy.timeout, self.invoke(call, input, None, None))
                    .await
            }
            // Boxed, so that the many calls without a transaction have a small future.
            Some(fence) => Box::pin(self.transact(call, input, fence, supervisor, begun)).await,
        }
    }

    async fn transact(
        &self,
        call: &Call,
        input: Input<'_>,
        fence: &JobFence,
        supervisor: &impl Supervisor,
        begun: &mut Begun,
    ) -> PerJob<Outcome> {
        let mut work = match (self.served[call.handler].subscription.handler.process, input.events)
        {
            (Some(process), [event]) => match self.address(process, call, event).await {
                Ok(addressed) => addressed.map(Box::new).map_or(Work::Nothing, Work::Step),
                Err(outcome) => return PerJob::All(outcome),
            },
            _ => Work::Handler,
        };
        let outcome = self.in_transaction(call, input, &mut work, fence, supervisor, begun).await;
        let outcome =
            outcome.unwrap_or_else(|error| PerJob::All(Outcome::Interrupted(error.to_string())));
        if let Work::Step(addressed) = work {
            addressed.end(outcome.get(0)).await;
        }
        outcome
    }

    async fn deaths(
        &self,
        reaction: &Served,
        events: &[Arc<StoredEvent>],
    ) -> Result<Vec<Death>, Outcome> {
        let rows: Vec<i64> = events.iter().map(|event| event.id.row).collect();
        let deaths = self.reactions.deaths(reaction.subscription.id, &rows).await;
        let cause = "no death is recorded for this job: its event is being erased, or the job was \
                     made before its handler had `on_dead`";
        deaths
            .map_err(|error| Outcome::Interrupted(error.to_string()))?
            .ok_or_else(|| Outcome::Failed(cause.into()))
    }

    async fn in_transaction(
        &self,
        call: &Call,
        input: Input<'_>,
        work: &mut Work<'_>,
        fence: &JobFence,
        supervisor: &impl Supervisor,
        begun: &mut Begun,
    ) -> Result<PerJob<Outcome>, StoreError> {
        let mut tx = match begun.take() {
            Some(tx) => tx,
            None => self.transactions.begin(fence).await?,
        };
        let started = Instant::now();
        let work = async {
            PerJob::All(match work {
                Work::Handler => return self.invoke(call, input, Some(tx.lend()), None).await,
                Work::Step(addressed) => {
                    let visit = Box::pin(self.visit(addressed, call, input, &mut *tx));
                    visit.await.err().unwrap_or(Outcome::Succeeded)
                }
                Work::Nothing => Outcome::Succeeded,
            })
        };
        let outcome = supervisor.supervise(call.policy.timeout, work).await;
        let ending = if supervisor.may_commit() && outcome == PerJob::All(Outcome::Succeeded) {
            tx.commit(fence).await.map(Some)
        } else {
            tx.roll_back().await.map(|()| None)
        };
        Ok(PerJob::All(match ending {
            Ok(None) => return Ok(outcome),
            Ok(Some(Commit::Done(next))) => {
                *begun = next;
                Outcome::Succeeded
            }
            Ok(Some(Commit::Lost)) => Outcome::Withdrawn,
            Ok(Some(Commit::Refused(error))) => Outcome::Failed(error),
            // If no other connection has failed, it was what the job did, or how long it took.
            Err(error)
                if error.is_lost_connection()
                    && outcome != PerJob::All(Outcome::Withdrawn)
                    && supervisor.has_database_been_well(started).await =>
            {
                Outcome::Failed(match outcome.get(0) {
                    Outcome::Failed(cause)
                    | Outcome::FailedFor(cause, _)
                    | Outcome::Unrecoverable(cause) => {
                        format!("its transaction lost its connection: {cause}")
                    }
                    _ => format!("its transaction lost its connection: {error}"),
                })
            }
            Err(error) => return Err(error),
        }))
    }

    async fn invoke<'a>(
        &'a self,
        call: &'a Call,
        Input { events, deaths }: Input<'a>,
        transaction: Option<AnyTransaction<'a>>,
        step: Option<StepCall<'a>>,
    ) -> PerJob<Outcome> {
        let Served { subscription, emissions, target } = &self.served[call.handler];
        let users_code = async {
            let function = match target {
                Target::Function(function) => function,
                Target::Sink(sender) => return Box::pin(sender.send(call, events)).await,
            };
            let invocation = Invocation {
                events,
                deaths,
                handler_id: &subscription.handler.id,
                job_name: &subscription.job_name,
                attempt: u32::try_from(call.first().attempt).unwrap_or(u32::MAX),
                is_last_attempt: call.first().attempt >= call.policy.attempts,
                replay: call.replay,
                states: &self.dependencies.states,
                transaction,
                step,
            };
            let result =
                invoke(function, &self.dependencies.middleware, emissions, invocation).await;
            // An error's `Display` is the user's code too, so it runs in here.
            match result.map_or_else(outcome_of, |()| Outcome::Succeeded) {
                // Splitting the batch would call again at once what has asked for a rest.
                outcome @ Outcome::FailedFor(..) if call.jobs.len() > 1 => {
                    PerJob::Each(vec![outcome; call.jobs.len()])
                }
                outcome => PerJob::All(outcome),
            }
        };
        catch_panic(users_code).await.unwrap_or_else(|cause| PerJob::All(Outcome::Failed(cause)))
    }
}

impl Served {
    pub fn is_reaction(&self) -> bool {
        self.subscription.handler.reaction.is_some()
    }

    /// What this build of the handler lacks to take these events.
    fn cannot_read(&self, events: &[Arc<StoredEvent>]) -> Option<Needs> {
        let can_read = |event: &StoredEvent| {
            self.subscription.handler.takes.iter().any(|takes| {
                takes.selector.matches(&event.event_type) && event.version <= takes.version.into()
            })
        };
        let event = events.iter().find(|event| !can_read(event))?;
        Some(Needs { event_type: event.event_type.clone(), version: event.version })
    }
}

fn outcome_of(error: HandlerError) -> Outcome {
    match (error.requested_wait(), error.retry_delay()) {
        (Some(wait), _) => Outcome::Deferred(wait),
        (_, Some(delay)) => Outcome::FailedFor(error.to_string(), delay),
        _ if error.is_unrecoverable() => Outcome::Unrecoverable(error.to_string()),
        _ => Outcome::Failed(error.to_string()),
    }
}
