//! How long a job that has failed waits for its next attempt.

use std::time::Duration;

const MAX_GROWN_WAIT: Duration = Duration::from_secs(3600);
/// The macros allow no longer list.
const MAX_LISTED_WAITS: usize = 32;

/// The waits of `backoff = [..]`, or none. It is stored as a JSON array of milliseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BackoffList {
    /// 30 days fit, and an array keeps a `Policy` free to copy.
    millis: [u32; MAX_LISTED_WAITS],
    length: usize,
}

impl BackoffList {
    pub fn read(stored: Option<&str>) -> serde_json::Result<Self> {
        let waits: Vec<u32> = stored.map(serde_json::from_str).transpose()?.unwrap_or_default();
        let mut list = Self { length: waits.len().min(MAX_LISTED_WAITS), ..Self::default() };
        list.millis[..list.length].copy_from_slice(&waits[..list.length]);
        Ok(list)
    }

    /// What [`read`](Self::read) takes.
    pub fn stored(waits: &[Duration]) -> Option<String> {
        let millis = Vec::from_iter(waits.iter().map(Duration::as_millis));
        (!waits.is_empty()).then(|| format!("{millis:?}"))
    }
}

/// The wait after this attempt, which counts from 1. Without a list, each is five times the last.
/// `jitter` is from 0 to 1. It only adds, up to a fifth, so a stated wait is kept.
pub(super) fn wait(first: Duration, list: &BackoffList, attempt: i64, jitter: f64) -> Duration {
    let (earlier, spread) = (u32::try_from(attempt - 1).unwrap_or(u32::MAX), 1.0 + jitter / 5.0);
    let listed = &list.millis[..list.length];
    if let Some(&millis) = listed.get(earlier as usize).or(listed.last()) {
        return Duration::from_millis(millis.into()).mul_f64(spread);
    }
    let grown = first.as_secs_f64() * 5u64.saturating_pow(earlier) as f64;
    Duration::from_secs_f64(grown.min(MAX_GROWN_WAIT.as_secs_f64()) * spread).min(MAX_GROWN_WAIT)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: Duration = Duration::from_secs(5);

    fn grown(first: Duration, attempt: i64, jitter: f64) -> Duration {
        wait(first, &BackoffList::default(), attempt, jitter)
    }

    #[test]
    fn the_default_backoff_outlasts_a_ten_minute_outage() {
        let waits = [1, 2, 3, 4].map(|attempt| grown(FIRST, attempt, 0.0).as_secs());
        assert_eq!(waits, [5, 25, 125, 625]);
        assert_eq!(grown(FIRST, 1, 1.0), Duration::from_secs(6));
    }

    #[test]
    fn backoff_that_grows_never_passes_an_hour() {
        for attempt in [6, 28, 1000, i64::MAX] {
            assert_eq!(grown(FIRST, attempt, 1.0), MAX_GROWN_WAIT);
            assert_eq!(grown(Duration::ZERO, attempt, 1.0), Duration::ZERO);
        }
    }

    #[test]
    fn a_list_is_followed_and_its_last_wait_repeats() {
        let month = 30 * 24 * 3600;
        let stored = BackoffList::stored(&[5, 0, month].map(Duration::from_secs));
        let list = BackoffList::read(stored.as_deref()).unwrap();
        let waits =
            [1, 2, 3, 4, i64::MAX].map(|attempt| wait(FIRST, &list, attempt, 0.0).as_secs());
        assert_eq!(waits, [5, 0, month, month, month]);
        assert_eq!(wait(FIRST, &list, 1, 1.0), Duration::from_secs(6));
    }
}
