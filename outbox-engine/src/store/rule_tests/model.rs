//! What a user expects of each job. It knows nothing of chunks, so it checks the rules themselves.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use crate::queue::chunk::WorkerId;
use crate::queue::claim::ClaimedChunk;
use crate::queue::outcome::NextState;

pub(super) const ATTEMPTS: i64 = 3;
const KEYS: i64 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Expected {
    Waiting { attempts: i64 },
    Running { attempts: i64, by: WorkerId },
    Dead,
}

/// Every job that is not done, by event.
#[derive(Debug, Default)]
pub(super) struct Model(pub BTreeMap<i64, Expected>);

/// Every other event has a key.
pub(super) fn key(event: i64) -> Option<String> {
    (event % 2 == 0).then(|| (event / 2 % KEYS).to_string())
}

/// The tenant and the priority of an event. They change within a key, now and then.
pub(super) fn line(event: i64) -> (&'static str, i64) {
    [("", 0), ("a", 0), ("b", 0), ("a", 1), ("", 0), ("a", 0), ("", -1)][(event / 11 % 7) as usize]
}

/// How a job that has spent these attempts ends this time.
pub(super) fn random_ending(random: &mut Rng, attempts: i64) -> NextState {
    let (error, after) = ("no".to_owned(), Duration::ZERO);
    match random.u8(..if attempts > 0 { 4 } else { 60 }) {
        0 => NextState::Return,
        1 => NextState::Postpone { after, error },
        2 if attempts + 1 == ATTEMPTS => NextState::Dead { error, refundable: false },
        2 => NextState::Retry { after, error },
        3 if attempts == 0 => NextState::Defer { after },
        _ => NextState::Done,
    }
}

impl Model {
    pub fn claim(&mut self, chunk: &ClaimedChunk, by: WorkerId) {
        let ClaimedChunk { ref events, attempts, .. } = *chunk;
        if chunk.keyed {
            let of_key = self.0.keys().copied().filter(|&event| key(event) == key(events[0]));
            assert_eq!(*events, of_key.take(events.len()).collect::<Vec<_>>(), "out of order");
        }
        for &event in events {
            let before = self.0.insert(event, Expected::Running { attempts, by });
            assert_eq!(before, Some(Expected::Waiting { attempts }));
        }
    }

    /// Changes nothing unless the job is still this worker's.
    pub fn end(&mut self, event: i64, worker: WorkerId, next: &NextState) {
        let Some(&Expected::Running { attempts, by }) = self.0.get(&event) else { return };
        match next {
            _ if by != worker => None,
            NextState::Done => self.0.remove(&event),
            NextState::Dead { .. } => self.0.insert(event, Expected::Dead),
            NextState::Retry { .. } => {
                self.0.insert(event, Expected::Waiting { attempts: attempts + 1 })
            }
            _ => self.0.insert(event, Expected::Waiting { attempts }),
        };
    }

    pub fn crash(&mut self, worker: WorkerId) {
        for job in self.0.values_mut() {
            if let Expected::Running { attempts, by } = *job
                && by == worker
            {
                *job = Expected::Waiting { attempts };
            }
        }
    }

    /// Returns how many were dead.
    pub fn revive(&mut self) -> u64 {
        let dead = self.0.values_mut().filter(|job| **job == Expected::Dead);
        dead.map(|job| *job = Expected::Waiting { attempts: 0 }).count() as u64
    }

    /// How many jobs are open, and how many dead.
    pub fn counts(&self) -> (u64, u64) {
        let dead = self.0.values().filter(|&&job| job == Expected::Dead).count();
        ((self.0.len() - dead) as u64, dead as u64)
    }
}
