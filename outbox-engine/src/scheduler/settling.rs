//! The scheduler's side of a settlement: what to write, and what follows if that works or fails.
//!
//! A batch that the database refuses leaves its lane, and is tried in ever smaller parts. So one
//! handler's trouble holds up no other's jobs.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use outbox_core::engine_api::EventId;

use super::Scheduler;
use super::call::ChunkKey;
use super::in_flight::Lane;
use crate::convert::duration;
use crate::queue::chunk::{MAX_CHUNK_JOBS, WorkerId};
use crate::queue::settle::{Requeue, Settlement};
use crate::queue::state::JobState;

/// A handler claims nothing while this many of its jobs wait to be recorded.
const MAX_UNSETTLED_JOBS: usize = 8192;
/// The same, while the database refuses some of them.
const MAX_UNSETTLED_JOBS_IF_REFUSED: usize = MAX_CHUNK_JOBS;
const MAX_REST_IN_LEASES: u32 = 8;

/// What one statement writes.
pub(crate) struct SettleBatch {
    pub worker: WorkerId,
    /// For each settlement, its chunk and that one's handler.
    chunks: Vec<(ChunkKey, usize)>,
    pub settlements: Vec<Settlement>,
    /// How it was last refused, and since when in that way.
    refused: Option<(Refusal, Instant)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// The database is away.
    Outage,
    /// Another transaction has a lock.
    Lock,
    /// It may be this very statement.
    Statement,
}

/// How recording one handler's jobs goes.
#[derive(Default)]
pub(super) struct Recording {
    refused_chunks: usize,
    /// When the end of a chunk was last recorded.
    last_success: Option<Instant>,
    /// Its jobs were let go of, and would only run again to no end. It claims nothing until then.
    pub rests_until: Option<Instant>,
    last_rest: Duration,
}

/// A job that the database now has as dead.
pub(crate) struct Death {
    pub handler: usize,
    pub event: EventId,
    pub error: String,
}

#[derive(Default)]
pub(crate) struct Confirmed {
    pub deaths: Vec<Death>,
    /// The settlements may have made jobs ready.
    pub made_ready: bool,
}

impl SettleBatch {
    fn new(worker: WorkerId, refused: Option<(Refusal, Instant)>) -> Self {
        Self { worker, chunks: Vec::new(), settlements: Vec::new(), refused }
    }

    /// Each settlement with its handler.
    pub fn by_handler(&self) -> impl Iterator<Item = (usize, &Settlement)> {
        self.chunks.iter().map(|&(_, handler)| handler).zip(&self.settlements)
    }

    fn push(&mut self, chunk: (ChunkKey, usize), settlement: Settlement) {
        self.chunks.push(chunk);
        self.settlements.push(settlement);
    }

    /// One batch for each number that `part_of` gives for a settlement's place and handler.
    fn divide(self, part_of: impl Fn(usize, usize) -> usize) -> Vec<Self> {
        let mut parts = BTreeMap::new();
        for (place, (chunk, settlement)) in
            self.chunks.into_iter().zip(self.settlements).enumerate()
        {
            let part = parts.entry(part_of(place, chunk.1));
            part.or_insert_with(|| Self::new(self.worker, self.refused)).push(chunk, settlement);
        }
        parts.into_values().collect()
    }

    /// Since when it has been refused in this way and no other.
    pub fn refused_since(&self, refusal: Refusal) -> Option<Instant> {
        self.refused.filter(|&(last, _)| last == refusal).map(|(_, since)| since)
    }
}

impl Scheduler {
    /// The oldest news of a lane, of about `max_rows` rows at most.
    pub fn take_settlements(
        &mut self,
        lane: Lane,
        max_rows: usize,
        now: Instant,
    ) -> Option<SettleBatch> {
        let worker = self.worker()?;
        if self.is_in_outage {
            self.in_flight.refund_attempts();
        }
        let [mut batch, mut troubled] = [(); 2].map(|()| SettleBatch::new(worker, None));
        let mut rows = 0;
        while rows < max_rows
            && let Some((key, settlement)) = self.in_flight.take_settlement(lane)
        {
            let handler = self.in_flight.get(key)?.origin.handler;
            rows += 1 + settlement.requeued.len();
            let is_troubled = self.queues[handler].recording.refused_chunks > 0;
            if is_troubled { &mut troubled } else { &mut batch }.push((key, handler), settlement);
        }
        self.retry_at(now, troubled.divide(|_, handler| handler));
        (!batch.chunks.is_empty()).then_some(batch)
    }

    fn retry_at(&mut self, at: Instant, batches: Vec<SettleBatch>) {
        self.effects.retry_due |= !batches.is_empty();
        self.retries.extend(batches.into_iter().map(|batch| (at, batch)));
    }

    /// The next batch that has left its lane, or else when one will be due.
    pub fn take_retry(&mut self, now: Instant) -> Result<SettleBatch, Option<Instant>> {
        let place = self.retries.iter().position(|&(at, _)| at <= now);
        let due = place.and_then(|place| self.retries.remove(place));
        due.map(|(_, batch)| batch).ok_or_else(|| self.retries.iter().map(|&(at, _)| at).min())
    }

