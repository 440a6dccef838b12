//! The chunks that this worker has claimed, and what it has yet to tell the database of them.

use std::collections::HashMap;
use std::time::Duration;

use outbox_core::engine_api::EventId;

use super::call::{Call, Chain, ChunkKey, Job};
use super::payload::Payload;
use crate::convert::millis;
use crate::queue::chunk::WorkerId;
use crate::queue::claim::{ClaimedChunk, Policy};
use crate::queue::outcome::{NextState, PerJob};
use crate::queue::settle::{ChunkFence, JobFence, Requeue, Settlement};
use crate::queue::state::{CRASHES_TO_SUSPECT, JobState};

/// What the chunks of one grant share.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub handler: usize,
    /// The handler's transaction records each success, so only the chunk's end needs settling.
    pub transactional: bool,
    pub worker: WorkerId,
    pub generation: i64,
    pub policy: Policy,
}

pub(crate) struct Chunk {
    pub claimed: ClaimedChunk,
    pub origin: Origin,
    /// With `claimed.events`, these make the events' ids.
    nonces: Vec<i64>,
    bytes_in_memory: usize,
    is_open: Vec<bool>,
    open_jobs: usize,
    /// The next three are what has happened since the last settlement.
    leaving: Vec<i64>,
    requeued: Vec<Requeue>,
    /// The places of jobs that go back as they came.
    returned: Vec<usize>,
    has_news: bool,
}

impl Chunk {
    pub fn event_id(&self, row: i64) -> Option<EventId> {
        let place = self.claimed.events.iter().position(|&event| event == row)?;
        Some(EventId { row, nonce: self.nonces[place] })
    }

    fn is_suspect(&self) -> bool {
        self.claimed.crashes >= CRASHES_TO_SUSPECT
    }

    /// Whether other jobs wait for its end, so that it is settled without lingering.
    fn is_awaited(&self) -> bool {
        self.claimed.keyed || self.origin.policy.limited || self.is_suspect()
    }

    /// Jobs as they were claimed, ready to be claimed again.
    fn unchanged(&self, events: Vec<i64>) -> Requeue {
        let ClaimedChunk { attempts, crashes, .. } = self.claimed;
        Requeue {
            events,
            state: JobState::claimable(crashes),
            attempts,
            crashes,
            delay_ms: None,
            error: None,
            needs: None,
            needs_version: None,
            refundable: false,
        }
    }

    fn requeue(&self, place: usize, next: &NextState) -> Option<Requeue> {
        let unchanged = || self.unchanged(vec![self.claimed.events[place]]);
        // A handler that returned did not end the process, so its job is no longer a suspect.
        let cleared = |state| Requeue { state, crashes: 0, ..unchanged() };
        let failed = |state, after, error: &String| Requeue {
            attempts: self.claimed.attempts + 1,
            delay_ms: Some(millis(after)),
            error: Some(error.clone()),
            refundable: next.is_refundable(),
            ..cleared(state)
        };
        Some(match next {
            NextState::Done | NextState::Void | NextState::Return | NextState::Split => {
                return None;
            }
            NextState::Retry { after, error } => failed(JobState::Ready, *after, error),
            NextState::Dead { error, .. } => failed(JobState::Dead, Duration::ZERO, error),
            NextState::Park(needs) => Requeue {
                needs: Some(needs.event_type.clone()),
                needs_version: Some(needs.version),
                ..cleared(JobState::Parked)
            },
            NextState::Defer { after } => {
                Requeue { delay_ms: Some(millis(*after)), ..cleared(JobState::Ready) }
            }
            NextState::Postpone { after, error } => Requeue {
                delay_ms: Some(millis(*after)),
                error: Some(error.clone()),
                ..unchanged()
            },
        })
    }

