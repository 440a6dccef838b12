//! Whether a worker's services come round, and whether they get anywhere.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const MAX_ERROR_CHARACTERS: usize = 300;
/// An outage is told of once it has lasted this long, and until it has not been met for this long.
const OUTAGE_COUNTS_AFTER: Duration = Duration::from_secs(2);
const OUTAGE_IS_KEPT: Duration = Duration::from_secs(45);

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
    /// From when each failing task counts as more than a blip, and its last error.
    failing: BTreeMap<String, (Instant, String)>,
    /// Those of other systems, by who met them. They keep some jobs waiting, and the worker stays ready.
    outages: BTreeMap<String, Outage>,
}

#[derive(Debug)]
struct Outage {
    first_met: Instant,
    last_met: Instant,
    error: String,
}

fn one_line(error: &str) -> String {
    let line = error.chars().take(MAX_ERROR_CHARACTERS);
    line.map(|character| if character.is_control() { ' ' } else { character }).collect()
}

impl Signs {
    fn stuck(&self) -> impl Iterator<Item = String> {
        let overdue = self.expected.iter().filter(|&(_, &by)| by <= Instant::now());
        overdue.map(|(service, _)| format!("{service} is stuck"))
    }

    fn failing(&self) -> impl Iterator<Item = String> {
        let lasting = self.failing.iter().filter(|(_, (from, _))| *from <= Instant::now());
        lasting.map(|(task, (_, error))| format!("{task} is failing: {error}"))
    }

    fn outages(&self) -> impl Iterator<Item = String> {
        let current = self.outages.iter().filter(|(_, outage)| {
            outage.first_met.elapsed() >= OUTAGE_COUNTS_AFTER
                && outage.last_met.elapsed() < OUTAGE_IS_KEPT
        });
        current.map(|(what, outage)| format!("{what}: {}", outage.error))
    }
}

impl HealthState {
    pub(crate) fn enter(&self, phase: Phase) {
        let mut signs = self.0.lock();
        if phase != Phase::Running || signs.phase == Phase::Starting {
            signs.phase = phase;
        }
        if phase == Phase::Starting {
            signs.expected.clear();
        }
    }

    pub(crate) fn heartbeat(&self, service: &'static str, again_within: Duration) {
        self.0.lock().expected.insert(service, Instant::now() + again_within);
    }

    pub(super) fn task_fails(&self, task: &str, error: &str, grace: Duration) {
        let failing = &mut self.0.lock().failing;
        let entry = failing.entry(task.to_owned());
        entry.or_insert((Instant::now() + grace, String::new())).1 = one_line(error);
    }

    pub(super) fn task_works(&self, task: &str) {
        self.0.lock().failing.remove(task);
    }

    /// `what` is a sentence, such as "kafka:orders cannot send to Kafka".
    pub(crate) fn outage_met(&self, what: &str, error: &str) {
        let (now, outages) = (Instant::now(), &mut self.0.lock().outages);
        let earlier = outages.get(what).filter(|outage| outage.last_met.elapsed() < OUTAGE_IS_KEPT);
        let first_met = earlier.map_or(now, |outage| outage.first_met);
        outages
            .insert(what.to_owned(), Outage { first_met, last_met: now, error: one_line(error) });
    }

    pub(crate) fn outage_over(&self, what: &str) {
        self.0.lock().outages.remove(what);
    }

    /// What only a restart will mend.
    pub fn why_not_live(&self) -> Vec<String> {
        let signs = self.0.lock();
        match signs.phase {
            Phase::Ended => vec!["the worker has ended".into()],
            Phase::Stopping => Vec::new(),
            _ => signs.stuck().collect(),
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
        causes.extend(signs.failing());
        causes
    }

    /// What is stuck or failing, one to a line.
    pub(crate) fn trouble(&self) -> String {
        let signs = self.0.lock();
        signs.stuck().chain(signs.failing()).chain(signs.outages()).collect::<Vec<_>>().join("\n")
    }
}
