//! A running worker: its services, on a thread of their own, and their orderly end.
//!
//! Handlers, sinks and sources run on the application's runtime. The services have their own thread
//! and connections, so handlers that block every thread or hold the whole pool stop none of them.

mod claimer;
mod context;
mod duties;
mod large_payloads;
mod lease;
mod maintenance;
mod pruner;
mod reconciler;
mod record_check;
mod relay;
mod renewals;
mod reporter;
#[cfg(feature = "schedules")]
pub(crate) mod schedules;
mod settler;
mod slots;
mod source;
mod supervisor;
mod watchdog;

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::observe::health::Phase;
use crate::plan::{Plan, Recorded};
use crate::{Error, ErrorKind};
use context::Context;
use source::RunningSources;
use supervisor::{Role, Supervisor};

/// When a worker ends by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    /// Never.
    Stopped,
    /// When no event is due and no job is left that it could run.
    Idle,
}

/// Works until `shutdown` resolves. Dropping the future stops the worker too, without the grace.
pub async fn run(
    plan: Plan,
    until: Until,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    let application = Handle::current();
    let (grace, health) = (plan.settings.shutdown_grace, Arc::clone(&plan.health));
    let (stop, stopped) = oneshot::channel();
    let (report, mut outcome) = oneshot::channel();
    let cannot_start = |error: std::io::Error| {
        Error::with_source(
            ErrorKind::Internal,
            format!("cannot start the worker's thread: {error}"),
            error,
        )
    };
    let work = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let result = runtime.map_err(cannot_start).and_then(|runtime| {
            let result = runtime.block_on(serve(plan, application, until, stopped));
            // A name lookup that hangs must not hold up the exit.
            runtime.shutdown_background();
            result
        });
        health.enter(Phase::Ended);
        if let Err(Err(error)) = report.send(result) {
            tracing::error!(%error, "the worker failed after it was dropped");
        }
    };
    std::thread::Builder::new().name("outbox-control".into()).spawn(work).map_err(cannot_start)?;

    let outcome = tokio::select! {
        outcome = &mut outcome => outcome,
        () = shutdown => {
            // If nobody listens, the worker has ended already and `outcome` says how.
            stop.send(grace).ok();
            outcome.await
        }
    };
    outcome.unwrap_or_else(|_| Err(Error::new(ErrorKind::Internal, "the worker's thread panicked")))
}

/// `stopped` brings the grace that running jobs get.
async fn serve(
    mut plan: Plan,
    application: Handle,
    until: Until,
    stopped: oneshot::Receiver<Duration>,
) -> Result<(), Error> {
    let events_due = Arc::new(Notify::new());
    let mut sources = RunningSources::start(&mut plan, &application, Arc::clone(&events_due));
    let mut ended = Box::pin(async {
        tokio::select! {
            grace = stopped => Ok(grace.unwrap_or_default()),
            error = sources.failure() => Err(error),
        }
    });
    loop {
        let context = Context::new(&mut plan, application.clone(), Arc::clone(&events_due));
        let context = Arc::new(context);
        let mut supervisor = Supervisor::new(&context);
        start_services(&mut supervisor, &context);

        let first_rounds = supervisor.first_rounds();
        let idle = async {
            first_rounds.await;
            wait_until_idle(&context).await;
        };
        let grace = tokio::select! {
            grace = &mut ended => Some(grace),
            () = idle, if until == Until::Idle => Some(Ok(context.settings.shutdown_grace)),
            error = supervisor.failure() => Some(Err(error)),
            () = context.record_lost.notified() => None,
        };
        if let Some(grace) = grace {
            drop(ended);
            context.health.enter(Phase::Stopping);
            let stopping = stop(&context, supervisor, grace.as_ref().copied().unwrap_or_default());
            tokio::join!(sources.close(), stopping);
            tracing::info!("worker stopped");
            return grace.map(drop);
        }

        tracing::warn!(
            "the outbox no longer has this worker's handlers, as after a TRUNCATE; it records them again"
        );
        stop(&context, supervisor, Duration::ZERO).await;
        context.health.enter(Phase::Starting);
        plan.recorded = tokio::select! {
            recorded = record_again(&plan, &context) => recorded?,
            grace = &mut ended => return grace.map(drop),
        };
    }
}

