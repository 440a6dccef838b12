//! The chunks that this worker has claimed, and what it has yet to tell the database of them.

use std::collections::{HashMap, VecDeque};

use super::call::{Call, ChunkKey, Job};
use super::chain::Chain;
use super::held_chunk::{HeldChunk, Origin};
use super::payload::Payload;
use crate::queue::claim::ClaimedChunk;
use crate::queue::outcome::{NextState, PerJob};
use crate::queue::settle::{ChunkFence, JobFence, Settlement};

/// Settlements of different lanes never share a statement, as those of a key may wait for its lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    Unordered,
    Ordered,
}

/// What waits in a lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum News {
    #[default]
    None,
    CanLinger,
    /// Other jobs wait for it.
    Urgent,
}

#[derive(Default)]
struct Waiting {
    chunks: VecDeque<ChunkKey>,
    is_urgent: bool,
}

#[derive(Default)]
pub(crate) struct InFlight {
    chunks: HashMap<ChunkKey, HeldChunk>,
    last_key: ChunkKey,
    lanes: [Waiting; 2],
    /// By handler.
    unsettled_jobs: Vec<usize>,
    bytes_in_memory: usize,
    /// By handler. Each holds those of one claim at a time.
    suspects: HashMap<usize, HeldSuspects>,
}

#[derive(Default)]
pub(super) struct HeldSuspects {
    chunks: usize,
    /// The most that any of them has.
    pub crashes: i64,
}

impl InFlight {
    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub fn news(&self, lane: Lane) -> News {
        match &self.lanes[lane as usize] {
            waiting if waiting.chunks.is_empty() => News::None,
            waiting if waiting.is_urgent => News::Urgent,
            _ => News::CanLinger,
        }
    }

    pub(super) fn all_news(&self) -> [News; 2] {
        [self.news(Lane::Unordered), self.news(Lane::Ordered)]
    }

    /// A handler's jobs that have ended, and that the database still has as running.
    pub(super) fn unsettled_jobs(&self, handler: usize) -> usize {
        self.unsettled_jobs.get(handler).copied().unwrap_or(0)
    }

    pub fn bytes_in_memory(&self) -> usize {
        self.bytes_in_memory
    }

    pub fn get(&self, key: ChunkKey) -> Option<&HeldChunk> {
        self.chunks.get(&key)
    }

    pub fn chunk_ids(&self) -> Vec<i64> {
        self.chunks.values().map(|chunk| chunk.claimed.id).collect()
    }

    pub(super) fn suspects(&self) -> &HashMap<usize, HeldSuspects> {
        &self.suspects
    }

    /// Takes in a chunk and gives its jobs, less those whose event has been deleted.
    pub fn admit(
        &mut self,
        claimed: ClaimedChunk,
        origin: Origin,
        payloads: &HashMap<i64, Payload>,
    ) -> Vec<Job> {
        let found: Vec<_> = claimed
            .events
            .iter()
            .map(|row| payloads.get(row).filter(|found| found.belongs_to(&claimed)))
            .collect();
        let (attempt, keyed) = (claimed.attempts + 1, claimed.keyed);
        let chunk = HeldChunk::new(claimed, origin, &found);
        if self.unsettled_jobs.len() <= origin.handler {
            self.unsettled_jobs.resize(origin.handler + 1, 0);
        }
        self.last_key += 1;
        let key = self.last_key;
        self.bytes_in_memory += chunk.bytes_in_memory;
        if chunk.is_suspect() {
            let held = self.suspects.entry(origin.handler).or_default();
            held.chunks += 1;
            held.crashes = held.crashes.max(chunk.claimed.crashes);
        }
        Self::queue_news(&mut self.lanes, key, &chunk, false);
        self.chunks.insert(key, chunk);

        let mut jobs = Vec::with_capacity(found.len());
        for (place, payload) in found.into_iter().enumerate() {
            match payload.cloned() {
                Some(payload) => {
                    jobs.push(Job { chunk: key, place, keyed, group: 0, payload, attempt })
                }
                None => self.close_job(key, place, &NextState::Void),
            }
        }
        jobs
    }

    /// Describes the call of these jobs, which `rest` is to follow.
    pub fn call(&self, jobs: &[Job], rest: &Chain) -> Option<Call> {
        let first = jobs.first()?;
        let HeldChunk { claimed, origin, .. } = self.get(first.chunk)?;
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
        let (jobs, verdict, jitter) = (jobs.to_vec(), rest.verdict(), rest.jitter());
        Some(Call { handler, jobs, replay: claimed.replay, policy, fence, verdict, jitter })
    }

