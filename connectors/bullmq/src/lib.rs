//! Hands the events and jobs of domain-outbox over to BullMQ.
//!
//! Applications use it through the `bullmq` feature of `domain-outbox-worker`. Each queue, and each
//! event type that is routed to one, is a [`Sink`].

mod job;
mod placement;
mod queues;
mod sink;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use outbox_engine::admin::{Finding, Level};
use outbox_engine::connect::{Sink, SinkOptions};
use outbox_engine::{Error, ErrorKind};
use serde::Deserialize;

use job::TYPE_PREFIX;
use queues::Queues;
use sink::{Client, QueueSink};

/// The outbox's own queue that the sinks are listed under, and the name of `doctor`'s check.
const OUTBOX_QUEUE: &str = "bullmq";
const MAX_ROUTES: usize = 1000;
const MAX_QUEUE_BYTES: usize = 200;
const MAX_EVENT_TYPE_BYTES: usize = 512;

/// The BullMQ queues that a worker feeds. Give it to the `bullmq` method of a worker's builder.
///
/// ```
/// # use outbox_bullmq as outbox_worker;
/// let bullmq = outbox_worker::BullMq::new("redis://127.0.0.1")
///     .queue("emails")
///     .route("transaction.created", "activity");
/// ```
#[derive(Clone)]
#[must_use = "these settings do nothing until a worker's builder has them"]
pub struct BullMq {
    url: String,
    prefix: String,
    assume_durable: bool,
    queues: BTreeMap<String, Queue>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Queue {
    events: BTreeSet<String>,
    options: Option<job::Options>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    url: Option<String>,
    prefix: Option<String>,
    assume_durable: Option<bool>,
    #[serde(default)]
    queues: BTreeMap<String, Queue>,
}

impl BullMq {
    /// BullMQ on the Redis at this URL, with no queue yet.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            prefix: "bull".into(),
            assume_durable: false,
            queues: BTreeMap::new(),
        }
    }

    /// Replaces the URL.
    pub fn url(self, url: impl Into<String>) -> Self {
        Self { url: url.into(), ..self }
    }

    /// Whether it has a URL that is not empty.
    pub fn has_url(&self) -> bool {
        !self.url.is_empty()
    }

    /// The prefix of BullMQ's keys, as its workers have it: `bull` by default. It has no colon.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Has [`check`](Self::check) accept a Redis with no append-only file, such as a managed one that
    /// keeps its data in another way.
    pub fn assume_durable(self, assume_durable: bool) -> Self {
        Self { assume_durable, ..self }
    }

    /// Registers a queue, so that it gets the jobs that [`enqueue`](outbox_core::enqueue) writes.
    pub fn queue(mut self, name: impl Into<String>) -> Self {
        self.queues.entry(name.into()).or_default();
        self
    }

    /// Registers a queue, and gives it a job for each event of this type. The job's name is the
    /// type, and its data the payload.
    pub fn route(mut self, event_type: impl Into<String>, queue: impl Into<String>) -> Self {
        self.queues.entry(queue.into()).or_default().events.insert(event_type.into());
        self
    }

    /// Adds the settings of a file such as `--bullmq-config` reads, which can also give each queue
    /// default job options. Its `url`, `prefix` and `assume_durable`, if any, replace the present ones.
    ///
    /// # Errors
    ///
    /// The text is not TOML, or has an unknown key or a value of the wrong kind.
    pub fn toml(mut self, text: &str) -> Result<Self, Error> {
        let file: File = toml::from_str(text).map_err(|error| {
            // The error's own text quotes the line, which may hold a password.
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let cause = error.message().trim().replace('\n', ": ");
            Error::new(ErrorKind::Settings, format!("line {}: {cause}", before.split('\n').count()))
        })?;
        self.url = file.url.unwrap_or(self.url);
        self.prefix = file.prefix.unwrap_or(self.prefix);
        self.assume_durable = file.assume_durable.unwrap_or(self.assume_durable);
        for (name, Queue { events, options }) in file.queues {
            let queue = self.queues.entry(name).or_default();
            queue.events.extend(events);
            queue.options = options.or(queue.options);
        }
        Ok(self)
    }

    /// A sink for each queue and each route, with the ids `bullmq:QUEUE` and `bullmq:TYPE=QUEUE`. They
    /// connect later, so a Redis that is away does not stop a start.
    ///
    /// # Errors
    ///
    /// The URL, the prefix, a queue's name or an event type is not valid.
    pub fn sinks(&self) -> Result<Vec<(SinkOptions, impl Sink + use<>)>, Error> {
        let queues = self.queues().map_err(|cause| Error::new(ErrorKind::Settings, cause))?;
        let (client, mut sinks) = (Arc::new(Client::new(queues)), Vec::new());
        for (name, queue) in &self.queues {
            let enqueued = format!("{TYPE_PREFIX}{name}");
            let routed =
                queue.events.iter().map(|event| (format!("{TYPE_PREFIX}{event}={name}"), event));
            for (id, event_type) in routed.chain([(enqueued.clone(), &enqueued)]) {
                let options =
                    SinkOptions::new(id, [event_type]).system("BullMQ").queue(OUTBOX_QUEUE);
                let defaults = queue.options.unwrap_or_default();
                sinks.push((
                    options,
                    QueueSink { client: Arc::clone(&client), queue: name.clone(), defaults },
                ));
            }
        }
        Ok(sinks)
    }

    /// Tries a write, and asks whether its Redis could lose a job. The findings are for `doctor`.
    pub async fn check(&self) -> Vec<Finding> {
        let problem = |text: &str, remedy: &str| {
            Finding::new(OUTBOX_QUEUE, Level::Problem, format!("its Redis {text}"))
                .with_remedy(remedy)
        };
        match async { Queues::new(&self.url, &self.prefix)?.examine(!self.assume_durable).await }
            .await
        {
            Ok(risks) if risks.is_empty() && self.assume_durable => {
                let text = "its Redis evicts nothing, and is assumed to be durable";
                vec![Finding::new(OUTBOX_QUEUE, Level::Ok, text)]
            }
            Ok(risks) if risks.is_empty() => {
                vec![Finding::new(OUTBOX_QUEUE, Level::Ok, "its Redis is durable")]
            }
            Ok(risks) => risks.iter().map(|[risk, remedy]| problem(risk, remedy)).collect(),
            Err(error) => vec![problem(
                &format!("takes no jobs: {error}"),
                "check --bullmq-url, --bullmq-prefix, its user's rights and its memory; meanwhile jobs wait in SQL",
            )],
        }
    }

    /// Checks the settings, and connects to nothing yet.
    fn queues(&self) -> Result<Queues, String> {
        if self.prefix.is_empty() || self.prefix.contains(':') || self.prefix.trim() != self.prefix
        {
            let prefix = &self.prefix;
            return Err(format!(
                "the BullMQ prefix {prefix:?} must be a word without a colon, as BullMQ's client \
                 for Rust takes no other: give the workers such a prefix too"
            ));
        }
        let routes: usize = self.queues.values().map(|queue| queue.events.len() + 1).sum();
        if !(1..=MAX_ROUTES).contains(&routes) {
            return Err(format!("BullMQ takes 1 to {MAX_ROUTES} queues and routes, not {routes}"));
        }
        let queues = Queues::new(&self.url, &self.prefix)?;
        for (name, queue) in &self.queues {
            check_queue(name)?;
            queues.check(name)?;
            queue.events.iter().try_for_each(|event_type| check_event_type(event_type))?;
        }
        Ok(queues)
    }
}

