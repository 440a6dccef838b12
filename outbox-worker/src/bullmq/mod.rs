//! Handing jobs and events over to BullMQ.

mod job;
pub(crate) mod routes;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use outbox_core::__private::{BULLMQ, check_bullmq_queue};
use serde::Deserialize;

use crate::Error;
use crate::transport::bullmq::Queues;

const MOST_ROUTES: usize = 1000;
const MAX_EVENT_TYPE_BYTES: usize = 512;

/// The BullMQ queues that a worker feeds. Give it to [`Builder::bullmq`](crate::Builder::bullmq).
///
/// ```
/// let bullmq = outbox_worker::BullMq::new("redis://127.0.0.1")
///     .queue("emails")
///     .route("transaction.created", "activity");
/// ```
#[derive(Clone)]
#[must_use = "these settings do nothing until a worker's builder has them"]
pub struct BullMq {
    pub(crate) url: String,
    pub(crate) prefix: String,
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
    #[serde(default)]
    queues: BTreeMap<String, Queue>,
}

impl BullMq {
    /// BullMQ on the Redis at this URL, with no queue yet.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), prefix: "bull".into(), queues: BTreeMap::new() }
    }

    /// The prefix of BullMQ's keys, as its workers have it: `bull` by default.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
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
    /// default job options. Its `url` and `prefix`, if any, replace the present ones.
    ///
    /// # Errors
    ///
    /// The text is not TOML, or has an unknown key or a value of the wrong kind.
    pub fn toml(mut self, text: &str) -> Result<Self, Error> {
        let file: File = toml::from_str(text).map_err(|error| {
            // The error's own text quotes the line, which may hold a password.
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let cause = error.message().trim().replace('\n', ": ");
            Error::new(
                crate::ErrorKind::Settings,
                format!("line {}: {cause}", before.split('\n').count()),
            )
        })?;
        self.url = file.url.unwrap_or(self.url);
        self.prefix = file.prefix.unwrap_or(self.prefix);
        for (name, Queue { events, options }) in file.queues {
            let queue = self.queues.entry(name).or_default();
            queue.events.extend(events);
            queue.options = options.or(queue.options);
        }
        Ok(self)
    }

    /// Checks the settings, and connects to nothing yet.
    fn queues(&self) -> Result<Queues, String> {
        if self.prefix.is_empty() || self.prefix.contains(':') || self.prefix.trim() != self.prefix
        {
            let prefix = &self.prefix;
            return Err(format!("the BullMQ prefix {prefix:?} must be a word without a colon"));
        }
        let routes: usize = self.queues.values().map(|queue| queue.events.len() + 1).sum();
        if !(1..=MOST_ROUTES).contains(&routes) {
            return Err(format!("BullMQ takes 1 to {MOST_ROUTES} queues and routes, not {routes}"));
        }
        let queues = Queues::new(&self.url, &self.prefix)?;
        for (name, queue) in &self.queues {
            check_bullmq_queue(name)?;
            queues.check(name)?;
            queue.events.iter().try_for_each(|event_type| check_event_type(event_type))?;
        }
        Ok(queues)
    }

    /// An error unless its Redis takes jobs now; else each risk of losing them, with a remedy.
    pub(crate) async fn examine(&self) -> crate::transport::Result<Vec<[String; 2]>> {
        Queues::new(&self.url, &self.prefix)?.examine().await
    }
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
        None if name.starts_with(BULLMQ) => "that is the type of a queue's own jobs".into(),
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
