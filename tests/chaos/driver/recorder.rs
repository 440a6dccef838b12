//! Keeps the timeline by which the checker judges progress.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use outbox_chaos::checker::{Due, Tick, Timeline};
use outbox_chaos::journal::Journal;
use tokio::time::sleep;

use crate::business::Business;
use crate::options::Setup;

pub const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub struct Recorder(Arc<Mutex<Record>>);

#[derive(Default)]
struct Record {
    timeline: Timeline,
    faults_on: usize,
    scene: &'static str,
}

impl Recorder {
    fn record(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// It returns only an error.
    pub async fn keep_time(&self, journal: &Path, setup: Setup) -> anyhow::Error {
        // On SQLite each step of a recovery waits its turn at the write lock, among four workers.
        let tick = if setup == Setup::Sqlite { TICK * 3 } else { TICK };
        loop {
            sleep(tick).await;
            let lines = match Journal::length(journal) {
                Ok(lines) => lines,
                Err(error) => return error,
            };
            let Record { timeline, faults_on, scene } = &mut *self.record();
            timeline.ticks.push(Tick { lines, has_fault: *faults_on > 0, scene });
        }
    }

    pub fn ticks(&self) -> usize {
        self.record().timeline.ticks.len()
    }

    /// Names the part of the run that begins.
    pub fn enter(&self, scene: &'static str) {
        self.record().scene = scene;
    }

    /// While this fault is on, it is no stall if all handlers stand still.
    pub async fn excusing<T>(&self, fault: impl Future<Output = T>) -> T {
        self.record().faults_on += 1;
        let outcome = fault.await;
        self.record().faults_on -= 1;
        outcome
    }

    /// From now on the healthy handlers owe progress at these events, which have committed.
    pub fn expect(&self, business: &Business) {
        let Timeline { ticks, due } = &mut self.record().timeline;
        let tick = ticks.len();
        due.extend(business.events.iter().map(|&(kind, task)| Due { tick, kind, id: task.id }));
    }

    pub fn take(&self) -> Timeline {
        std::mem::take(&mut self.record().timeline)
    }
}
