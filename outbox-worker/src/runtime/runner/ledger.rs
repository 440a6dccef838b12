//! The runs that this worker holds, and what it has yet to tell the database of them.

use std::collections::HashMap;
use std::time::Duration;

use super::fate::Fate;
use super::payloads::Payload;
use crate::store::{
    CRASHES_TO_SUSPECT, ClaimedRun, Part, PartState, Policy, RunFence, Settlement, millis,
};

/// Names a run in the ledger. The database may hand out one row twice, so its id will not do.
pub(super) type RunKey = u64;

#[derive(Clone)]
pub(super) struct Job {
    pub run: RunKey,
    /// Its index in the run.
    pub place: usize,
    pub payload: Payload,
}

pub(super) struct Run {
    pub claimed: ClaimedRun,
    /// With `claimed.events`, they make the events' ids.
    pub nonces: Vec<i64>,
    pub lane: usize,
    pub generation: i64,
    pub policy: Policy,
    /// Its payloads in memory.
    pub bytes: usize,
    /// Its handler's transaction records each success, so only the run's end is news.
    pub transactional: bool,
    open: Vec<bool>,
    open_count: usize,
    leaving: Vec<i64>,
    parts: Vec<Part>,
    returned: Vec<usize>,
    reported: bool,
}

impl Run {
    pub fn new(claimed: ClaimedRun, lane: usize, generation: i64, policy: Policy) -> Self {
        let open_count = claimed.events.len();
        Self {
            claimed,
            nonces: Vec::new(),
            lane,
            generation,
            policy,
            bytes: 0,
            transactional: false,
            open: vec![true; open_count],
            open_count,
            leaving: Vec::new(),
            parts: Vec::new(),
            returned: Vec::new(),
            reported: true,
        }
    }

    /// Others wait on its end, so it is settled without lingering.
    fn is_awaited(&self) -> bool {
        self.claimed.keyed || self.policy.limited || self.claimed.crashes >= CRASHES_TO_SUSPECT
    }

    /// Jobs as they were claimed, ready to be claimed again.
    fn unchanged(&self, events: Vec<i64>) -> Part {
        let ClaimedRun { attempts, crashes, .. } = self.claimed;
        let state =
            if crashes >= CRASHES_TO_SUSPECT { PartState::Suspect } else { PartState::Ready };
        Part {
            events,
            state,
            attempts,
            crashes,
            delay_ms: None,
            error: None,
            needs: None,
            needs_version: None,
            excusable: false,
        }
    }

    fn part(&self, place: usize, fate: &Fate) -> Option<Part> {
        let part = || self.unchanged(vec![self.claimed.events[place]]);
        // A handler that returned did not end the process, so its job is no longer a suspect.
        let failed = |state, after, error: &String, excusable| Part {
            state,
            attempts: self.claimed.attempts + 1,
            crashes: 0,
            delay_ms: Some(millis(after)),
            error: Some(error.clone()),
            excusable,
            ..part()
        };
        Some(match fate {
            Fate::Done | Fate::Void | Fate::Return | Fate::Split => return None,
            Fate::Retry { after, error } => failed(PartState::Ready, *after, error, true),
            Fate::Dead { error, excusable } => {
                failed(PartState::Dead, Duration::ZERO, error, *excusable)
            }
            Fate::Park(needs) => Part {
                state: PartState::Parked,
                needs: Some(needs.event_type.clone()),
                needs_version: Some(needs.version),
                crashes: 0,
                ..part()
            },
            Fate::Defer { after } => Part {
                state: PartState::Ready,
                crashes: 0,
                delay_ms: Some(millis(*after)),
                ..part()
            },
            Fate::Postpone { after, error } => {
                Part { delay_ms: Some(millis(*after)), error: Some(error.clone()), ..part() }
            }
        })
    }

    fn settlement(&mut self) -> Settlement {
        let mut parts = std::mem::take(&mut self.parts);
        let mut returned = std::mem::take(&mut self.returned);
        if !returned.is_empty() {
            returned.sort_unstable();
            parts.push(
                self.unchanged(returned.iter().map(|&place| self.claimed.events[place]).collect()),
            );
        }
        let leaving = std::mem::take(&mut self.leaving);
        Settlement {
            job: self.claimed.id,
            generation: self.generation,
            keyed: self.claimed.keyed,
            leaving: (leaving.len() < self.claimed.events.len()).then_some(leaving),
            last: self.open_count == 0,
            parts,
        }
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    runs: HashMap<RunKey, Run>,
    next_key: RunKey,
    unreported: Vec<RunKey>,
    pub urgent: bool,
    pub bytes: usize,
    /// The crashes of the one suspect that a lane may hold, by lane.
    pub suspects: HashMap<usize, i64>,
}

impl Ledger {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn has_news(&self) -> bool {
        !self.unreported.is_empty()
    }

