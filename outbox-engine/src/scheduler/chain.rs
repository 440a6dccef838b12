//! The calls that one slot makes in order, and the search for the bad events of a batch.

use std::collections::VecDeque;

use super::call::Job;
use crate::queue::outcome::{NextState, PerJob};

/// When this many jobs of a batch have failed alone with no success between them, it is the handler
/// that fails and not the events.
const FAILURES_TO_GIVE_UP: u8 = 16;
/// The same, if the handler has been seen to work for this batch.
const FAILURES_TO_GIVE_UP_AFTER_SUCCESS: u8 = 64;
/// From this many on, the next job to try comes from elsewhere in the batch, as bad events often
/// come in a row.
const FAILURES_TO_SAMPLE: u8 = 2;

/// The jobs of one ordering key, those that share a transaction's row, or the parts of a batch.
#[derive(Default)]
pub(crate) struct Chain {
    calls: VecDeque<Vec<Job>>,
    jobs: usize,
    /// Set for a batch.
    jitter: Option<f64>,
    /// How many [groups](Job::group) have been numbered.
    groups: usize,
    is_split: bool,
    has_succeeded: bool,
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
        let mut chain = Self::default();
        chain.push_groups(calls.into_iter().collect());
        // An event's nonce is random.
        let random = |job: &Job| (job.payload.id().nonce.rem_euclid(1000) as f64) / 1000.0;
        Self { jitter: chain.next_job().map(random), ..chain }
    }

    pub fn jitter(&self) -> Option<f64> {
        self.jitter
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

    /// The error that the next call's jobs fail with, if their group has been given up.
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

    fn push_groups(&mut self, calls: Vec<Vec<Job>>) {
        for mut jobs in calls.into_iter().rev() {
            self.groups += 1;
            jobs.iter_mut().for_each(|job| job.group = self.groups);
            self.push_front(jobs);
        }
    }

    /// The halves of a call that failed come next. After a group has been given up, the next gets one
    /// job's chance to show that it fares better.
    pub(super) fn split(&mut self, mut jobs: Vec<Job>) {
        self.is_split = true;
        let group = jobs.first().map_or(0, |job| job.group);
        self.push_front(jobs.split_off(jobs.len() / 2));
        self.push_front(jobs);
        if self.is_failing() {
            self.sample(group);
        }
    }

    /// The jobs come next, as one call for each group. `groups` has a number for each job.
    pub(super) fn regroup(&mut self, jobs: Vec<Job>, groups: &[usize]) {
        let mut calls = vec![Vec::new(); groups.iter().max().map_or(0, |last| last + 1)];
        jobs.into_iter().zip(groups).for_each(|(job, &group)| calls[group].push(job));
        self.push_groups(calls);
    }

    fn is_failing(&self) -> bool {
        self.failures_in_a_row
            >= if self.has_succeeded {
                FAILURES_TO_GIVE_UP_AFTER_SUCCESS
            } else {
                FAILURES_TO_GIVE_UP
            }
    }

    /// Takes in how a call of this group has ended, which decides what a batch tries next. Only that
    /// group can be given up, as one tenant's failures say little of another's events.
    pub(super) fn note_ending(&mut self, group: usize, next: &PerJob<NextState>) {
        self.verdict = None;
        let (PerJob::All(next), Some(_)) = (next, self.jitter) else { return };
        let error = match next {
            NextState::Done => {
                (self.failures_in_a_row, self.has_succeeded) = (0, true);
                return;
            }
            NextState::Retry { error, .. } | NextState::Dead { error, refundable: true } => error,
            _ => return,
        };
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        if self.is_failing() {
            let rest = self.extract(|job| job.group == group);
            self.verdict = (!rest.is_empty()).then(|| {
                format!("not tried alone, as many others of its batch had failed: {error}")
            });
            self.push_front(rest);
        } else if self.failures_in_a_row >= FAILURES_TO_SAMPLE {
            self.sample(group);
        }
    }

    /// Makes one job the next call: that at a half of the group, then at a quarter, at three, and so on.
    fn sample(&mut self, group: usize) {
        let in_256ths = usize::from((self.failures_in_a_row - 1).reverse_bits());
        let jobs = || self.calls.iter().flatten().filter(|job| job.group == group);
        let Some(picked) = jobs().nth(jobs().count() * in_256ths / 256) else { return };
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
