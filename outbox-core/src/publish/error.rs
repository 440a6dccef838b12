/// Why an event was not published, cancelled or erased.
///
/// Only [`Database`](Self::Database) follows a statement. After the others no SQL was sent, and
/// the transaction is as usable as before.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PublishError {
    /// The connection is in no transaction that sqlx began.
    #[error("the connection is in no transaction: call `begin()` and pass what it returns")]
    NoTransaction,

    /// The event could not arrive as it is: it holds NaN or infinity, does not serialize, or
    /// passes a limit (a payload of 8 MiB and 100 levels, keys and tenants of 512 bytes, headers
    /// of 8 KiB). Or its options contradict each other.
    /// A raw event is also refused for a malformed type, or a payload that is not JSON.
    #[error("cannot publish {event_type}: {reason}")]
    #[non_exhaustive]
    Refused {
        /// The event's name.
        event_type: String,
        /// What is wrong with it.
        reason: String,
    },

    /// The database failed the statement.
    #[error("cannot write to the outbox: {0}")]
    Database(#[from] sqlx::Error),
}
