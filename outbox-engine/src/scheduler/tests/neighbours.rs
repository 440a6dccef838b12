//! One party's trouble: a handler that hangs, a batch that fails, a settlement that is refused.

use std::time::Duration;

use outbox_core::engine_api::Batch;

use super::simulation::{FOREVER, LEASE, MS, SECOND, Simulation, handler};
use crate::queue::subscription::HandlerSpec;
use crate::scheduler::settling::Refusal;

/// Gives the last handler 50 jobs a second.
fn trickle(simulation: &mut Simulation, seconds: usize) {
    for _ in 0..50 * seconds {
        simulation.publish(simulation.handlers.len() - 1, 1);
        simulation.run_for(20 * MS);
    }
}

#[test]
fn a_handler_keeps_up_beside_those_that_hang() {
    for (transactional, hanging) in [(false, 1), (false, 4), (true, 1)] {
        let spec = HandlerSpec { transactional, ..handler() };
        let mut handlers = vec![(spec.clone(), FOREVER); hanging];
        handlers.push((spec, 100 * MS));
        let mut simulation = Simulation::new(32, handlers);
        for handler in 0..hanging {
            simulation.publish(handler, 200);
            simulation.run_for(10 * MS);
        }
        trickle(&mut simulation, 20);

        let lost = simulation.handlers[hanging].requeued.iter().map(|back| back.events.len());
        let started = simulation.handlers[hanging].starts.len() + lost.sum::<usize>();
        assert!(started >= 999, "{started} of 1000 beside {hanging}");
        let hung: usize = simulation.handlers[..hanging].iter().map(|each| each.starts.len()).sum();
        assert_eq!(hung, 32 + hanging - 1, "a handler that hangs gets one spare slot at most");
        assert!(simulation.handlers[hanging].starts.len() >= 950);
    }
}

#[test]
fn handlers_that_come_to_hang_one_after_another_at_most_double_the_slots() {
    let mut simulation = Simulation::new(32, vec![(handler(), MS); 8]);
    for handler in 0..8 {
        simulation.publish(handler, 1);
        simulation.run_for(100 * MS);
        simulation.handlers[handler].call_time = FOREVER;
        simulation.publish(handler, 200);
        simulation.run_for(2 * SECOND);
        assert!(simulation.handlers[handler].starts.len() > 1);
    }
    assert_eq!(simulation.scheduler.running_calls(), 32 + 24 + 5);
}

#[test]
fn handlers_without_a_transaction_take_no_share_of_the_transactions() {
    let mut handlers = vec![(handler(), FOREVER); 3];
    handlers.push((HandlerSpec { transactional: true, ..handler() }, 100 * MS));
    let mut simulation = Simulation::with_transactions(32, 10, handlers);
    (0..3).for_each(|handler| simulation.publish(handler, 200));
    simulation.run_for(2 * SECOND);
    trickle(&mut simulation, 10);
    assert!(simulation.handlers[3].starts.len() >= 495, "{}", simulation.handlers[3].starts.len());
}

#[test]
fn one_slow_call_gives_nobody_a_spare_slot() {
    let handlers = [(handler(), FOREVER), (handler(), 10 * MS), (handler(), 10 * MS)];
    let mut simulation = Simulation::new(4, handlers);
    simulation.publish(0, 1);
    simulation.run_for(2 * SECOND);
    (1..3).for_each(|handler| simulation.publish(handler, 10_000));
    for _ in 0..2000 {
        simulation.run_for(MS);
        assert!(simulation.scheduler.running_calls() <= 4);
    }
}

