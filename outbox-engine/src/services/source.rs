//! Runs the sources: receive, commit, and only then acknowledge.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::{Id, JoinSet};
use tokio::time::{sleep, timeout};

use crate::connect::DynSource;
use crate::observe::backoff::Backoff;
use crate::observe::health::HealthState;
use crate::plan::Plan;
use crate::queue::inbox::NewEvent;
use crate::store::Store;
use crate::{Error, ErrorKind};

const ACKNOWLEDGE_DEADLINE: Duration = Duration::from_secs(60);
/// For a source that answers "nothing" where it should wait.
const PAUSE_WHEN_EMPTY: Duration = Duration::from_millis(50);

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

impl RunningSources {
    /// Call it on the services' runtime. A source is the application's code, so it runs there.
    pub fn start(plan: &mut Plan, application: &Handle, events_due: Arc<Notify>) -> Self {
        let (lease, health) = (plan.settings.lease, Arc::clone(&plan.health));
        let store = Store::for_worker(&plan.pool, lease);
        let inflow = Arc::new(Inflow { store, lease, health, events_due });
        let (mut tasks, mut names) = (JoinSet::new(), HashMap::new());
        for (name, source) in std::mem::take(plan.sources.get_mut()) {
            let receiving = receive(Arc::clone(&inflow), Handle::current(), name.clone(), source);
            names.insert(tasks.spawn_on(receiving, application).id(), name);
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
}

/// Returns only when the `services`' runtime has shut down.
async fn receive(
    inflow: Arc<Inflow>,
    services: Handle,
    name: String,
    mut source: Box<dyn DynSource>,
) {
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
        let events = messages.into_iter().map(|message| message.into_event(&name)).collect();
        if services.spawn(store(Arc::clone(&inflow), name.clone(), events)).await.is_err() {
            return;
        }
        let acknowledged = timeout(ACKNOWLEDGE_DEADLINE, source.acknowledge()).await;
        acknowledging
            .check(acknowledged.unwrap_or_else(|_| Err("no answer within a minute".into())))
            .await;
    }
}

/// Returns once the events are committed, however long the database is away.
async fn store(inflow: Arc<Inflow>, source: String, events: Vec<NewEvent>) {
    let mut backoff = inflow.vital_backoff(format!("storing what came from {source}"));
    while backoff.check(inflow.store.inbox.insert(&events).await).await.is_none() {}
    inflow.events_due.notify_one();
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
