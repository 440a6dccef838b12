//! Conversions between Rust's types and SQL's integers. Each saturates where the other type ends.

use std::time::Duration;

pub(crate) fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

/// A negative time, one that has passed, is zero.
pub(crate) fn duration(millis: i64) -> Duration {
    Duration::from_millis(u64::try_from(millis).unwrap_or(0))
}

pub(crate) fn to_usize(count: i64) -> usize {
    usize::try_from(count).unwrap_or(0)
}

pub(crate) fn to_i64(count: usize) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}
