//! A row of `outbox_jobs`. Row writes are what an outbox costs, so one row holds many jobs.

use serde::{Deserialize, Serialize};

use super::state::{JobState, Transition};

/// The most jobs in one chunk, which keeps its row under the size at which Postgres compresses.
pub(crate) const MAX_CHUNK_JOBS: usize = 200;
/// New chunks get ids this far apart. A piece cut from a chunk takes the id plus its offset, and so
/// keeps its place in the order.
const ID_STEP: i64 = 256;

/// Names one lease. A worker that loses its lease goes on under a new id.
pub(crate) type WorkerId = i64;

/// The values of the column `priority`.
pub(crate) const HIGH: i64 = 1;
pub(crate) const NORMAL: i64 = 0;
pub(crate) const LOW: i64 = -1;

/// Jobs of one subscription that share a state, a tenant and a priority. For an `ordered` handler they
/// also share a key, and only the key's chunk with the lowest id is not [blocked](JobState::Blocked).
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct JobChunk {
    pub id: i64,
    pub subscription: i64,
    pub state: JobState,
    /// One for each job, by row of `outbox_events`.
    pub events: Vec<i64>,
    pub ordering_key: Option<String>,
    /// Empty for none.
    pub tenant: String,
    pub priority: i64,
    pub due_at: i64,
    pub attempts: i64,
    pub crashes: i64,
    /// The worker that runs it, and which of that worker's claims took it. Every later write names
    /// both, so a worker that has lost the chunk can change nothing.
    pub owner: Option<WorkerId>,
    pub generation: Option<i64>,
    /// An owner's chunks that share this are one batch, and count as one against `concurrency`.
    pub call: Option<i64>,
    /// When the backfill that made it began.
    pub replay: Option<i64>,
    /// None of its events was relayed later than this, which tells them from others that come to have
    /// their ids. The last release left it out.
    pub relayed_at: Option<i64>,
    pub error: Option<String>,
    /// The event type and version that a parked chunk waits for a worker to read.
    pub needs: Option<String>,
    pub needs_version: Option<i64>,
}

impl JobChunk {
    pub fn new(id: i64, subscription: i64, events: Vec<i64>, due_at: i64) -> Self {
        Self {
            id,
            subscription,
            state: JobState::Ready,
            events,
            ordering_key: None,
            tenant: String::new(),
            priority: NORMAL,
            due_at,
            attempts: 0,
            crashes: 0,
            owner: None,
            generation: None,
            call: None,
            replay: None,
            relayed_at: None,
            error: None,
            needs: None,
            needs_version: None,
        }
    }

    /// The same chunk in another state, owned by nobody.
    pub fn moved(self, transition: Transition, state: JobState) -> Self {
        debug_assert!(
            transition.allows(Some(self.state), Some(state)),
            "{transition:?} does not lead from {:?} to {state:?}",
            self.state
        );
        Self { state, owner: None, generation: None, call: None, ..self }
    }
}

/// Hands out the ids of new chunks.
pub(crate) struct ChunkIds(i64);

impl ChunkIds {
    pub fn after(highest: i64) -> Self {
        Self(highest / ID_STEP * ID_STEP)
    }

    pub fn next(&mut self) -> i64 {
        self.0 += ID_STEP;
        self.0
    }
}
