//! The public way out of the outbox.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use outbox_core::RawEvent;
use outbox_core::engine_api::{Batch, StoredEvent, raw_event};

use super::Origin;
use crate::queue::selector::Selector;
use crate::queue::subscription::{HandlerSpec, Takes};
use crate::{Error, ErrorKind};

const MAX_BATCH_SIZE: u32 = 10_000;
/// Room for an id that is made of an event type and the name of a destination.
const MAX_ID_BYTES: usize = 1024;
const MAX_TYPE_BYTES: usize = 512;

/// Sends events to another system, such as a broker.
///
/// A sink is subscribed like a handler, so it has a handler's leases, dead letters, pausing and
/// backfill. It gets each event at least once: use [`RawEvent::id`] to drop repeats.
pub trait Sink: Send + Sync + 'static {
    /// Gives one result for each message, in the same order. Answer `Ok` only once the other system
    /// has the message for good.
    ///
    /// Several calls may run at once. Keep deadlines of your own: a call that has not ended after two
    /// minutes is dropped, and counts as [unavailable](SendError::unavailable).
    fn send(&self, messages: &[Message])
    -> impl Future<Output = Vec<Result<(), SendError>>> + Send;
}

/// [`Sink`] as a trait object.
pub(crate) trait DynSink: Send + Sync {
    fn send<'a>(&'a self, messages: &'a [Message]) -> BoxFuture<'a, Vec<Result<(), SendError>>>;
}

impl<S: Sink> DynSink for S {
    fn send<'a>(&'a self, messages: &'a [Message]) -> BoxFuture<'a, Vec<Result<(), SendError>>> {
        Box::pin(Sink::send(self, messages))
    }
}

/// An event on its way to a [`Sink`].
#[derive(Clone, Debug)]
pub struct Message {
    event: RawEvent,
    replay: Option<SystemTime>,
    origin: Option<Origin>,
}

impl Message {
    /// A message that is no replay, for a sink's own tests.
    pub fn new(event: RawEvent) -> Self {
        Self { event, replay: None, origin: None }
    }

    /// An origin that someone has overwritten with other text counts as none.
    pub(crate) fn stored(event: &Arc<StoredEvent>, replay: Option<SystemTime>) -> Self {
        let origin = event.origin.as_deref().and_then(|origin| serde_json::from_str(origin).ok());
        Self { event: raw_event(Arc::clone(event)), replay, origin }
    }

    /// The event, with its key, tenant, priority and headers.
    pub fn event(&self) -> &RawEvent {
        &self.event
    }

    /// When the backfill that made this message began, if one did. Add it to the id by which the
    /// other system drops repeats, or it will drop the replay too.
    pub fn replay(&self) -> Option<SystemTime> {
        self.replay
    }

    /// Where the event was received from, unless it was published here.
    pub fn origin(&self) -> Option<&Origin> {
        self.origin.as_ref()
    }
}

/// Why one message was not sent, which decides what becomes of its job.
#[derive(Clone, Debug)]
pub struct SendError {
    pub(crate) verdict: Verdict,
    cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Unavailable,
    Failed,
    Refused,
}

impl SendError {
    /// The other system is away. The job waits for as long as that lasts, and spends no attempt.
    pub fn unavailable(cause: impl fmt::Display) -> Self {
        Self { verdict: Verdict::Unavailable, cause: format!("{cause:#}") }
    }

    /// This message failed, and another attempt may help. The job gets five, with a handler's
    /// default backoff.
    pub fn failed(cause: impl fmt::Display) -> Self {
        Self { verdict: Verdict::Failed, cause: format!("{cause:#}") }
    }

    /// This message will never be taken, as when it is too large. Its job is dead at once.
    pub fn refused(cause: impl fmt::Display) -> Self {
        Self { verdict: Verdict::Refused, cause: format!("{cause:#}") }
    }
}

impl fmt::Display for SendError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.cause)
    }
}

impl std::error::Error for SendError {}

/// Which events a [`Sink`] gets, and how.
#[derive(Clone, Debug)]
#[must_use = "these options do nothing until a worker's builder has them"]
pub struct SinkOptions {
    id: String,
    event_types: Vec<String>,
    system: Option<String>,
    queue: String,
    ordered: bool,
    batch_size: u32,
}

