//! Each way into a queue is a batch handler, so it has a handler's leases, dead letters, pausing
//! and replay.

use std::collections::HashMap;
use std::time::Duration;

use outbox_core::__private::{
    BULLMQ, Batch, EventType, Handler, HandlerFuture, HandlerName, Invocation, States,
};
use outbox_core::{HandlerError, HandlerResult};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::BullMq;
use super::job::{self, Options};
use crate::Error;
use crate::runtime::Trouble;
use crate::transport::bullmq::Queues;

/// The outbox's own queue that these handlers are on.
pub(crate) const QUEUE: &str = "bullmq";

const BATCH: Batch = Batch { size: 500, wait: Duration::ZERO };
/// How long a batch keeps trying. Going back at once would load a whole backlog again and again.
const DEADLINE: Duration = Duration::from_secs(5);
const AGAIN_AFTER: Duration = Duration::from_millis(250);

struct Outlet {
    queues: Queues,
    /// By handler id: the queue, and its default options.
    targets: HashMap<&'static str, (String, Options)>,
    trouble: Mutex<Trouble>,
}

/// Makes the handlers, and adds the state that they share. Like all handlers they last as long as
/// the program.
pub(crate) fn handlers(
    settings: &BullMq,
    lease: Duration,
    states: &mut States,
) -> Result<Vec<&'static Handler>, Error> {
    let queues = settings.queues().map_err(Error::new)?;
    let (mut handlers, mut targets) = (Vec::new(), HashMap::new());
    for (name, queue) in &settings.queues {
        let own = format!("{BULLMQ}{name}");
        let routed = queue.events.iter().map(|event| (format!("{BULLMQ}{event}={name}"), event));
        for (id, event_type) in routed.chain([(own.clone(), &own)]) {
            let id = &*id.leak();
            handlers.push(&*Box::leak(Box::new(handler(id, event_type.clone().leak()))));
            targets.insert(id, (name.clone(), queue.options));
        }
    }
    let trouble = Mutex::new(Trouble::new("adding jobs to BullMQ", lease));
    states.insert(Outlet { queues, targets, trouble });
    Ok(handlers)
}

fn handler(id: &'static str, event_type: &'static str) -> Handler {
    Handler {
        name: HandlerName::BuiltIn(id),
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
    let Outlet { queues, targets, trouble } = states.get().ok_or("BullMQ is not set up")?;
    let (queue, defaults) = targets.get(handler_id).ok_or("the route is not set up")?;
    let keep_trying = async {
        loop {
            let jobs = events.iter().map(|event| job::of(event, replay, *defaults));
            let jobs = jobs.collect::<Result<_, _>>().map_err(HandlerError::unrecoverable)?;
            let Err(error) = queues.add(queue, jobs).await else {
                trouble.lock().recovered();
                return Ok(());
            };
            queues.disconnect();
            let pause = trouble.lock().note(error);
            sleep(pause).await;
        }
    };
    timeout(DEADLINE, keep_trying).await.unwrap_or_else(|_| {
        queues.disconnect();
        trouble.lock().note(format_args!("Redis took no jobs for {DEADLINE:?}"));
        Err(HandlerError::retry_after(AGAIN_AFTER))
    })
}
