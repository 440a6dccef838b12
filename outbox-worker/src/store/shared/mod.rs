//! Statements off the hot path, written once for every database.

mod activity;
mod chores;
mod dead_jobs;
mod missing;
mod prune;
mod registry;
#[cfg(feature = "testing")]
mod testing;
#[cfg(feature = "schedules")]
mod ticks;
mod workers;

pub(crate) use activity::Activity;
pub(crate) use chores::Chore;
pub(super) use chores::{HANDLER_IS_LATE_BY, REVIVE};
pub(super) use dead_jobs::{CAUSE_CHARACTERS, jobs_of};
pub(crate) use dead_jobs::{DeadJobRow, cause_of};
pub(super) use missing::reopen;
pub(crate) use registry::Subscription;
#[cfg(feature = "testing")]
pub(crate) use testing::HELD_BACK;
pub(crate) use workers::{Enrolment, new_worker_id};

/// Rows changed by one transaction of upkeep, so that none holds its locks for long.
const BATCH: i64 = 1000;
