//! Taking events out of the outbox, in the caller's transaction.

use crate::connection::AnyConnection;
use crate::{DomainEvent, OpenTransaction, PublishError};

/// Deletes the event of type `E` that has this dedupe key, unless its jobs have been made. That
/// frees the key. Returns whether there was such an event.
///
/// ```
/// # use std::time::Duration;
/// # #[derive(serde::Serialize, outbox_core::DomainEvent)]
/// # #[domain_event("cart.abandoned")]
/// # struct CartAbandoned;
/// # async fn example(pool: sqlx::PgPool) -> anyhow::Result<()> {
/// use outbox_core::{cancel, publish};
///
/// let mut tx = pool.begin().await?;
/// publish(&mut tx, &CartAbandoned).dedupe_key("cart:7").delay(Duration::from_secs(3600)).await?;
/// tx.commit().await?;
///
/// // The cart is paid for in time.
/// let mut tx = pool.begin().await?;
/// cancel::<CartAbandoned>(&mut tx, "cart:7").await?;
/// tx.commit().await?;
/// # Ok(()) }
/// ```
///
/// An event that has its jobs keeps its key: for as long as it is kept, or for its
/// [`dedupe_for`](crate::Publish::dedupe_for). So cancelling and publishing again is no way to put an
/// event off with each change, as it would run once and then drop the rest. That is what
/// [`debounce`](crate::Publish::debounce) is for. A debounced event has no dedupe key to cancel it by.
pub async fn cancel<E: DomainEvent>(
    transaction: &mut dyn OpenTransaction,
    dedupe_key: impl Into<String>,
) -> Result<bool, PublishError> {
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    const CANCEL: &str = "DELETE FROM outbox_events WHERE event_type = $1 AND dedupe_key = $2 AND status <> 'dispatched'";
    let (connection, key) = (transaction.connection(), dedupe_key.into());
    connection.require_transaction()?;
    let deleted = match connection {
        _ if !can_exist(&key) => 0,
        #[cfg(feature = "postgres")]
        AnyConnection::Postgres(connection) => {
            sqlx::query(CANCEL).bind(E::NAME).bind(key).execute(connection).await?.rows_affected()
        }
        #[cfg(feature = "sqlite")]
        AnyConnection::Sqlite(connection) => {
            sqlx::query(CANCEL).bind(E::NAME).bind(key).execute(connection).await?.rows_affected()
        }
        #[cfg(not(any(feature = "postgres", feature = "sqlite")))]
        AnyConnection::Never(never) => crate::connection::no_database(never),
    };
    Ok(deleted > 0)
}

/// Deletes every kept event, of any type, whose `#[domain_event(key)]` has this text, with its jobs
/// and their error texts, and the instances of processes that such an event has started. Returns how
/// many events that was.
///
/// ```
/// # async fn example(pool: sqlx::PgPool) -> anyhow::Result<()> {
/// let mut tx = pool.begin().await?;
/// sqlx::query("DELETE FROM users WHERE id = 7").execute(&mut *tx).await?;
/// outbox_core::erase(&mut tx, "7").await?;
/// tx.commit().await?;
/// # Ok(()) }
/// ```
///
/// The jobs go when this transaction commits. One that a worker holds by then may still run once, and
/// its error is not stored. On Postgres, only this key's events wait for the transaction to end,
/// and this waits for a step of one of the key's instances that is running.
pub async fn erase(
    transaction: &mut dyn OpenTransaction,
    key: impl Into<String>,
) -> Result<u64, PublishError> {
    let (connection, key) = (transaction.connection(), key.into());
    connection.require_transaction()?;
    Ok(match connection {
        _ if !can_exist(&key) => 0,
        #[cfg(feature = "postgres")]
        AnyConnection::Postgres(connection) => {
            let (job_name, rows) =
                crate::handler::running::transactional_jobs().unwrap_or_default();
            let erase = sqlx::query_scalar("SELECT outbox_erase($1, $2, $3)");
            let erased: i64 =
                erase.bind(key).bind(job_name).bind(rows).fetch_one(connection).await?;
            erased.unsigned_abs()
        }
        #[cfg(feature = "sqlite")]
        AnyConnection::Sqlite(connection) => erase_from_sqlite(connection, &key).await?,
        #[cfg(not(any(feature = "postgres", feature = "sqlite")))]
        AnyConnection::Never(never) => crate::connection::no_database(never),
    })
}

/// No key holds NUL, and asking Postgres for one would fail the caller's transaction.
fn can_exist(key: &str) -> bool {
    !key.contains('\0')
}

/// SQLite's statement that takes the events which a query selects out of their chunks, and gives
/// those chunks' ids.
#[cfg(feature = "sqlite")]
macro_rules! shorten_chunks {
    ($gone:literal) => {
        concat!(
            "WITH gone AS MATERIALIZED (",
            $gone,
            "), buckets AS MATERIALIZED (SELECT min(id) AS lowest, max(id) AS highest FROM gone GROUP BY id / 1024)
             UPDATE outbox_jobs
             SET events = (SELECT json_group_array(value) FROM json_each(events) WHERE value NOT IN gone)
             WHERE id IN (SELECT id FROM buckets CROSS JOIN outbox_jobs
                          WHERE first_event BETWEEN lowest - 20000 AND highest AND last_event >= lowest
                          UNION ALL
                          SELECT id FROM outbox_jobs
                          WHERE last_event - first_event > 20000 AND last_event >= (SELECT min(id) FROM gone)
                            AND +first_event <= (SELECT max(id) FROM gone))
               AND EXISTS (SELECT 1 FROM json_each(events) WHERE value IN gone)
             RETURNING id"
        )
    };
}

/// Takes the events whose ids are in the JSON array `$1` out of their chunks, and gives those chunks' ids.
#[cfg(feature = "sqlite")]
pub const SQLITE_SHORTEN_CHUNKS: &str = shorten_chunks!("SELECT value AS id FROM json_each($1)");

/// The same rules as Postgres's `erase.sql`, but all at once: the transaction has the file to itself.
#[cfg(feature = "sqlite")]
async fn erase_from_sqlite(
    connection: &mut sqlx::SqliteConnection,
    key: &str,
) -> sqlx::Result<u64> {
    let shorten = shorten_chunks!("SELECT id FROM outbox_events WHERE ordering_key = $1");
    let runs: Vec<i64> = sqlx::query_scalar(shorten).bind(key).fetch_all(&mut *connection).await?;
    let runs = serde_json::Value::from(runs).to_string();
    for sql in [
        "DELETE FROM outbox_jobs WHERE id IN (SELECT value FROM json_each($1)) AND size = 0 AND owner IS NULL",
        "UPDATE outbox_jobs SET error = NULL WHERE id IN (SELECT value FROM json_each($1)) AND size = 0",
    ] {
        sqlx::query(sql).bind(&runs).execute(&mut *connection).await?;
    }
    // An application may be deployed before the migration that has processes.
    let table = "SELECT 1 FROM sqlite_master WHERE name = 'outbox_instances'";
    if sqlx::query(table).fetch_optional(&mut *connection).await?.is_some() {
        let delete = sqlx::query("DELETE FROM outbox_instances WHERE ordering_key = $1");
        delete.bind(key).execute(&mut *connection).await?;
    }
    let delete = sqlx::query("DELETE FROM outbox_events WHERE ordering_key = $1").bind(key);
    Ok(delete.execute(connection).await?.rows_affected())
}
