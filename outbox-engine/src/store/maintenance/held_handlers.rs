//! Ending the hold that `store/registry/holds.rs` puts on a handler.

use serde::Deserialize;

use super::held::shut_out_older;
use super::{Maintenance, Released};
use crate::convert::to_i64;
use crate::store::error::Result;
use crate::store::sql::{Tx, flag, values};

/// The chunks that one transaction goes through.
const BATCH: i64 = 200;

/// A job in a chunk that a worker or a relay of protocol 1 has made.
#[derive(Deserialize)]
struct Member {
    chunk: i64,
    #[serde(deserialize_with = "flag")]
    keyed: bool,
    event: i64,
    tenant: String,
    priority: i64,
}

/// A chunk, what the piece adds to its id, and the piece's tenant, priority and events.
type Piece<'m> = (i64, i64, &'m str, i64, Vec<i64>);

impl Maintenance {
    /// The held ones among these subscriptions.
    pub async fn held_handlers(&self, subscriptions: &[i64]) -> Result<Vec<i64>> {
        let held = "SELECT subscription_id FROM outbox_held_handlers
                    WHERE subscription_id IN (SELECT value FROM {each:$1})";
        self.sql.column(held, values![subscriptions]).await
    }

    /// Does nothing while a worker of an older protocol is registered. Otherwise it shuts those out,
    /// and parts a batch of the chunks that they made by tenant. After the last, the handler runs.
    pub async fn release_handler(&self, subscription: i64) -> Result<Released> {
        let (mut tx, batch) = self.sql.begin_batch("releasing a held handler", BATCH).await?;
        let mut released = Released::default();
        if let Some(raised_protocol) = shut_out_older(&mut tx).await? {
            let changes = release_batch(&mut tx, subscription, batch).await?.into();
            released = Released { raised_protocol, changes };
        }
        tx.commit().await?;
        Ok(released)
    }
}

/// Returns whether it got any further.
async fn release_batch(tx: &mut Tx<'_>, subscription: i64, batch: i64) -> Result<bool> {
    // What an old worker had when it died is recovered first, so that it is parted too.
    let cursor = "SELECT after_chunk FROM outbox_held_handlers WHERE subscription_id = $1 AND NOT EXISTS (
                      SELECT 1 FROM outbox_jobs WHERE state = 'running' AND subscription_id = $1
                                                  AND owner NOT IN (SELECT id FROM outbox_workers))";
    let Some(after) = tx.column::<i64>(cursor, values![subscription]).await?.pop() else {
        return Ok(false);
    };
    tx.lock_keys(&[subscription]).await?;
    // Protocol 1 leaves out `relayed_at`, as it does the tenant.
    let next = "SELECT id FROM outbox_jobs j
                WHERE id > $2 AND subscription_id = $1 AND relayed_at IS NULL AND state || '' <> 'running'
                ORDER BY id LIMIT $3 {for_update:j}";
    let chunks: Vec<i64> = tx.column(next, values![subscription, after, batch]).await?;
    part_by_tenant(tx, &chunks).await?;

    if let Some(&last) = chunks.last().filter(|_| to_i64(chunks.len()) == batch) {
        let move_on = "UPDATE outbox_held_handlers SET after_chunk = $2 WHERE subscription_id = $1";
        tx.execute(move_on, values![subscription, last]).await?;
        return Ok(true);
    }
    let end = "DELETE FROM outbox_held_handlers WHERE subscription_id = $1 RETURNING CASE WHEN has_paused THEN subscription_id END";
    let paused: Option<i64> = tx.column(end, values![subscription]).await?.pop().flatten();
    let resume = "UPDATE outbox_subscriptions SET paused = FALSE WHERE id = $1";
    tx.execute(resume, values![paused]).await?;
    Ok(true)
}

/// Cuts the chunks so that each piece has one tenant and one priority. Needs [`Tx::lock_keys`].
async fn part_by_tenant(tx: &mut Tx<'_>, chunks: &[i64]) -> Result<()> {
    let members = "
        SELECT j.id AS chunk, j.ordering_key IS NOT NULL AS keyed, member.value AS event,
               coalesce(CAST(e.tenant AS text), '') AS tenant, CAST(coalesce(e.priority, 0) AS bigint) AS priority
        FROM outbox_jobs j CROSS JOIN {each:j.events} AS member LEFT JOIN outbox_events e ON e.id = member.value
        WHERE j.id IN (SELECT value FROM {each:$1}) ORDER BY j.id, member.key";
    let members: Vec<Member> = tx.fetch(members, values![chunks]).await?;
    let is_plain = |member: &Member| member.tenant.is_empty() && member.priority == 0;
    let by_chunk = members.chunk_by(|one, next| one.chunk == next.chunk);
    let pieces: Vec<Piece<'_>> =
        by_chunk.filter(|members| !members.iter().all(is_plain)).flat_map(pieces_of).collect();
    if pieces.is_empty() {
        return Ok(());
    }
    let pieces = serde_json::to_string(&pieces)?;
    for sql in [
        "INSERT INTO outbox_jobs (id, subscription_id, events, first_event, last_event, due_at, attempts,
                                  crashes, replay, ordering_key, error, needs, needs_version, state)
         SELECT j.id + CAST(piece.value ->> 1 AS bigint), subscription_id, {ids:piece.value ->> 4},
                first_event, last_event, due_at, attempts, crashes, replay, ordering_key, error, needs,
                needs_version,
                CASE WHEN ordering_key IS NULL OR state = 'missing' THEN state ELSE 'blocked' END
         FROM {json_rows:$1} AS piece JOIN outbox_jobs j ON j.id = CAST(piece.value ->> 0 AS bigint)
         WHERE CAST(piece.value ->> 1 AS bigint) > 0",
        // Setting `due_at` gives each tenant its turn.
        "UPDATE outbox_jobs AS j
         SET tenant = piece.value ->> 2, priority = CAST(piece.value ->> 3 AS smallint),
             events = {ids:piece.value ->> 4}, due_at = due_at
         FROM {json_rows:$1} AS piece
         WHERE j.id = CAST(piece.value ->> 0 AS bigint) + CAST(piece.value ->> 1 AS bigint)",
    ] {
        tx.execute(sql, values![pieces.as_str()]).await?;
    }
    Ok(())
}

/// The pieces of one chunk. In a key's chunk only neighbours share a piece, which keeps the order.
fn pieces_of(members: &[Member]) -> Vec<Piece<'_>> {
    let mut pieces: Vec<Piece<'_>> = Vec::new();
    for &Member { chunk, keyed, event, ref tenant, priority } in members {
        let mut open = pieces.iter_mut().rev().take(if keyed { 1 } else { usize::MAX });
        match open.find(|piece| (piece.2, piece.3) == (tenant.as_str(), priority)) {
            Some((.., events)) => events.push(event),
            None => pieces.push((chunk, 0, tenant, priority, vec![event])),
        }
    }
    // A claim may cut a piece again, so each needs as many free ids as it has jobs.
    let mut earlier_jobs = 0;
    for (_, offset, .., events) in &mut pieces {
        *offset = earlier_jobs;
        earlier_jobs += to_i64(events.len());
    }
    pieces
}
