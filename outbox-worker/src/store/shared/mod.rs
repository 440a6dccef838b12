//! Statements off the hot path, written once for every database.

mod activity;
mod backfill;
mod census;
mod checkup;
mod chores;
mod dead;
mod dead_events;
mod dead_list;
mod missing;
mod overview;
mod pause;
mod prune;
mod registry;
mod story;
#[cfg(feature = "testing")]
mod testing;
#[cfg(feature = "schedules")]
mod ticks;
mod workers;

pub(crate) use activity::{Activity, Emission, Minute};
pub(crate) use backfill::Backfill;
pub(crate) use census::Precision;
pub(crate) use checkup::BlockedKey;
pub(crate) use chores::Chore;
pub(crate) use dead::Remedy;
pub(crate) use dead_events::DeadEventFilter;
#[cfg(feature = "sentry")]
pub(crate) use dead_list::cause_of;
pub(crate) use dead_list::{Cause, DeadFilter, DeadJob, Page};
pub(crate) use overview::{HandlerInfo, Named, Overview};
pub(crate) use registry::Subscription;
pub(crate) use story::{EventSummary, JobState, Story, event_of};
#[cfg(feature = "testing")]
pub(crate) use testing::HELD_BACK;
pub(crate) use workers::{Enrolment, new_worker_id};

/// Rows changed by one transaction of upkeep, so that none holds its locks for long.
const BATCH: i64 = 1000;
