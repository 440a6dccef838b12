use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Vitals;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const REMIND_EVERY: Duration = Duration::from_secs(30);

/// How a loop bears a failing server: it warns, without flooding the log, and backs off.
pub(crate) struct Trouble {
    task: &'static str,
    longest_pause: Duration,
    failures: u32,
    warned: Option<Instant>,
    announced: bool,
    vitals: Option<Arc<Vitals>>,
}

impl Trouble {
    /// Pauses stay short enough for work to flow again well within a lease.
    pub fn new(task: &'static str, lease: Duration) -> Self {
        let longest_pause = (lease / 8).min(Duration::from_secs(2));
        Self { task, longest_pause, failures: 0, warned: None, announced: false, vitals: None }
    }

    /// For a task without which the worker is not ready.
    pub fn vital(task: &'static str, lease: Duration, vitals: &Arc<Vitals>) -> Self {
        let mut trouble = Self::new(task, lease);
        trouble.vitals = Some(Arc::clone(vitals));
        trouble
    }

    /// Returns the value, or `None` after the pause that the error calls for.
    pub async fn check<T>(&mut self, result: Result<T, impl Display>) -> Option<T> {
        let pause = match result {
            Ok(value) => {
                self.recovered();
                return Some(value);
            }
            Err(error) => self.note(error),
        };
        tokio::time::sleep(pause).await;
        None
    }

    /// Logs the error if it is time to, and returns how long to pause.
    pub fn note(&mut self, error: impl Display) -> Duration {
        self.failures = self.failures.saturating_add(1);
        if let Some(vitals) = &self.vitals {
            vitals.fails(self.task, self.longest_pause * 2);
        }
        if self.warned.is_none_or(|at| at.elapsed() >= REMIND_EVERY) {
            self.warned = Some(Instant::now());
            self.announced = true;
            tracing::warn!(%error, failures = self.failures, "{} failed; trying again", self.task);
        } else {
            tracing::debug!(%error, failures = self.failures, "{} failed; trying again", self.task);
        }
        let pause = FIRST_PAUSE.saturating_mul(1 << self.failures.min(16)).min(self.longest_pause);
        pause.mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    pub fn recovered(&mut self) {
        if std::mem::take(&mut self.announced) {
            tracing::info!(failures = self.failures, "{} works again", self.task);
        }
        if let Some(vitals) = self.vitals.as_ref().filter(|_| self.failures > 0) {
            vitals.works(self.task);
        }
        self.failures = 0;
    }
}

impl Drop for Trouble {
    fn drop(&mut self) {
        self.vitals.iter().for_each(|vitals| vitals.works(self.task));
    }
}
