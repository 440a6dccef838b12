//! All of `outbox_jobs` at one moment, and what the rules say that each step makes of it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::backlog::memory::MemoryBacklog;
use crate::queue::chunk::{ChunkIds, JobChunk, WorkerId};
use crate::queue::demand::Demand;
use crate::queue::fan_out::{DueEvent, Routes, fan_out};
use crate::queue::settle::{Settlement, settle, unblock};
use crate::queue::state::{JobState, Transition};
use crate::queue::turns::{Line, Turn};
use crate::store::{Store, sql};

/// The chunks and turns of one subscription.
#[derive(Clone, Debug)]
pub(super) struct Snapshot(MemoryBacklog);

impl Snapshot {
    pub async fn read(store: &Store) -> Self {
        #[derive(Deserialize)]
        struct Row {
            id: i64,
            subscription_id: i64,
            state: JobState,
            #[serde(deserialize_with = "sql::json")]
            events: Vec<i64>,
            ordering_key: Option<String>,
            due_at: i64,
            attempts: i64,
            crashes: i64,
            owner: Option<i64>,
            generation: Option<i64>,
            call: Option<i64>,
            error: Option<String>,
            tenant: String,
            priority: i64,
        }
        let all = "SELECT id, subscription_id, state, {json:events} AS events, ordering_key,
                          due_at, attempts, crashes, owner, generation, error, tenant,
                          CAST(priority AS bigint) AS priority,
                          CASE WHEN owner IS NOT NULL THEN call END AS call
                   FROM outbox_jobs";
        let rows: Vec<Row> = store.sql.read(all, &[]).await.unwrap();
        let mut snapshot =
            Self(MemoryBacklog { turns: read_turns(store).await, ..MemoryBacklog::default() });
        snapshot.put(rows.into_iter().map(|row| {
            let Row { state, ordering_key, attempts, crashes, owner, generation, error, .. } = row;
            let new = JobChunk::new(row.id, row.subscription_id, row.events, row.due_at);
            let new =
                JobChunk { call: row.call, tenant: row.tenant, priority: row.priority, ..new };
            JobChunk { state, ordering_key, attempts, crashes, owner, generation, error, ..new }
        }));
        snapshot
    }

    fn put(&mut self, chunks: impl IntoIterator<Item = JobChunk>) {
        self.0.chunks.extend(chunks.into_iter().map(|chunk| (chunk.id, chunk)));
    }

    fn new_ids(&self) -> ChunkIds {
        ChunkIds::after(self.0.chunks.keys().copied().max().unwrap_or(0))
    }

    pub fn after_relay(mut self, events: &[DueEvent], routes: &Routes) -> Self {
        let mut made = fan_out(events, routes, 0, &mut self.new_ids());
        made.queue_behind(|_, key| self.first_of(key).is_some());
        self.put(made.chunks);
        self
    }

    pub fn after_claim(mut self, mut demand: Demand<'_>, paused_tenants: &[&str]) -> Self {
        self.0.paused_tenants = paused_tenants.iter().map(|&tenant| tenant.to_owned()).collect();
        demand.limits.running_calls = self.0.running_calls(&demand, None);
        self.0.grant(demand);
        self
    }

    pub fn after_settling(mut self, worker: WorkerId, settlements: &[Settlement]) -> Self {
        let mut ids = self.new_ids();
        for settlement in settlements {
            let Some(chunk) = self.0.chunks.get(&settlement.chunk).cloned() else { continue };
            let Some(settled) = settle(&chunk, worker, settlement, 0, &mut ids) else { continue };
            self.0.chunks.remove(&chunk.id);
            self.put(settled.chunks);
            let freed = chunk.ordering_key.filter(|_| settled.frees_key);
            let first = freed.and_then(|key| self.first_of(&key).cloned());
            self.put(first.and_then(|first| unblock(first, 0)));
        }
        self
    }

    fn first_of(&self, key: &str) -> Option<&JobChunk> {
        self.0.chunks.values().find(|chunk| chunk.ordering_key.as_deref() == Some(key))
    }

    /// The same chunks, but for their ids and times, which each database chooses.
    #[track_caller]
    pub fn assert_same(&self, expected: &Self) {
        let comparable = |snapshot: &Self| -> BTreeSet<String> {
            let chunks = snapshot.0.chunks.values().cloned();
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

    /// The same lines have turns, in the same order within each priority.
    #[track_caller]
    pub fn assert_same_turns(&self, expected: &Self) {
        fn lines(snapshot: &Snapshot) -> Vec<Line<'_>> {
            let mut lines =
                Vec::from_iter(snapshot.0.turns_in_order().into_iter().map(|turn| turn.0));
            lines.sort_by_key(|line| line.priority);
            lines
        }
        assert_eq!(lines(self), lines(expected), "the store (left) and the rules (right) disagree");
    }

    /// A turn stands for every ready chunk that needs one.
    #[track_caller]
    pub fn assert_has_turns(&self) {
        let ready = self.0.chunks.values().filter(|chunk| chunk.state == JobState::Ready);
        for chunk in ready.filter(|chunk| !chunk.tenant.is_empty() || chunk.priority != 0) {
            let stands_for_it = |(tenant, priority, turn): &(String, i64, Turn)| {
                (tenant, *priority) == (&chunk.tenant, chunk.priority)
                    && turn.first_due.is_some_and(|first| first <= chunk.due_at)
            };
            assert!(self.0.turns.iter().any(stands_for_it), "no turn for {chunk:?}");
        }
    }

    /// Every job that has changed its state since `before` did so by one of these transitions.
    #[track_caller]
    pub fn assert_reached(&self, before: &Self, transitions: &[Transition]) {
        let states = |snapshot: &Self| -> BTreeMap<i64, JobState> {
            let jobs = |chunk: &JobChunk| {
                chunk.events.iter().map(|&event| (event, chunk.state)).collect::<Vec<_>>()
            };
            snapshot.0.chunks.values().flat_map(jobs).collect()
        };
        let (old, new) = (states(before), states(self));
        for event in old.keys().chain(new.keys()) {
            let (from, to) = (old.get(event).copied(), new.get(event).copied());
            let is_allowed = transitions.iter().any(|transition| transition.allows(from, to));
            assert!(is_allowed, "{transitions:?} took job {event} from {from:?} to {to:?}");
        }
    }
}

async fn read_turns(store: &Store) -> Vec<(String, i64, Turn)> {
    #[derive(Deserialize)]
    struct Row {
        tenant: String,
        priority: i64,
        due_at: i64,
        first_due: Option<i64>,
        rate_next_ns: Option<i64>,
    }
    let all = "SELECT tenant, CAST(priority AS bigint) AS priority, due_at, first_due, rate_next_ns
               FROM outbox_turns ORDER BY id";
    let turn = |Row { tenant, priority, due_at, first_due, rate_next_ns }| {
        (tenant, priority, Turn { due_at, first_due, rate_next_ns })
    };
    store.sql.read(all, &[]).await.unwrap().into_iter().map(turn).collect()
}
