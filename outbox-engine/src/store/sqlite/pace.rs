//! When a worker leaves SQLite's write lock to others. Pure, with the time passed in.
//!
//! A busy worker pauses once a second, to see whether anyone else writes. While someone does, each of
//! n workers holds the lock for 1/(2n) of the time, which leaves half of it to the application.

use std::time::{Duration, Instant};

/// After holding or awaiting the lock this long in all, a busy worker pauses.
const PROBE_AFTER: Duration = Duration::from_secs(1);
/// Other connections look for the lock every 100 ms.
const PROBE: Duration = Duration::from_millis(110);
/// How long the lock is shared after the last sign of another writer.
const SHARE_FOR: Duration = Duration::from_secs(5);
/// A worker saves up its share of this much time, so that light work never pauses.
const MAX_CREDIT: Duration = Duration::from_millis(200);
/// A shorter pause is put off, as it would end before a sleeping writer looks again.
const MIN_PAUSE: Duration = Duration::from_millis(10);
/// The worker's claims and settling wait too, so a slow `tx` handler is not paid for in full.
const MAX_PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Pace {
    /// When the lock was first asked for after the last probe.
    first_asked: Option<Instant>,
    /// How long it has been held or awaited since.
    wanted: Duration,
    sharing: Option<Sharing>,
}

struct Sharing {
    workers: u32,
    until: Instant,
    /// When the worker's share will have caught up with what it has used.
    even_at: Instant,
}

impl Pace {
    /// The pause to make before asking for the lock, if one is due.
    pub fn take_pause(&mut self, now: Instant) -> Option<Duration> {
        self.sharing.take_if(|sharing| sharing.until <= now);
        if let Some(sharing) = &self.sharing {
            let owed = sharing.even_at.saturating_duration_since(now);
            return (owed >= MIN_PAUSE).then_some(owed);
        }
        if self.wanted < PROBE_AFTER {
            return None;
        }
        let (first_asked, wanted) = (self.first_asked.take()?, std::mem::take(&mut self.wanted));
        (now.duration_since(first_asked) < wanted + wanted / 2).then_some(PROBE)
    }

    /// Someone else committed during the pause that has just ended.
    pub fn others_write(&mut self, workers: u32, now: Instant) {
        let even_at = self.sharing.as_ref().map_or(now, |sharing| sharing.even_at);
        // A process that only administers is not among the workers.
        self.sharing = Some(Sharing { workers: workers.max(1), until: now + SHARE_FOR, even_at });
    }

    /// The lock was asked for at `asked`, and held from `began` until now.
    pub fn released(&mut self, asked: Instant, began: Instant, now: Instant) {
        let Some(sharing) = &mut self.sharing else {
            self.first_asked.get_or_insert(asked);
            self.wanted += now.duration_since(asked);
            return;
        };
        let from = sharing.even_at.max(began.checked_sub(MAX_CREDIT).unwrap_or(began));
        let cost = now.duration_since(began).saturating_mul(sharing.workers.saturating_mul(2));
        sharing.even_at = (from + cost).min(now + MAX_PAUSE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// A worker whose transactions each wait for the lock, hold it, and are followed by a rest.
    #[derive(Clone, Copy, Default)]
    struct Load {
        wait: Duration,
        hold: Duration,
        rest: Duration,
    }

    /// Plays a minute. Returns the percentage of it in which the lock was held, and the pauses.
    fn play(pace: &mut Pace, load: Load, workers_seen: Option<u32>) -> (u128, Vec<Duration>) {
        let started = Instant::now();
        let (mut now, mut held, mut pauses) = (started, Duration::ZERO, Vec::new());
        while now - started < Duration::from_secs(60) {
            if let Some(pause) = pace.take_pause(now) {
                now += pause;
                pauses.push(pause);
                workers_seen.into_iter().for_each(|workers| pace.others_write(workers, now));
            }
            pace.released(now, now + load.wait, now + load.wait + load.hold);
            now += load.wait + load.hold + load.rest;
            held += load.hold;
        }
        (100 * held.as_millis() / (now - started).as_millis(), pauses)
    }

    fn sharing(workers: u32) -> Pace {
        let mut pace = Pace::default();
        pace.others_write(workers, Instant::now());
        pace
    }

    #[test]
    fn a_worker_that_is_alone_only_probes() {
        let (share, pauses) =
            play(&mut Pace::default(), Load { hold: MS, ..Load::default() }, None);
        assert_eq!(share, 90);
        assert!(pauses.iter().all(|&pause| pause == PROBE));
    }

    #[test]
    fn workers_together_leave_half_of_the_time_to_another_writer() {
        for hold in [MS, 20 * MS] {
            let load = Load { hold, ..Load::default() };
            let shares =
                [1, 3, 5].map(|workers| play(&mut sharing(workers), load, Some(workers)).0);
            assert_eq!(shares, [50, 16, 10]);
        }
    }

    #[test]
    fn a_worker_that_mostly_waits_for_the_lock_notices_the_others_too() {
        let load = Load { wait: 2 * MS, hold: MS, ..Load::default() };
        assert_eq!(play(&mut Pace::default(), load, Some(3)).0, 16);
    }

    #[test]
    fn the_lock_is_taken_back_once_the_others_have_stopped() {
        assert_eq!(play(&mut sharing(3), Load { hold: MS, ..Load::default() }, None).0, 84);
    }

    #[test]
    fn light_work_never_pauses() {
        let load = Load { hold: 10 * MS, rest: 100 * MS, ..Load::default() };
        assert_eq!(play(&mut Pace::default(), load, Some(3)).1.len(), 0);
        // Only at first, before it has saved anything up.
        assert!(play(&mut sharing(3), load, Some(3)).1.len() <= 1);
    }

    #[test]
    fn a_slow_handler_does_not_stop_its_worker_for_long() {
        let load = Load { hold: 2000 * MS, ..Load::default() };
        let (_, pauses) = play(&mut sharing(3), load, Some(3));
        assert_eq!(pauses.into_iter().max(), Some(MAX_PAUSE));
    }
}
