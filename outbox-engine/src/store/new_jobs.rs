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
    let insert = "
        INSERT INTO outbox_jobs
            (id, subscription_id, ordering_key, events, first_event, last_event, due_at, replay,
             relayed_at, state)
        SELECT {new_chunk:first_place}, $1, chunk_key, members, first_event, last_event, {now}, $4,
               relayed_at,
               CASE WHEN chunk_key IS NULL THEN 'ready'
                    WHEN piece > 0 OR (SELECT TRUE FROM outbox_jobs
                                       WHERE ordering_key = chunk_key AND subscription_id BETWEEN $1 AND $1
                                       ORDER BY subscription_id DESC, id DESC LIMIT 1) THEN 'blocked'
                    ELSE 'ready' END
        FROM (SELECT chunk_key, piece, {gather:id ORDER BY place} AS members, min(place) AS first_place,
                     min(id) AS first_event, max(id) AS last_event, max(relayed_at) AS relayed_at
              FROM (SELECT id, place, chunk_key, relayed_at,
                           (row_number() OVER (PARTITION BY chunk_key ORDER BY place) - 1) / $3 AS piece
                    FROM (SELECT e.id, member.key AS place, {ms:e.processed_at} AS relayed_at,
                                 CASE WHEN s.ordered THEN CAST(e.ordering_key AS text) END AS chunk_key
                          FROM {each:$2} AS member CROSS JOIN outbox_events e CROSS JOIN outbox_subscriptions s
                          WHERE e.id = member.value AND e.status = 'dispatched' AND s.id = $1
                         ) AS keyed
                   ) AS pieces GROUP BY chunk_key, piece
             ) AS chunks ORDER BY first_place";
    tx.execute(insert, values![subscription, events, to_i64(MAX_CHUNK_JOBS), replay])
        .await
        .map(drop)
}
