//! All of `outbox_jobs` at one moment, and what the rules say that each step makes of it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::queue::chunk::{ChunkIds, JobChunk, WorkerId};
use crate::queue::claim::{Claim, Cutter};
use crate::queue::fan_out::{DueEvent, Routes, fan_out};
use crate::queue::limits::Limits;
use crate::queue::settle::{Settlement, settle, unblock};
use crate::queue::state::{JobState, Transition};
use crate::store::{Store, sql};

/// The chunks of one subscription, by id.
#[derive(Clone, Debug)]
pub(super) struct Snapshot(BTreeMap<i64, JobChunk>);

impl Snapshot {
    pub async fn read(store: &Store) -> Self {
        #[derive(Deserialize)]
        struct Row {
            id: i64,
            subscription_id: i64,
            state: JobState,
            #[serde(deserialize_with = "sql::ids")]
            events: Vec<i64>,
            ordering_key: Option<String>,
            due_at: i64,
            attempts: i64,
            crashes: i64,
            owner: Option<i64>,
            generation: Option<i64>,
            call: Option<i64>,
            error: Option<String>,
        }
        let all = "SELECT id, subscription_id, state, {json:events} AS events, ordering_key,
                          due_at, attempts, crashes, owner, generation, error,
                          CASE WHEN owner IS NOT NULL THEN call END AS call
                   FROM outbox_jobs";
        let rows: Vec<Row> = store.sql.read(all, &[]).await.unwrap();
        let mut snapshot = Self(BTreeMap::new());
        snapshot.put(rows.into_iter().map(|row| {
            let Row { state, ordering_key, attempts, crashes, owner, generation, error, .. } = row;
            let new = JobChunk::new(row.id, row.subscription_id, row.events, row.due_at);
            let new = JobChunk { call: row.call, ..new };
            JobChunk { state, ordering_key, attempts, crashes, owner, generation, error, ..new }
        }));
        snapshot
    }

    fn put(&mut self, chunks: impl IntoIterator<Item = JobChunk>) {
        self.0.extend(chunks.into_iter().map(|chunk| (chunk.id, chunk)));
    }

    fn new_ids(&self) -> ChunkIds {
        ChunkIds::after(self.0.keys().copied().max().unwrap_or(0))
    }

    pub fn after_relay(mut self, events: &[DueEvent], routes: &Routes) -> Self {
        let mut made = fan_out(events, routes, 0, &mut self.new_ids());
        made.queue_behind(|_, key| self.first_of(key).is_some());
        self.put(made.chunks);
        self
    }

    pub fn after_claim(mut self, claim: &Claim, concurrency: Option<i64>) -> Self {
        let request = &claim.requests[0];
        let in_state = |state| self.0.values().filter(move |chunk| chunk.state == state);
        let call_of = |chunk: &JobChunk| (chunk.owner, chunk.call.ok_or(chunk.id));
        let mut calls: BTreeSet<_> = in_state(JobState::Running).map(call_of).collect();
        request.batch.map(|filling| calls.remove(&(Some(claim.worker), Ok(filling.call))));
        let limits = Limits { concurrency, running_calls: calls.len() as i64, ..Limits::default() };
        let mut waiting: Vec<JobChunk> = in_state(request.source_state()).cloned().collect();
        waiting.sort_by_key(|chunk| (chunk.due_at, chunk.id));
        let allowed = limits.allow(request, 0);
        let mut cutter = Cutter::new(claim, request, limits.is_limited(), allowed);
        self.put(waiting.into_iter().flat_map(|chunk| cutter.cut(chunk)));
        self
    }

    pub fn after_settling(mut self, worker: WorkerId, settlements: &[Settlement]) -> Self {
        let mut ids = self.new_ids();
        for settlement in settlements {
            let Some(chunk) = self.0.get(&settlement.chunk).cloned() else { continue };
            let Some(settled) = settle(&chunk, worker, settlement, 0, &mut ids) else { continue };
            self.0.remove(&chunk.id);
            self.put(settled.chunks);
            let freed = chunk.ordering_key.filter(|_| settled.frees_key);
            let first = freed.and_then(|key| self.first_of(&key).cloned());
            self.put(first.and_then(|first| unblock(first, 0)));
        }
        self
    }

    fn first_of(&self, key: &str) -> Option<&JobChunk> {
        self.0.values().find(|chunk| chunk.ordering_key.as_deref() == Some(key))
    }

    /// The same chunks, but for their ids and times, which each database chooses.
    #[track_caller]
    pub fn assert_same(&self, expected: &Self) {
        let comparable = |snapshot: &Self| -> BTreeSet<String> {
            let chunks = snapshot.0.values().cloned();
            chunks.map(|chunk| format!("{:?}", JobChunk { id: 0, due_at: 0, ..chunk })).collect()
        };
        let (stored, expected) = (comparable(self), comparable(expected));
        let differing =
            |one: &BTreeSet<_>, other| one.difference(other).cloned().collect::<Vec<_>>();
        assert_eq!(
            differing(&stored, &expected),
            differing(&expected, &stored),
            "the store (left) and the rules (right) disagree"
        );
    }

    /// Every job that has changed its state since `before` did so by one of these transitions.
    #[track_caller]
    pub fn assert_reached(&self, before: &Self, transitions: &[Transition]) {
        let states = |snapshot: &Self| -> BTreeMap<i64, JobState> {
            let jobs = |chunk: &JobChunk| {
                chunk.events.iter().map(|&event| (event, chunk.state)).collect::<Vec<_>>()
            };
            snapshot.0.values().flat_map(jobs).collect()
        };
        let (old, new) = (states(before), states(self));
        for event in old.keys().chain(new.keys()) {
            let (from, to) = (old.get(event).copied(), new.get(event).copied());
            let is_allowed = transitions.iter().any(|transition| transition.allows(from, to));
            assert!(is_allowed, "{transitions:?} took job {event} from {from:?} to {to:?}");
        }
    }
}
