//! The scheduler at work: its lock, its clock, and a task on the application's runtime for each slot.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tracing::Instrument;

use super::large_payloads::LargePayloads;
use super::renewals::Renewals;
use crate::convert::to_i64;
use crate::executor::{Begun, Executor, Supervisor};
use crate::observe::backoff::Backoff;
use crate::observe::job_log::JobLog;
#[cfg(feature = "metrics")]
use crate::observe::metrics::HandlerMetrics;
use crate::plan::Plan;
use crate::queue::chunk::WorkerId;
use crate::queue::claim::Grant;
use crate::queue::outcome::{NextState, Outcome, PerJob};
use crate::queue::subscription::Subscription;
use crate::scheduler::call::Call;
use crate::scheduler::{Ending, Scheduler, SlotId, SlotLimits};
use crate::store::{Activity, Store, Streak, Workload};

pub(super) struct Slots {
    state: Mutex<State>,
    pub executor: Executor,
    pub application: Handle,
    large_payloads: LargePayloads,
    /// These two are indexed by [`Call::handler`].
    logs: Vec<JobLog>,
    #[cfg(feature = "metrics")]
    metrics: Vec<HandlerMetrics>,
    interruptions: Mutex<Backoff>,
    pub renewals: Renewals,
    /// One for each flag of the scheduler's [`Effects`](crate::scheduler::Effects).
    pub claim_due: Notify,
    /// It wakes only those who wait already.
    pub settle_due: Notify,
    pub retry_due: Notify,
    pub admitted: Notify,
    emptied: Notify,
}

struct State {
    scheduler: Scheduler,
    tasks: HashMap<SlotId, AbortHandle>,
    /// Since the start.
    activity: Activity,
    /// These two are indexed by [`Call::handler`].
    streaks: Vec<Streak>,
    /// What is not reported yet.
    workloads: Vec<Workload>,
}

impl Slots {
    pub fn new(plan: &Plan, store: &Store, application: Handle) -> Arc<Self> {
        let served: Vec<_> =
            plan.recorded.served.iter().map(|(subscription, _)| subscription.clone()).collect();
        let limits = SlotLimits {
            all: plan.settings.concurrency,
            transactions: store.profile.transaction_slots,
            single_writer: store.profile.single_writer,
        };
        let scheduler = Scheduler::new(&served, limits, Instant::now());
        Arc::new(Self {
            state: Mutex::new(State {
                scheduler,
                tasks: HashMap::new(),
                activity: Activity::default(),
                streaks: vec![Streak::default(); served.len()],
                workloads: vec![Workload::default(); served.len()],
            }),
            executor: plan.executor(store),
            application,
            large_payloads: LargePayloads::new(
                Arc::clone(&store.queue),
                plan.detail(),
                served.len(),
            ),
            logs: served.iter().map(JobLog::new).collect(),
            #[cfg(feature = "metrics")]
            metrics: served.iter().map(|served| HandlerMetrics::new(&served.handler.id)).collect(),
            interruptions: Mutex::new(
                Backoff::new("reaching the database for a job", plan.settings.lease)
                    .vital_to(&plan.health),
            ),
            renewals: Renewals::new(plan.settings.lease),
            retry_due: Notify::new(),
            claim_due: Notify::new(),
            settle_due: Notify::new(),
            admitted: Notify::new(),
            emptied: Notify::new(),
        })
    }

    /// Calls the scheduler with the time, and carries out the effects.
    pub fn update<T>(self: &Arc<Self>, step: impl FnOnce(&mut Scheduler, Instant) -> T) -> T {
        let state = &mut *self.state.lock();
        let result = step(&mut state.scheduler, Instant::now());
        self.carry_out(state);
        result
    }

    pub fn read<T>(&self, look: impl FnOnce(&Scheduler) -> T) -> T {
        look(&self.state.lock().scheduler)
    }

