//! The spans of time in which an event supersedes the one before it, or keeps a duplicate out.

use std::time::Duration;

use super::row::{Due, MAX_DELAY, Row};

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Windows {
    /// Set together with each row's debounce key.
    pub quiet: Option<Duration>,
    pub at_most: Option<Duration>,
    pub dedupe_for: Option<Duration>,
}

impl Windows {
    /// `debounce_ms`, `debounce_max_ms` and `dedupe_ms`. They are rounded up, so that none ends early.
    pub fn columns(self) -> [Option<i64>; 3] {
        let millis =
            |span: Duration| i64::try_from(span.as_nanos().div_ceil(1_000_000)).unwrap_or(i64::MAX);
        [self.quiet, self.at_most, self.dedupe_for].map(|span| span.map(millis))
    }

    /// Says why these cannot go with each other, or with the rest of a statement.
    pub fn check(self, due: Due, rows: &[Row]) -> Result<(), String> {
        let Self { quiet, at_most, dedupe_for } = self;
        let spans =
            [("the quiet time", quiet), ("`at_most`", at_most), ("`dedupe_for`", dedupe_for)];
        for (name, span) in spans {
            if span.is_some_and(|span| span.is_zero() || span > MAX_DELAY) {
                return Err(format!("{name} must be more than zero, and at most 100 years"));
            }
        }
        let has_dedupe_key = |row: &Row| row.dedupe_key.is_some();
        let reason = match (quiet, at_most) {
            (None, Some(_)) => "`at_most` limits a debounce: add `.debounce(key, quiet)`",
            (Some(quiet), Some(limit)) if limit < quiet => {
                "`at_most` is shorter than the quiet time, which would then never apply"
            }
            (Some(_), _) if rows.iter().any(has_dedupe_key) => {
                "a debounce keeps the last event, and a dedupe key the first: use one of them"
            }
            (Some(_), _) if due != Due::Now => {
                "a debounce decides when the event is due: leave out `.delay()` and `.at()`"
            }
            _ if dedupe_for.is_some() && !rows.iter().all(has_dedupe_key) => {
                "`dedupe_for` is the life of a dedupe key: add `.dedupe_key(key)`"
            }
            _ => return Ok(()),
        };
        Err(reason.into())
    }
}
