use std::time::Duration;

use super::{duration, millis};

pub(crate) type Result<T> = std::result::Result<T, StoreError>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("{}", describe(.0))]
    Sql(#[from] sqlx::Error),
    #[error("the database did not answer within {}", humantime::format_duration(duration(millis(*.0))))]
    TimedOut(Duration),
    #[error("the outbox holds a value of an unexpected form: {0}")]
    Shape(#[from] serde_json::Error),
    #[cfg(feature = "sqlite")]
    #[error("cannot keep the lease file beside the database: {0}")]
    LeaseFile(#[from] std::io::Error),
}

/// The server's own message, without sqlx's preamble and the line of the server's source.
fn describe(error: &sqlx::Error) -> String {
    match error.as_database_error() {
        Some(error) => error.message().to_owned(),
        None => error.to_string(),
    }
}

impl StoreError {
    /// Whether the database said nothing, so that other connections may be hanging too.
    pub fn is_silence(&self) -> bool {
        matches!(self, Self::TimedOut(_))
    }
}
