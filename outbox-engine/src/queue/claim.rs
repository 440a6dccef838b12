//! What a worker asks for, what it gets, and how waiting chunks are cut to fit.

use std::time::Duration;

use serde::Serialize;

use super::backoff::BackoffList;
use super::chunk::{JobChunk, WorkerId};
use super::state::{JobState, Transition};
use crate::convert::to_i64;

pub(crate) struct Claim {
    pub worker: WorkerId,
    /// Counts this worker's claims.
    pub generation: i64,
    pub requests: Vec<Request>,
}

/// What a worker can start at once. Its own relay may make so few jobs as already claimed, which saves
/// a round trip and a write of each chunk. A store is free to ignore it.
#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct DirectClaim {
    pub worker: WorkerId,
    pub generation: i64,
    /// How many in all.
    pub jobs: usize,
    /// How many of those may take a transaction.
    pub transactions: usize,
    /// Those that have nothing waiting.
    pub subscriptions: Vec<i64>,
    /// Those of them whose handler takes a transaction.
    pub transactional: Vec<i64>,
}

/// What a worker wants of one subscription.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Request {
    pub subscription: i64,
    pub jobs: usize,
    /// The longest chunk to hand out.
    pub max_chunk: usize,
    /// The longest chunk of one ordering key.
    pub max_keyed_chunk: usize,
    /// For a batch handler, whose `concurrency` counts calls.
    pub batch: Option<Filling>,
    /// The only chunks to consider, when they come from Redis.
    pub offers: Option<Vec<i64>>,
    /// Set to take from the suspects: those with at most this many crashes.
    pub max_crashes: Option<i64>,
    #[serde(skip_serializing_if = "Reserved::is_nothing")]
    pub reserved: Reserved,
    /// Set when it asks for spare slots: the tenants that get none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passed_over: Option<Vec<String>>,
}

/// How many jobs of each lower priority go before those of a higher one, so that they never starve.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Reserved {
    pub low: usize,
    pub normal: usize,
}

impl Reserved {
    fn is_nothing(&self) -> bool {
        *self == Self::default()
    }
}

/// The call of a batch handler that the worker is gathering jobs for. Under a `concurrency`, a claim
/// adds to this one call only.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Filling {
    /// Tells it from the worker's other calls of that handler.
    pub call: i64,
    /// How many more jobs it takes.
    pub room: usize,
}

impl Request {
    /// For ready jobs, in chunks of up to this length.
    pub fn new(subscription: i64, jobs: usize, max_chunk: usize) -> Self {
        Self {
            subscription,
            jobs,
            max_chunk,
            max_keyed_chunk: max_chunk,
            batch: None,
            offers: None,
            max_crashes: None,
            reserved: Reserved::default(),
            passed_over: None,
        }
    }

    pub fn is_for_suspects(&self) -> bool {
        self.max_crashes.is_some()
    }

    pub fn is_for_spare_slots(&self) -> bool {
        self.passed_over.is_some()
    }

    pub fn passes_over(&self, tenant: &str) -> bool {
        self.passed_over.iter().flatten().any(|passed| passed == tenant)
    }

    pub fn source_state(&self) -> JobState {
        if self.is_for_suspects() { JobState::Suspect } else { JobState::Ready }
    }
}

/// The answer to a [`Request`].
#[derive(Debug)]
pub(crate) struct Grant {
    /// The database's time.
    pub at: i64,
    pub subscription: i64,
    pub chunks: Vec<ClaimedChunk>,
    pub policy: Policy,
    /// A limit allows nothing for this long.
    pub refused_for: Option<Duration>,
    /// When the next job that was left behind is due.
    pub next_due: Option<Duration>,
    /// Some of what was offered was left, and needs offering again.
    pub offer_again: bool,
    /// The subscription's lines were served [in turn](super::turns).
    pub takes_turns: bool,
}

/// What a worker knows of a chunk that it runs.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ClaimedChunk {
    pub id: i64,
    pub events: Vec<i64>,
    /// Its jobs share an ordering key, and run one after the other.
    pub keyed: bool,
    /// Empty for none.
    pub tenant: String,
    pub priority: i64,
    pub replay: Option<i64>,
    pub relayed_at: Option<i64>,
    pub due_at: i64,
    pub attempts: i64,
    pub crashes: i64,
}