/// How many calls a batch of 1,000 takes, and which of its events spend an attempt.
fn run_batch(call_time: Duration, is_bad: fn(i64) -> bool) -> (usize, Vec<i64>) {
    let batch = Some(Batch { size: 1000, wait: MS });
    let spec = HandlerSpec { batch, timeout: 20 * MS, ..handler() };
    let mut simulation = Simulation::new(4, [(spec, call_time)]);
    simulation.handlers[0].is_bad = is_bad;
    simulation.publish(0, 1000);
    simulation.run_for(5 * SECOND);

    assert!(simulation.scheduler.in_flight().is_empty());
    let handler = &simulation.handlers[0];
    assert!(handler.requeued.iter().all(|job| (job.attempts, job.delay_ms) == (1, Some(5000))));
    let mut failed: Vec<i64> = handler.requeued.iter().flat_map(|job| job.events.clone()).collect();
    failed.sort_unstable();
    (handler.starts.len(), failed)
}

#[test]
fn a_batch_whose_service_is_down_or_hangs_backs_off_after_a_few_calls() {
    let all: Vec<i64> = (1..=1000).collect();
    assert_eq!(run_batch(MS, |_| true), (26, all.clone()));
    assert_eq!(run_batch(FOREVER, |_| false), (26, all));
}

#[test]
fn bad_events_fail_alone_however_they_lie_in_the_batch() {
    let layouts: [fn(i64) -> bool; 5] = [
        |row| row == 700,
        |row| row <= 300,
        |row| row > 950,
        |row| row % 3 == 0,
        |row| row % 10 != 1,
    ];
    for is_bad in layouts {
        let bad: Vec<i64> = (1..=1000).filter(|&row| is_bad(row)).collect();
        assert_eq!(run_batch(MS, is_bad).1, bad);
    }
}

#[test]
fn a_handler_whose_jobs_cannot_be_recorded_stops_lets_go_and_holds_up_no_other() {
    let mut simulation = Simulation::new(8, [(handler(), MS), (handler(), MS)]);
    simulation.handlers[0].refusal = Some(Refusal::Statement);
    simulation.publish(0, 100_000);
    trickle(&mut simulation, 1);
    let started = simulation.handlers[0].starts.len();
    assert!(started < 1000, "{started}");
    assert_eq!(simulation.handlers[1].starts.len(), 50);

    simulation.run_for(LEASE - SECOND / 2);
    assert!(simulation.scheduler.in_flight().is_empty());
    assert!(simulation.scheduler.has_trouble_recording(LEASE, simulation.now()));
    assert_eq!(simulation.handlers[0].starts.len(), started, "it rests for a lease");

    simulation.handlers[0].refusal = None;
    simulation.run_for(LEASE);
    assert!(simulation.handlers[0].starts.len() > started + 2000);
    assert!(!simulation.scheduler.has_trouble_recording(LEASE, simulation.now()));
}

#[test]
fn only_an_outage_gives_an_attempt_back() {
    for (refusal, attempts) in [(Refusal::Statement, 1), (Refusal::Lock, 1), (Refusal::Outage, 0)] {
        let mut simulation = Simulation::new(1, [(handler(), MS)]);
        (simulation.handlers[0].is_bad, simulation.handlers[0].refusal) = (|_| true, Some(refusal));
        simulation.publish(0, 1);
        simulation.run_for(if refusal == Refusal::Statement { SECOND } else { 3 * LEASE });
        simulation.handlers[0].refusal = None;
        simulation.run_for(SECOND);
        let [requeued] = &simulation.handlers[0].requeued[..] else { panic!("{refusal:?}") };
        assert_eq!(requeued.attempts, attempts, "{refusal:?}");
    }
}

#[test]
fn a_call_of_a_batch_never_mixes_attempts() {
    let batch = Some(Batch { size: 10, wait: MS });
    let mut simulation = Simulation::new(4, [(HandlerSpec { batch, ..handler() }, MS)]);
    (0..3).for_each(|_| simulation.publish(0, 2));
    simulation.handlers[0].backlog.chunks.values_mut().nth(1).unwrap().attempts = 2;
    simulation.run_for(20 * MS);
    assert_eq!(simulation.handlers[0].attempts, [vec![1; 4], vec![3; 2]]);
}
