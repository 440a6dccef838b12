//! Waiting until an event's handlers have finished.

use std::time::Duration;

use outbox_core::engine_api::EventId;
use tokio::time::{Instant, sleep};

use super::{Admin, Outcome, Result, invalid_input};
use crate::store::admin::EventProgress;
use crate::{Error, ErrorKind};

/// The pause between two polls grows by half each time, from the first of these to the second.
const MIN_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(500);
/// A poll gets this long even past the timeout, so that a timeout of zero still looks once.
const MIN_POLL_TIMEOUT: Duration = Duration::from_secs(2);

impl Admin {
    /// Waits until the event is relayed and none of its jobs is open, and tells how that ended.
    ///
    /// A job that is retrying, paused or without a worker is open. The events that its handlers
    /// publish are not waited for. A delayed event waits for the relay until it is due. Call it after the commit: until then the event is
    /// [`Gone`](Outcome::Gone).
    ///
    /// After `timeout` it fails with [`ErrorKind::TimedOut`], and names what it was waiting for. It
    /// polls with one statement, first after 10 ms and in the end twice a second.
    pub async fn wait_for(&self, event_id: &str, timeout: Duration) -> Result<Outcome> {
        let event: EventId = event_id.parse().map_err(invalid_input)?;
        let started = Instant::now();
        let time_left = || timeout.saturating_sub(started.elapsed());
        let mut pause = MIN_PAUSE;
        let awaited = loop {
            let poll = tokio::time::timeout(time_left().max(MIN_POLL_TIMEOUT), self.poll(event));
            let Ok(progress) = poll.await else { break "the database".to_owned() };
            match progress? {
                EventProgress::Ended(outcome) => return Ok(outcome),
                _ if !time_left().is_zero() => sleep(pause.min(time_left())).await,
                EventProgress::Pending => break "the relay".to_owned(),
                EventProgress::Open(handlers) => break handlers.join(", "),
            }
            pause = (pause * 3 / 2).min(MAX_PAUSE);
        };
        let timeout = humantime::format_duration(timeout);
        let message = format!("event {event} is not done after {timeout}: waiting for {awaited}");
        Err(Error::new(ErrorKind::TimedOut, message))
    }

    async fn poll(&self, event: EventId) -> Result<EventProgress> {
        Ok(self.store().await?.event_progress(event).await?)
    }
}
