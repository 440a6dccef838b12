//! What a program says about each of its handlers, and what the database records of that.

use std::time::Duration;

use outbox_core::engine_api::{Batch, ProcessRecord, Rate, Reaction, Schedule};

use super::selector::Selector;

/// A handler or a sink, without the code that it runs.
#[derive(Clone, Debug)]
pub(crate) struct HandlerSpec {
    pub id: String,
    pub aliases: Vec<String>,
    /// Tells whether two services mean the same code by one id.
    pub function_path: String,
    /// Where it was written, for error messages.
    pub location: String,
    pub takes: Vec<Takes>,
    pub schedule: Option<Schedule>,
    pub reaction: Option<Reaction>,
    /// The process whose steps it runs.
    pub process: Option<&'static ProcessRecord>,
    pub queue: String,
    pub attempts: u32,
    pub backoff: Duration,
    /// Empty unless `backoff` was given as a list.
    pub backoff_list: &'static [Duration],
    pub timeout: Duration,
    pub ordered: bool,
    pub concurrency: Option<u32>,
    pub rate: Option<Rate>,
    pub tenant_concurrency: Option<u32>,
    pub tenant_rate: Option<Rate>,
    pub batch: Option<Batch>,
    /// It takes a `tx`.
    pub transactional: bool,
    /// For a sink, the name of the system that it sends to.
    pub sink: Option<String>,
}

/// Events that a handler takes, and the newest version of them that it can read.
#[derive(Clone, Debug)]
pub(crate) struct Takes {
    pub selector: Selector,
    pub version: u32,
}

impl Takes {
    /// The version of whatever takes raw events.
    pub const ANY_VERSION: u32 = u32::MAX;
}

impl HandlerSpec {
    /// With the defaults of `#[on_domain_event]`.
    pub fn new(id: String, takes: Vec<Takes>) -> Self {
        Self {
            function_path: id.clone(),
            location: String::new(),
            id,
            aliases: Vec::new(),
            takes,
            schedule: None,
            reaction: None,
            process: None,
            queue: "default".into(),
            attempts: 5,
            backoff: Duration::from_secs(5),
            backoff_list: &[],
            timeout: Duration::from_secs(300),
            ordered: false,
            concurrency: None,
            rate: None,
            tenant_concurrency: None,
            tenant_rate: None,
            batch: None,
            transactional: false,
            sink: None,
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.id).chain(&self.aliases).map(String::as_str)
    }

    /// Whether a list of handlers that has this id takes it in. A process's name stands for its reactions too.
    pub fn is_chosen_by(&self, id: &str) -> bool {
        self.id == id || self.process.is_some_and(|process| process.name == id)
    }

    /// Its id and where it was written.
    pub fn describe(&self) -> String {
        format!("{} ({})", self.id, self.location)
    }

    /// The selectors that the relay makes its jobs for. A schedule's tick comes with its job, and a
    /// reaction's job with a death.
    pub fn routed(&self) -> impl Iterator<Item = &Selector> {
        let is_routed = self.schedule.is_none() && self.reaction.is_none();
        self.takes.iter().filter(move |_| is_routed).map(|takes| &takes.selector)
    }

    pub fn has_pattern(&self) -> bool {
        self.routed().any(|selector| selector.prefix().is_some())
    }

    /// The oldest protocol whose workers and relays get this handler's work right. While an older
    /// one is alive, the handler's jobs are held: by its routes for a pattern, and otherwise as
    /// `store/registry/holds.rs` says.
    pub fn needs_protocol(&self) -> i64 {
        let limits_tenants = self.tenant_concurrency.is_some() || self.tenant_rate.is_some();
        if self.has_pattern() || limits_tenants || self.process.is_some() { 2 } else { 1 }
    }

    pub fn batch_size(&self) -> usize {
        self.batch.map_or(1, |batch| batch.size.max(1) as usize)
    }

    /// The time between two starts that its `rate` asks for.
    pub fn rate_step_ns(&self) -> Option<i64> {
        self.rate.map(Rate::step_ns)
    }
}

/// A row of `outbox_subscriptions` that one of this program's handlers answers to. A handler has
/// several if an alias has shown two of them to be one.
#[derive(Clone, Debug)]
pub(crate) struct Subscription {
    pub id: i64,
    /// The first id that the handler had. Job ids are made of this.
    pub job_name: String,
    pub handler: std::sync::Arc<HandlerSpec>,
}