    /// The database has refused a batch. What cannot be divided is tried again after the `pause`.
    pub fn refuse(
        &mut self,
        mut batch: SettleBatch,
        refusal: Refusal,
        pause: Duration,
        now: Instant,
    ) {
        if self.worker() != Some(batch.worker) {
            return;
        }
        if refusal == Refusal::Outage {
            // Handlers most likely failed for the same reason, which is not their fault.
            self.is_in_outage = true;
            let settlements = batch.settlements.iter_mut();
            settlements.flat_map(|each| &mut each.requeued).for_each(Requeue::refund_attempt);
        }
        let since = batch.refused_since(refusal).unwrap_or(now);
        if batch.refused.replace((refusal, since)).is_none() {
            for &(_, handler) in &batch.chunks {
                self.queues[handler].recording.refused_chunks += 1;
            }
        }
        let has_one_handler = batch.chunks.windows(2).all(|pair| pair[0].1 == pair[1].1);
        let half = batch.chunks.len() / 2;
        let parts = match refusal {
            Refusal::Statement if has_one_handler => {
                batch.divide(|place, _| (place >= half).into())
            }
            _ => batch.divide(|_, handler| handler),
        };
        self.retry_at(if parts.len() > 1 { now } else { now + pause }, parts);
    }

    /// Whether the batch has been refused for a whole lease, and none of its chunks still runs.
    pub fn should_let_go(&self, batch: &SettleBatch, lease: Duration, now: Instant) -> bool {
        let has_ended =
            |&(key, _): &_| self.in_flight.get(key).is_none_or(|chunk| chunk.has_ended());
        batch.refused_since(Refusal::Statement).is_some_and(|since| since + lease <= now)
            && batch.chunks.iter().all(has_ended)
    }

    /// The batch's chunks have gone back to the queue as they were stored.
    pub fn let_go(&mut self, batch: &SettleBatch, lease: Duration, now: Instant) {
        let Some((_, since)) = batch.refused.filter(|_| self.worker() == Some(batch.worker)) else {
            return;
        };
        for &(key, handler) in &batch.chunks {
            self.in_flight.remove(key);
            let recording = &mut self.queues[handler].recording;
            recording.refused_chunks -= 1;
            let records_nothing = recording.last_success.is_none_or(|at| at < since);
            if records_nothing && recording.rests_until.is_none_or(|until| until <= now) {
                recording.last_rest =
                    (recording.last_rest * 2).clamp(lease, lease * MAX_REST_IN_LEASES);
                recording.rests_until = Some(now + recording.last_rest);
            }
        }
        self.effects.claim_due = true;
        self.effects.emptied |= self.in_flight.is_empty();
    }

    /// Whether the database refuses some jobs' outcomes, or did when their handler last ran.
    pub fn has_trouble_recording(&self, lease: Duration, now: Instant) -> bool {
        self.queues.iter().map(|queue| &queue.recording).any(|recording| {
            recording.refused_chunks > 0
                || recording.rests_until.is_some_and(|until| now < until + lease)
        })
    }

    /// Whether a handler has to wait for the database to catch up before it claims more.
    pub(super) fn is_behind_with_recording(&self, handler: usize) -> bool {
        let most = match self.queues[handler].recording.refused_chunks {
            0 => MAX_UNSETTLED_JOBS,
            _ => MAX_UNSETTLED_JOBS_IF_REFUSED,
        };
        self.in_flight.unsettled_jobs(handler) >= most
    }

    /// The lease is lost, and with it all that was to be written.
    pub(super) fn forget_settlements(&mut self) {
        self.in_flight.clear();
        self.retries.clear();
        self.is_in_outage = false;
        self.queues.iter_mut().for_each(|queue| queue.recording.refused_chunks = 0);
    }

    /// The database has this batch. With `takes_offers`, Redis tells of requeued jobs.
    pub fn confirm(&mut self, batch: &SettleBatch, takes_offers: bool, now: Instant) -> Confirmed {
        if std::mem::take(&mut self.is_in_outage) {
            self.in_flight.refund_attempts();
        }
        let (mut confirmed, news_before) = (Confirmed::default(), self.in_flight.all_news());
        for (&(key, handler), settlement) in batch.chunks.iter().zip(&batch.settlements) {
            let Some(chunk) = self.in_flight.get(key) else { continue };
            let requeued_as =
                |state| settlement.requeued.iter().filter(move |requeue| requeue.state == state);
            confirmed.deaths.extend(requeued_as(JobState::Dead).filter_map(|dead| {
                let event = chunk.event_id(*dead.events.first()?)?;
                Some(Death { handler, event, error: dead.error.clone().unwrap_or_default() })
            }));

            let queue = &mut self.queues[handler];
            queue.recording.refused_chunks -= usize::from(batch.refused.is_some());
            let delays = requeued_as(JobState::Ready).map(|ready| ready.delay_ms.unwrap_or(0));
            let unblocked = (settlement.keyed && settlement.last).then_some(0);
            if let Some(delay) = delays.chain(unblocked).min() {
                confirmed.made_ready = true;
                if !takes_offers || queue.takes_turns {
                    queue.expect(now + duration(delay));
                }
            }
            if settlement.last {
                queue.refused_until = None;
                if settlement.limited && queue.takes_turns {
                    queue.expect(now);
                }
                let Recording { refused_chunks, .. } = queue.recording;
                queue.recording =
                    Recording { refused_chunks, last_success: Some(now), ..Recording::default() };
            }
            self.in_flight.confirm(key, settlement);
        }
        self.effects.claim_due = true;
        self.effects.settle_due |= news_before != self.in_flight.all_news();
        self.effects.emptied |= self.in_flight.is_empty();
        confirmed
    }
}