    fn take_settlement(&mut self) -> Settlement {
        self.has_news = false;
        let mut requeued = std::mem::take(&mut self.requeued);
        let mut returned = std::mem::take(&mut self.returned);
        if !returned.is_empty() {
            returned.sort_unstable();
            let events = returned.iter().map(|&place| self.claimed.events[place]);
            requeued.push(self.unchanged(events.collect()));
        }
        let leaving = std::mem::take(&mut self.leaving);
        Settlement {
            chunk: self.claimed.id,
            generation: self.origin.generation,
            keyed: self.claimed.keyed,
            leaving: (leaving.len() < self.claimed.events.len()).then_some(leaving),
            last: self.open_jobs == 0,
            requeued,
        }
    }
}

#[derive(Default)]
pub(crate) struct InFlight {
    chunks: HashMap<ChunkKey, Chunk>,
    last_key: ChunkKey,
    with_news: Vec<ChunkKey>,
    is_urgent: bool,
    bytes_in_memory: usize,
    /// The crashes of the one suspect that each handler may hold.
    suspects: HashMap<usize, i64>,
}

impl InFlight {
    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub fn has_news(&self) -> bool {
        !self.with_news.is_empty()
    }

    /// Whether other jobs wait for the next settlement.
    pub fn is_urgent(&self) -> bool {
        self.is_urgent
    }

    pub fn bytes_in_memory(&self) -> usize {
        self.bytes_in_memory
    }

    pub fn get(&self, key: ChunkKey) -> Option<&Chunk> {
        self.chunks.get(&key)
    }

    pub fn chunk_ids(&self) -> Vec<i64> {
        self.chunks.values().map(|chunk| chunk.claimed.id).collect()
    }

    pub(super) fn suspects(&self) -> &HashMap<usize, i64> {
        &self.suspects
    }

    pub(super) fn is_keyed(&self, job: &Job) -> bool {
        self.get(job.chunk).is_some_and(|chunk| chunk.claimed.keyed)
    }

    /// Takes in a chunk and gives its jobs, less those whose event has been deleted.
    pub fn admit(
        &mut self,
        claimed: ClaimedChunk,
        origin: Origin,
        payloads: &HashMap<i64, Payload>,
    ) -> Vec<Job> {
        let found: Vec<_> = claimed.events.iter().map(|row| payloads.get(row)).collect();
        let attempt = claimed.attempts + 1;
        let chunk = Chunk {
            claimed,
            origin,
            nonces: found.iter().map(|found| found.map_or(0, |found| found.id().nonce)).collect(),
            bytes_in_memory: found.iter().flatten().map(|found| found.bytes_in_memory()).sum(),
            is_open: vec![true; found.len()],
            open_jobs: found.len(),
            leaving: Vec::new(),
            requeued: Vec::new(),
            returned: Vec::new(),
            has_news: found.is_empty(),
        };
        self.last_key += 1;
        let key = self.last_key;
        self.bytes_in_memory += chunk.bytes_in_memory;
        if chunk.is_suspect() {
            self.suspects.insert(origin.handler, chunk.claimed.crashes);
        }
        self.with_news.extend(chunk.has_news.then_some(key));
        self.chunks.insert(key, chunk);

        let mut jobs = Vec::with_capacity(found.len());
        for (place, payload) in found.into_iter().enumerate() {
            match payload.cloned() {
                Some(payload) => jobs.push(Job { chunk: key, place, payload, attempt }),
                None => self.close_job(key, place, &NextState::Void),
            }
        }
        jobs
    }

    /// Describes the call of these jobs, which `rest` is to follow.
    pub fn call(&self, jobs: &[Job], rest: &Chain) -> Option<Call> {
        let first = jobs.first()?;
        let Chunk { claimed, origin, .. } = self.get(first.chunk)?;
        let fence_of = |jobs: &[Job]| {
            let chunk = self.get(jobs[0].chunk)?;
            let events = jobs.iter().map(|job| chunk.claimed.events[job.place]).collect();
            Some(ChunkFence { id: chunk.claimed.id, generation: chunk.origin.generation, events })
        };
        let fence = origin.transactional.then(|| JobFence {
            worker: origin.worker,
            chunks: jobs
                .chunk_by(|one, next| one.chunk == next.chunk)
                .filter_map(fence_of)
                .collect(),
            timeout: origin.policy.timeout,
            continues: rest.next_job().is_some_and(|next| next.chunk == first.chunk),
        });
        let (handler, policy) = (origin.handler, origin.policy);
        Some(Call { handler, jobs: jobs.to_vec(), replay: claimed.replay, policy, fence })
    }

