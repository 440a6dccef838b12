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
    #[cfg(feature = "postgres")]
    #[error("cannot connect to the database: {}", database_error(.0))]
    CannotConnect(sqlx::Error),
    #[cfg(feature = "postgres")]
    #[error(
        "the connection is read-only: it reaches a standby, or default_transaction_read_only is on"
    )]
    ReadOnly,
    #[cfg(feature = "postgres")]
    #[error("the server has restarted, or another has taken its place")]
    Restarted,
    #[cfg(feature = "postgres")]
    #[error(
        "the connection pooler loses prepared statements, which sqlx needs: in PgBouncer 1.21 or \
         later set max_prepared_statements = 200, or else use session mode"
    )]
    NoPreparedStatements,
    #[error("the database did not answer within {}", humantime::format_duration(duration(millis(*.0))))]
    TimedOut(Duration),
    #[error(
        "{} (this program allows {}, unless statement_timeout is shorter)",
        database_error(.0), humantime::format_duration(duration(millis(*.1)))
    )]
    Cancelled(sqlx::Error, Duration),
    #[error(
        "this program is too old for the outbox: it speaks protocol {PROTOCOL}, and the oldest that is \
         still served is {oldest}. Deploy a newer release"
    )]
    TooOld { oldest: i64 },
    #[error("the outbox holds a value of an unexpected form: {0}")]
    Shape(#[from] serde_json::Error),
    #[cfg(feature = "sqlite")]
    #[error("the step returned Ok after a statement had rolled its transaction back")]
    RolledBack,
    #[cfg(feature = "sqlite")]
    #[error("cannot keep the lease file beside the database: {0}")]
    LeaseFile(#[from] std::io::Error),
}

impl StoreError {
    /// Whether the database is away or takes no writes, as opposed to having refused one statement.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::TimedOut(_) => true,
            #[cfg(feature = "postgres")]
            Self::CannotConnect(_) | Self::ReadOnly | Self::Restarted => true,
            #[cfg(feature = "postgres")]
            Self::Sql(sqlx::Error::Database(error)) => {
                use sqlx::postgres::{PgDatabaseError, PgSeverity};
                error.try_downcast_ref::<PgDatabaseError>().is_some_and(|error| {
                    // The class 08 is how a pooler tells of its server, and 25006 is "read-only".
                    error.severity() != PgSeverity::Error
                        || error.code().starts_with("08")
                        || error.code() == "25006"
                })
            }
            Self::Sql(error) => {
                matches!(error, sqlx::Error::Io(_) | sqlx::Error::Tls(_) | sqlx::Error::Protocol(_))
            }
            _ => false,
        }
    }

    /// Whether a connection that had worked has ended or fallen silent.
    pub fn is_lost_connection(&self) -> bool {
        matches!(self, Self::Sql(_) | Self::TimedOut(_)) && self.is_outage()
    }

    /// Whether a smaller batch might have worked: it ran out of time or memory, or past a limit.
    pub fn may_be_too_large(&self) -> bool {
        matches!(self, Self::TimedOut(_) | Self::Cancelled(..))
            || self.has_code(&["53200", "54000"])
    }

    /// Whether it gave up waiting for another transaction's lock.
    pub fn is_lock_wait(&self) -> bool {
        self.has_code(&["55P03", "40P01"])
    }

    /// The same, or another transaction has changed a row since this one's snapshot.
    pub fn is_conflict(&self) -> bool {
        self.is_lock_wait() || self.has_code(&["40001"])
    }

    /// Whether an earlier statement has failed the transaction.
    pub fn follows_failure(&self) -> bool {
        self.has_code(&["25P02"])
    }

    fn has_code(&self, codes: &[&str]) -> bool {
        matches!(self, Self::Sql(error) if has_code(error, codes))
    }
}

fn has_code(error: &sqlx::Error, codes: &[&str]) -> bool {
    let code = error.as_database_error().and_then(|error| error.code());
    code.is_some_and(|code| codes.contains(&&*code))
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
    match tokio::time::timeout(deadline, call).await {
        Err(_) => Err(StoreError::TimedOut(deadline)),
        Ok(Err(StoreError::Sql(error))) if has_code(&error, &["57014"]) => {
            Err(StoreError::Cancelled(error, deadline))
        }
        Ok(result) => result,
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        let message = error.to_string();
        match error {
            StoreError::Sql(source) => Self::with_source(ErrorKind::Database, message, source),
            #[cfg(feature = "postgres")]
            StoreError::CannotConnect(source) => {
                Self::with_source(ErrorKind::Database, message, source)
            }
            #[cfg(feature = "postgres")]
            StoreError::ReadOnly | StoreError::Restarted => Self::new(ErrorKind::Database, message),
            #[cfg(feature = "postgres")]
            StoreError::NoPreparedStatements => Self::new(ErrorKind::Settings, message),
            StoreError::TimedOut(_) => Self::new(ErrorKind::TimedOut, message),
            StoreError::Cancelled(source, _) => {
                Self::with_source(ErrorKind::TimedOut, message, source)
            }
            StoreError::TooOld { .. } => Self::new(ErrorKind::TooOld, message),
            StoreError::Shape(source) => Self::with_source(ErrorKind::Database, message, source),
            #[cfg(feature = "sqlite")]
            StoreError::RolledBack => Self::new(ErrorKind::Database, message),
            #[cfg(feature = "sqlite")]
            StoreError::LeaseFile(source) => {
                Self::with_source(ErrorKind::Database, message, source)
            }
        }
    }
}
