//! Keeps a line that repeats from flooding the log: the first few are written, and the rest counted.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const LINES_IN_FULL: u64 = 5;
const COUNT_EVERY: Duration = Duration::from_secs(60);
/// Past this many, causes are counted together.
const MAX_CAUSES: usize = 8;
const OTHER_CAUSES: &str = "(other causes)";

/// For one kind of line. A cause that has been quiet for a minute is written in full again.
#[derive(Debug, Default)]
pub struct Throttle(BTreeMap<String, Repeats>);

#[derive(Debug)]
struct Repeats {
    written: u64,
    /// Those that were not, and since when.
    left_out: u64,
    since: Instant,
}

impl Throttle {
    /// Whether to write this line.
    pub fn admits(&mut self, cause: String, now: Instant) -> bool {
        let has_room = self.0.len() < MAX_CAUSES || self.0.contains_key(&cause);
        let repeats = self.0.entry(if has_room { cause } else { OTHER_CAUSES.into() });
        let repeats = repeats.or_insert(Repeats { written: 0, left_out: 0, since: now });
        let is_written = repeats.written < LINES_IN_FULL;
        *if is_written { &mut repeats.written } else { &mut repeats.left_out } += 1;
        is_written
    }

    /// Each cause whose lines have been left out for a minute, with their number. With no time, all.
    pub fn take_counts(&mut self, now: Option<Instant>) -> Vec<(String, u64)> {
        let mut counts = Vec::new();
        self.0.retain(|cause, repeats| {
            if now.is_some_and(|now| now < repeats.since + COUNT_EVERY) {
                return true;
            }
            repeats.since = now.unwrap_or(repeats.since);
            let left_out = std::mem::take(&mut repeats.left_out);
            counts.extend((left_out > 0).then(|| (cause.clone(), left_out)));
            left_out > 0
        });
        counts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_is_written_or_counted_and_few_are_written() {
        let (mut throttle, start) = (Throttle::default(), Instant::now());
        let mut written = |lines: usize, cause: fn(usize) -> String| {
            (0..lines).filter(|&line| throttle.admits(cause(line), start)).count()
        };
        assert_eq!(written(1000, |_| "closed".into()), 5);
        assert_eq!(written(1000, |line| line.to_string()), 7 + 5);

        assert_eq!(throttle.take_counts(Some(start + COUNT_EVERY / 2)), []);
        let counts = throttle.take_counts(Some(start + COUNT_EVERY));
        assert_eq!(counts, [(OTHER_CAUSES.into(), 988), ("closed".into(), 995)]);
        assert!(!throttle.admits("closed".into(), start + COUNT_EVERY));
        assert_eq!(throttle.take_counts(None), [("closed".into(), 1)]);

        assert_eq!(throttle.take_counts(Some(start + COUNT_EVERY * 3)), []);
        assert!(throttle.admits("closed".into(), start + COUNT_EVERY * 3));
    }
}