    /// Records what becomes of a call's jobs, and with them of the calls that were to follow.
    pub fn close_call(&mut self, mut jobs: Vec<Job>, next: &PerJob<NextState>, rest: &mut Chain) {
        if *next == PerJob::All(NextState::Split) {
            rest.push_front(jobs.split_off(jobs.len() / 2));
            rest.push_front(jobs);
            return;
        }
        let (mut halted_keys, mut halts_all) = (Vec::new(), false);
        for (place, job) in jobs.iter().enumerate() {
            let next = next.get(place);
            self.close_job(job.chunk, job.place, next);
            match next {
                NextState::Done => {}
                NextState::Return | NextState::Postpone { .. } | NextState::Defer { .. } => {
                    halts_all = true;
                }
                _ => halted_keys.extend(self.is_keyed(job).then_some(job.chunk)),
            }
        }
        if halts_all || !halted_keys.is_empty() {
            self.give_back(rest.extract(|job| halts_all || halted_keys.contains(&job.chunk)));
        }
    }

    /// Returns jobs that have not started to the database, with no attempt spent.
    pub fn give_back(&mut self, jobs: Vec<Job>) {
        jobs.iter().for_each(|job| self.close_job(job.chunk, job.place, &NextState::Return));
    }

    fn close_job(&mut self, key: ChunkKey, place: usize, next: &NextState) {
        let Some(chunk) = self.chunks.get_mut(&key) else { return };
        if !std::mem::take(&mut chunk.is_open[place]) {
            return;
        }
        chunk.open_jobs -= 1;
        // Once one job of a key goes back, those after it go back behind it, unchanged.
        let is_behind =
            chunk.claimed.keyed && !(chunk.requeued.is_empty() && chunk.returned.is_empty());
        match chunk.requeue(place, next) {
            None if matches!(next, NextState::Done | NextState::Void) => {}
            Some(requeue) if !is_behind => chunk.requeued.push(requeue),
            _ => chunk.returned.push(place),
        }
        let is_recorded = chunk.origin.transactional && *next == NextState::Done;
        if !is_recorded {
            chunk.leaving.push(chunk.claimed.events[place]);
        }
        if (!is_recorded || chunk.open_jobs == 0) && !std::mem::replace(&mut chunk.has_news, true) {
            self.with_news.push(key);
        }
        self.is_urgent |= chunk.open_jobs == 0 && chunk.is_awaited();
    }

    /// What has happened since the last call. A chunk stays until it is [removed](Self::remove).
    pub fn take_settlements(&mut self) -> (Vec<ChunkKey>, Vec<Settlement>) {
        self.is_urgent = false;
        let keys = std::mem::take(&mut self.with_news);
        let settle = |key| Some((key, self.chunks.get_mut(&key)?.take_settlement()));
        keys.into_iter().filter_map(settle).unzip()
    }

    /// The database has this chunk's last settlement.
    pub fn remove(&mut self, key: ChunkKey) {
        let Some(chunk) = self.chunks.remove(&key) else { return };
        self.bytes_in_memory -= chunk.bytes_in_memory;
        if chunk.is_suspect() {
            self.suspects.remove(&chunk.origin.handler);
        }
    }

    pub(super) fn refund_attempts(&mut self) {
        let requeued = self.chunks.values_mut().flat_map(|chunk| &mut chunk.requeued);
        requeued.for_each(Requeue::refund_attempt);
    }

    pub(super) fn clear(&mut self) {
        *self = Self { last_key: self.last_key, ..Self::default() };
    }
}
