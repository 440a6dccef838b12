use super::HandlerError;
use super::argument::Invocation;
use crate::event_id::{EventId, JobId};
use crate::lineage::Lineage;

/// A handler argument that tells which job is running, and where its event came from.
///
/// In a batch handler the attempt and the ids are those of the first event, and the lineage is what
/// all the events share.
#[derive(Clone, Debug)]
pub struct Context {
    attempt: u32,
    is_last_attempt: bool,
    event_id: String,
    job_id: String,
    lineage: Lineage,
    replay: bool,
    batch: bool,
}

/// Makes the context of a job that has one event.
#[doc(hidden)]
pub fn new_context(
    event: EventId,
    job_name: &str,
    attempt: u32,
    is_last_attempt: bool,
    lineage: Lineage,
    replay: bool,
) -> Context {
    let job_id = JobId { event, handler: job_name.to_owned() }.to_string();
    Context {
        attempt,
        is_last_attempt,
        event_id: event.to_string(),
        job_id,
        lineage,
        replay,
        batch: false,
    }
}

impl Context {
    pub(super) fn of(invocation: &Invocation<'_>) -> Result<Self, HandlerError> {
        let Invocation { events, job_name, attempt, is_last_attempt, replay, .. } = *invocation;
        let (event, lineage) = (invocation.first_event()?.id, Lineage::shared(events)?);
        Ok(Self {
            batch: events.len() > 1,
            ..new_context(event, job_name, attempt, is_last_attempt, lineage, replay.is_some())
        })
    }

    /// The lineage of an event that this job causes.
    pub(crate) fn offspring(&self) -> Lineage {
        self.lineage.clone().passed_on((!self.batch).then(|| self.event_id.clone()))
    }

    /// Which attempt this is, from 1. A run cut short by a crash or a stop does not count, so the
    /// same number can come twice.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Whether the job is dead if this attempt fails. A job can also die sooner, or without its code
    /// seeing the failure, so clean up in an [`on_dead`](crate::on_dead) handler.
    pub fn is_last_attempt(&self) -> bool {
        self.is_last_attempt
    }

    /// The event's UUID, the same for every handler.
    pub fn event_id(&self) -> &str {
        &self.event_id
    }

    /// `evt:{event id}:{handler id}`. It is the same on every attempt, after a rename and in a
    /// replay, so it serves as the idempotency key for calls to other systems.
    pub fn job_id(&self) -> &str {
        &self.job_id
    }

    /// What all the events of one chain share: the id that its first event was published with, or
    /// else that event's own id.
    pub fn correlation_id(&self) -> &str {
        self.lineage.correlation_id.as_deref().unwrap_or(&self.event_id)
    }

    /// The id of the event whose handler published this one.
    pub fn causation_id(&self) -> Option<&str> {
        self.lineage.causation_id.as_deref()
    }

    /// The event's tenant, if it has one. All the events of a batch have the same.
    pub fn tenant(&self) -> Option<&str> {
        self.lineage.tenant.as_deref()
    }

    /// One of the event's headers. Names are case-sensitive.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.lineage.headers.get(name).map(String::as_str)
    }

    /// The event's headers, by name.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.lineage.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Whether `backfill` made this job. A batch never mixes replays with other jobs.
    pub fn is_replay(&self) -> bool {
        self.replay
    }
}