    pub fn get(&self, key: RunKey) -> Option<&Run> {
        self.runs.get(&key)
    }

    /// The runs that these jobs are in, each with the jobs' events.
    pub fn fences(&self, jobs: &[Job]) -> Vec<RunFence> {
        let fence = |jobs: &[Job]| {
            let run = self.get(jobs[0].run)?;
            let events = jobs.iter().map(|job| run.claimed.events[job.place]).collect();
            Some(RunFence { id: run.claimed.id, generation: run.generation, events })
        };
        jobs.chunk_by(|one, next| one.run == next.run).filter_map(fence).collect()
    }

    pub fn row_ids(&self) -> Vec<i64> {
        self.runs.values().map(|run| run.claimed.id).collect()
    }

    pub fn add(&mut self, mut run: Run) -> RunKey {
        self.next_key += 1;
        let key = self.next_key;
        self.bytes += run.bytes;
        if run.claimed.crashes >= CRASHES_TO_SUSPECT {
            self.suspects.insert(run.lane, run.claimed.crashes);
        }
        if run.open_count == 0 {
            run.reported = false;
            self.unreported.push(key);
        }
        self.runs.insert(key, run);
        key
    }

    /// Adds a run and gives its jobs, less those whose event has been deleted.
    pub fn open(&mut self, mut run: Run, payloads: &HashMap<i64, Payload>) -> (RunKey, Vec<Job>) {
        let found: Vec<_> = run.claimed.events.iter().map(|row| payloads.get(row)).collect();
        run.bytes = found.iter().flatten().map(|payload| payload.bytes_in_memory()).sum();
        run.nonces =
            found.iter().map(|payload| payload.map_or(0, |payload| payload.id().nonce)).collect();
        let run = self.add(run);
        let mut jobs = Vec::with_capacity(found.len());
        for (place, payload) in found.into_iter().enumerate() {
            match payload {
                Some(payload) => jobs.push(Job { run, place, payload: payload.clone() }),
                None => self.resolve(run, place, &Fate::Void),
            }
        }
        (run, jobs)
    }

    /// Closes a job. In a keyed run, once one is not done, the caller returns all that follow it.
    pub fn resolve(&mut self, key: RunKey, place: usize, fate: &Fate) {
        let Some(run) = self.runs.get_mut(&key) else { return };
        if !std::mem::take(&mut run.open[place]) {
            return;
        }
        run.open_count -= 1;
        let follows_a_part =
            run.claimed.keyed && !(run.parts.is_empty() && run.returned.is_empty());
        match run.part(place, fate) {
            None if matches!(fate, Fate::Done | Fate::Void) => {}
            Some(part) if !follows_a_part => run.parts.push(part),
            _ => run.returned.push(place),
        }
        let recorded = run.transactional && *fate == Fate::Done;
        if !recorded {
            run.leaving.push(run.claimed.events[place]);
        }
        if (!recorded || run.open_count == 0) && std::mem::take(&mut run.reported) {
            self.unreported.push(key);
        }
        self.urgent |= run.open_count == 0 && run.is_awaited();
    }

    /// What has happened since the last call. The runs stay until [`Self::confirm`].
    pub fn take_news(&mut self) -> (Vec<RunKey>, Vec<Settlement>) {
        self.urgent = false;
        let keys = std::mem::take(&mut self.unreported);
        let settle = |key: RunKey| {
            let run = self.runs.get_mut(&key)?;
            run.reported = true;
            Some((key, run.settlement()))
        };
        keys.into_iter().filter_map(settle).unzip()
    }

    /// The database has the settlement that ended this run.
    pub fn confirm(&mut self, key: RunKey) {
        let Some(run) = self.runs.remove(&key) else { return };
        self.bytes -= run.bytes;
        if run.claimed.crashes >= CRASHES_TO_SUSPECT {
            self.suspects.remove(&run.lane);
        }
    }

    pub fn excuse_failures(&mut self) {
        self.runs.values_mut().flat_map(|run| &mut run.parts).for_each(excuse);
    }

    pub fn clear(&mut self) {
        *self = Self { next_key: self.next_key, ..Self::default() };
    }
}

/// Gives back the attempt of a job that failed while the database was away.
pub(super) fn excuse(part: &mut Part) {
    if std::mem::take(&mut part.excusable) {
        part.attempts -= 1;
        part.state = PartState::Ready;
        part.delay_ms = Some(0);
    }
}
