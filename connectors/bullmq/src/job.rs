//! From a stored event to a BullMQ job. No I/O here.

use std::time::{Duration, UNIX_EPOCH};

use bullmq::types::{BackoffStrategy, KeepJobs, RemoveOnFinish};
use bullmq::{BulkJob, JobOptions};
use outbox_core::HandlerError;
use outbox_engine::connect::Message;
use serde::Deserialize;
use serde_json::Value;

/// Followed by a queue's name, it is the event type of the jobs that are enqueued for that queue.
pub(crate) const TYPE_PREFIX: &str = "bullmq:";
const LOWEST_PRIORITY: u32 = (1 << 21) - 1;
/// BullMQ keeps a due time, multiplied by 4096, in a float.
const MAX_WAIT: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// The options that a row or a queue's settings may give, spelt as in BullMQ for Node.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Options {
    delay: Option<Millis>,
    priority: Option<Priority>,
    lifo: Option<bool>,
    attempts: Option<u32>,
    backoff: Option<Backoff>,
    remove_on_complete: Option<Removal>,
    remove_on_fail: Option<Removal>,
}

/// In JavaScript a difference of two times is easily negative, and a jittered one a fraction.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "f64")]
struct Millis(u64);

impl TryFrom<f64> for Millis {
    type Error = &'static str;

    fn try_from(millis: f64) -> Result<Self, Self::Error> {
        (millis <= MAX_WAIT.as_millis() as f64)
            .then(|| Self(millis.ceil() as u64))
            .ok_or("a wait is at most 10 years")
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "u32")]
struct Priority(u32);

impl TryFrom<u32> for Priority {
    type Error = String;

    fn try_from(priority: u32) -> Result<Self, String> {
        let too_low = || format!("a priority is at most {LOWEST_PRIORITY}");
        (priority <= LOWEST_PRIORITY).then_some(Self(priority)).ok_or_else(too_low)
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(
    expecting = "a backoff is milliseconds, or a `type` (fixed or exponential) and a `delay`, with no `jitter`"
)]
enum Backoff {
    Plain(Millis),
    Strategy { r#type: Growth, delay: Millis },
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Growth {
    Fixed,
    Exponential,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "what to remove is true, false, a count, or an `age` in seconds and a `count`")]
enum Removal {
    All(bool),
    Beyond(usize),
    Keep { age: Option<u64>, count: Option<usize> },
}

impl From<Backoff> for BackoffStrategy {
    fn from(backoff: Backoff) -> Self {
        match backoff {
            Backoff::Strategy { r#type: Growth::Exponential, delay } => Self::Exponential(delay.0),
            Backoff::Strategy { delay, .. } | Backoff::Plain(delay) => Self::Fixed(delay.0),
        }
    }
}

impl From<Removal> for RemoveOnFinish {
    fn from(removal: Removal) -> Self {
        match removal {
            Removal::All(remove) => Self::Bool(remove),
            Removal::Beyond(count) => Self::Count(count),
            Removal::Keep { age, count } => Self::Options(KeepJobs { age, count, limit: None }),
        }
    }
}

/// The payload of a row that names its queue.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a `name`, and perhaps `data` and `opts`")]
struct Enqueued {
    name: String,
    #[serde(default = "no_data")]
    data: Value,
    opts: Option<Options>,
}

fn no_data() -> Value {
    Value::Object(<_>::default())
}

/// BullMQ ignores an id that it knows. So a job that is sent twice has one id, and each backfill
/// gives it another.
pub(crate) fn of(message: &Message, defaults: Options) -> Result<BulkJob, HandlerError> {
    let event = message.event();
    let Enqueued { name, data, opts } = match event.event_type() {
        enqueued if enqueued.starts_with(TYPE_PREFIX) => event.decode()?,
        routed => Enqueued { name: routed.to_owned(), data: event.decode()?, opts: None },
    };
    let (id, replay) =
        (event.id(), message.replay().and_then(|began| began.duration_since(UNIX_EPOCH).ok()));
    let own = opts.unwrap_or_default();
    let options = JobOptions {
        job_id: Some(
            replay.map_or_else(|| id.to_owned(), |began| format!("{id}-{}", began.as_millis())),
        ),
        delay: own.delay.or(defaults.delay).map(|Millis(delay)| delay),
        priority: own.priority.or(defaults.priority).map(|Priority(priority)| priority),
        lifo: own.lifo.or(defaults.lifo),
        attempts: own.attempts.or(defaults.attempts),
        backoff: own.backoff.or(defaults.backoff).map(Into::into),
        remove_on_complete: own.remove_on_complete.or(defaults.remove_on_complete).map(Into::into),
        remove_on_fail: own.remove_on_fail.or(defaults.remove_on_fail).map(Into::into),
        ..JobOptions::default()
    };
    Ok(BulkJob::with_options(name, data, options))
}