    /// Records what becomes of a call's jobs, and with them of the calls that were to follow.
    pub fn close_call(&mut self, jobs: Vec<Job>, next: &PerJob<NextState>, rest: &mut Chain) {
        match next {
            PerJob::All(NextState::Split) => return rest.split(jobs),
            PerJob::All(NextState::Regroup(groups)) => return rest.regroup(jobs, groups),
            _ => {}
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
                _ => halted_keys.extend(job.keyed.then_some(job.chunk)),
            }
        }
        if halts_all || !halted_keys.is_empty() {
            self.give_back(rest.extract(|job| halts_all || halted_keys.contains(&job.chunk)));
        }
        rest.note_ending(jobs.first().map_or(0, |job| job.group), next);
    }

    /// Returns jobs that have not started to the database, with no attempt spent.
    pub fn give_back(&mut self, jobs: Vec<Job>) {
        jobs.iter().for_each(|job| self.close_job(job.chunk, job.place, &NextState::Return));
    }

    fn close_job(&mut self, key: ChunkKey, place: usize, next: &NextState) {
        let Some(chunk) = self.chunks.get_mut(&key) else { return };
        let had_news = chunk.has_news;
        if chunk.end_job(place, next) {
            self.unsettled_jobs[chunk.origin.handler] += 1;
            Self::queue_news(&mut self.lanes, key, chunk, had_news);
        }
    }

    fn queue_news(lanes: &mut [Waiting; 2], key: ChunkKey, chunk: &HeldChunk, is_queued: bool) {
        if chunk.has_news && chunk.settling_jobs.is_none() {
            let lane = if chunk.claimed.keyed { Lane::Ordered } else { Lane::Unordered };
            let waiting = &mut lanes[lane as usize];
            waiting.chunks.extend((!is_queued).then_some(key));
            waiting.is_urgent |= chunk.has_ended() && chunk.is_awaited();
        }
    }

    /// The next chunk's news. The chunk has no other until it is [confirmed](Self::confirm).
    pub fn take_settlement(&mut self, lane: Lane) -> Option<(ChunkKey, Settlement)> {
        let waiting = &mut self.lanes[lane as usize];
        let key = waiting.chunks.pop_front()?;
        waiting.is_urgent &= !waiting.chunks.is_empty();
        Some((key, self.chunks.get_mut(&key)?.take_settlement()))
    }

    /// All the news, which counts as written.
    #[cfg(any(feature = "testing", all(test, feature = "postgres", feature = "sqlite")))]
    pub fn take_all_settlements(&mut self) -> Vec<Settlement> {
        let mut settlements = Vec::new();
        for lane in [Lane::Unordered, Lane::Ordered] {
            while let Some((key, settlement)) = self.take_settlement(lane) {
                self.confirm(key, &settlement);
                settlements.push(settlement);
            }
        }
        settlements
    }

    /// The database has this settlement of the chunk.
    pub fn confirm(&mut self, key: ChunkKey, settlement: &Settlement) {
        if settlement.last {
            self.remove(key);
        } else if let Some(chunk) = self.chunks.get_mut(&key) {
            self.unsettled_jobs[chunk.origin.handler] -= chunk.settling_jobs.take().unwrap_or(0);
            Self::queue_news(&mut self.lanes, key, chunk, false);
        }
    }

    /// Forgets a chunk whose settlement is under way.
    pub(super) fn remove(&mut self, key: ChunkKey) {
        let Some(chunk) = self.chunks.remove(&key) else { return };
        self.bytes_in_memory -= chunk.bytes_in_memory;
        self.unsettled_jobs[chunk.origin.handler] -=
            chunk.ended_jobs + chunk.settling_jobs.unwrap_or(0);
        if chunk.is_suspect()
            && let Some(held) = self.suspects.get_mut(&chunk.origin.handler)
        {
            held.chunks -= 1;
            self.suspects.retain(|_, held| held.chunks > 0);
        }
    }

    pub(super) fn refund_attempts(&mut self) {
        self.chunks.values_mut().for_each(HeldChunk::refund_attempts);
    }

    pub(super) fn clear(&mut self) {
        *self = Self { last_key: self.last_key, ..Self::default() };
    }
}
