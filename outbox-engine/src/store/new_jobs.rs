//! Making jobs outside the relay: for a backfill, and for those that were held.

use super::error::Result;
use super::sql::{Tx, values};
use crate::convert::to_i64;
use crate::queue::chunk::MAX_CHUNK_JOBS;

/// Gives the subscription a job for each dispatched one of `events`. Those of an `ordered` handler
/// join the end of their key, in the given order. Needs [`Tx::lock_keys`].
pub(super) async fn append_jobs(
    tx: &mut Tx<'_>,
    subscription: i64,
    events: &[i64],
    replay: Option<i64>,
) -> Result<()> {
    // A key's events are cut into runs wherever their tenant or priority changes.
    let insert = "
        WITH members AS (
            SELECT e.id, member.key AS place, {ms:e.processed_at} AS relayed_at,
                   CASE WHEN s.ordered THEN CAST(e.ordering_key AS text) END AS chunk_key,
                   coalesce(CAST(e.tenant AS text), '') AS tenant, CAST(coalesce(e.priority, 0) AS smallint) AS priority
            FROM {each:$2} AS member CROSS JOIN outbox_events e CROSS JOIN outbox_subscriptions s
            WHERE e.id = member.value AND e.status = 'dispatched' AND s.id = $1
        ), changes AS (
            SELECT *, chunk_key IS NOT NULL
                      AND (tenant <> lag(tenant) OVER of_key OR priority <> lag(priority) OVER of_key) AS begins_run
            FROM members WINDOW of_key AS (PARTITION BY chunk_key ORDER BY place)
        ), runs AS (
            SELECT *, count(*) FILTER (WHERE begins_run) OVER (PARTITION BY chunk_key ORDER BY place) AS run
            FROM changes
        ), pieces AS (
            SELECT *, (row_number() OVER (PARTITION BY chunk_key, run, tenant, priority ORDER BY place) - 1) / $3
                      AS piece
            FROM runs
        )
        INSERT INTO outbox_jobs
            (id, subscription_id, ordering_key, tenant, priority, events, first_event, last_event, due_at, replay,
             relayed_at, state)
        SELECT {new_chunk:first_place}, $1, chunk_key, tenant, priority, ids, first_event, last_event, {now}, $4,
               relayed_at,
               CASE WHEN chunk_key IS NULL THEN 'ready'
                    WHEN run + piece > 0 OR (SELECT TRUE FROM outbox_jobs
                                             WHERE ordering_key = chunk_key AND subscription_id BETWEEN $1 AND $1
                                             ORDER BY subscription_id DESC, id DESC LIMIT 1) THEN 'blocked'
                    ELSE 'ready' END
        FROM (SELECT chunk_key, run, piece, tenant, priority, {gather:id ORDER BY place} AS ids,
                     min(place) AS first_place, min(id) AS first_event, max(id) AS last_event,
                     max(relayed_at) AS relayed_at
              FROM pieces GROUP BY chunk_key, run, piece, tenant, priority
             ) AS chunks ORDER BY first_place
        RETURNING CASE WHEN state = 'ready' AND (tenant <> '' OR priority <> 0) THEN id END";
    let values = values![subscription, events, to_i64(MAX_CHUNK_JOBS), replay];
    let chunks: Vec<Option<i64>> = tx.column(insert, values).await?;
    let need_turns = Vec::from_iter(chunks.into_iter().flatten());
    if !need_turns.is_empty() {
        let give_turns =
            "UPDATE outbox_jobs SET due_at = due_at WHERE id IN (SELECT value FROM {each:$1})";
        tx.execute(give_turns, values![need_turns.as_slice()]).await?;
    }
    Ok(())
}
