//! The calls that one slot makes in order, and the search for the bad events of a batch.

use std::collections::VecDeque;

use super::call::Job;
use crate::queue::outcome::NextState;

/// When this many jobs of a batch have failed alone with no success between them, it is the handler
/// that fails and not the events.
const FAILURES_TO_GIVE_UP: u8 = 16;
/// From this many on, the next job to try comes from elsewhere in the batch, as bad events often
/// come in a row.
const FAILURES_TO_SAMPLE: u8 = 2;

/// The jobs of one ordering key, those that share a transaction's row, or the parts of a batch.
#[derive(Default)]
pub(crate) struct Chain {
    calls: VecDeque<Vec<Job>>,
    jobs: usize,
    is_batch: bool,
    is_split: bool,
    failures_in_a_row: u8,
    verdict: Option<String>,
}

impl Chain {
    /// A call for each job.
    pub fn one_by_one(jobs: impl IntoIterator<Item = Job>) -> Self {
        let calls: VecDeque<_> = jobs.into_iter().map(|job| vec![job]).collect();
        Self { jobs: calls.len(), calls, ..Self::default() }
    }

    /// The calls of one batch.
    pub fn of(calls: impl IntoIterator<Item = Vec<Job>>) -> Self {
        let calls: VecDeque<_> = calls.into_iter().filter(|jobs| !jobs.is_empty()).collect();
        Self { jobs: calls.iter().map(Vec::len).sum(), calls, is_batch: true, ..Self::default() }
    }

    pub fn jobs(&self) -> usize {
        self.jobs
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    /// Whether it knows which part of a batch is bad, as no other worker would.
    pub fn is_split(&self) -> bool {
        self.is_split
    }

    /// The error that what is left of a batch fails with, once that has been given up.
    pub fn verdict(&self) -> Option<String> {
        self.verdict.clone()
    }

    pub fn next_job(&self) -> Option<&Job> {
        self.calls.front()?.first()
    }

    pub fn pop_call(&mut self) -> Option<Vec<Job>> {
        self.calls.pop_front().inspect(|jobs| self.jobs -= jobs.len())
    }

    fn push_front(&mut self, jobs: Vec<Job>) {
        if !jobs.is_empty() {
            self.jobs += jobs.len();
            self.calls.push_front(jobs);
        }
    }

    /// The halves of a call that failed come next.
    pub(super) fn split(&mut self, mut jobs: Vec<Job>) {
        self.is_split = true;
        self.push_front(jobs.split_off(jobs.len() / 2));
        self.push_front(jobs);
    }

    /// The jobs come next, as one call for each group. `groups` has a number for each job.
    pub(super) fn regroup(&mut self, jobs: Vec<Job>, groups: &[usize]) {
        let mut calls = vec![Vec::new(); groups.iter().max().map_or(0, |last| last + 1)];
        jobs.into_iter().zip(groups).for_each(|(job, &group)| calls[group].push(job));
        calls.into_iter().rev().for_each(|call| self.push_front(call));
    }

    /// Takes in how a call has ended, which decides what a batch tries next.
    pub(super) fn note_ending(&mut self, next: &NextState) {
        let error = match next {
            _ if !self.is_batch => return,
            NextState::Done => return self.failures_in_a_row = 0,
            NextState::Retry { error, .. } | NextState::Dead { error, refundable: true } => error,
            _ => return,
        };
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        if self.failures_in_a_row >= FAILURES_TO_GIVE_UP {
            let all = self.extract(|_| true);
            self.push_front(all);
            self.verdict = Some(format!(
                "not tried alone, as {FAILURES_TO_GIVE_UP} others of its batch had failed: {error}"
            ));
        } else if self.failures_in_a_row >= FAILURES_TO_SAMPLE {
            self.sample();
        }
    }

    /// Makes one job the next call: that at a half of the rest, then at a quarter, at three, and so on.
    fn sample(&mut self) {
        let in_256ths = usize::from((self.failures_in_a_row - 1).reverse_bits());
        let jobs = || self.calls.iter().flatten();
        let Some(picked) = jobs().nth(self.jobs * in_256ths / 256) else { return };
        let first_of_key = jobs().find(|job| job.keyed && job.chunk == picked.chunk);
        let Job { chunk, place, .. } = *first_of_key.unwrap_or(picked);
        let alone = self.extract(|job| (job.chunk, job.place) == (chunk, place));
        self.push_front(alone);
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
