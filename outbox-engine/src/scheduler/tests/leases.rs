//! A dead worker's jobs run elsewhere within two leases, and a live worker's never do.

use std::time::{Duration, Instant};

use super::simulation::{FOREVER, MS, SECOND, Simulation, handler};
use crate::queue::subscription::HandlerSpec;
use crate::scheduler::lease::{EvictionGuard, LeaseTiming};

const LEASES_MS: [u32; 6] = [100, 500, 2000, 15_000, 60_000, 3_600_000];
const MISSING_GRACE: Duration = Duration::from_secs(60);

/// The first time from `from` on at which a loop comes round, if it began at `start`.
fn next_round(start: Instant, every: Duration, from: Instant) -> Instant {
    std::iter::successors(Some(start), |&round| Some(round + every))
        .find(|&round| round >= from)
        .unwrap()
}

/// When a worker that has renewed on time since `start` evicts one that is overdue from `overdue`.
fn eviction(
    timing: LeaseTiming,
    mut guard: EvictionGuard,
    start: Instant,
    overdue: Instant,
) -> Instant {
    let (mut renewal, mut round) = (start, start);
    loop {
        while renewal <= round {
            guard.renewed(timing, renewal, renewal);
            renewal += timing.renew_every();
        }
        if round > overdue && guard.may_evict(timing, round) {
            return round;
        }
        round += timing.maintain_every(MISSING_GRACE);
    }
}

/// The victim renews in the moment that it dies. One survivor evicts it, and the notification to
/// the one that can run its jobs is lost, so that it finds them at its slowest rate of polling.
#[test]
fn a_dead_workers_jobs_are_claimed_within_two_leases() {
    let epoch = Instant::now();
    for lease in LEASES_MS.map(|ms| ms * MS) {
        let (timing, death) = (LeaseTiming(lease), epoch + 2 * lease);
        // The survivors start at any time from long before the death to just after the lease's end.
        let starts = || (0..=60).map(|step| epoch + lease * step / 20);
        for evicted in
            starts().map(|start| eviction(timing, EvictionGuard::default(), start, death + lease))
        {
            for poller in starts() {
                let claimed = next_round(poller, timing.poll_rest(FOREVER), evicted);
                assert!(
                    claimed - death <= 2 * lease,
                    "{:?} with a lease of {lease:?}",
                    claimed - death
                );
            }
        }
    }
}

#[test]
fn after_an_outage_the_others_get_two_renewals_before_any_is_evicted() {
    let epoch = Instant::now();
    for lease in LEASES_MS.map(|ms| ms * MS) {
        // A renewal that failed, and a process that was frozen and saw nothing fail.
        for has_failed in [true, false] {
            let (timing, back) = (LeaseTiming(lease), epoch + 10 * lease);
            let mut guard = EvictionGuard::default();
            guard.renewed(timing, epoch, epoch);
            if has_failed {
                guard.interrupted();
            }
            assert!(!guard.may_evict(timing, back));
            let respite = eviction(timing, guard, back, epoch) - back;
            assert!(
                (2 * timing.renew_every()..=lease).contains(&respite),
                "{respite:?} of {lease:?}"
            );
        }
    }
}

#[test]
fn nothing_starts_once_the_lease_has_run_out_until_it_is_renewed() {
    let mut simulation = Simulation::new(1, [(handler(), 10 * MS)]);
    simulation.renew_lease(SECOND);
    simulation.publish(0, 1000);
    simulation.run_for(3 * SECOND);
    assert_eq!(simulation.handlers[0].starts.last(), Some(&(990 * MS)));

    simulation.renew_lease(SECOND);
    simulation.run_for(MS);
    assert_eq!(simulation.handlers[0].starts.last(), Some(&(3 * SECOND)));
}

#[test]
fn a_timeout_during_a_gap_in_the_lease_spends_no_attempt() {
    let hasty = HandlerSpec { timeout: 2 * SECOND, ..handler() };
    let mut simulation = Simulation::new(1, [(hasty, FOREVER)]);
    simulation.renew_lease(SECOND);
    simulation.publish(0, 1);
    simulation.run_for(1500 * MS);
    simulation.renew_lease(FOREVER);
    simulation.run_for(SECOND);

    let [returned] = &simulation.handlers[0].requeued[..] else { panic!("one job went back") };
    assert_eq!((returned.attempts, &returned.error), (0, &None));
}
