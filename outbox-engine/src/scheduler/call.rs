//! Claimed jobs, grouped into calls of their handler.

use std::collections::VecDeque;

use super::payload::Payload;
use crate::queue::claim::Policy;
use crate::queue::outcome::{NextState, Outcome, PerJob, decide};
use crate::queue::settle::JobFence;

/// Names a chunk that is in flight. The database may hand out one row twice, so its id will not do.
pub(crate) type ChunkKey = u64;

#[derive(Clone)]
pub(crate) struct Job {
    pub chunk: ChunkKey,
    /// Its index in the chunk.
    pub place: usize,
    pub payload: Payload,
    /// The attempt that it is on, from 1.
    pub attempt: i64,
}

/// One call of a handler, as the executor needs to know it.
pub(crate) struct Call {
    /// The index of its subscription among those that the worker serves.
    pub handler: usize,
    /// One, or a batch. Never none.
    pub jobs: Vec<Job>,
    pub replay: Option<i64>,
    pub policy: Policy,
    /// For a `tx` handler.
    pub fence: Option<JobFence>,
}

impl Call {
    /// The job whose ids and attempt stand for the call.
    pub fn first(&self) -> &Job {
        &self.jobs[0]
    }

    /// `jitter` gives numbers from 0 to 1.
    pub fn next_states(&self, outcomes: PerJob<Outcome>, jitter: fn() -> f64) -> PerJob<NextState> {
        let next = |outcome, jobs, job: &Job| match outcome {
            Outcome::Succeeded => NextState::Done,
            outcome => decide(outcome, jobs, job.attempt, self.policy, jitter()),
        };
        match outcomes {
            PerJob::All(outcome) => PerJob::All(next(outcome, self.jobs.len(), self.first())),
            PerJob::Each(outcomes) => {
                let each = outcomes.into_iter().zip(&self.jobs);
                PerJob::Each(each.map(|(outcome, job)| next(outcome, 1, job)).collect())
            }
        }
    }
}

/// Calls that one slot makes one after the other: the jobs of one ordering key, those that share a
/// transaction's row, or the halves of a batch that failed.
#[derive(Default)]
pub(crate) struct Chain {
    calls: VecDeque<Vec<Job>>,
    jobs: usize,
}

impl Chain {
    /// A call for each job.
    pub fn one_by_one(jobs: impl IntoIterator<Item = Job>) -> Self {
        let calls: VecDeque<_> = jobs.into_iter().map(|job| vec![job]).collect();
        Self { jobs: calls.len(), calls }
    }

    pub fn of(calls: impl IntoIterator<Item = Vec<Job>>) -> Self {
        let calls: VecDeque<_> = calls.into_iter().filter(|jobs| !jobs.is_empty()).collect();
        Self { jobs: calls.iter().map(Vec::len).sum(), calls }
    }

    pub fn jobs(&self) -> usize {
        self.jobs
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub fn next_job(&self) -> Option<&Job> {
        self.calls.front()?.first()
    }

    pub fn pop_call(&mut self) -> Option<Vec<Job>> {
        self.calls.pop_front().inspect(|jobs| self.jobs -= jobs.len())
    }

    pub(super) fn push_front(&mut self, jobs: Vec<Job>) {
        self.jobs += jobs.len();
        self.calls.push_front(jobs);
    }

    /// Takes out the jobs that `is_chosen` picks, in order.
    pub(super) fn extract(&mut self, is_chosen: impl Fn(&Job) -> bool) -> Vec<Job> {
        let mut chosen = Vec::new();
        for jobs in &mut self.calls {
            chosen.extend(jobs.extract_if(.., |job| is_chosen(job)));
        }
        self.calls.retain(|jobs| !jobs.is_empty());
        self.jobs -= chosen.len();
        chosen
    }
}
