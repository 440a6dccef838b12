//! The job that the current task is running, for the functions that its handler calls.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::HandlerResult;
use super::argument::Invocation;
use super::middleware::{BoxedMiddleware, Job};
use super::registry::Handler;
use crate::Context;
use crate::event::StoredEvent;
use crate::lineage::Lineage;

tokio::task_local! {
    static RUNNING: Running;
}

struct Running {
    events: Vec<Arc<StoredEvent>>,
    /// The handler's part of the job id, if it has a `tx`.
    transactional_job: Option<String>,
    emissions: Emissions,
}

/// The event types that one handler has been seen to publish.
#[derive(Clone, Default)]
#[doc(hidden)]
pub struct Emissions(Arc<Mutex<BTreeSet<Cow<'static, str>>>>);

#[doc(hidden)]
impl Emissions {
    fn lock(&self) -> MutexGuard<'_, BTreeSet<Cow<'static, str>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take(&self) -> BTreeSet<Cow<'static, str>> {
        std::mem::take(&mut self.lock())
    }
}

/// Calls a handler, inside its middleware.
#[doc(hidden)]
pub async fn invoke(
    handler: &'static Handler,
    middleware: &[BoxedMiddleware],
    emissions: &Emissions,
    invocation: Invocation<'_>,
) -> HandlerResult {
    for event in invocation.events {
        event.readable_lineage()?;
    }
    let running = Running {
        events: invocation.events.to_vec(),
        transactional_job: invocation.transaction.is_some().then(|| invocation.job_name.into()),
        emissions: emissions.clone(),
    };
    let call = async {
        if middleware.is_empty() {
            return (handler.call)(invocation)?.await;
        }
        let context = Context::of(&invocation)?;
        Job::new(handler, middleware, &context, invocation).run().await
    };
    RUNNING.scope(running, call).await
}

/// Notes that an event of this type is published now, and gives the lineage that it inherits.
pub(crate) fn emit(event_type: Cow<'static, str>) -> Lineage {
    let inherit = |Running { events, emissions, .. }: &Running| {
        emissions.lock().insert(event_type);
        let cause = if let [event] = &events[..] { Some(event.id.to_string()) } else { None };
        // `invoke` has found every lineage readable.
        Lineage::shared(events).unwrap_or_default().passed_on(cause)
    };
    RUNNING.try_with(inherit).unwrap_or_default()
}

/// Inside a handler that has a `tx`: its part of the job id, and the rows of its events.
pub(crate) fn transactional_jobs() -> Option<(String, Vec<i64>)> {
    let jobs = |running: &Running| {
        let name = running.transactional_job.clone()?;
        Some((name, running.events.iter().map(|event| event.id.row).collect()))
    };
    RUNNING.try_with(jobs).ok().flatten()
}
