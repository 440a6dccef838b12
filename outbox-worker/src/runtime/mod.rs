//! A running worker: its loops, on a thread of their own, and their orderly end.

mod hints;
mod lease;
mod meter;
mod offers;
mod pace;
mod pulse;
mod relay;
mod runner;
#[cfg(feature = "schedules")]
pub(crate) mod schedules;
mod trouble;
mod upkeep;
mod vitals;

use std::sync::Arc;
use std::time::Duration;

use outbox_core::__private::AnyPool;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::Error;
use crate::provisions::Provisions;
use crate::settings::Settings;
use crate::store::{Enrolment, Store};
use crate::transport::Transport;
use lease::Standing;
use offers::Broker;
use runner::Board;
#[cfg(feature = "testing")]
pub(crate) use runner::{Inline, Setback};
pub(crate) use trouble::Trouble;
use vitals::Phase;
pub(crate) use vitals::Vitals;

/// A worker that has been checked and recorded.
pub(crate) struct Plan {
    pub pool: AnyPool,
    pub provisions: Provisions,
    pub settings: Settings,
    pub enrolment: Enrolment,
    pub transport: Option<Box<dyn Transport>>,
    pub vitals: Arc<Vitals>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Until {
    Stopped,
    Idle,
}

/// What the loops share.
struct Shared {
    settings: Settings,
    enrolment: Enrolment,
    store: Store,
    board: Arc<Board>,
    broker: Option<Broker>,
    standing: Standing,
    vitals: Arc<Vitals>,
    report: pulse::Report,
    events_due: Notify,
    survey_due: Notify,
    stopping: watch::Sender<bool>,
}

impl Shared {
    fn trouble(&self, task: &'static str) -> Trouble {
        Trouble::vital(task, self.settings.lease, &self.vitals)
    }

    /// For a task that the worker can do without for a while.
    fn minor_trouble(&self, task: &'static str) -> Trouble {
        Trouble::new(task, self.settings.lease)
    }

    /// Says that a loop has come round. Its calls all have deadlines, so it will again.
    fn beat(&self, name: &'static str) {
        self.vitals.beat(name, (self.settings.lease * 2).max(self.store.deadline() * 4));
    }

    /// Passes on that these subscriptions have new jobs, to whichever should act on it.
    fn jobs_due(&self, subscriptions: &[i64]) {
        if let Some(broker) = &self.broker {
            broker.offers_due.notify_one();
        }
        if !self.takes_offers() {
            self.board.expect(subscriptions.iter().map(|&id| (id, Duration::ZERO)));
        }
    }

    /// Whether jobs come through the broker now, or straight from the database.
    fn takes_offers(&self) -> bool {
        self.broker.as_ref().is_some_and(Broker::works)
    }
}

pub(crate) async fn run(
    plan: Plan,
    until: Until,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    let handlers = Handle::current();
    let grace = plan.settings.shutdown_grace;
    // Dropping `stop`, with this future, stops the worker without a grace.
    let (stop, stopped) = oneshot::channel();
    let (report, mut outcome) = oneshot::channel();
    let vitals = Arc::clone(&plan.vitals);
    let work = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let result = runtime
            .map_err(|error| Error::new(crate::ErrorKind::Internal, error))
            .and_then(|runtime| {
                let result = runtime.block_on(supervise(plan, handlers, until, stopped));
                // A name lookup that hangs must not hold up the exit.
                runtime.shutdown_background();
                result
            });
        vitals.enter(Phase::Ended);
        if let Err(Err(error)) = report.send(result) {
            tracing::error!(%error, "the worker failed after it was dropped");
        }
    };
    std::thread::Builder::new().name("outbox-control".into()).spawn(work).map_err(|error| {
        Error::new(crate::ErrorKind::Internal, format!("cannot start the worker's thread: {error}"))
    })?;

    let outcome = tokio::select! {
        outcome = &mut outcome => outcome,
        () = shutdown => {
            // If nobody listens, the worker has ended already and `outcome` says how.
            stop.send(grace).ok();
            outcome.await
        }
    };
    outcome.unwrap_or_else(|_| {
        Err(Error::new(crate::ErrorKind::Internal, "the worker's thread panicked"))
    })
}

