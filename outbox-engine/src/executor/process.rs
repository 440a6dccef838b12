//! One job of a process: it finds the instance, calls the step that the rules choose, and stores what
//! comes of it, all in the job's transaction.

use std::time::Duration;

use outbox_core::Step;
use outbox_core::engine_api::{
    ProcessRecord, SIGNAL_PREFIX, StateSlot, StepCall, StepKind, StepRecord, StoredEvent, new_step,
};

use super::panics::catch_panic;
use super::{Executor, Input, outcome_of};
use crate::queue::instance::{Instance, Taken, check_id};
use crate::queue::outcome::{Needs, Outcome, PerJob};
use crate::queue::process::{Action, Arrival, HistoryKind, InstanceStatus, Signal, decide};
use crate::scheduler::call::Call;
use crate::store::StoreError;
use crate::store::instances::{InstanceJob, InstanceTx, Instances};
use crate::store::roles::JobTransaction;

/// How long a job stands aside for another that has its instance.
const BUSY_WAIT: Duration = Duration::from_millis(50);
/// How long a job waits behind others in a line, if nothing calls it.
const LINE_WAIT: Duration = Duration::from_secs(3600);

/// A job that knows its instance.
pub(super) struct Addressed<'e> {
    process: &'static ProcessRecord,
    event: &'e StoredEvent,
    job: InstanceJob,
    arrival: Arrival,
    /// The event's type, or the timer's name.
    name: String,
    /// The instance's status before the job, and after it.
    #[cfg_attr(not(feature = "metrics"), allow(dead_code, reason = "only the metrics read it"))]
    change: Option<[InstanceStatus; 2]>,
    /// Until the call has ended, dropping this links the job to its instance. A call that times out is dropped.
    unfinished: Option<Instances>,
}

impl Executor {
    /// `None` if the event is for no instance.
    pub(super) async fn address<'e>(
        &self,
        process: &'static ProcessRecord,
        call: &Call,
        event: &'e StoredEvent,
    ) -> Result<Option<Addressed<'e>>, Outcome> {
        let subscription = &self.served[call.handler].subscription;
        let target = subscription.handler.reaction.map(|reaction| reaction.target);
        let (instance, arrival, name) = if event.event_type.starts_with(SIGNAL_PREFIX) {
            if target.is_some() || call.replay.is_some() {
                return Ok(None);
            }
            read_signal(process, event)?
        } else {
            let arrival = Arrival::of_event(process, &event.event_type, target);
            // Decoding and `Display` are the user's code.
            let id =
                catch_panic(async { read_id(arrival, event) }).await.map_err(Outcome::Failed)??;
            let Some(id) = id else { return Ok(None) };
            (id, arrival, event.event_type.clone())
        };
        check_id(&instance).map_err(Outcome::Unrecoverable)?;
        let job = InstanceJob {
            process: process.name,
            instance,
            subscription: subscription.id,
            event: event.id.row,
        };
        let unfinished = Some(self.instances.clone());
        Ok(Some(Addressed { process, event, job, arrival, name, change: None, unfinished }))
    }

    /// A success means that the transaction is to be committed.
    pub(super) async fn visit(
        &self,
        addressed: &mut Addressed<'_>,
        call: &Call,
        input: Input<'_>,
        tx: &mut dyn JobTransaction,
    ) -> Result<(), Outcome> {
        let Addressed { process, event, job, arrival, name, .. } = &*addressed;
        let mut tx = self.instances.within(tx, job);
        let Some(mut instance) = tx.lock(arrival.outlasts_absence()).await.map_err(interruption)?
        else {
            return Ok(());
        };
        let mut arrival = *arrival;
        if let Arrival::Timer { is_set, .. } = &mut arrival {
            *is_set = instance.timers.get(name) == Some(&event.id.to_string());
        }
        let standing = tx.standing(&instance).await.map_err(interruption)?;
        let before = instance.status;
        match decide(instance.status, arrival, standing) {
            Action::Drop if !standing.is_in_line => return Ok(()),
            Action::Drop => {
                tx.take_back(call.policy.timeout).await.map_err(interruption)?;
                tx.leave_line().await.map_err(interruption)?;
            }
            Action::Expire => {
                let early = humantime::format_duration(process.early);
                let cause =
                    format!("its instance of {} has not started within {early}", process.name);
                return Err(Outcome::Unrecoverable(cause));
            }
            Action::Wait => {
                let wait =
                    if before == InstanceStatus::Waiting { process.early } else { LINE_WAIT };
                tx.take_back(call.policy.timeout).await.map_err(interruption)?;
                tx.join_line(wait, call.replay).await.map_err(interruption)?;
                instance.make_wait(event);
            }
            Action::Take(HistoryKind::Timer, None) => {
                return Err(Outcome::Failed(format!(
                    "the timer {name:?} has no step in this build"
                )));
            }
            Action::Take(mut kind, method) => {
                let mut step = None;
                if let Some(method) = method {
                    step = self
                        .call_step(addressed, method, &mut instance, call, input, &mut tx)
                        .await?;
                    if step.is_none()
                        && matches!(
                            kind,
                            HistoryKind::Start | HistoryKind::Event | HistoryKind::Death
                        )
                    {
                        kind = HistoryKind::Ignored;
                    }
                }
                let taken = Taken { kind, event, name, at: tx.now(), step };
                let timers = instance.take(process, taken).map_err(Outcome::Unrecoverable)?;
                tx.take_back(call.policy.timeout).await.map_err(refusal)?;
                tx.change_timers(&mut instance, timers, event).await.map_err(refusal)?;
                if standing.is_in_line {
                    tx.leave_line().await.map_err(refusal)?;
                }
                if kind == HistoryKind::Start && instance.has_line {
                    tx.dismiss_expired().await.map_err(refusal)?;
                }
            }
        }
        if instance.has_line && instance.status != InstanceStatus::Waiting {
            instance.has_line = tx.call_next(&instance).await.map_err(refusal)?;
        }
        tx.save(&instance).await.map_err(refusal)?;
        addressed.change = Some([before, instance.status]);
        Ok(())
    }

    /// `None` if middleware has answered `Ok` for a step that has not run, or has failed.
    async fn call_step(
        &self,
        Addressed { process, job, .. }: &Addressed<'_>,
        method: &'static StepRecord,
        instance: &mut Instance,
        call: &Call,
        input: Input<'_>,
        tx: &mut InstanceTx<'_>,
    ) -> Result<Option<(&'static str, String, Step)>, Outcome> {
        if instance.version > process.version {
            let event_type = format!("{SIGNAL_PREFIX}{}", process.name);
            return Err(Outcome::Unreadable(Needs {
                event_type,
                version: instance.version.into(),
            }));
        }
        let before = std::mem::take(&mut instance.state);
        let mut state = StateSlot { version: instance.version, before, after: None };
        let mut asked = new_step(job.instance.clone());
        let step = StepCall::new(method, &mut state, &mut asked);
        match self.invoke(call, input, Some(tx.lend()), Some(step)).await {
            PerJob::All(Outcome::Succeeded) => {}
            outcome => return Err(outcome.get(0).clone()),
        }
        instance.state = state.before;
        Ok(state.after.map(|after| (method.method, after, asked)))
    }
}

