//! Which events the relay takes out of order while it is behind, so that none waits for another's burst.
//!
//! No index finds pending events by type, tenant or priority: every publisher would pay for it, and
//! building it would read all that are kept. But reading events is many times quicker than relaying
//! them. So between its batches of the oldest, the relay *sweeps* over the backlog, a window at a time,
//! and relays by id the events of the groups that those batches leave waiting.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};
use std::time::{Duration, Instant};

use super::chunk::HIGH;

/// How many of the oldest events show which groups the ordinary batches serve.
pub(crate) const HEAD: usize = 1000;
/// How many events one survey reads.
const WINDOW: usize = 25_000;
/// The first sweep over recent events takes this many of the newest.
const TAIL: usize = 2000;
/// Later ones begin this long before the last began, for events that were slow to commit.
const SLACK_US: i64 = 500_000;
/// A backlog that is gone by then needs no sweep over all of it.
const FIRST_FULL_SWEEP_AFTER: Duration = Duration::from_secs(1);
/// What one sweep takes of a group. A larger group is a burst itself.
const MAX_OF_GROUP: usize = 10_000;
const MAX_OF_HIGH_GROUP: usize = 100_000;
/// These bound a sweep's memory.
const MAX_EVENTS: usize = 250_000;
const MAX_GROUPS: usize = 25_000;
/// With more tenants than this among the oldest events, batches of them make chunks of a few jobs.
const MAX_TENANTS_IN_BATCH: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Group {
    pub event_type: String,
    /// Empty for none.
    pub tenant: String,
    pub priority: i64,
}

/// A place among the pending events: a due time in microseconds since 1970, and an id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position(pub i64, pub i64);

/// Which of the due events a survey reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Window {
    Oldest(usize),
    After(Position, usize),
    Newest(usize),
}

impl Window {
    pub fn events(self) -> usize {
        let (Self::Oldest(events) | Self::After(_, events) | Self::Newest(events)) = self;
        events
    }
}

#[derive(Debug, Default)]
pub(crate) struct Survey {
    /// Each group's events, oldest first.
    pub groups: Vec<(Group, Vec<i64>)>,
    /// That of its last event.
    pub end: Position,
    /// The database's time, in microseconds since 1970.
    pub now_us: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reach {
    /// The events that have come due since its last pass. It is cheap, and made often.
    Recent,
    /// All of them. It finds what the other has missed, or left.
    Full,
}

pub(crate) struct Sweep {
    reach: Reach,
    /// What to survey next, while a pass is under way.
    window: Option<Window>,
    next_pass: Instant,
    /// The time that this pass has spent on surveys.
    took: Duration,
    /// When the last pass began, by the database's clock.
    began_us: Option<i64>,
    /// The groups that the batches of the oldest events serve.
    leading: HashSet<Group>,
    /// This pass takes the oldest events of all groups, to relay each tenant's together.
    packs: bool,
    /// For each group, how many events this pass has taken, and those that are not `chosen` yet.
    found: HashMap<Group, (usize, Vec<i64>)>,
    events_found: usize,
    /// By priority, and then the smallest groups first. A group's events stay in order.
    chosen: BinaryHeap<(i64, Reverse<usize>, Vec<i64>)>,
}

impl Sweep {
    /// For a backlog that was first seen `now`.
    pub fn new(reach: Reach, now: Instant) -> Self {
        Self {
            reach,
            window: None,
            next_pass: if reach == Reach::Full { now + FIRST_FULL_SWEEP_AFTER } else { now },
            took: Duration::ZERO,
            began_us: None,
            leading: HashSet::new(),
            packs: false,
            found: HashMap::new(),
            events_found: 0,
            chosen: BinaryHeap::new(),
        }
    }

    /// Recent events do not wait for what the last pass has chosen.
    pub fn is_due(&self, now: Instant) -> bool {
        let is_free = self.reach == Reach::Recent || self.chosen.is_empty();
        self.window.is_none() && is_free && self.next_pass <= now
    }

    /// Whether it has something to survey or to relay.
    pub fn is_busy(&self) -> bool {
        self.window.is_some() || !self.chosen.is_empty()
    }