impl ClaimedChunk {
    pub fn of(chunk: &JobChunk) -> Self {
        let JobChunk { id, priority, replay, relayed_at, due_at, attempts, crashes, .. } = *chunk;
        let (events, keyed) = (chunk.events.clone(), chunk.ordering_key.is_some());
        let tenant = chunk.tenant.clone();
        Self { id, events, keyed, tenant, priority, replay, relayed_at, due_at, attempts, crashes }
    }
}

/// A subscription's options as last recorded, which hold over those in this binary.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub attempts: i64,
    pub backoff: Duration,
    pub backoff_list: BackoffList,
    pub timeout: Duration,
    /// It has a `concurrency` or a `rate`, for all its jobs or for each tenant's.
    pub limited: bool,
    /// It has a `concurrency` for all its jobs.
    pub has_concurrency: bool,
}

/// What the limits leave of a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Allowance {
    pub jobs: usize,
    pub chunks: usize,
    /// Set if the chunks all join this call.
    pub call: Option<i64>,
    /// Set if a limit allows nothing, to how long that will last.
    pub refused_for: Option<Duration>,
}

/// Cuts waiting chunks for one request. Feed it the due ones in order of `due_at` and `id`.
pub(crate) struct Cutter<'c> {
    claim: &'c Claim,
    request: &'c Request,
    limited: bool,
    left: Allowance,
    slack: usize,
}

impl<'c> Cutter<'c> {
    pub fn new(claim: &'c Claim, request: &'c Request, limited: bool, allowed: Allowance) -> Self {
        Self { claim, request, limited, left: allowed, slack: 0 }
    }

    /// It may take this many jobs more than allowed, where that saves cutting a chunk.
    pub fn with_slack(self, slack: usize) -> Self {
        Self { slack, ..self }
    }

    pub fn jobs_wanted(&self) -> usize {
        if self.left.chunks == 0 { 0 } else { self.left.jobs }
    }

    /// What a turn is worth at least: as many jobs as one slot gets at a time.
    pub fn jobs_per_turn(&self) -> usize {
        self.chunk_length(true).max(self.request.batch.map_or(0, |filling| filling.room))
    }

    fn chunk_length(&self, keyed: bool) -> usize {
        match (self.limited && self.request.batch.is_none(), keyed) {
            (true, _) => 1,
            (false, true) => self.request.max_keyed_chunk,
            (false, false) => self.request.max_chunk,
        }
    }

    /// The chunks that take this one's place: those that now run, and perhaps one with the rest.
    pub fn cut(&mut self, waiting: JobChunk) -> Vec<JobChunk> {
        if self.jobs_wanted() == 0 {
            return Vec::new();
        }
        let keyed = waiting.ordering_key.is_some();
        let length = self.chunk_length(keyed);
        // Only one chunk of a key may run at a time.
        let most = if keyed { length } else { length.saturating_mul(self.left.chunks) };
        let size = waiting.events.len();
        let take =
            most.min(if size <= self.left.jobs + self.slack { size } else { self.left.jobs });
        let piece = |start: usize, end: usize, state| JobChunk {
            id: waiting.id + to_i64(start),
            events: waiting.events[start..end].to_vec(),
            ..waiting.clone().moved(Transition::Claim, state)
        };

        // A chunk that an erasure has emptied is handed out too, to be settled like any other.
        let running = (0..take.max(1)).step_by(length).map(|start| JobChunk {
            owner: Some(self.claim.worker),
            generation: Some(self.claim.generation),
            call: self.left.call,
            ..piece(start, take.min(start + length), JobState::Running)
        });
        let mut pieces: Vec<JobChunk> = running.collect();
        self.left.jobs = self.left.jobs.saturating_sub(take);
        self.left.chunks -= pieces.len();
        if take < waiting.events.len() {
            let state = if keyed { JobState::Blocked } else { waiting.state };
            pieces.push(piece(take, waiting.events.len(), state));
        }
        pieces
    }
}
