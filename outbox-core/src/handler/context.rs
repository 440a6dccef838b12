use crate::event_id::{EventId, JobId};

/// A handler argument that tells which job is running.
///
/// In a batch handler it describes the job of the first event.
#[derive(Clone, Debug)]
pub struct Context {
    attempt: u32,
    event_id: String,
    job_id: String,
}

impl Context {
    pub(crate) fn new(event: EventId, handler: &str, attempt: u32) -> Self {
        let job = JobId { event, handler: handler.to_owned() };
        Self { attempt, event_id: event.to_string(), job_id: job.to_string() }
    }

    /// Which attempt this is, from 1. A run cut short by a crash or a stop does not count, so the
    /// same number can come twice.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The event's UUID, the same for every handler.
    pub fn event_id(&self) -> &str {
        &self.event_id
    }

    /// `evt:{event id}:{handler id}`. It is the same on every attempt and after a rename, so it
    /// serves as the idempotency key for calls to other systems.
    pub fn job_id(&self) -> &str {
        &self.job_id
    }
}