async fn supervise(
    plan: Plan,
    handlers: Handle,
    until: Until,
    stopped: oneshot::Receiver<Duration>,
) -> Result<(), Error> {
    let Plan { pool, provisions, settings, enrolment, transport, vitals } = plan;
    let store = Store::new(&pool, settings.lease);
    let board = Board::new(&settings, &enrolment, provisions, store.clone(), handlers);
    let shared = Arc::new(Shared {
        broker: transport.map(|transport| Broker::new(transport, settings.lease)),
        standing: Standing::default(),
        report: pulse::Report::default(),
        vitals,
        events_due: Notify::new(),
        survey_due: Notify::new(),
        stopping: watch::Sender::new(false),
        settings,
        enrolment,
        store,
        board,
    });

    let mut loops = JoinSet::new();
    let share = || Arc::clone(&shared);
    let (upkept, first_upkeep) = oneshot::channel();
    let (pruned, first_prune) = oneshot::channel();
    let (ticked, first_ticks) = oneshot::channel::<()>();
    let mut lease = tokio::spawn(lease::keep(share()));
    let mut claimer = tokio::spawn(runner::claim(share()));
    loops.spawn(runner::settle(share()));
    loops.spawn(runner::watch_slots(share()));
    loops.spawn(hints::listen(share()));
    loops.spawn(hints::survey(share()));
    loops.spawn(offers::watch(share()));
    loops.spawn(upkeep::do_chores(share(), upkept));
    loops.spawn(upkeep::tidy(share()));
    loops.spawn(pulse::take(share()));
    loops.spawn(pulse::probe_handlers(share()));
    #[cfg(feature = "schedules")]
    loops.spawn(schedules::tick(share(), ticked));
    #[cfg(not(feature = "schedules"))]
    drop(ticked);
    if shared.settings.relay {
        loops.spawn(relay::relay(share()));
        loops.spawn(offers::offer(share()));
        loops.spawn(upkeep::prune(share(), pruned));
    } else {
        drop(pruned);
    }

    let idle = async {
        // These may make work. Each drops its sender once it has been through everything.
        for first_round in [first_upkeep, first_prune, first_ticks] {
            first_round.await.ok();
        }
        wait_until_idle(&shared).await;
    };
    let broken = |error| {
        Error::new(crate::ErrorKind::Internal, format!("one of the worker's loops ended: {error}"))
    };
    let ended = tokio::select! {
        grace = stopped => Ok(grace.unwrap_or_default()),
        () = idle, if until == Until::Idle => Ok(shared.settings.shutdown_grace),
        Err(error) = &mut lease => Err(broken(error)),
        Err(error) = &mut claimer => Err(broken(error)),
        Some(error) = first_failure(&mut loops) => Err(broken(error)),
    };

    shared.stopping.send_replace(true);
    shared.vitals.enter(Phase::Stopping);
    shared.board.stop(ended.as_ref().copied().unwrap_or_default()).await;
    let wind_down = async {
        if !claimer.is_finished() {
            claimer.await.map_err(broken)?;
        }
        shared.board.settled().await;
        lease.abort();
        loops.shutdown().await;
        if let Some(worker) = shared.board.worker() {
            shared.store.resign(worker).await?;
        }
        if let Err(error) = shared.report.send(&shared, 0).await {
            tracing::warn!(%error, "could not report the last activity");
        }
        Ok(())
    };
    match timeout(shared.store.deadline().min(Duration::from_secs(10)), wind_down).await {
        Ok(Ok(())) => {}
        Ok(Err::<(), Error>(error)) => tracing::warn!(%error, "{LEFT_BEHIND}"),
        Err(_) => tracing::warn!(error = "the database did not answer", "{LEFT_BEHIND}"),
    }
    shared.store.close();
    tracing::info!("worker stopped");
    ended.map(drop)
}

const LEFT_BEHIND: &str = "could not hand back every job; they run elsewhere when the lease ends";

/// A loop that has nothing to do in this set-up returns at once. Only a panic is a failure.
async fn first_failure(loops: &mut JoinSet<()>) -> Option<tokio::task::JoinError> {
    loop {
        if let Err(error) = loops.join_next().await? {
            return Some(error);
        }
    }
}

async fn wait_until_idle(shared: &Shared) {
    let mut trouble = shared.trouble("checking for idleness");
    let mut pause = Duration::from_millis(2);
    loop {
        shared.board.settled().await;
        if let Some(worker) = shared.board.worker()
            && trouble.check(shared.store.is_idle(worker).await).await == Some(true)
        {
            return;
        }
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}