    fn carry_out(
        self: &Arc<Self>,
        State { scheduler, tasks, activity, streaks, workloads }: &mut State,
    ) {
        let effects = &mut scheduler.effects;
        for id in effects.abort.drain(..) {
            tasks.remove(&id).inspect(|task| task.abort());
        }
        for (id, call) in effects.start.drain(..) {
            tasks.insert(
                id,
                self.application.spawn(Arc::clone(self).run_slot(id, call)).abort_handle(),
            );
        }
        for finished in effects.finished.drain(..) {
            let (jobs, workload) = (to_i64(finished.jobs), &mut workloads[finished.handler]);
            workload.calls += 1;
            workload.run_us += i64::try_from(finished.took.as_micros()).unwrap_or_default();
            match finished.ending {
                Ending::Done => {
                    activity.done += jobs;
                    workload.done += jobs;
                    streaks[finished.handler].note_success();
                }
                Ending::Failed => {
                    activity.failed += jobs;
                    workload.failed += jobs;
                    streaks[finished.handler].note_failure();
                }
                Ending::Deferred => {}
            }
            #[cfg(feature = "metrics")]
            self.metrics[finished.handler].record(&finished);
        }
        for (is_due, signal) in [
            (&mut effects.claim_due, &self.claim_due),
            (&mut effects.retry_due, &self.retry_due),
            (&mut effects.admitted, &self.admitted),
        ] {
            if std::mem::take(is_due) {
                signal.notify_one();
            }
        }
        if std::mem::take(&mut effects.settle_due) {
            self.settle_due.notify_waiters();
        }
        if std::mem::take(&mut effects.emptied) {
            self.emptied.notify_waiters();
        }
    }

    /// Makes calls for as long as the scheduler has any for this slot.
    async fn run_slot(self: Arc<Self>, id: SlotId, first: Call) {
        let supervisor = SlotSupervisor { slots: &self, id };
        let (mut next_call, mut begun): (_, Begun) = (Some(first), None);
        while let Some(call) = next_call {
            let loaded = self.large_payloads.load(&call).await;
            let events = loaded.as_ref().map_or(&[][..], |loaded| &loaded.events);
            let span = self.logs[call.handler].span(&call, events);
            let outcome = match &loaded {
                Ok(_) => {
                    self.executor
                        .execute(&call, events, &supervisor, &mut begun)
                        .instrument(span.clone())
                        .await
                }
                Err(error) => PerJob::All(Outcome::Interrupted(error.clone())),
            };
            let next_states = match outcome {
                PerJob::All(Outcome::Succeeded) => PerJob::All(NextState::Done),
                // The watchdog has judged this call already.
                _ if !supervisor.may_commit() => return,
                outcome => span.in_scope(|| self.judge(&call, outcome)),
            };
            drop((span, loaded));

            next_call = self.finish_call(id, &next_states);
            if let Some(unused) =
                begun.take_if(|_| next_call.as_ref().and_then(chunk_of) != chunk_of(&call))
                && let Err(error) = unused.roll_back().await
            {
                self.interruptions.lock().failed(error);
            }
            drop(call);
            // A handler that never waits would otherwise keep its thread for a whole backlog.
            tokio::task::coop::consume_budget().await;
        }
    }

    fn finish_call(self: &Arc<Self>, id: SlotId, next_states: &PerJob<NextState>) -> Option<Call> {
        let state = &mut *self.state.lock();
        let next_call = state.scheduler.finish_call(id, next_states, Instant::now());
        if next_call.is_none() {
            state.tasks.remove(&id);
        }
        self.carry_out(state);
        next_call
    }

    /// Decides what an outcome leads to, and logs it.
    fn judge(&self, call: &Call, outcome: PerJob<Outcome>) -> PerJob<NextState> {
        let next_states = call.next_states(outcome, call.jitter.unwrap_or_else(fastrand::f64));
        self.logs[call.handler].note(call, &next_states);
        if let PerJob::All(NextState::Postpone { error, .. }) = &next_states {
            self.interruptions.lock().failed(error);
        }
        next_states
    }

    /// Logs the counts of what has been kept out of the log, and notes the end of interruptions.
    pub fn log_counts(&self, now: Option<Instant>) {
        self.logs.iter().for_each(|log| log.log_counts(now));
        self.interruptions.lock().recover_if_quiet();
    }

    pub fn judge_timeout(&self, call: &Call) -> PerJob<NextState> {
        let outcome = PerJob::All(Outcome::timed_out(call.policy.timeout));
        self.logs[call.handler].span(call, &[]).in_scope(|| self.judge(call, outcome))
    }

