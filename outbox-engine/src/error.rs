//! The error of workers, the test kit and `Admin`.

use std::fmt;
use std::panic::AssertUnwindSafe;

type Source = Box<dyn std::error::Error + Send + Sync>;

/// Why a worker could not start or go on, or why an operation failed.
///
/// It displays as one line that names the cause. Match on [`kind`](Self::kind). If the database
/// failed a statement, [`source`](std::error::Error::source) is the [`sqlx::Error`].
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// Never changed once it is here, so a panic cannot leave it half changed.
    source: Option<AssertUnwindSafe<Source>>,
}

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is not valid, or does not go with another.
    Settings,
    /// The program's handlers cannot run as they are: an id is used twice, or a state is missing.
    Handlers,
    /// The outbox's tables are missing or out of date, and need `migrate`.
    Schema,
    /// The schema no longer serves workers of this release.
    TooOld,
    /// The database could not be reached, or failed a statement.
    Database,
    /// A deadline passed. A change that was under way may still have been made.
    TimedOut,
    /// There is no such handler, queue, event or dead job.
    NotFound,
    /// An argument is malformed, or asks for what cannot be done.
    InvalidInput,
    /// A handler failed in the test kit.
    HandlerFailed,
    /// The worker itself broke, such as by a panic or for want of a thread.
    Internal,
}

impl Error {
    /// For a connector's own errors. The message is one line that names the cause.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), source: None }
    }

    /// The same, with a source. The message is all that is displayed, so it must name the cause too.
    pub fn with_source(
        kind: ErrorKind,
        message: impl fmt::Display,
        source: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        Self { source: Some(AssertUnwindSafe(source.into())), ..Self::new(kind, message) }
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Changes the message, and keeps the kind and the source.
    pub(crate) fn map_message(self, change: impl FnOnce(&str) -> String) -> Self {
        Self { message: change(&self.message), ..self }
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

/// The same as `Display`, since this is what `unwrap` and `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_ref().map(|source| &*source.0 as _)
    }
}
