//! Retrying and discarding dead jobs.

use std::collections::BTreeSet;

use outbox_core::engine_api::JobId;
use std::time::Instant;

use serde::Deserialize;

use super::record::to_u64;
use super::{AdminStore, BATCH, DeadJobFilter};
use crate::convert::to_i64;
use crate::queue::state::CRASHES_TO_SUSPECT;
use crate::store::Result;
use crate::store::dead_letters::reopen;
use crate::store::sql::{Access, Tx, json, values};

/// Discarding writes a row for each job, so a batch of full chunks is a shorter one.
const JOBS_PER_BATCH: i64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DeadAction {
    Retry,
    Discard,
}

#[derive(Deserialize)]
pub(super) struct Chunk {
    pub id: i64,
    pub subscription_id: i64,
    pub ordering_key: Option<String>,
    pub size: i64,
    error: Option<String>,
}

impl AdminStore {
    /// Applies the action to all the jobs, or returns the first that is not dead and changes nothing.
    pub async fn apply_to_jobs(&self, action: DeadAction, jobs: &[JobId]) -> Result<Option<JobId>> {
        let mut tx = self.sql.begin(Access::Write).await?;
        let names = serde_json::to_string(&BTreeSet::from_iter(
            jobs.iter().map(|job| &job.handler).map(|name| [name]),
        ))?;
        let named = "SELECT id FROM outbox_subscriptions WHERE job_name IN (SELECT value ->> 0 FROM {json_rows:$1})";
        let subscriptions: Vec<i64> = tx.column(named, values![names.as_str()]).await?;
        tx.lock_keys(&subscriptions).await?;
        for job in jobs {
            let Some(chunk) = isolate(&mut tx, job).await? else {
                return Ok(Some(job.clone()));
            };
            apply(&mut tx, action, &[chunk]).await?;
        }
        tx.commit().await?;
        Ok(None)
    }

    /// Applies the action to the dead jobs that the filter admits, or with `open_too` to every job
    /// that is not running. Returns how many, which `progress` hears after each batch.
    pub async fn apply_to_matching_jobs(
        &self,
        action: DeadAction,
        filter: &DeadJobFilter,
        open_too: bool,
        mut progress: impl FnMut(u64),
    ) -> Result<u64> {
        let batch = "SELECT id, subscription_id, ordering_key, size, error FROM outbox_jobs
                     WHERE (state IN ('dead', 'missing') OR $4 AND state <> 'running')
                       AND id > $2 AND id <= $5 AND due_at BETWEEN {now} - $6 AND $9
                       AND ($1 = '[]' OR subscription_id IN (SELECT value FROM {each:$1}))
                       AND (CAST($8 AS text) IS NULL OR tenant = $8)
                       AND ($7 OR subscription_id NOT IN (
                           SELECT id FROM outbox_subscriptions WHERE retired AND successor_id IS NULL))
                     ORDER BY id LIMIT $3";
        let lock = "SELECT id, subscription_id, ordering_key, size, error FROM outbox_jobs
                    WHERE id IN (SELECT value FROM {each:$1})
                      AND (state || '' IN ('dead', 'missing') OR $2 AND state || '' <> 'running')
                    {skip_locked}";
        // A job that dies meanwhile, perhaps for the second time, gets a higher id.
        let newest: i64 =
            self.sql.scalar("SELECT coalesce(max(id), 0) FROM outbox_jobs", &[]).await?;
        // No worker would run a retired handler's jobs, so they are retried only by name.
        let retired_too = action == DeadAction::Discard || !filter.subscriptions.is_empty();
        let (mut after, mut jobs) = (0, 0);
        loop {
            let began = Instant::now();
            let (mut tx, rows) = self.sql.begin_batch("dead jobs", BATCH).await?;
            let apply_batch = async {
                let (subscriptions, since) = (filter.subscriptions.as_slice(), filter.since_ms());
                let tenant = filter.tenant.as_deref();
                let values = values![
                    subscriptions,
                    after,
                    rows,
                    open_too,
                    newest,
                    since,
                    retired_too,
                    tenant,
                    filter.died_by_ms()
                ];
                let mut chunks: Vec<Chunk> = tx.fetch(batch, values).await?;
                let mut room = JOBS_PER_BATCH * rows / BATCH;
                chunks.retain(|chunk| {
                    let fits = room > 0;
                    room -= chunk.size;
                    fits
                });
                let last = chunks.last().map(|chunk| chunk.id);
                chunks.retain(|chunk| filter.admits(chunk.error.as_deref().unwrap_or_default()));

                // Keys are locked before chunks, so the chunks are read again.
                let keyed = chunks.iter().filter(|chunk| chunk.ordering_key.is_some());
                let keyed: Vec<i64> = keyed.map(|chunk| chunk.subscription_id).collect();
                tx.lock_keys(&keyed).await?;
                let ids: Vec<i64> = chunks.iter().map(|chunk| chunk.id).collect();
                let chunks: Vec<Chunk> = tx.fetch(lock, values![ids.as_slice(), open_too]).await?;
                apply(&mut tx, action, &chunks).await?;
                tx.commit().await?;
                Ok((last, chunks.iter().map(|chunk| to_u64(chunk.size)).sum::<u64>()))
            };
            let (last, changed) = match apply_batch.await {
                Err(error) if self.sql.can_shrink(&error, rows, began) => continue,
                applied => applied?,
            };
            jobs += changed;
            let Some(last) = last else { return Ok(jobs) };
            after = last;
            progress(jobs);
        }
    }
}

