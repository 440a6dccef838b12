//! Runs the sources: receive, commit, and only then acknowledge.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::{Id, JoinSet};
use tokio::time::{sleep, timeout};

use crate::connect::{DynSource, LagProbe};
use crate::observe::backoff::Backoff;
use crate::observe::health::HealthState;
use crate::plan::Plan;
use crate::queue::inbox::NewEvent;
use crate::store::{SourceReport, Store};
use crate::{Error, ErrorKind};

const ACKNOWLEDGE_DEADLINE: Duration = Duration::from_secs(60);
/// For a source that answers "nothing" where it should wait.
const PAUSE_WHEN_EMPTY: Duration = Duration::from_millis(50);
const LAG_DEADLINE: Duration = Duration::from_secs(10);
const REPORT_EVERY: Duration = Duration::from_secs(5);
/// How long the sources get to be dropped at a stop.
const CLOSE_DEADLINE: Duration = Duration::from_secs(3);

/// A worker's sources. They outlive its other services when those start over, as one that is
/// cancelled between receiving and acknowledging could not safely be asked again.
pub(super) struct RunningSources {
    /// Dropping the set cancels them.
    tasks: JoinSet<()>,
    names: HashMap<Id, String>,
}

/// What they share.
struct Inflow {
    store: Store,
    service: String,
    lease: Duration,
    health: Arc<HealthState>,
    /// Wakes the relay.
    events_due: Arc<Notify>,
}

impl Inflow {
    fn vital_backoff(&self, task: String) -> Backoff {
        Backoff::new(task, self.lease).vital_to(&self.health)
    }
}

/// What one source's receiving and reporting share.
struct Watched {
    name: String,
    /// Since the last report.
    has_stored: AtomicBool,
    inflow: Arc<Inflow>,
    /// The runtime that has the store's connections.
    services: Handle,
}

impl RunningSources {
    /// Call it on the services' runtime. A source is the application's code, so it runs there.
    pub fn start(plan: &mut Plan, application: &Handle, events_due: Arc<Notify>) -> Self {
        let (lease, health) = (plan.settings.lease, Arc::clone(&plan.health));
        let store = Store::for_worker(&plan.pool, lease);
        let inflow = Arc::new(Inflow {
            store,
            service: plan.settings.service.clone(),
            lease,
            health,
            events_due,
        });
        let (mut tasks, mut names) = (JoinSet::new(), HashMap::new());
        for (name, source) in std::mem::take(plan.sources.get_mut()) {
            let watched = Arc::new(Watched {
                name: name.clone(),
                has_stored: AtomicBool::new(false),
                inflow: Arc::clone(&inflow),
                services: Handle::current(),
            });
            let running = async move {
                let probe = source.lag_probe();
                tokio::select! {
                    () = receive(&watched, source) => {}
                    () = report(&watched, probe) => {}
                }
            };
            names.insert(tasks.spawn_on(running, application).id(), name);
        }
        Self { tasks, names }
    }

    /// Resolves if one of them panics.
    pub async fn failure(&mut self) -> Error {
        let Some(Err(ended)) = self.tasks.join_next().await else {
            return std::future::pending().await;
        };
        let name = self.names.remove(&ended.id()).unwrap_or_default();
        Error::with_source(ErrorKind::Internal, format!("the source {name} ended: {ended}"), ended)
    }

    /// Waits until they are dropped, as that is when one hands its share over to another worker.
    pub async fn close(mut self) {
        if timeout(CLOSE_DEADLINE, self.tasks.shutdown()).await.is_err() {
            tracing::warn!("a source did not close in time");
        }
    }
}

/// Returns only when the services' runtime has shut down.
async fn receive(watched: &Watched, mut source: Box<dyn DynSource>) {
    let Watched { name, has_stored, inflow, services } = watched;
    let mut backoff = inflow.vital_backoff(format!("receiving from {name}"));
    let mut acknowledging = inflow.vital_backoff(format!("acknowledging to {name}"));
    loop {
        let received = {
            let mut receiving = source.receive();
            match timeout(inflow.lease, &mut receiving).await {
                Ok(received) => received,
                Err(_) => {
                    // On a quiet topic, a long wait is the only sign that earlier errors are over.
                    backoff.recovered();
                    acknowledging.recovered();
                    receiving.await
                }
            }
        };
        let Some(messages) = backoff.check(received).await else { continue };
        if messages.is_empty() {
            sleep(PAUSE_WHEN_EMPTY).await;
            continue;
        }
        let events = messages.into_iter().map(|message| message.into_event(name)).collect();
        if services.spawn(store(Arc::clone(inflow), name.clone(), events)).await.is_err() {
            return;
        }
        has_stored.store(true, Ordering::Relaxed);
        let acknowledged = timeout(ACKNOWLEDGE_DEADLINE, source.acknowledge()).await;
        acknowledging
            .check(acknowledged.unwrap_or_else(|_| Err("no answer within a minute".into())))
            .await;
    }
}

/// Records that the source has a worker, and its lag. Returns as [`receive`] does.
async fn report(watched: &Watched, mut probe: Option<LagProbe>) {
    let Watched { name, has_stored, inflow, services } = watched;
    let mut asking = inflow.vital_backoff(format!("asking for the lag of {name}"));
    let mut writing = Backoff::new(format!("reporting on {name}"), inflow.lease);
    let every = REPORT_EVERY.min(inflow.lease / 3);
    loop {
        let mut lag = None;
        if let Some(probe) = &mut probe {
            let answer = timeout(LAG_DEADLINE, probe.ask()).await;
            lag =
                asking.check(answer.unwrap_or_else(|_| Err("no answer within 10 s".into()))).await;
            #[cfg(feature = "metrics")]
            crate::observe::metrics::set_source_lag(name, lag);
        }
        let report = SourceReport {
            name: name.clone(),
            service: inflow.service.clone(),
            lag: lag.map(|lag| i64::try_from(lag).unwrap_or(i64::MAX)),
            has_moved: has_stored.swap(false, Ordering::Relaxed) || lag == Some(0),
            next_within: inflow.lease + LAG_DEADLINE,
        };
        let inbox = inflow.store.inbox.clone();
        let Ok(written) = services.spawn(async move { inbox.report(&report).await }).await else {
            return;
        };
        writing.check(written).await;
        sleep(every).await;
    }
}

/// Returns once the events are committed, however long the database is away.
async fn store(inflow: Arc<Inflow>, source: String, events: Vec<NewEvent>) {
    let mut backoff = inflow.vital_backoff(format!("storing what came from {source}"));
    let mut rest = events.as_slice();
    while !rest.is_empty() {
        if let Some(stored) = backoff.check(inflow.store.inbox.insert_some(rest).await).await {
            rest = &rest[stored..];
            inflow.events_due.notify_one();
        }
    }
    #[cfg(feature = "metrics")]
    crate::observe::metrics::count_received(&source, events.len());
    let mut unreadable = events.iter().filter_map(|event| event.error.as_deref());
    if let Some(error) = unreadable.next() {
        let messages = 1 + unreadable.count();
        tracing::error!(
            source,
            messages,
            ?error,
            "messages cannot be read, and are kept as dead events"
        );
    }
}
