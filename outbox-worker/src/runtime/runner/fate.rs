//! What an outcome leads to. No I/O here.

use std::time::Duration;

use crate::store::Policy;

const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);
const MAX_ERROR_BYTES: usize = 4096;

/// How one call of a handler ended.
#[derive(Debug, PartialEq)]
pub(super) enum Outcome {
    Succeeded,
    Failed(String),
    Unrecoverable(String),
    /// The handler asked to run again after this long.
    Deferred(Duration),
    /// This build of the handler cannot read the event.
    Unfit(Needs),
    /// The database failed, not the handler.
    Interrupted(String),
    /// It never started, or is no longer this worker's.
    Withdrawn,
}

/// What a worker must be able to read, to run a job.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Needs {
    pub event_type: String,
    pub version: i64,
}

impl Outcome {
    pub fn timed_out(timeout: Duration) -> Self {
        Self::Failed(format!("timed out after {}", humantime::format_duration(timeout)))
    }
}

/// What becomes of the call's jobs.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Fate {
    Done,
    /// Its event has been deleted.
    Void,
    Retry {
        after: Duration,
        error: String,
    },
    Dead {
        error: String,
        excusable: bool,
    },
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
}

/// `attempt` counts from 1, and `jitter` is from 0 to 1.
pub(super) fn decide(
    outcome: Outcome,
    jobs: usize,
    attempt: i64,
    policy: Policy,
    jitter: f64,
) -> Fate {
    match outcome {
        Outcome::Succeeded => Fate::Done,
        Outcome::Withdrawn => Fate::Return,
        Outcome::Interrupted(error) => {
            Fate::Postpone { after: Duration::from_millis(250), error: storable(error) }
        }
        Outcome::Deferred(after) => Fate::Defer { after },
        _ if jobs > 1 => Fate::Split,
        Outcome::Unfit(needs) => Fate::Park(needs),
        Outcome::Unrecoverable(error) => Fate::Dead { error: storable(error), excusable: false },
        Outcome::Failed(error) if attempt >= policy.attempts => {
            Fate::Dead { error: storable(error), excusable: true }
        }
        Outcome::Failed(error) => {
            Fate::Retry { after: backoff(policy.backoff, attempt, jitter), error: storable(error) }
        }
    }
}

/// Five times longer after each failure. Jitter only adds, up to a fifth, so a stated wait is kept.
fn backoff(first: Duration, attempt: i64, jitter: f64) -> Duration {
    let growth = 5u64.saturating_pow(u32::try_from(attempt - 1).unwrap_or(u32::MAX));
    let wait = (first.as_secs_f64() * growth as f64).min(LONGEST_BACKOFF.as_secs_f64());
    Duration::from_secs_f64(wait * (1.0 + jitter / 5.0)).min(LONGEST_BACKOFF)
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
    const POLICY: Policy =
        Policy { attempts: 5, backoff: Duration::from_secs(5), timeout: SECOND, limited: false };

    #[test]
    fn the_default_backoff_outlasts_a_ten_minute_outage() {
        let waits = [1, 2, 3, 4].map(|attempt| backoff(POLICY.backoff, attempt, 0.0).as_secs());
        assert_eq!(waits, [5, 25, 125, 625]);
        assert_eq!(backoff(POLICY.backoff, 1, 1.0), 6 * SECOND);
    }

    #[test]
    fn backoff_never_passes_an_hour() {
        for attempt in [6, 28, 1000, i64::MAX] {
            assert_eq!(backoff(POLICY.backoff, attempt, 1.0), LONGEST_BACKOFF);
            assert_eq!(backoff(Duration::ZERO, attempt, 1.0), Duration::ZERO);
        }
    }

    #[test]
    fn a_job_dies_on_its_last_attempt_but_a_batch_is_split() {
        let fail = |jobs, attempt| decide(Outcome::Failed("no".into()), jobs, attempt, POLICY, 0.0);
        assert_eq!(fail(1, 4), Fate::Retry { after: 625 * SECOND, error: "no".into() });
        assert_eq!(fail(1, 5), Fate::Dead { error: "no".into(), excusable: true });
        assert_eq!(fail(2, 5), Fate::Split);
    }

    #[test]
    fn an_error_is_cut_between_characters() {
        let stored = storable(format!("\0x{}", "€".repeat(1 << 20)));
        assert_eq!(stored, format!("\\0x{}…", "€".repeat(1364)));
    }
}