impl Addressed<'_> {
    /// Call it once the transaction has ended.
    pub async fn end(mut self, outcome: &Outcome) {
        #[cfg(feature = "metrics")]
        if let (Some(change), Outcome::Succeeded) = (self.change, outcome) {
            crate::observe::metrics::count_instance(self.process.name, change);
        }
        let is_on_its_way =
            matches!(outcome, Outcome::Succeeded | Outcome::Withdrawn | Outcome::Interrupted(_))
                || *outcome == Outcome::Deferred(BUSY_WAIT);
        if let Some(instances) = self.unfinished.take().filter(|_| !is_on_its_way) {
            link(instances, self.job.clone()).await;
        }
    }
}

impl Drop for Addressed<'_> {
    fn drop(&mut self) {
        if let (Some(instances), Ok(runtime)) =
            (self.unfinished.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(link(instances, self.job.clone()));
        }
    }
}

async fn link(instances: Instances, job: InstanceJob) {
    if let Err(error) = instances.link(&job).await {
        tracing::warn!(process = job.process, %error, "a failed step will not show with its instance");
    }
}

fn read_signal(
    process: &ProcessRecord,
    event: &StoredEvent,
) -> Result<(String, Arrival, String), Outcome> {
    let Signal { instance, timer } = serde_json::from_str(&event.payload).map_err(|error| {
        Outcome::Unrecoverable(format!("it is neither a timer nor a request to cancel: {error}"))
    })?;
    Ok(match timer {
        Some(name) => (
            instance,
            Arrival::Timer { step: process.step(StepKind::Timer, &name), is_set: true },
            name,
        ),
        None => (instance, Arrival::Cancel(process.step(StepKind::Cancel, "")), String::new()),
    })
}

fn read_id(arrival: Arrival, event: &StoredEvent) -> Result<Option<String>, Outcome> {
    let Arrival::Event { start, on, late } = arrival else { return Ok(None) };
    let by = start.or(on).or(late).and_then(|step| step.by);
    by.map_or(Ok(None), |by| (by.read)(event)).map_err(outcome_of)
}

/// For an error before any of the user's code has run, which so is not the job's.
fn interruption(error: StoreError) -> Outcome {
    match error {
        error if error.is_conflict() => Outcome::Deferred(BUSY_WAIT),
        error @ StoreError::Shape(_) => Outcome::Unrecoverable(error.to_string()),
        error => Outcome::Interrupted(error.to_string()),
    }
}

/// For an error afterwards. A lost connection is judged when the transaction cannot be rolled back.
fn refusal(error: StoreError) -> Outcome {
    match error {
        error if error.is_conflict() => Outcome::Deferred(BUSY_WAIT),
        error if error.follows_failure() => Outcome::Failed(
            "the step returned Ok after a statement in its transaction had failed".into(),
        ),
        error => Outcome::Failed(format!("the instance was not stored: {error}")),
    }
}
