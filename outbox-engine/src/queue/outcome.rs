//! What the outcome of a handler's call leads to: done, a retry with backoff, or death.

use std::time::Duration;

use super::backoff;
use super::claim::Policy;

const MAX_ERROR_BYTES: usize = 4096;

/// How one call of a handler ended.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Outcome {
    Succeeded,
    Failed(String),
    /// The same, and the handler has said how long to wait for the next attempt.
    FailedFor(String, Duration),
    Unrecoverable(String),
    /// The handler asked to run again after this long.
    Deferred(Duration),
    /// This build of the handler cannot read the event.
    Unreadable(Needs),
    /// The database failed, not the handler.
    Interrupted(String),
    /// The batch has events that must not share a call. This has the number of each job's call.
    Mixed(Vec<usize>),
    /// It never started, or is no longer this worker's.
    Withdrawn,
}

/// What a worker must be able to read, to run a job.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Needs {
    pub event_type: String,
    pub version: i64,
}

impl Outcome {
    pub fn timed_out(timeout: Duration) -> Self {
        Self::Failed(format!("timed out after {}", humantime::format_duration(timeout)))
    }
}

/// What becomes of a job.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum NextState {
    Done,
    /// Its event has been deleted.
    Void,
    Retry {
        after: Duration,
        error: String,
    },
    Dead {
        error: String,
        /// An outage of the database could explain the error.
        refundable: bool,
    },
    /// Waits for a worker that can read its event.
    Park(Needs),
    /// Runs again when its handler asked, with no attempt spent.
    Defer {
        after: Duration,
    },
    /// Runs again once the database may be back, with no attempt spent.
    Postpone {
        after: Duration,
        error: String,
    },
    /// Goes back to its place in the queue, with no attempt spent.
    Return,
    /// A batch failed: its halves are tried, so that one bad event fails alone.
    Split,
    /// A batch is made into several calls. This has the number of each job's.
    Regroup(Vec<usize>),
}

/// What holds for the jobs of one call. A handler has one result, and a sink one for each message.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum PerJob<T> {
    All(T),
    /// In the order of the call's jobs.
    Each(Vec<T>),
}

impl<T> PerJob<T> {
    pub fn get(&self, place: usize) -> &T {
        match self {
            Self::All(value) => value,
            Self::Each(values) => &values[place],
        }
    }

    /// Each value, with the number of jobs that it stands for in a call of `jobs`.
    pub fn counted(&self, jobs: usize) -> impl Iterator<Item = (&T, usize)> {
        let (values, count) = match self {
            Self::All(value) => (std::slice::from_ref(value), jobs),
            Self::Each(values) => (&values[..], 1),
        };
        values.iter().map(move |value| (value, count))
    }

    pub fn map<U>(&self, change: impl Fn(&T) -> U) -> PerJob<U> {
        match self {
            Self::All(value) => PerJob::All(change(value)),
            Self::Each(values) => PerJob::Each(values.iter().map(change).collect()),
        }
    }
}

impl NextState {
    /// Whether it costs an attempt that an outage would give back.
    pub fn is_refundable(&self) -> bool {
        matches!(self, Self::Retry { .. } | Self::Dead { refundable: true, .. })
    }
}

/// `jobs` share the outcome. `attempt` counts from 1, and `jitter` is from 0 to 1.
pub(crate) fn decide(
    outcome: Outcome,
    jobs: usize,
    attempt: i64,
    policy: Policy,
    jitter: f64,
) -> NextState {
    match outcome {
        Outcome::Succeeded => NextState::Done,
        Outcome::Withdrawn => NextState::Return,
        Outcome::Interrupted(error) => {
            NextState::Postpone { after: Duration::from_millis(250), error: storable(error) }
        }
        Outcome::Deferred(after) => NextState::Defer { after },
        Outcome::Mixed(groups) => NextState::Regroup(groups),
        _ if jobs > 1 => NextState::Split,
        Outcome::Unreadable(needs) => NextState::Park(needs),
        Outcome::Unrecoverable(error) => {
            NextState::Dead { error: storable(error), refundable: false }
        }
        Outcome::Failed(error) | Outcome::FailedFor(error, _) if attempt >= policy.attempts => {
            NextState::Dead { error: storable(error), refundable: true }
        }
        Outcome::FailedFor(error, after) => NextState::Retry { after, error: storable(error) },
        Outcome::Failed(error) => NextState::Retry {
            after: backoff::wait(policy.backoff, &policy.backoff_list, attempt, jitter),
            error: storable(error),
        },
    }
}

/// Short enough to store and to log, and without the NUL that Postgres refuses.
fn storable(error: String) -> String {
    let end = error.floor_char_boundary(MAX_ERROR_BYTES);
    let ellipsis = if end < error.len() { "…" } else { "" };
    error[..end].replace('\0', "\\0") + ellipsis
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn policy() -> Policy {
        let backoff_list = backoff::BackoffList::default();
        Policy {
            attempts: 5,
            backoff: 5 * SECOND,
            backoff_list,
            timeout: SECOND,
            limited: false,
            has_concurrency: false,
        }
    }

    #[test]
    fn a_job_dies_on_its_last_attempt_but_a_batch_is_split() {
        let fail =
            |jobs, attempt| decide(Outcome::Failed("no".into()), jobs, attempt, policy(), 0.0);
        assert_eq!(fail(1, 4), NextState::Retry { after: 625 * SECOND, error: "no".into() });
        assert_eq!(fail(1, 5), NextState::Dead { error: "no".into(), refundable: true });
        assert_eq!(fail(2, 5), NextState::Split);
    }

    #[test]
    fn a_wait_that_the_handler_names_is_kept_exactly_and_gives_no_further_attempt() {
        let fail =
            |attempt| decide(Outcome::FailedFor("429".into(), SECOND), 1, attempt, policy(), 1.0);
        assert_eq!(fail(4), NextState::Retry { after: SECOND, error: "429".into() });
        assert_eq!(fail(5), NextState::Dead { error: "429".into(), refundable: true });
    }

    #[test]
    fn an_error_is_cut_between_characters() {
        let stored = storable(format!("\0x{}", "€".repeat(1 << 20)));
        assert_eq!(stored, format!("\\0x{}…", "€".repeat(1364)));
    }
}
