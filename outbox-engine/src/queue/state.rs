//! The states of a job, and every way from one to another.

use serde::{Deserialize, Serialize};

/// A job that was running in this many workers that died is a suspect.
pub(crate) const CRASHES_TO_SUSPECT: i64 = 2;
/// From this many it runs with nothing else in the process, so the next crash is its own.
pub(crate) const CRASHES_TO_ISOLATE: i64 = 4;
pub(crate) const CRASHES_TO_DIE: i64 = 7;

/// The column `outbox_jobs.state`. A job that is done has no row, and so no state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum JobState {
    /// Any worker may claim it once it is due.
    Ready,
    /// A worker has claimed it.
    Running,
    /// An earlier job of its ordering key has not finished.
    Blocked,
    /// It may be what crashes its workers, so each takes only a few of a handler's at a time, and later one.
    Suspect,
    /// It waits for a worker that can read its event's type and version.
    Parked,
    /// It waits until no worker of an older protocol is alive.
    Held,
    /// It has failed for good, and waits for a person.
    Dead,
    /// It is dead because no worker has its handler. A rollback revives it.
    Missing,
}

impl JobState {
    /// The state in which a job that has been in this many crashes waits for a claim.
    pub fn claimable(crashes: i64) -> Self {
        if crashes >= CRASHES_TO_SUSPECT { Self::Suspect } else { Self::Ready }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Running => "running",
            Self::Blocked => "blocked",
            Self::Suspect => "suspect",
            Self::Parked => "parked",
            Self::Held => "held",
            Self::Dead => "dead",
            Self::Missing => "missing",
        }
    }
}

/// What changes a job's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Transition {
    /// The relay, a backfill, a schedule's tick or another job's death makes the job.
    Create,
    /// The last worker of an older protocol has gone.
    Release,
    /// A worker takes it, or the front of its chunk.
    Claim,
    /// Its worker reports what became of it.
    Settle,
    /// The job ahead of it in its key is gone.
    Unblock,
    /// Its worker has lost its lease, or never heard of the claim.
    Recover,
    /// A worker that can read its event has started, or none ever will.
    Unpark,
    /// No worker has had its handler for the whole grace.
    DeclareMissing,
    /// A person retries it, or its handler is back.
    Revive,
    /// A person discards it, or its event is erased.
    Discard,
}

type States = &'static [Option<JobState>];

/// Each row allows every move from one of the states on the left to one on the right. `None` is "no
/// row": not made yet, or gone.
pub(crate) const TRANSITIONS: &[(Transition, States, States)] = {
    use Transition::*;
    const READY: Option<JobState> = Some(JobState::Ready);
    const RUNNING: Option<JobState> = Some(JobState::Running);
    const BLOCKED: Option<JobState> = Some(JobState::Blocked);
    const SUSPECT: Option<JobState> = Some(JobState::Suspect);
    const PARKED: Option<JobState> = Some(JobState::Parked);
    const HELD: Option<JobState> = Some(JobState::Held);
    const DEAD: Option<JobState> = Some(JobState::Dead);
    const MISSING: Option<JobState> = Some(JobState::Missing);
    &[
        (Create, &[None], &[READY, BLOCKED, HELD]),
        (Release, &[HELD], &[READY, BLOCKED]),
        (Claim, &[READY, SUSPECT], &[RUNNING, BLOCKED]),
        (Settle, &[RUNNING], &[None, READY, SUSPECT, BLOCKED, PARKED, DEAD]),
        (Unblock, &[BLOCKED], &[READY, SUSPECT]),
        (Recover, &[RUNNING], &[READY, SUSPECT, DEAD]),
        (Unpark, &[PARKED], &[READY, DEAD]),
        (DeclareMissing, &[READY, SUSPECT, BLOCKED, PARKED], &[MISSING]),
        (Revive, &[DEAD, MISSING], &[READY, SUSPECT, BLOCKED]),
        (Discard, &[READY, RUNNING, BLOCKED, SUSPECT, PARKED, HELD, DEAD, MISSING], &[None]),
    ]
};

impl Transition {
    /// Staying in a state is always allowed.
    pub fn allows(self, from: Option<JobState>, to: Option<JobState>) -> bool {
        let mut rows = TRANSITIONS.iter().filter(|(transition, ..)| *transition == self);
        from == to
            || rows.any(|(_, sources, targets)| sources.contains(&from) && targets.contains(&to))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_architecture_page_has_this_table() {
        let names = |states: &[Option<JobState>]| {
            let names = states.iter().map(|state| state.map_or("no row", JobState::name));
            names.collect::<Vec<_>>().join(", ")
        };
        let page = include_str!("../../../docs/architecture.md");
        for (transition, sources, targets) in TRANSITIONS {
            let row = format!("| `{transition:?}` | {} | {} |", names(sources), names(targets));
            assert!(page.contains(&row), "docs/architecture.md lacks {row}");
        }
    }
}
