use std::collections::BTreeMap;
use std::time::Duration;

/// An argument of a step of a [`process`](macro@crate::process): sets timers, and finishes the instance.
///
/// It only notes what is asked of it. That takes effect as the step commits, and not at all if the
/// step fails. So a test can call a step with `Step::default()`, and look at it afterwards:
///
/// ```
/// # use std::time::Duration;
/// let mut step = outbox_core::Step::default();
/// step.set_timer("payment", Duration::from_secs(900));
/// assert_eq!(step.timer("payment"), Some(Duration::from_secs(900)));
///
/// step.finish("paid");
/// assert_eq!((step.outcome(), step.timer("payment")), (Some("paid"), None));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Step {
    instance_id: String,
    timers: TimerChanges,
    outcome: Option<String>,
}

/// For each timer that a step has named: when it is to fire, or `None` to stop it.
#[doc(hidden)]
pub type TimerChanges = BTreeMap<String, Option<Duration>>;

#[doc(hidden)]
pub fn new_step(instance_id: String) -> Step {
    Step { instance_id, ..Step::default() }
}

#[doc(hidden)]
pub fn timer_changes(step: &Step) -> &TimerChanges {
    &step.timers
}

impl Step {
    /// The instance's id: the text of the field that `by` names.
    pub fn instance_id(&self) -> &str {
        &self.instance_id
    }

    /// Has the `#[on_timer]` step of this name run after so long, unless the instance ends first. A
    /// timer that is set already is moved.
    ///
    /// The job is dead if the name has no step, or the wait is over 100 years.
    pub fn set_timer(&mut self, name: &str, after: Duration) {
        self.timers.insert(name.to_owned(), Some(after));
    }

    /// Stops a timer, even one that is due already. One that is not set is no error.
    pub fn cancel_timer(&mut self, name: &str) {
        self.timers.insert(name.to_owned(), None);
    }

    /// Ends the instance, and stops its timers. Events that come afterwards are late.
    ///
    /// The outcome is for people and reports, such as "paid", and has up to 512 bytes. In `on_cancel`
    /// it sets only the outcome, and in `on_late` it replaces it.
    pub fn finish(&mut self, outcome: impl Into<String>) {
        self.outcome = Some(outcome.into());
    }

    /// The wait that this step has set a timer to. It knows nothing of earlier steps.
    pub fn timer(&self, name: &str) -> Option<Duration> {
        self.timers.get(name).copied().flatten().filter(|_| self.outcome.is_none())
    }

    /// What this step has passed to [`finish`](Self::finish).
    pub fn outcome(&self) -> Option<&str> {
        self.outcome.as_deref()
    }
}
