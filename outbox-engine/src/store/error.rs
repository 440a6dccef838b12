//! Why a call to the database failed.

use std::time::Duration;

use crate::convert::{duration, millis};
use crate::phrases::database_error;
use crate::queue::PROTOCOL;
use crate::{Error, ErrorKind};

pub(crate) type Result<T> = std::result::Result<T, StoreError>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("{}", database_error(.0))]
    Sql(#[from] sqlx::Error),
    #[error("the database did not answer within {}", humantime::format_duration(duration(millis(*.0))))]
    TimedOut(Duration),
    #[error(
        "this program is too old for the outbox: it speaks protocol {PROTOCOL}, and the oldest that is \
         still served is {oldest}. Deploy a newer release"
    )]
    TooOld { oldest: i64 },
    #[error("the outbox holds a value of an unexpected form: {0}")]
    Shape(#[from] serde_json::Error),
    #[cfg(feature = "sqlite")]
    #[error("cannot keep the lease file beside the database: {0}")]
    LeaseFile(#[from] std::io::Error),
}

/// An error unless a schema that serves protocols from `oldest` on serves this program.
pub(crate) fn require_protocol(oldest: i64) -> Result<()> {
    if oldest > PROTOCOL { Err(StoreError::TooOld { oldest }) } else { Ok(()) }
}

/// Gives a call a deadline. Past it the call is dropped, which closes its connection.
pub(super) async fn within<T>(
    deadline: Duration,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::time::timeout(deadline, call).await.map_err(|_| StoreError::TimedOut(deadline))?
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        let message = error.to_string();
        match error {
            StoreError::Sql(source) => Self::with_source(ErrorKind::Database, message, source),
            StoreError::TimedOut(_) => Self::new(ErrorKind::TimedOut, message),
            StoreError::TooOld { .. } => Self::new(ErrorKind::TooOld, message),
            StoreError::Shape(source) => Self::with_source(ErrorKind::Database, message, source),
            #[cfg(feature = "sqlite")]
            StoreError::LeaseFile(source) => {
                Self::with_source(ErrorKind::Database, message, source)
            }
        }
    }
}
