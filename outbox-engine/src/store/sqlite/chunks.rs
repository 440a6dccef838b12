//! Reading and writing rows of `outbox_jobs` as the chunks that the rules work on.

use serde::Deserialize;

use super::connections::SqliteSession;
use crate::queue::chunk::{ChunkIds, JobChunk};
use crate::store::error::Result;
use crate::store::sql::{Value, values};

/// A query for whole chunks. `$rest` starts at its FROM, and calls the table `j`.
macro_rules! select_chunks {
    ($rest:literal) => {
        concat!(
            "SELECT json_object(
                 'id', j.id, 'subscription', j.subscription_id, 'state', j.state, 'events', json(j.events),
                 'ordering_key', j.ordering_key, 'due_at', j.due_at, 'attempts', j.attempts,
                 'crashes', j.crashes, 'owner', j.owner, 'generation', j.generation, 'replay', j.replay,
                 'error', j.error, 'needs', j.needs, 'needs_version', j.needs_version, 'call', j.call,
                 'relayed_at', j.relayed_at, 'tenant', j.tenant, 'priority', j.priority) AS chunk ",
            $rest
        )
    };
}
pub(super) use select_chunks;

/// Runs a [`select_chunks!`].
pub(super) async fn read(
    tx: &mut SqliteSession<'_>,
    sql: &'static str,
    values: &[Value],
) -> Result<Vec<JobChunk>> {
    #[derive(Deserialize)]
    struct Row {
        chunk: String,
    }
    let rows: Vec<Row> = tx.fetch(sql, values).await?;
    rows.iter().map(|row| Ok(serde_json::from_str(&row.chunk)?)).collect()
}

/// Inserts the chunks, each in place of any row with its id.
pub(super) async fn write(tx: &mut SqliteSession<'_>, chunks: &[JobChunk]) -> Result<()> {
    if chunks.is_empty() {
        return Ok(());
    }
    let write = "
        REPLACE INTO outbox_jobs (id, subscription_id, state, events, first_event, last_event, ordering_key,
                                  due_at, attempts, crashes, owner, generation, replay, error, needs, needs_version,
                                  call, relayed_at, tenant, priority)
        SELECT value ->> 'id', value ->> 'subscription', value ->> 'state', value -> 'events',
               coalesce(value ->> 'first_event', (SELECT first_event FROM outbox_jobs WHERE id = value ->> 'id'), 0),
               value ->> 'last_event', value ->> 'ordering_key', value ->> 'due_at', value ->> 'attempts',
               value ->> 'crashes', value ->> 'owner', value ->> 'generation', value ->> 'replay',
               value ->> 'error', value ->> 'needs', value ->> 'needs_version', value ->> 'call',
               value ->> 'relayed_at', value ->> 'tenant', value ->> 'priority'
        FROM json_each($1)";
    #[derive(serde::Serialize)]
    struct Row<'c> {
        #[serde(flatten)]
        chunk: &'c JobChunk,
        /// An empty chunk keeps the one it had, which is how a reaction's `discard` finds its event.
        first_event: Option<i64>,
        last_event: i64,
    }
    let rows = chunks.iter().map(|chunk| Row {
        chunk,
        first_event: chunk.events.iter().copied().min(),
        last_event: chunk.events.iter().copied().max().unwrap_or(0),
    });
    let rows = serde_json::to_string(&rows.collect::<Vec<_>>())?;
    tx.execute(write, values![rows.as_str()]).await
}

/// The database's time, and the ids that new chunks get in this transaction.
pub(super) async fn now_and_new_ids(tx: &mut SqliteSession<'_>) -> Result<(i64, ChunkIds)> {
    #[derive(Deserialize)]
    struct Row {
        now: i64,
        highest: i64,
    }
    let read = "SELECT {now} AS now, coalesce(max(id), 0) AS highest FROM outbox_jobs";
    let Row { now, highest } = tx.fetch(read, &[]).await?.pop().ok_or(sqlx::Error::RowNotFound)?;
    Ok((now, ChunkIds::after(highest)))
}
