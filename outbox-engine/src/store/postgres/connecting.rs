//! Opening a connection, and what a program has to know of the server behind it.

use std::time::Duration;

use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Connection, Executor, PgConnection, PgPool, Row};

use crate::convert::millis;
use crate::store::error::{Result, StoreError};
use crate::store::roles::Sessions;

/// The longest wait for a connection before its cause is looked for.
const MAX_PATIENCE: Duration = Duration::from_secs(1);

/// Awaits a connection from a pool. A pool tries again in silence when the server refuses or is full,
/// so if it takes long, one direct attempt finds out why.
pub(super) async fn with_cause<C>(
    options: &PgConnectOptions,
    deadline: Duration,
    connecting: impl Future<Output = sqlx::Result<C>>,
) -> Result<C> {
    let find_cause = async {
        tokio::time::sleep(MAX_PATIENCE.min(deadline / 4)).await;
        options.connect().await?.close().await?;
        std::future::pending().await
    };
    let connected = tokio::select! {
        biased;
        connected = connecting => connected,
        refused = find_cause => refused,
    };
    connected.map_err(StoreError::CannotConnect)
}

/// The user's settings for a session. They are read, and never changed beyond one transaction.
pub(super) struct SessionSettings {
    /// Each is zero for none.
    statement_timeout_ms: i64,
    idle_timeout_ms: i64,
    is_read_only: bool,
    is_read_committed: bool,
    /// The database is SQL_ASCII, so its text may be any bytes.
    has_unchecked_text: bool,
}

impl SessionSettings {
    pub async fn read(connection: &mut PgConnection) -> sqlx::Result<Self> {
        let read = "
            SELECT (extract(epoch FROM current_setting('statement_timeout')::interval) * 1000)::bigint,
                   current_setting('transaction_read_only') = 'on',
                   current_setting('server_encoding') = 'SQL_ASCII',
                   current_setting('default_transaction_isolation') = 'read committed',
                   (extract(epoch FROM current_setting('idle_in_transaction_session_timeout')::interval)
                    * 1000)::bigint";
        let row = connection.fetch_one(read).await?;
        Ok(Self {
            statement_timeout_ms: row.try_get(0)?,
            is_read_only: row.try_get(1)?,
            has_unchecked_text: row.try_get(2)?,
            is_read_committed: row.try_get(3)?,
            idle_timeout_ms: row.try_get(4)?,
        })
    }

    pub fn require_writable(&self) -> Result<()> {
        if self.is_read_only { Err(StoreError::ReadOnly) } else { Ok(()) }
    }

    /// The statement that gives a transaction this timeout, unless the user's is shorter.
    pub fn limit_statements(&self, timeout: Duration) -> String {
        format!("SET LOCAL statement_timeout = {};", shorter(self.statement_timeout_ms, timeout))
    }

    /// The same for the time that a transaction may sit idle.
    pub fn limit_idling(&self, timeout: Duration) -> String {
        let timeout_ms = shorter(self.idle_timeout_ms, timeout);
        format!("SET LOCAL idle_in_transaction_session_timeout = {timeout_ms};")
    }

    /// Whether a statement with this timeout needs no settings of its own.
    pub fn suit(&self, timeout: Duration) -> bool {
        self.is_read_committed
            && !self.has_unchecked_text
            && !self.is_read_only
            && self.statement_timeout_ms == shorter(self.statement_timeout_ms, timeout)
    }

    /// The options for a session that starts out with settings that [`suit`](Self::suit). A pooler
    /// refuses or ignores those, so unlike a `SET` they never reach its other clients.
    pub fn suitable(&self, options: PgConnectOptions, timeout: Duration) -> PgConnectOptions {
        let options =
            options.options([("statement_timeout", shorter(self.statement_timeout_ms, timeout))]);
        match self.is_read_committed {
            true => options,
            false => options.options([("default_transaction_isolation", "read committed")]),
        }
    }

    /// The statement that lets text through as it is stored. Otherwise one value that is not UTF-8
    /// fails the whole answer.
    pub fn pass_any_bytes(&self) -> &'static str {
        if self.has_unchecked_text { "SET LOCAL client_encoding = 'SQL_ASCII';" } else { "" }
    }
}

/// This timeout in milliseconds, unless the user has set a shorter one.
fn shorter(users_ms: i64, timeout: Duration) -> i64 {
    let timeout_ms = millis(timeout).clamp(1, i32::MAX.into());
    if users_ms > 0 { timeout_ms.min(users_ms) } else { timeout_ms }
}

/// Asks two connections in turn, by a prepared statement, which server process they have. Behind a
/// pooler in transaction mode the answers mix, or the statement gets lost.
pub(super) async fn probe_sessions(pool: &PgPool) -> Result<Sessions> {
    let options = pool.connect_options();
    let connect = async || options.connect().await.map_err(StoreError::CannotConnect);
    let mut connections = [connect().await?, connect().await?];
    let (mut processes, mut sessions) = ([None::<i32>; 2], Sessions::Own);
    for turn in [0, 0, 1, 0, 1, 1] {
        let ask = sqlx::query_scalar("SELECT pg_backend_pid()").fetch_one(&mut connections[turn]);
        let process = ask.await.map_err(explain_lost_statement)?;
        if *processes[turn].get_or_insert(process) != process || processes[0] == processes[1] {
            sessions = Sessions::Shared;
        }
    }
    for connection in connections {
        connection.close().await?;
    }
    Ok(sessions)
}

fn explain_lost_statement(error: sqlx::Error) -> StoreError {
    // The prepared statement does not exist, or exists already.
    match error.as_database_error().and_then(|error| error.code()).as_deref() {
        Some("26000" | "42P05") => StoreError::NoPreparedStatements,
        _ => error.into(),
    }
}
