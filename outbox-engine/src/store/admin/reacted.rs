//! The option `discard` of `#[on_dead]`: discarding the dead jobs whose reaction has succeeded.

use std::collections::{HashMap, HashSet};

use outbox_core::engine_api::{EventId, JobId};
use serde::Deserialize;

use super::AdminStore;
use super::dead_actions::{Chunk, DeadAction, apply, isolate};
use crate::queue::chunk::WorkerId;
use crate::queue::settle::Settlement;
use crate::store::Result;
use crate::store::sql::{Access, Tx, values};

#[derive(Deserialize)]
struct DeadJob {
    #[serde(flatten)]
    chunk: Chunk,
    /// The chunk of its reaction.
    reaction: i64,
    row: i64,
    nonce: i64,
    job_name: String,
}

/// The dead jobs that the chunks in `$1` react to. A reaction's chunk has one job, which `first_event`
/// still names once its `tx` has taken it out. The dead job is in the chunk that died, or in a piece of it.
macro_rules! dead_jobs {
    ($lock:literal) => {
        concat!(
            "SELECT j.id, j.subscription_id, j.ordering_key, j.size, own.id AS reaction,
                    e.id AS \"row\", e.nonce, target.job_name
             FROM {each:$1} AS settled CROSS JOIN outbox_jobs own CROSS JOIN outbox_subscriptions s
             CROSS JOIN outbox_deaths d CROSS JOIN outbox_jobs j CROSS JOIN outbox_events e
             CROSS JOIN outbox_subscriptions target
             WHERE own.id = settled.value AND s.id = own.subscription_id
               AND coalesce(s.successor_id, s.id) IN (SELECT subscription_id FROM outbox_reactions WHERE discards)
               AND d.event_id = own.first_event + 0 AND d.subscription_id = s.id
               AND j.id BETWEEN d.chunk AND d.chunk + 255 AND j.state || '' = 'dead'
               AND j.subscription_id + 0 = d.target_id AND d.event_id IN (SELECT value FROM {each:j.events})
               AND e.id = d.event_id AND target.id = d.target_id
             ORDER BY j.id ",
            $lock
        )
    };
}

impl AdminStore {
    /// Call it before these settlements are written. If the worker ends in between, another settles
    /// their chunks, so no success is left without its discard. Returns whether it discarded any.
    pub async fn discard_reacted_to(
        &self,
        worker: WorkerId,
        settlements: &[&Settlement],
    ) -> Result<bool> {
        let ended = Vec::from_iter(settlements.iter().filter(|one| one.last).map(|one| one.chunk));
        if ended.is_empty() {
            return Ok(false);
        }
        let found: Vec<DeadJob> = self.sql.read(dead_jobs!(""), values![ended.as_slice()]).await?;
        if found.is_empty() {
            return Ok(false);
        }
        // Keys are locked before chunks, so the chunks are read again.
        let mut tx = self.sql.begin(Access::Write).await?;
        let keyed = found.iter().filter(|job| job.chunk.ordering_key.is_some());
        tx.lock_keys(&Vec::from_iter(keyed.map(|job| job.chunk.subscription_id))).await?;
        let reactions = Vec::from_iter(found.iter().map(|job| job.reaction));
        let locked: Vec<DeadJob> =
            tx.fetch(dead_jobs!("{for_update:j}"), values![reactions.as_slice()]).await?;
        let succeeded = succeeded(&mut tx, worker, &reactions, settlements).await?;

        let mut chunks = Vec::new();
        for DeadJob { chunk, reaction, row, nonce, job_name } in locked {
            if succeeded.contains(&reaction) {
                let job = JobId { event: EventId { row, nonce }, handler: job_name };
                let alone =
                    if chunk.size == 1 { Some(chunk) } else { isolate(&mut tx, &job).await? };
                chunks.extend(alone);
            }
        }
        apply(&mut tx, DeadAction::Discard, &chunks).await?;
        tx.commit().await?;
        Ok(!chunks.is_empty())
    }
}

/// Those of the worker's `chunks` whose job has succeeded. An empty one has, whatever its settlement
/// says: the answer to its commit was lost. The lock waits for a commit that is under way.
async fn succeeded(
    tx: &mut Tx<'_>,
    worker: WorkerId,
    chunks: &[i64],
    settlements: &[&Settlement],
) -> Result<HashSet<i64>> {
    #[derive(Deserialize)]
    struct Owned {
        id: i64,
        generation: i64,
        size: i64,
    }
    let owned = "SELECT id, generation, size FROM outbox_jobs j
                 WHERE id IN (SELECT value FROM {each:$1}) AND owner = $2 ORDER BY id {for_update:j}";
    let owned: Vec<Owned> = tx.fetch(owned, values![chunks, worker]).await?;
    let settled: HashMap<_, _> =
        settlements.iter().map(|one| ((one.chunk, one.generation), one)).collect();
    let has_succeeded = |chunk: &&Owned| {
        let settlement = settled.get(&(chunk.id, chunk.generation));
        settlement.is_some_and(|one| chunk.size == 0 || one.requeued.is_empty())
    };
    Ok(owned.iter().filter(has_succeeded).map(|chunk| chunk.id).collect())
}