    /// Whether it has the oldest events too, so that no ordinary batch is needed.
    pub fn is_packing(&self) -> bool {
        self.packs && self.is_busy()
    }

    /// Begins a pass. `head` is a survey of the [`HEAD`] oldest events.
    pub fn begin(&mut self, head: &Survey) {
        let window = match (self.reach, self.began_us.replace(head.now_us)) {
            (Reach::Full, _) => Window::Oldest(WINDOW),
            (Reach::Recent, None) => Window::Newest(TAIL),
            (Reach::Recent, Some(last)) => Window::After(Position(last - SLACK_US, 0), WINDOW),
        };
        (self.window, self.leading, self.packs) = (Some(window), leading_groups(head), false);
        (self.took, self.events_found) = (Duration::ZERO, 0);
        self.found.clear();
        self.chosen.clear();
    }

    /// Begins a pass that packs, if the oldest events are of so many tenants that it pays.
    pub fn pack_if_scattered(&mut self, head: &Survey) {
        let tenants: HashSet<&str> = head.groups.iter().map(|(group, _)| &*group.tenant).collect();
        if tenants.len() > MAX_TENANTS_IN_BATCH {
            self.begin(head);
            (self.leading, self.packs) = (HashSet::new(), true);
        }
    }

    pub fn window(&self) -> Option<Window> {
        self.window
    }

    /// Takes in the survey of its [window](Self::window).
    pub fn note(&mut self, survey: Survey, took: Duration, now: Instant) {
        let surveyed: usize = survey.groups.iter().map(|(_, events)| events.len()).sum();
        for (group, events) in survey.groups {
            if self.leading.contains(&group) {
                continue;
            }
            let most = match group.priority {
                _ if self.packs => usize::MAX,
                HIGH => MAX_OF_HIGH_GROUP,
                _ => MAX_OF_GROUP,
            };
            let (count, waiting) = self.found.entry(group).or_default();
            let taken = events.len().min(most - *count);
            waiting.extend(&events[..taken]);
            *count += taken;
            self.events_found += taken;
        }

        self.took += took;
        let has_room = self.events_found < MAX_EVENTS && self.found.len() < MAX_GROUPS;
        let goes_on = has_room && self.window.is_some_and(|window| surveyed >= window.events());
        self.window = goes_on.then_some(Window::After(survey.end, WINDOW));
        if !(goes_on && self.packs) {
            for (group, (count, waiting)) in &mut self.found {
                if !waiting.is_empty() {
                    self.chosen.push((group.priority, Reverse(*count), std::mem::take(waiting)));
                }
            }
        }
        if !goes_on {
            self.found = HashMap::new();
            self.next_pass = now + self.rest();
        }
    }

    /// Keeps the surveys to a small part of the relay's time.
    fn rest(&self) -> Duration {
        match self.reach {
            Reach::Recent => {
                (self.took * 10).clamp(Duration::from_millis(100), Duration::from_millis(400))
            }
            Reach::Full if self.packs => Duration::ZERO,
            Reach::Full => (self.took * 40).max(FIRST_FULL_SWEEP_AFTER),
        }
    }

    /// The next events to relay.
    pub fn take(&mut self, most: usize) -> Vec<i64> {
        let mut batch = Vec::new();
        while batch.len() < most
            && let Some((priority, count, mut events)) = self.chosen.pop()
        {
            let rest = events.split_off(events.len().min(most - batch.len()));
            batch.extend(events);
            if !rest.is_empty() {
                self.chosen.push((priority, count, rest));
            }
        }
        batch
    }
}

/// Those with a fair part of the oldest events, unless one of a lower priority has that too.
fn leading_groups(head: &Survey) -> HashSet<Group> {
    let largest = head.groups.iter().map(|(_, events)| events.len()).max().unwrap_or(0);
    let is_large = |events: &[i64]| events.len() * 4 >= largest || events.len() * 20 >= HEAD;
    let large = head.groups.iter().filter(|(_, events)| is_large(events)).map(|(group, _)| group);
    let lowest = large.clone().map(|group| group.priority).min();
    large.filter(|group| Some(group.priority) == lowest).cloned().collect()
}
