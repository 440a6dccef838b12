//! One way into a BullMQ queue, as a sink.

use std::sync::Arc;
use std::time::Instant;

use bullmq::BulkJob;
use outbox_engine::connect::{Message, SendError, Sink};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::job::{self, Options};
use crate::queues::Queues;

/// A batch goes in parts of this size, two at a time, so that even on a slow link each meets its
/// deadline.
const PART_BYTES: usize = 256 << 10;
const PARALLEL_SENDS: usize = 2;

/// What all the sinks of one BullMQ share.
pub(crate) struct Client {
    queues: Queues,
    sends: Semaphore,
    /// The batches that were waiting for their turn at that time fail with it, as each would
    /// otherwise wait out a deadline of its own.
    last_failure: Mutex<Option<(Instant, SendError)>>,
}

impl Client {
    pub fn new(queues: Queues) -> Self {
        Self { queues, sends: Semaphore::new(PARALLEL_SENDS), last_failure: Mutex::default() }
    }
}

pub(crate) struct QueueSink {
    pub client: Arc<Client>,
    pub queue: String,
    pub defaults: Options,
}

/// Jobs that go to Redis together, each with the place of its message.
#[derive(Default)]
struct Part {
    places: Vec<usize>,
    jobs: Vec<BulkJob>,
    bytes: usize,
}

impl Sink for QueueSink {
    /// Only a payload is ever refused. Whatever is wrong with Redis is waited out.
    async fn send(&self, messages: &[Message]) -> Vec<Result<(), SendError>> {
        let Client { queues, sends, last_failure } = &*self.client;
        let arrived = Instant::now();
        let _turn = sends.acquire().await;
        let mut failure =
            last_failure.lock().clone().filter(|(at, _)| *at > arrived).map(|(_, error)| error);

        let mut results = vec![Ok(()); messages.len()];
        let mut parts: Vec<Part> = Vec::new();
        for (place, message) in messages.iter().enumerate() {
            match job::of(message, self.defaults) {
                Ok(job) => {
                    let mut part = parts.pop_if(|part| part.bytes < PART_BYTES).unwrap_or_default();
                    part.places.push(place);
                    part.jobs.push(job);
                    part.bytes += message.event().payload().len();
                    parts.push(part);
                }
                Err(cause) => results[place] = Err(SendError::refused(cause)),
            }
        }
        for Part { places, jobs, bytes } in parts {
            if failure.is_none()
                && let Err(error) = queues.add(&self.queue, jobs, bytes).await
            {
                let error = failure.insert(SendError::unavailable(error));
                *last_failure.lock() = Some((Instant::now(), error.clone()));
            }
            if let Some(error) = &failure {
                places.into_iter().for_each(|place| results[place] = Err(error.clone()));
            }
        }
        results
    }
}
