//! How a service bears a failing server: it warns without flooding the log, and backs off.

use std::borrow::Cow;
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::health::HealthState;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const QUIET_AFTER: Duration = Duration::from_secs(2);
const REMIND_EVERY: Duration = Duration::from_secs(30);

pub(crate) struct Backoff {
    /// Completes "… failed; trying again".
    task: Cow<'static, str>,
    max_pause: Duration,
    failures: u32,
    last_failure: Option<Instant>,
    last_warning: Option<Instant>,
    /// A warning is out, so the recovery is logged too.
    has_warned: bool,
    health: Option<Arc<HealthState>>,
}

impl Backoff {
    /// Pauses stay short enough for work to flow again well within a lease.
    pub fn new(task: impl Into<Cow<'static, str>>, lease: Duration) -> Self {
        Self {
            task: task.into(),
            max_pause: (lease / 8).min(Duration::from_secs(2)),
            failures: 0,
            last_failure: None,
            last_warning: None,
            has_warned: false,
            health: None,
        }
    }

    /// While this task fails, the worker is not ready.
    pub fn vital_to(mut self, health: &Arc<HealthState>) -> Self {
        self.health = Some(Arc::clone(health));
        self
    }

    /// Returns the value, or `None` after the pause that the error calls for.
    pub async fn check<T>(&mut self, result: Result<T, impl Display>) -> Option<T> {
        let pause = match result {
            Ok(value) => {
                self.recovered();
                return Some(value);
            }
            Err(error) => self.failed(error),
        };
        tokio::time::sleep(pause).await;
        None
    }

    /// Logs the error if it is time to, and returns how long to pause.
    pub fn failed(&mut self, error: impl Display) -> Duration {
        self.failures = self.failures.saturating_add(1);
        self.last_failure = Some(Instant::now());
        if let Some(health) = &self.health {
            health.task_fails(&self.task, &error.to_string(), self.max_pause * 2);
        }
        if self.last_warning.is_none_or(|at| at.elapsed() >= REMIND_EVERY) {
            self.last_warning = Some(Instant::now());
            self.has_warned = true;
            tracing::warn!(%error, failures = self.failures, "{} failed; trying again", self.task);
        } else {
            tracing::debug!(%error, failures = self.failures, "{} failed; trying again", self.task);
        }
        let pause = FIRST_PAUSE.saturating_mul(1 << self.failures.min(16)).min(self.max_pause);
        pause.mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    pub fn is_failing(&self) -> bool {
        self.failures > 0
    }

    /// For a task whose successes are too many to report: it works again once it no longer fails.
    pub fn recover_if_quiet(&mut self) {
        if self.last_failure.is_some_and(|at| at.elapsed() >= QUIET_AFTER) {
            self.recovered();
        }
    }

    pub fn recovered(&mut self) {
        if std::mem::take(&mut self.has_warned) {
            tracing::info!(failures = self.failures, "{} works again", self.task);
        }
        if let Some(health) = self.health.as_ref().filter(|_| self.failures > 0) {
            health.task_works(&self.task);
        }
        self.failures = 0;
    }
}

impl Drop for Backoff {
    fn drop(&mut self) {
        self.health.iter().for_each(|health| health.task_works(&self.task));
    }
}
