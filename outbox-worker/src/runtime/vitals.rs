//! Whether a worker's loops come round, and whether they get anywhere.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Starting,
    Running,
    Stopping,
    Ended,
}

#[derive(Debug, Default)]
pub(crate) struct Vitals(Mutex<Signs>);

#[derive(Debug, Default)]
struct Signs {
    phase: Phase,
    /// By when each loop has to come round again.
    expected: BTreeMap<&'static str, Instant>,
    /// From when each failing task counts as more than a blip.
    failing: BTreeMap<&'static str, Instant>,
}

fn overdue(times: &BTreeMap<&'static str, Instant>) -> impl Iterator<Item = &'static str> {
    let now = Instant::now();
    times.iter().filter(move |(_, time)| **time <= now).map(|(name, _)| *name)
}

impl Vitals {
    pub(super) fn enter(&self, phase: Phase) {
        let mut signs = self.0.lock();
        if phase != Phase::Running || signs.phase == Phase::Starting {
            signs.phase = phase;
        }
    }

    pub(super) fn beat(&self, name: &'static str, again_within: Duration) {
        self.0.lock().expected.insert(name, Instant::now() + again_within);
    }

    pub(super) fn fails(&self, task: &'static str, grace: Duration) {
        self.0.lock().failing.entry(task).or_insert(Instant::now() + grace);
    }

    pub(super) fn works(&self, task: &'static str) {
        self.0.lock().failing.remove(task);
    }

    /// What only a restart will mend.
    pub fn why_not_live(&self) -> Vec<String> {
        let signs = self.0.lock();
        match signs.phase {
            Phase::Ended => vec!["the worker has ended".into()],
            Phase::Stopping => Vec::new(),
            _ => overdue(&signs.expected).map(|name| format!("{name} is stuck")).collect(),
        }
    }

    /// What keeps the worker from working now.
    pub fn why_not_ready(&self) -> Vec<String> {
        let mut causes = self.why_not_live();
        let signs = self.0.lock();
        match signs.phase {
            Phase::Starting => causes.push("the worker is starting".into()),
            Phase::Stopping => causes.push("the worker is stopping".into()),
            Phase::Running | Phase::Ended => {}
        }
        causes.extend(overdue(&signs.failing).map(|task| format!("{task} is failing")));
        causes
    }
}
