//! Each way into a queue is a batch handler, so it has a handler's leases, dead letters, pausing
//! and replay.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use outbox_core::__private::{
    BULLMQ, Batch, EventType, Handler, HandlerFuture, HandlerName, Invocation, States, StoredEvent,
};
use outbox_core::{HandlerError, HandlerResult};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::BullMq;
use super::job::{self, Options};
use crate::Error;
use crate::runtime::Trouble;
use crate::transport::bullmq::Queues;

/// The outbox's own queue that these handlers are on.
pub(crate) const QUEUE: &str = "bullmq";

const BATCH: Batch = Batch { size: 500, wait: Duration::ZERO };
/// How long a batch keeps trying. Going back at once would load a whole backlog again and again.
const KEEP_TRYING: Duration = Duration::from_secs(5);
/// A batch goes in parts of this size, two at a time, so that even on a slow link each meets its
/// deadline.
const PART_BYTES: usize = 256 << 10;
const TURNS: usize = 2;
const AGAIN_AFTER: Duration = Duration::from_millis(250);

struct Outlet {
    queues: Queues,
    /// By handler id: the queue, and its default options.
    targets: HashMap<&'static str, (String, Options)>,
    turns: Semaphore,
    /// The batches that were waiting for a turn then go back too.
    gave_up: Mutex<Option<Instant>>,
    trouble: Mutex<Trouble>,
}

/// Makes the handlers, and adds the state that they share. Like all handlers they last as long as
/// the program.
pub(crate) fn handlers(
    settings: &BullMq,
    lease: Duration,
    states: &mut States,
) -> Result<Vec<&'static Handler>, Error> {
    let queues =
        settings.queues().map_err(|error| Error::new(crate::ErrorKind::Settings, error))?;
    let (mut handlers, mut targets) = (Vec::new(), HashMap::new());
    for (name, queue) in &settings.queues {
        let own = format!("{BULLMQ}{name}");
        let routed = queue.events.iter().map(|event| (format!("{BULLMQ}{event}={name}"), event));
        for (id, event_type) in routed.chain([(own.clone(), &own)]) {
            let id = &*id.leak();
            handlers.push(&*Box::leak(Box::new(handler(id, event_type.clone().leak()))));
            targets.insert(id, (name.clone(), queue.options.unwrap_or_default()));
        }
    }
    let trouble = Mutex::new(Trouble::new("adding jobs to BullMQ", lease));
    states.insert(Outlet {
        queues,
        targets,
        turns: Semaphore::new(TURNS),
        gave_up: Mutex::default(),
        trouble,
    });
    Ok(handlers)
}

fn handler(id: &'static str, event_type: &'static str) -> Handler {
    Handler {
        name: HandlerName::BuiltIn(id),
        function: id,
        aliases: &[],
        // The payload is passed on as it is, whatever its version.
        event_types: vec![EventType { name: event_type, version: u32::MAX }].leak(),
        schedule: None,
        queue: QUEUE,
        attempts: 5,
        backoff: Duration::from_secs(5),
        timeout: Duration::from_secs(300),
        ordered: false,
        concurrency: None,
        rate: None,
        batch: Some(BATCH),
        needs: &[],
        location: "the BullMQ settings",
        call,
    }
}

fn call(invocation: Invocation<'_>) -> Result<HandlerFuture<'_>, HandlerError> {
    Ok(Box::pin(hand_over(invocation)))
}

/// Only a payload can fail here. Whatever is wrong with Redis is waited out, and spends no attempt.
async fn hand_over(invocation: Invocation<'_>) -> HandlerResult {
    let Invocation { events, handler_id, replay, states, .. } = invocation;
    let outlet: &Outlet = states.get().ok_or("BullMQ is not set up")?;
    let (queue, defaults) = outlet.targets.get(handler_id).ok_or("the route is not set up")?;
    let jobs_of = |events: &[Arc<StoredEvent>]| {
        let jobs = events.iter().map(|event| job::of(event, replay, *defaults));
        jobs.collect::<Result<Vec<_>, _>>().map_err(HandlerError::unrecoverable)
    };

    let arrived = Instant::now();
    let _turn = outlet.turns.acquire().await?;
    if outlet.gave_up.lock().is_some_and(|at| at > arrived) {
        return Err(HandlerError::retry_after(AGAIN_AFTER));
    }
    let mut bytes = 0;
    let parts = events.split_inclusive(|event| {
        bytes += event.payload.len();
        bytes >= PART_BYTES && std::mem::take(&mut bytes) > 0
    });
    // All are read before any is sent, so that splitting a batch around a bad row sends none twice.
    let parts: Vec<_> =
        parts.map(|part| Ok((part, jobs_of(part)?))).collect::<Result<_, HandlerError>>()?;
    for (part, mut jobs) in parts {
        let (bytes, started) = (part.iter().map(|event| event.payload.len()).sum(), Instant::now());
        while let Err(error) = outlet.queues.add(queue, jobs, bytes).await {
            let pause = outlet.trouble.lock().note(error);
            if started.elapsed() >= KEEP_TRYING {
                *outlet.gave_up.lock() = Some(Instant::now());
                return Err(HandlerError::retry_after(AGAIN_AFTER));
            }
            sleep(pause).await;
            jobs = jobs_of(part)?;
        }
        outlet.trouble.lock().recovered();
    }
    Ok(())
}
