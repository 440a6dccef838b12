//! The rules of the queue. Nothing here does I/O or reads a clock.
//!
//! The SQLite store runs these rules as they are. Postgres has a function for each step of the hot
//! path, which `store/rule_tests` holds to them.

pub(crate) mod backoff;
pub(crate) mod chunk;
pub(crate) mod claim;
#[cfg(test)]
pub(crate) mod debounce;
pub(crate) mod demand;
pub(crate) mod fan_out;
pub(crate) mod handler_ids;
pub(crate) mod inbox;
pub(crate) mod instance;
pub(crate) mod limits;
pub(crate) mod look_ahead;
pub(crate) mod outcome;
pub(crate) mod process;
pub(crate) mod selector;
pub(crate) mod settle;
pub(crate) mod state;
pub(crate) mod subscription;
#[cfg(test)]
mod tests;
#[cfg(feature = "schedules")]
pub(crate) mod timetable;
pub(crate) mod turns;

/// The version of these rules, and of the SQL functions that follow them.
pub(crate) const PROTOCOL: i64 = 2;
