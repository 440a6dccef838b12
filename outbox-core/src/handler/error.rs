use std::error::Error;
use std::time::Duration;
use std::{fmt, iter};

type BoxError = Box<dyn Error + Send + Sync>;

const LONGEST_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(30 * 24 * 3600);

/// What a handler returns.
pub type HandlerResult = Result<(), HandlerError>;

/// Why a handler failed, and whether another attempt could help.
///
/// `?` turns any standard error, an `anyhow::Error` or a string into one that is retried.
/// It converts into `anyhow::Error` and keeps its meaning there, also under added context:
///
/// ```
/// # use outbox_core::HandlerError;
/// fn check(account_is_closed: bool) -> anyhow::Result<()> {
///     if account_is_closed {
///         return Err(HandlerError::unrecoverable("the account is closed").into());
///     }
///     Ok(())
/// }
/// ```
pub struct HandlerError(BoxError);

impl HandlerError {
    /// An error that no retry will mend: the job is dead at once.
    pub fn unrecoverable(cause: impl fmt::Display) -> Self {
        Self(Box::new(Judged { message: format!("{cause:#}"), verdict: Verdict::Unrecoverable }))
    }

    /// Not yet: the job runs again after this long, or a year if that is less. Its `tx` is rolled
    /// back and no attempt is spent, so a handler that always answers this never ends.
    pub fn retry_after(wait: Duration) -> Self {
        let wait = wait.min(LONGEST_WAIT);
        let message = format!("asked to run again after {wait:?}");
        Self(Box::new(Judged { message, verdict: Verdict::RetryAfter(wait) }))
    }

    /// The same error, but the next attempt comes after this long, or 30 days if that is less, in
    /// place of the handler's `backoff`. The attempt is spent, so after the last the job is dead.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use outbox_core::HandlerError;
    /// let error = HandlerError::from("429 Too Many Requests").retry_in(Duration::from_secs(90));
    /// assert_eq!(error.to_string(), "429 Too Many Requests");
    /// ```
    ///
    /// A batch that fails so is not split: each of its jobs spends an attempt, and waits. An error
    /// from [`unrecoverable`](Self::unrecoverable) or [`retry_after`](Self::retry_after) stays as it is.
    #[must_use]
    pub fn retry_in(self, delay: Duration) -> Self {
        if matches!(Verdict::of(&self), Some(Verdict::Unrecoverable | Verdict::RetryAfter(_))) {
            return self;
        }
        let verdict = Verdict::RetryIn(delay.min(LONGEST_RETRY_DELAY));
        Self(Box::new(Judged { message: self.to_string(), verdict }))
    }

    /// The delay, if this came from [`retry_in`](Self::retry_in).
    pub fn retry_delay(&self) -> Option<Duration> {
        match Verdict::of(self)? {
            Verdict::RetryIn(delay) => Some(delay),
            Verdict::Unrecoverable | Verdict::RetryAfter(_) => None,
        }
    }

    /// The wait, if this came from [`retry_after`](Self::retry_after).
    pub fn requested_wait(&self) -> Option<Duration> {
        match Verdict::of(self)? {
            Verdict::RetryAfter(wait) => Some(wait),
            Verdict::Unrecoverable | Verdict::RetryIn(_) => None,
        }
    }

    /// Whether the job would be dead at once.
    pub fn is_unrecoverable(&self) -> bool {
        Verdict::of(self) == Some(Verdict::Unrecoverable)
    }

    fn chain(&self) -> impl Iterator<Item = &(dyn Error + 'static)> {
        let first: &(dyn Error + 'static) = &*self.0;
        iter::successors(Some(first), |&error| error.source())
    }
}

/// The error and its sources, joined by colons.
impl fmt::Display for HandlerError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        for error in self.chain().filter(|error| !error.is::<Verdict>()) {
            let part = error.to_string();
            if text.is_empty() {
                text = part;
            } else if !text.ends_with(&part) {
                // Many errors, sqlx's among them, already end with their source's text.
                text = format!("{text}: {part}");
            }
        }
        formatter.write_str(&text)
    }
}

impl fmt::Debug for HandlerError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[diagnostic::do_not_recommend]
impl<E: Into<BoxError>> From<E> for HandlerError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl From<HandlerError> for anyhow::Error {
    fn from(error: HandlerError) -> Self {
        Self::from_boxed(error.0)
    }
}

/// What a handler said should become of its job, in place of an ordinary retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum Verdict {
    #[error("unrecoverable")]
    Unrecoverable,
    #[error("not yet")]
    RetryAfter(Duration),
    #[error("to be retried later")]
    RetryIn(Duration),
}

impl Verdict {
    fn of(error: &HandlerError) -> Option<Self> {
        error.chain().find_map(|error| error.downcast_ref().copied())
    }
}

/// The verdict is a source because wrappers such as anyhow's hide the type of the outermost error.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Judged {
    message: String,
    #[source]
    verdict: Verdict,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unrecoverable_survives_anyhow_and_its_context() {
        let plain = anyhow::Error::from(HandlerError::unrecoverable("closed"));
        assert!(HandlerError::from(plain).is_unrecoverable());

        let wrapped = anyhow::Error::from(HandlerError::unrecoverable("closed")).context("paying");
        let error = HandlerError::from(wrapped);
        assert!(error.is_unrecoverable());
        assert_eq!(error.to_string(), "paying: closed");
    }

    #[test]
    fn a_wait_survives_anyhow_and_is_at_most_a_year() {
        let wrapped = anyhow::Error::from(HandlerError::retry_after(Duration::MAX)).context("busy");
        assert_eq!(HandlerError::from(wrapped).requested_wait(), Some(LONGEST_WAIT));
    }

    #[test]
    fn a_retry_delay_keeps_the_error_survives_anyhow_and_is_bounded() {
        let error = HandlerError::from("429").retry_in(Duration::ZERO).retry_in(Duration::MAX);
        let error = HandlerError::from(anyhow::Error::from(error).context("calling"));
        assert_eq!(error.to_string(), "calling: 429");
        assert_eq!(
            (error.retry_delay(), error.requested_wait()),
            (Some(LONGEST_RETRY_DELAY), None)
        );
    }

    #[test]
    fn a_retry_delay_overrules_no_other_verdict() {
        assert!(HandlerError::unrecoverable("closed").retry_in(Duration::ZERO).is_unrecoverable());
        let deferred = HandlerError::retry_after(LONGEST_WAIT).retry_in(Duration::ZERO);
        assert_eq!(deferred.requested_wait(), Some(LONGEST_WAIT));
    }

    #[test]
    fn other_errors_are_retried_and_name_each_cause_once() {
        let error = HandlerError::from(sqlx::Error::Io(std::io::Error::other("reset")));
        assert!(!error.is_unrecoverable());
        assert_eq!(error.to_string(), "error communicating with database: reset");
    }
}
