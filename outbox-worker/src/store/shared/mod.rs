//! Statements off the hot path, written once for every database.

#[cfg(feature = "cli")]
mod backfill;
mod chores;
#[cfg(feature = "cli")]
mod dead;
mod missing;
#[cfg(feature = "cli")]
mod overview;
#[cfg(feature = "cli")]
mod pause;
mod prune;
mod registry;
#[cfg(feature = "testing")]
mod testing;
#[cfg(feature = "schedules")]
mod ticks;
mod workers;

#[cfg(feature = "cli")]
pub(crate) use backfill::Backfill;
pub(crate) use chores::Chore;
#[cfg(feature = "cli")]
pub(crate) use dead::{DeadJob, Remedy};
#[cfg(feature = "cli")]
pub(crate) use overview::Named;
pub(crate) use registry::Subscription;
#[cfg(feature = "testing")]
pub(crate) use testing::HELD_BACK;
pub(crate) use workers::{Enrolment, new_worker_id};

/// Rows changed by one transaction of upkeep, so that none holds its locks for long.
const BATCH: i64 = 1000;
