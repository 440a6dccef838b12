//! A subscription's chunks and turns in memory, to run the rules on in tests.

use std::collections::BTreeMap;
use std::convert::Infallible;

use futures_util::FutureExt;

use super::{Backlog, Taken, take};
use crate::convert::to_i64;
use crate::queue::chunk::{JobChunk, NORMAL};
use crate::queue::demand::Demand;
use crate::queue::limits::TenantUsage;
use crate::queue::state::JobState;
use crate::queue::turns::{Line, Turn};

#[derive(Clone, Debug, Default)]
pub(crate) struct MemoryBacklog {
    pub chunks: BTreeMap<i64, JobChunk>,
    /// Each with its tenant and priority, in the order in which they were added.
    pub turns: Vec<(String, i64, Turn)>,
    pub paused_tenants: Vec<String>,
}

impl MemoryBacklog {
    /// Stores a chunk, with the turn that it needs.
    pub fn add(&mut self, chunk: JobChunk, now: i64) {
        if chunk.state == JobState::Ready && (!chunk.tenant.is_empty() || chunk.priority != NORMAL)
        {
            let (due_at, first_due) = (chunk.due_at.max(now), Some(chunk.due_at));
            let turn = Turn { due_at, first_due, rate_next_ns: None };
            self.turns.push((chunk.tenant.clone(), chunk.priority, turn));
        }
        self.chunks.insert(chunk.id, chunk);
    }

    pub fn grant(&mut self, demand: Demand<'_>) -> Taken {
        let taken = take(&demand, &mut View { backlog: self, demand }).now_or_never();
        let Ok(taken) = taken.expect("nothing in memory waits");
        taken
    }

    /// The turns in the order in which they come.
    pub fn turns_in_order(&self) -> Vec<(Line<'_>, Turn)> {
        let mut turns: Vec<_> = (self.turns.iter())
            .map(|(tenant, priority, turn)| (Line { tenant, priority: *priority }, *turn))
            .collect();
        turns.sort_by_key(|(_, turn)| turn.due_at);
        turns
    }

    /// How many calls run, of one tenant or of all, less the one that the request is filling.
    pub fn running_calls(&self, demand: &Demand<'_>, tenant: Option<&str>) -> i64 {
        let filling = demand.request.batch.map(|batch| (Some(demand.claim.worker), Ok(batch.call)));
        let mut calls: Vec<_> = (self.chunks.values())
            .filter(|chunk| chunk.state == JobState::Running)
            .filter(|chunk| tenant.is_none_or(|tenant| chunk.tenant == tenant))
            .map(|chunk| (chunk.owner, chunk.call.ok_or(chunk.id)))
            .filter(|call| Some(*call) != filling)
            .collect();
        calls.sort_unstable();
        calls.dedup();
        to_i64(calls.len())
    }

    pub fn first_due(&self, line: Option<Line<'_>>) -> Option<i64> {
        let ready = self.chunks.values().filter(|chunk| chunk.state == JobState::Ready);
        ready.filter(|chunk| is_in(chunk, line)).map(|chunk| chunk.due_at).min()
    }
}

fn is_in(chunk: &JobChunk, line: Option<Line<'_>>) -> bool {
    line.is_none_or(|line| line == Line { tenant: &chunk.tenant, priority: chunk.priority })
}

struct View<'b, 'c> {
    backlog: &'b mut MemoryBacklog,
    demand: Demand<'c>,
}

impl View<'_, '_> {
    fn due(&self) -> Vec<&JobChunk> {
        let Demand { request, now, .. } = self.demand;
        let mut due: Vec<_> = (self.backlog.chunks.values())
            .filter(|chunk| chunk.state == request.source_state() && chunk.due_at <= now)
            .filter(|chunk| request.max_crashes.is_none_or(|most| chunk.crashes <= most))
            .collect();
        due.sort_by_key(|chunk| chunk.due_at);
        due
    }
}

impl Backlog for View<'_, '_> {
    type Error = Infallible;

    async fn due_chunks(
        &mut self,
        line: Option<Line<'_>>,
        most: usize,
    ) -> Result<Vec<JobChunk>, Infallible> {
        Ok(self.due().into_iter().filter(|chunk| is_in(chunk, line)).take(most).cloned().collect())
    }

    async fn write(&mut self, chunks: &[JobChunk]) -> Result<(), Infallible> {
        self.backlog.chunks.extend(chunks.iter().map(|chunk| (chunk.id, chunk.clone())));
        Ok(())
    }

    async fn has_turns(&mut self) -> Result<bool, Infallible> {
        Ok(!self.backlog.turns.is_empty())
    }

    async fn add_plain_turn(&mut self) -> Result<(), Infallible> {
        let plain = Line { tenant: "", priority: NORMAL };
        let Some(due_at) = self.backlog.first_due(Some(plain)) else { return Ok(()) };
        let stands_for_them = |(line, turn): &(Line<'_>, Turn)| {
            *line == plain && turn.first_due.is_some_and(|first| first <= due_at)
        };
        if !self.backlog.turns_in_order().iter().any(stands_for_them) {
            self.add_turn(plain, Turn { due_at, first_due: Some(due_at), rate_next_ns: None })
                .await?;
        }
        Ok(())
    }

    async fn due_tenants(&mut self, priority: i64, most: usize) -> Result<Vec<String>, Infallible> {
        let lines: Vec<Line<'_>> = if self.demand.request.is_for_suspects() {
            let due = self.due().into_iter();
            due.map(|chunk| Line { tenant: &chunk.tenant, priority: chunk.priority }).collect()
        } else {
            let turns = self.backlog.turns_in_order().into_iter();
            turns.filter(|(_, turn)| turn.due_at <= self.demand.now).map(|(line, _)| line).collect()
        };
        let lines = lines.into_iter().filter(|line| line.priority == priority);
        Ok(lines.take(most).map(|line| line.tenant.to_owned()).collect())
    }

    async fn usage(&mut self, tenant: &str) -> Result<TenantUsage, Infallible> {
        let own = self.backlog.turns.iter().filter(|(owner, ..)| owner == tenant);
        Ok(TenantUsage {
            paused: self.backlog.paused_tenants.iter().any(|paused| paused == tenant),
            running_calls: self.backlog.running_calls(&self.demand, Some(tenant)),
            rate_next_ns: own.filter_map(|(.., turn)| turn.rate_next_ns).max(),
        })
    }

    async fn end_turns(&mut self, line: Line<'_>) -> Result<Option<i64>, Infallible> {
        self.backlog
            .turns
            .retain(|(tenant, priority, _)| line != Line { tenant, priority: *priority });
        Ok(self.backlog.first_due(Some(line)))
    }

    async fn add_turn(&mut self, line: Line<'_>, turn: Turn) -> Result<(), Infallible> {
        self.backlog.turns.push((line.tenant.to_owned(), line.priority, turn));
        Ok(())
    }
}
