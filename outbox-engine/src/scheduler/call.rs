//! Claimed jobs, grouped into calls of their handler.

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
    /// The jobs of its chunk share an ordering key.
    pub keyed: bool,
    /// Within a batch, the call that it was first meant for. Its tenant's jobs share that.
    pub group: usize,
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
    /// Set if the jobs fail with this error and no call, as their batch has been given up.
    pub verdict: Option<String>,
    /// What all the calls of a batch take as the jitter of their backoff, so that it comes back as one.
    pub jitter: Option<f64>,
}

impl Call {
    /// The job whose ids and attempt stand for the call.
    pub fn first(&self) -> &Job {
        &self.jobs[0]
    }

    /// `jitter` is from 0 to 1.
    pub fn next_states(&self, outcomes: PerJob<Outcome>, jitter: f64) -> PerJob<NextState> {
        let next = |outcome, jobs, job: &Job| match outcome {
            Outcome::Succeeded => NextState::Done,
            outcome => decide(outcome, jobs, job.attempt, self.policy, jitter),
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
