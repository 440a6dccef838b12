//! Statements off the hot path, written once for every database.

mod chores;
#[cfg(feature = "cli")]
mod dead;
mod missing;
#[cfg(feature = "cli")]
mod overview;
mod prune;
mod registry;
mod workers;

pub(crate) use chores::Chore;
#[cfg(feature = "cli")]
pub(crate) use dead::{DeadJob, Remedy};
pub(crate) use registry::Subscription;
pub(crate) use workers::Enrolment;

/// Rows changed by one transaction of upkeep, so that none holds its locks for long.
const BATCH: i64 = 1000;
