use std::fmt;

use outbox_engine::worker_api::FailedAttempt;

/// An attempt that ended in an error, a panic or a timeout.
#[derive(Clone, Debug)]
pub struct Failure(pub(super) FailedAttempt);

impl Failure {
    /// The handler's id.
    pub fn handler_id(&self) -> &str {
        &self.0.handler_id
    }

    /// Which attempt it was, from 1.
    pub fn attempt(&self) -> u32 {
        u32::try_from(self.0.attempt).unwrap_or(u32::MAX)
    }

    /// The error's text, as it is stored.
    pub fn error(&self) -> &str {
        &self.0.error
    }

    /// Whether the job is now dead.
    pub fn is_dead(&self) -> bool {
        self.0.is_final
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let FailedAttempt { handler_id, attempt, error, .. } = &self.0;
        write!(formatter, "handler {handler_id} failed on attempt {attempt}: {error}")
    }
}
