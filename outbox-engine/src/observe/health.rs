//! Whether a worker's services come round, and whether they get anywhere.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    Starting,
    Running,
    Stopping,
    Ended,
}

/// What one worker's liveness and readiness are told from.
#[derive(Debug, Default)]
pub struct HealthState(Mutex<Signs>);

#[derive(Debug, Default)]
struct Signs {
    phase: Phase,
    /// By when each service has to come round again.
    expected: BTreeMap<&'static str, Instant>,
    /// From when each failing task counts as more than a blip.
    failing: BTreeMap<String, Instant>,
}

fn overdue<N: Display>(times: &BTreeMap<N, Instant>) -> impl Iterator<Item = &N> {
    let now = Instant::now();
    times.iter().filter(move |(_, time)| **time <= now).map(|(name, _)| name)
}

impl HealthState {
    pub(crate) fn enter(&self, phase: Phase) {
        let mut signs = self.0.lock();
        if phase != Phase::Running || signs.phase == Phase::Starting {
            signs.phase = phase;
        }
    }

    pub(crate) fn heartbeat(&self, service: &'static str, again_within: Duration) {
        self.0.lock().expected.insert(service, Instant::now() + again_within);
    }

    pub(super) fn task_fails(&self, task: &str, grace: Duration) {
        self.0.lock().failing.entry(task.to_owned()).or_insert(Instant::now() + grace);
    }

    pub(super) fn task_works(&self, task: &str) {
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
