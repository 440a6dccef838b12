//! The relay's rule: one job for each event and each subscription that takes it.

use std::collections::{BTreeMap, HashMap};

use super::chunk::{ChunkIds, JobChunk, MAX_CHUNK_JOBS};
use super::selector::Selector;
use super::state::JobState;

/// Says that a subscription takes the events which a selector matches.
pub(crate) struct Route {
    pub selector: Selector,
    pub subscription: i64,
    pub ordered: bool,
}

pub(crate) struct Routes {
    pub routes: Vec<Route>,
    /// No pattern matches a type that starts with one of these.
    pub reserved_prefixes: Vec<String>,
}

impl Routes {
    /// One route for each subscription, even if several of its own match.
    fn of(&self, event_type: &str) -> Vec<&Route> {
        let is_reserved =
            self.reserved_prefixes.iter().any(|prefix| event_type.starts_with(prefix));
        let takes = |route: &&Route| match is_reserved {
            true => route.selector.name() == event_type,
            false => route.selector.matches(event_type),
        };
        let mut routes: Vec<&Route> = self.routes.iter().filter(takes).collect();
        routes.sort_by_key(|route| route.subscription);
        routes.dedup_by_key(|route| route.subscription);
        routes
    }
}

pub(crate) struct DueEvent {
    pub id: i64,
    pub event_type: String,
    pub ordering_key: Option<String>,
    /// Empty for none.
    pub tenant: String,
    pub priority: i64,
    pub allow_unhandled: bool,
}

impl DueEvent {
    fn line(&self) -> (&str, i64) {
        (&self.tenant, self.priority)
    }
}

#[derive(Default)]
pub(crate) struct FanOut {
    pub dispatched: Vec<i64>,
    /// The events that nobody takes, and that do not allow it.
    pub dead: Vec<i64>,
    pub chunks: Vec<JobChunk>,
}

/// `events` are in the order in which they came due. Finish with [`FanOut::queue_behind`].
pub(crate) fn fan_out(
    events: &[DueEvent],
    routes: &Routes,
    now: i64,
    ids: &mut ChunkIds,
) -> FanOut {
    let mut result = FanOut::default();
    let mut routes_by_type = HashMap::new();
    let mut groups: BTreeMap<_, Vec<&DueEvent>> = BTreeMap::new();
    for event in events {
        let event_type = event.event_type.as_str();
        let routes = routes_by_type.entry(event_type).or_insert_with(|| routes.of(event_type));
        if routes.is_empty() && !event.allow_unhandled {
            result.dead.push(event.id);
            continue;
        }
        result.dispatched.push(event.id);
        for route in routes {
            let key = event.ordering_key.as_deref().filter(|_| route.ordered);
            let line = key.is_none().then(|| event.line());
            groups.entry((route.subscription, key, line)).or_default().push(event);
        }
    }
    for ((subscription, key, _), events) in groups {
        // A key's events are cut wherever their tenant or priority changes.
        let runs = events.chunk_by(|one, next| one.line() == next.line());
        for (place, events) in runs.flat_map(|run| run.chunks(MAX_CHUNK_JOBS)).enumerate() {
            let rows = events.iter().map(|event| event.id).collect();
            let is_behind = key.is_some() && place > 0;
            result.chunks.push(JobChunk {
                state: if is_behind { JobState::Blocked } else { JobState::Ready },
                ordering_key: key.map(str::to_owned),
                tenant: events[0].tenant.clone(),
                priority: events[0].priority,
                ..JobChunk::new(ids.next(), subscription, rows, now)
            });
        }
    }
    result
}

impl FanOut {
    /// Blocks the chunks whose subscription and key had jobs before this batch.
    pub fn queue_behind(&mut self, had_jobs: impl Fn(i64, &str) -> bool) {
        for chunk in &mut self.chunks {
            if chunk.ordering_key.as_deref().is_some_and(|key| had_jobs(chunk.subscription, key)) {
                chunk.state = JobState::Blocked;
            }
        }
    }
}

/// What one batch of the relay did.
#[derive(Debug, Default)]
pub(crate) struct Relayed {
    /// No handler has been recorded yet, so nothing is relayed.
    pub unsubscribed: bool,
    pub events: usize,
    /// The batch was full.
    pub more: bool,
    /// Some handler is `ordered`.
    pub keeps_order: bool,
    /// The subscriptions that got jobs which wait for a claim.
    pub subscriptions: Vec<i64>,
    /// The types of the events that are now dead.
    pub unhandled: Vec<String>,
    pub next_due: Option<std::time::Duration>,
}

impl Relayed {
    /// Whether the batch was full and got somewhere. One of debounced events may have relayed none,
    /// and then says that the next is due at once.
    pub fn is_behind(&self) -> bool {
        self.more && (self.events > 0 || self.next_due.is_some_and(|due| due.is_zero()))
    }
}