/// On the application's runtime, as at the start, since it uses the application's pool.
async fn record_again(plan: &Plan, context: &Context) -> Result<Recorded, Error> {
    let mut backoff = context.vital_backoff("recording the handlers");
    loop {
        match context.slots.application.spawn((plan.record)()).await {
            Ok(Ok(recorded)) => return Ok(recorded),
            Ok(Err(error)) if error.kind() == ErrorKind::TooOld => return Err(error),
            Ok(Err(error)) => sleep(backoff.failed(error)).await,
            Err(ended) => {
                let message = format!("recording the handlers ended: {ended}");
                return Err(Error::with_source(ErrorKind::Internal, message, ended));
            }
        }
    }
}

/// Every service there is. Add a new one here.
fn start_services(supervisor: &mut Supervisor, context: &Context) {
    use Role::{EndsByItself, MakesWork, Ordinary};
    let (relays, uses_redis) = (context.settings.relay, context.registration.uses_redis);
    supervisor.start("the lease", Ordinary, lease::run);
    supervisor.start("maintenance", MakesWork, maintenance::run);
    supervisor.start("housekeeping", Ordinary, maintenance::keep_house);
    supervisor.start("the reporter", Ordinary, reporter::run);
    supervisor.start("the local reporter", Ordinary, reporter::report_locally);
    supervisor.start("the record check", Ordinary, record_check::run);
    supervisor.start("the handlers' runtime", Ordinary, watchdog::probe_runtime);
    supervisor.start("polling", Ordinary, async move |service| service.wakeups.poll(relays).await);
    if context.settings.listen {
        supervisor.start("listening", Ordinary, async move |service| {
            if !relays {
                service.wakeups.wait_for_turns().await;
            }
            service.wakeups.listen().await
        });
    }
    if relays {
        supervisor.start("the relay", Ordinary, relay::run);
        supervisor.start("the pruner", MakesWork, pruner::run);
    }
    if relays && uses_redis {
        supervisor.start("offering", Ordinary, async |service| {
            service.wakeups.make_offers(service.vital_backoff("choosing jobs to offer")).await;
            Ok(())
        });
    }
    if context.slots.served().next().is_none() {
        return;
    }
    supervisor.start("the claimer", EndsByItself, claimer::run);
    supervisor.start("the reconciler", Ordinary, reconciler::run);
    supervisor.start("the settler", Ordinary, settler::run);
    supervisor.start("the watchdog", Ordinary, watchdog::run);
    if uses_redis {
        supervisor.start("watching offers", Ordinary, async |service| {
            service.wakeups.watch_offers().await;
            Ok(())
        });
    }
    #[cfg(feature = "schedules")]
    if context.slots.served().any(|served| served.handler.schedule.is_some()) {
        supervisor.start("schedules", MakesWork, schedules::run);
    }
}

async fn wait_until_idle(context: &Context) {
    let mut backoff = context.vital_backoff("checking for idleness");
    let mut pause = Duration::from_millis(2);
    loop {
        context.slots.all_settled().await;
        if let Some(worker) = context.slots.worker()
            && backoff.check(context.store.leases.is_idle(worker).await).await == Some(true)
        {
            return;
        }
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}

async fn stop(context: &Context, mut supervisor: Supervisor, grace: Duration) {
    const LEFT_BEHIND: &str =
        "could not hand back every job; they run elsewhere when the lease ends";
    context.stopping.send_replace(true);
    context.slots.stop(grace).await;
    let deadline = context.store.profile.deadline.min(Duration::from_secs(10));
    let await_report_until = Instant::now() + deadline / 4;
    let hand_back = async {
        supervisor.wait_for_self_ending().await;
        context.slots.all_settled().await;
        let between_reports = timeout_at(await_report_until, context.reported.writing.lock()).await;
        supervisor.abort_all().await;
        drop(between_reports);
        if let Some(worker) = context.slots.worker() {
            context.store.leases.deregister(worker).await?;
        }
        if let Err(error) = reporter::report(context, Duration::ZERO).await {
            tracing::warn!(%error, "could not report the last activity");
        }
        Ok::<(), Error>(())
    };
    match timeout(deadline, hand_back).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => tracing::warn!(%error, "{LEFT_BEHIND}"),
        Err(_) => tracing::warn!(error = "the database did not answer", "{LEFT_BEHIND}"),
    }
    context.log_counts(None);
    context.store.close_idle(Duration::ZERO);
}