/// Needs [`Tx::lock_keys`].
pub(super) async fn apply(tx: &mut Tx<'_>, action: DeadAction, chunks: &[Chunk]) -> Result<()> {
    let ids: Vec<i64> = chunks.iter().map(|chunk| chunk.id).collect();
    if action == DeadAction::Retry {
        let reset_attempts = "UPDATE outbox_jobs SET attempts = 0, crashes = 0 WHERE id IN (SELECT value FROM {each:$1})";
        tx.execute(reset_attempts, values![ids.as_slice()]).await?;
        return reopen(tx, &ids).await.map(drop);
    }
    let note = "INSERT INTO outbox_discards (event_id, subscription_id)
                SELECT member.value, subscription_id FROM outbox_jobs j, {each:j.events} AS member
                WHERE j.id IN (SELECT value FROM {each:$1}) ON CONFLICT DO NOTHING";
    tx.execute(note, values![ids.as_slice()]).await?;
    super::instance_timers::forget_timers(tx, &ids).await?;
    let delete = "DELETE FROM outbox_jobs WHERE id IN (SELECT value FROM {each:$1})";
    tx.execute(delete, values![ids.as_slice()]).await?;
    let keys = chunks
        .iter()
        .filter_map(|chunk| Some((chunk.subscription_id, chunk.ordering_key.as_deref()?)));
    unblock_keys(tx, keys.collect()).await
}

/// Lets the first chunk of each subscription's key run, if it is blocked. Needs [`Tx::lock_keys`].
pub(super) async fn unblock_keys(tx: &mut Tx<'_>, keys: BTreeSet<(i64, &str)>) -> Result<()> {
    if !keys.is_empty() {
        let unblock = "
            UPDATE outbox_jobs
            SET state = CASE WHEN crashes >= $2 THEN 'suspect' ELSE 'ready' END, due_at = {now}
            WHERE state || '' = 'blocked' AND id IN (
                SELECT (SELECT j.id FROM outbox_jobs j
                        WHERE ordering_key = freed.value ->> 1
                          AND subscription_id BETWEEN CAST(freed.value ->> 0 AS bigint)
                                                  AND CAST(freed.value ->> 0 AS bigint)
                        ORDER BY subscription_id, j.id LIMIT 1)
                FROM {json_rows:$1} AS freed)";
        let keys = serde_json::to_string(&keys)?;
        tx.execute(unblock, values![keys.as_str(), CRASHES_TO_SUSPECT]).await?;
    }
    Ok(())
}

/// Gives a dead job a chunk of its own, in the same place.
pub(super) async fn isolate(tx: &mut Tx<'_>, job: &JobId) -> Result<Option<Chunk>> {
    #[derive(Deserialize)]
    struct Holder {
        #[serde(flatten)]
        chunk: Chunk,
        #[serde(deserialize_with = "json")]
        events: Vec<i64>,
    }
    let find = "
        SELECT j.id, j.subscription_id, j.ordering_key, 1 AS size, j.error, {json:j.events} AS events
        FROM outbox_jobs j JOIN outbox_subscriptions s ON s.id = j.subscription_id
        WHERE j.first_event <= $1 AND j.last_event >= $1 AND j.state IN ('dead', 'missing')
          AND s.job_name = $3 AND $1 IN (SELECT value FROM {each:j.events})
          AND EXISTS (SELECT 1 FROM outbox_events WHERE id = $1 AND nonce = $2)
        {for_update:j}";
    let holder =
        tx.fetch(find, values![job.event.row, job.event.nonce, job.handler.as_str()]).await?.pop();
    let Some(Holder { chunk, events }) = holder else { return Ok(None) };
    let place = events.iter().position(|&event| event == job.event.row).unwrap_or(0);

    let pieces = [0..place, place..place + 1, place + 1..events.len()];
    for piece in pieces.into_iter().filter(|piece| !piece.is_empty()) {
        let sql = if piece.start == 0 {
            "UPDATE outbox_jobs SET events = {ids:$3} WHERE id = $1 + $2"
        } else {
            "INSERT INTO outbox_jobs (id, subscription_id, events, first_event, last_event, due_at,
                                      attempts, crashes, replay, relayed_at, ordering_key, state, error,
                                      tenant, priority)
             SELECT id + $2, subscription_id, {ids:$3}, first_event, last_event, due_at,
                    attempts, crashes, replay, relayed_at, ordering_key, state, error, tenant, priority
             FROM outbox_jobs WHERE id = $1"
        };
        tx.execute(sql, values![chunk.id, to_i64(piece.start), &events[piece]]).await?;
    }
    Ok(Some(Chunk { id: chunk.id + to_i64(place), ..chunk }))
}
