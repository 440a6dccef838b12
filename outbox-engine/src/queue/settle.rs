//! How a worker's report on a chunk changes the queue.

use std::time::Duration;

use serde::Serialize;

use super::chunk::{ChunkIds, JobChunk, WorkerId};
use super::state::{JobState, Transition};

/// What became of some jobs of one chunk. It relies on no earlier write, which a failover may undo.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Settlement {
    pub chunk: i64,
    pub generation: i64,
    pub keyed: bool,
    /// Its handler has limits, so the chunk's end may let others start.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub limited: bool,
    /// The jobs that leave the chunk, done or requeued. `None` stands for all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leaving: Option<Vec<i64>>,
    /// The worker is through with the chunk. If a job would be left in it, the chunk goes back whole.
    pub last: bool,
    /// For a keyed chunk these come only with `last`, and in the key's order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requeued: Vec<Requeue>,
}

/// Jobs that go back to the database as a chunk of their own.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Requeue {
    pub events: Vec<i64>,
    pub state: JobState,
    pub attempts: i64,
    pub crashes: i64,
    /// `None` keeps the chunk's place in the queue.
    pub delay_ms: Option<i64>,
    pub error: Option<String>,
    pub needs: Option<String>,
    pub needs_version: Option<i64>,
    /// It spends an attempt on an error that an outage of the database could explain.
    #[serde(skip)]
    pub refundable: bool,
}

/// How many of a job's failures are kept, the newest. `outbox_v2_settle` has the same number.
pub(crate) const FAILURES_KEPT: i64 = 5;

impl Requeue {
    /// The error of the attempt that it has spent, if it has spent one since `chunk` was claimed.
    pub fn failure(&self, chunk: &JobChunk) -> Option<&str> {
        self.error.as_deref().filter(|_| self.attempts > chunk.attempts)
    }

    /// Gives back the attempt of a job that failed while the database was away.
    pub fn refund_attempt(&mut self) {
        if std::mem::take(&mut self.refundable) {
            self.attempts -= 1;
            self.state = JobState::Ready;
            self.delay_ms = Some(0);
        }
    }
}

/// The jobs that a `tx` handler's transaction completes, and the proof that they are this worker's.
#[derive(Debug)]
pub(crate) struct JobFence {
    pub worker: WorkerId,
    pub chunks: Vec<ChunkFence>,
    pub timeout: Duration,
    /// The same slot goes on with another job of the same chunk.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code, reason = "SQLite never begins ahead"))]
    pub continues: bool,
}

#[derive(Debug)]
pub(crate) struct ChunkFence {
    pub id: i64,
    pub generation: i64,
    pub events: Vec<i64>,
}

/// What takes a settled chunk's place.
pub(crate) struct Settled {
    pub chunks: Vec<JobChunk>,
    /// The chunk has ended, so the first chunk of its key, if blocked, is to be [`unblock`]ed.
    pub frees_key: bool,
}

/// `None` if the chunk is no longer the worker's. So saying the same twice changes nothing.
pub(crate) fn settle(
    chunk: &JobChunk,
    worker: WorkerId,
    settlement: &Settlement,
    now: i64,
    ids: &mut ChunkIds,
) -> Option<Settled> {
    if (chunk.owner, chunk.generation) != (Some(worker), Some(settlement.generation)) {
        return None;
    }
    let stays =
        |event: &i64| settlement.leaving.as_ref().is_some_and(|leaving| !leaving.contains(event));
    let staying: Vec<i64> = chunk.events.iter().copied().filter(stays).collect();
    let mut chunks = Vec::new();
    if !settlement.last {
        chunks.push(JobChunk { events: staying, ..chunk.clone() });
    } else if !staying.is_empty() {
        // A job is unaccounted for, so a failover has undone an earlier settlement.
        let whole = chunk.clone().moved(Transition::Settle, JobState::Ready);
        return Some(Settled { chunks: vec![whole], frees_key: false });
    }

    // An erasure, or the first of two equal settlements, may have taken jobs out of the chunk.
    let requeued = settlement.requeued.iter().filter_map(|requeue| {
        let events = requeue.events.iter().copied().filter(|event| chunk.events.contains(event));
        Some((requeue, Some(events.collect::<Vec<_>>()).filter(|events| !events.is_empty())?))
    });
    let keyed = chunk.ordering_key.is_some();
    for (place, (requeue, events)) in (0..).zip(requeued) {
        let state = if keyed && place > 0 { JobState::Blocked } else { requeue.state };
        chunks.push(JobChunk {
            id: if keyed { chunk.id + place } else { ids.next() },
            events,
            due_at: requeue.delay_ms.map_or(chunk.due_at, |delay| now.saturating_add(delay)),
            attempts: requeue.attempts,
            crashes: requeue.crashes,
            error: requeue.error.clone().or_else(|| chunk.error.clone()),
            needs: requeue.needs.clone(),
            needs_version: requeue.needs_version,
            ..chunk.clone().moved(Transition::Settle, state)
        });
    }
    Some(Settled { chunks, frees_key: keyed && settlement.last })
}

/// What becomes of the chunk that is now the first of its key. `None` if it stays as it is.
pub(crate) fn unblock(first: JobChunk, now: i64) -> Option<JobChunk> {
    let state = JobState::claimable(first.crashes);
    (first.state == JobState::Blocked)
        .then(|| JobChunk { due_at: now, ..first.moved(Transition::Unblock, state) })
}