/// BullMQ forbids the colon, and the worker's flags give `=` and `,` a meaning.
fn check_queue(name: &str) -> Result<(), String> {
    let flaw =
        match name.chars().find(|&character| character.is_control() || ":=,".contains(character)) {
            _ if !(1..=MAX_QUEUE_BYTES).contains(&name.len()) => {
                return Err(format!(
                    "a BullMQ queue's name has 1 to {MAX_QUEUE_BYTES} bytes, not {}",
                    name.len()
                ));
            }
            Some(stray) => format!("{stray:?} in"),
            None if name.trim() != name => "a space at one end of".into(),
            None => return Ok(()),
        };
    Err(format!("the BullMQ queue {name:?} has {flaw} its name"))
}

/// Other languages name their types as they like, so this refuses only what is surely a slip.
fn check_event_type(name: &str) -> Result<(), String> {
    let is_stray = |character: char| {
        character.is_control()
            || character.is_whitespace()
            || "=,*\u{200b}\u{feff}".contains(character)
    };
    let flaw = match name.chars().find(|&character| is_stray(character)) {
        Some(stray) => format!("it has {stray:?} in it, and a route names one type exactly"),
        None if name.starts_with(TYPE_PREFIX) => "that is the type of a queue's own jobs".into(),
        None if (1..=MAX_EVENT_TYPE_BYTES).contains(&name.len()) => return Ok(()),
        None => format!("a type has 1 to {MAX_EVENT_TYPE_BYTES} bytes"),
    };
    Err(format!("cannot route {name:?} to BullMQ: {flaw}"))
}

/// Leaves out the URL, which may hold a password.
impl fmt::Debug for BullMq {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("BullMq");
        fields.field("prefix", &self.prefix).field("queues", &self.queues).finish_non_exhaustive()
    }
}
