//! The documented JSON of the command line.

use serde::Deserialize;

/// `status --json`.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
pub struct Status {
    /// Events by status.
    pub events: EventCounts,
    /// Jobs that are not done.
    pub jobs: JobCounts,
}

/// The `events` of [`Status`].
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
pub struct EventCounts {
    /// Not relayed yet.
    pub pending: u64,
    /// Turned into jobs.
    pub dispatched: u64,
    /// Parked.
    pub dead: u64,
}

/// The `jobs` of [`Status`].
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
pub struct JobCounts {
    /// Waiting or running.
    pub open: u64,
    /// Given up on.
    pub dead: u64,
}

impl JobCounts {
    /// Every job is done.
    pub const NONE: Self = Self { open: 0, dead: 0 };
}

/// An element of `handlers --json`.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
pub struct HandlerRow {
    /// The handler's id.
    pub id: String,
    /// The event that it subscribes to.
    pub event_type: String,
    /// The queue that its jobs wait in.
    pub queue: String,
}

/// An element of `dead list --json`.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
pub struct DeadJob {
    /// `evt:{event id}:{handler id}`.
    pub job_id: String,
    /// The event's UUID.
    pub event_id: String,
    /// The handler's id.
    pub handler_id: String,
    /// How many attempts were spent.
    pub attempts: u32,
    /// The last error.
    pub error: String,
}