    pub fn served(&self) -> impl Iterator<Item = &Subscription> {
        self.executor.served.iter().map(|served| &served.subscription)
    }

    pub fn worker(&self) -> Option<WorkerId> {
        self.read(Scheduler::worker)
    }

    pub fn activity(&self) -> Activity {
        self.state.lock().activity
    }

    /// Notes how long the jobs of a claim had been due.
    pub fn note_waits(&self, grants: &[Grant]) {
        let State { scheduler, workloads, .. } = &mut *self.state.lock();
        for grant in grants {
            let Some(handler) = scheduler.handler_of(grant.subscription) else { continue };
            for chunk in &grant.chunks {
                let waited = grant.at.saturating_sub(chunk.due_at).max(0);
                workloads[handler].note_claim(to_i64(chunk.events.len()), waited);
            }
        }
    }

    /// By subscription, of those that have something to report.
    pub fn workloads(&self) -> Vec<(i64, Workload)> {
        let workloads = self.state.lock().workloads.clone();
        let all = self.served().map(|served| served.id).zip(workloads);
        all.filter(|(_, workload)| *workload != Workload::default()).collect()
    }

    pub fn note_reported(&self, reported: &[(i64, Workload)]) {
        let State { scheduler, workloads, .. } = &mut *self.state.lock();
        for &(subscription, workload) in reported {
            scheduler
                .handler_of(subscription)
                .inspect(|&handler| workloads[handler].deduct(workload));
        }
    }

    /// By subscription.
    pub fn streaks(&self) -> HashMap<i64, Streak> {
        let streaks = self.state.lock().streaks.clone();
        self.served().map(|served| served.id).zip(streaks).collect()
    }

    /// Notes that each of these subscriptions has a job which is due after so long.
    pub fn expect(self: &Arc<Self>, due: &[(i64, Duration)]) {
        self.update(|scheduler, now| {
            due.iter().for_each(|&(id, after)| scheduler.expect(id, now + after))
        });
    }

    /// Gives back what has not started, and after the grace what has not ended.
    pub async fn stop(self: &Arc<Self>, grace: Duration) {
        self.update(Scheduler::stop);
        let running = self.read(Scheduler::running_calls);
        if running > 0 {
            tracing::info!(running, ?grace, "stopping; waiting for running jobs");
        }
        if timeout(grace, self.until(|scheduler| scheduler.running_calls() == 0)).await.is_err() {
            let running = self.read(Scheduler::running_calls);
            tracing::warn!(running, "the shutdown grace is over; handing jobs back");
            self.update(Scheduler::abandon_all);
        }
    }

    /// Waits until the worker has no job.
    pub async fn all_settled(&self) {
        self.until(|scheduler| scheduler.in_flight().is_empty()).await;
    }

    async fn until(&self, holds: fn(&Scheduler) -> bool) {
        loop {
            let emptied = self.emptied.notified();
            if self.read(holds) {
                return;
            }
            emptied.await;
        }
    }
}

/// The chunk and generation that a call's transaction is begun for.
fn chunk_of(call: &Call) -> Option<(i64, i64)> {
    call.fence.as_ref()?.chunks.first().map(|chunk| (chunk.id, chunk.generation))
}

/// The watchdog enforces the timeout from outside, so that it holds even if the handler never yields.
struct SlotSupervisor<'s> {
    slots: &'s Slots,
    id: SlotId,
}

impl Supervisor for SlotSupervisor<'_> {
    async fn supervise(
        &self,
        timeout: Duration,
        work: impl Future<Output = PerJob<Outcome>> + Send,
    ) -> PerJob<Outcome> {
        let started = Instant::now();
        if !self.slots.state.lock().scheduler.start_call(self.id, timeout, started) {
            return PerJob::All(Outcome::Withdrawn);
        }
        let outcome = work.await;
        if started.elapsed() > timeout { PerJob::All(Outcome::timed_out(timeout)) } else { outcome }
    }

    fn may_commit(&self) -> bool {
        self.slots.state.lock().scheduler.stop_clock(self.id)
    }

    async fn has_database_been_well(&self, since: Instant) -> bool {
        self.slots.renewals.have_worked_since(since).await
    }
}