impl SinkOptions {
    /// `id` names the subscription, as a handler's id does. Workers that have a sink with one id
    /// share its jobs. Each of `event_types` is a type, or a pattern such as `order.*` or `*`.
    pub fn new(id: impl Into<String>, event_types: impl IntoIterator<Item: Into<String>>) -> Self {
        Self {
            id: id.into(),
            event_types: event_types.into_iter().map(Into::into).collect(),
            system: None,
            queue: "default".into(),
            ordered: false,
            batch_size: 500,
        }
    }

    /// What logs and `doctor` call the other system, such as "Kafka". By default, the id.
    pub fn system(self, name: impl Into<String>) -> Self {
        Self { system: Some(name.into()), ..self }
    }

    /// The outbox's queue that it is listed and paused under: `default` by default. A worker runs
    /// its sinks whichever queues it serves.
    pub fn queue(self, name: impl Into<String>) -> Self {
        Self { queue: name.into(), ..self }
    }

    /// Whether the events of one key are sent in order. A call then has at most one message of each
    /// key, and the next is sent only once that one was taken. Off by default.
    pub fn ordered(self, ordered: bool) -> Self {
        Self { ordered, ..self }
    }

    /// The most messages in one call, from 1 to 10,000: 500 by default. A call also ends at 16 MiB.
    pub fn batch_size(self, messages: u32) -> Self {
        Self { batch_size: messages, ..self }
    }

    /// `type_name` is the sink's. Like a function's path, it tells whether two services mean the same.
    pub(crate) fn spec(&self, type_name: &str) -> Result<HandlerSpec, Error> {
        self.check().map_err(|flaw| {
            Error::new(ErrorKind::Settings, format!("the sink {:?} {flaw}", self.id))
        })?;
        let mut selectors: Vec<_> = self.event_types.iter().map(Selector::new).collect();
        selectors.sort_unstable();
        selectors.dedup();
        let takes =
            selectors.into_iter().map(|selector| Takes { selector, version: Takes::ANY_VERSION });
        let system = self.system.clone().unwrap_or_else(|| self.id.clone());
        Ok(HandlerSpec {
            function_path: type_name.into(),
            location: format!("a sink for {system}"),
            queue: self.queue.clone(),
            ordered: self.ordered,
            batch: Some(Batch { size: self.batch_size, wait: Duration::ZERO }),
            sink: Some(system),
            ..HandlerSpec::new(self.id.clone(), takes.collect())
        })
    }

    fn check(&self) -> Result<(), String> {
        let is_name = |name: &str, max_bytes| {
            (1..=max_bytes).contains(&name.len())
                && !name.contains(char::is_control)
                && name.trim() == name
        };
        let names = [("id", &self.id), ("queue", &self.queue)];
        let mut names = names.into_iter().chain(self.system.iter().map(|name| ("system", name)));
        if let Some((what, _)) = names.find(|(_, name)| !is_name(name, MAX_ID_BYTES)) {
            return Err(format!(
                "needs 1 to {MAX_ID_BYTES} bytes as its {what}, with no control character and no space at an end"
            ));
        }
        if self.event_types.is_empty() {
            return Err("takes no event: name a type, or a pattern such as \"order.*\"".into());
        }
        for name in &self.event_types {
            // The colon marks a reserved type, in which a star is only a character.
            let exact_part = Selector::new(name).prefix().map_or(name.len(), str::len);
            let has_stray_star = name[..exact_part].contains('*') && !name.contains(':');
            if !is_name(name, MAX_TYPE_BYTES) || has_stray_star {
                return Err(format!(
                    "cannot take {name:?}: write a type of up to {MAX_TYPE_BYTES} bytes, \"*\", or whole \
                     dotted parts and a star, such as \"order.*\""
                ));
            }
        }
        if !(1..=MAX_BATCH_SIZE).contains(&self.batch_size) {
            return Err(format!(
                "needs a batch size of 1 to {MAX_BATCH_SIZE}, not {}",
                self.batch_size
            ));
        }
        Ok(())
    }
}
