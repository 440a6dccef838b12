//! Sharing slots, timeouts, batches and stopping.

use outbox_core::engine_api::Batch;

use super::simulation::{FOREVER, MS, SECOND, Simulation, handler};
use crate::queue::settle::Requeue;
use crate::queue::subscription::HandlerSpec;
use crate::scheduler::ClaimPlan;

fn jobs_in(requeued: &[Requeue]) -> usize {
    requeued.iter().map(|requeue| requeue.events.len()).sum()
}

#[test]
fn handlers_with_backlogs_share_the_slots_evenly() {
    let mut simulation = Simulation::new(8, [(handler(), 100 * MS), (handler(), 10 * MS)]);
    simulation.publish(0, 10_000);
    simulation.publish(1, 10_000);
    simulation.run_for(SECOND);
    // Four slots each make 40 and 400. The quick one borrows a slot while the slow one claims.
    assert_eq!(simulation.handlers[0].starts.len(), 40);
    assert!((400..440).contains(&simulation.handlers[1].starts.len()));
}

#[test]
fn a_handler_gets_one_spare_slot_once_all_others_have_been_stuck_for_a_second() {
    let mut simulation = Simulation::new(4, [(handler(), FOREVER), (handler(), FOREVER)]);
    simulation.publish(0, 100);
    simulation.run_for(100 * MS);
    simulation.publish(1, 100);
    simulation.run_for(5 * SECOND);
    let [_, _, _, last_taken] = simulation.handlers[0].starts[..] else { panic!("four slots") };
    assert_eq!(simulation.handlers[1].starts, [last_taken + SECOND]);
}

#[test]
fn a_call_times_out_at_its_deadline_and_spends_an_attempt() {
    let hasty = HandlerSpec { timeout: 300 * MS, ..handler() };
    let mut simulation = Simulation::new(1, [(hasty, FOREVER)]);
    simulation.publish(0, 2);
    simulation.run_for(301 * MS);

    assert_eq!(simulation.handlers[0].starts, [0, 300].map(|ms| ms * MS));
    let [failed] = &simulation.handlers[0].requeued[..] else { panic!("one job failed") };
    assert_eq!((failed.attempts, failed.delay_ms), (1, Some(5000)));
    assert_eq!(failed.error.as_deref(), Some("timed out after 300ms"));
}

#[test]
fn a_slow_handler_claims_only_what_fills_its_slots() {
    let mut simulation = Simulation::new(4, [(handler(), SECOND)]);
    simulation.publish(0, 1000);
    simulation.run_for(3500 * MS);
    simulation.scheduler.stop(simulation.now());
    simulation.run_for(MS);
    assert_eq!(simulation.handlers[0].starts.len(), 16);
    assert_eq!(simulation.handlers[0].requeued, []);
}

#[test]
fn jobs_that_wait_a_second_for_a_slot_go_back_with_no_attempt_spent() {
    let mut simulation = Simulation::new(2, [(handler(), MS)]);
    simulation.publish(0, 10_000);
    simulation.run_for(200 * MS);
    simulation.handlers[0].call_time = FOREVER;
    simulation.run_for(900 * MS);
    assert_eq!(simulation.handlers[0].requeued, []);

    simulation.run_for(110 * MS);
    let requeued = &simulation.handlers[0].requeued;
    assert!(jobs_in(requeued) > 20, "{requeued:?}");
    assert!(requeued.iter().all(|job| (job.attempts, job.delay_ms) == (0, None)));
}

#[test]
fn a_batch_starts_when_it_is_full_or_its_wait_is_over() {
    let batch = Some(Batch { size: 10, wait: 200 * MS });
    let mut simulation = Simulation::new(4, [(HandlerSpec { batch, ..handler() }, MS)]);
    simulation.publish(0, 3);
    simulation.run_for(SECOND);
    simulation.publish(0, 3);
    simulation.run_for(50 * MS);
    simulation.publish(0, 7);
    simulation.run_for(SECOND);
    assert_eq!(simulation.handlers[0].starts, [200 * MS, 1050 * MS]);
}

#[test]
fn a_trickle_that_outpaces_the_claims_does_not_keep_a_batch_waiting() {
    let batch = Some(Batch { size: 1000, wait: 20 * MS });
    let mut simulation = Simulation::new(4, [(HandlerSpec { batch, ..handler() }, MS)]);
    for _ in 0..50 {
        simulation.publish(0, 1);
        simulation.run_for(MS);
    }
    assert_eq!(simulation.handlers[0].starts, [20 * MS, 41 * MS]);
}

#[test]
fn a_stop_lets_running_calls_end_and_gives_back_the_rest() {
    let mut simulation = Simulation::new(2, [(handler(), 2 * MS)]);
    simulation.publish(0, 10_000);
    simulation.run_for(201 * MS);
    let started = simulation.handlers[0].starts.len();
    simulation.scheduler.stop(simulation.now());
    simulation.run_for(3 * MS);

    let handler = &simulation.handlers[0];
    assert_eq!(handler.starts.len(), started);
    assert!(jobs_in(&handler.requeued) > 0 && handler.requeued.iter().all(|job| job.attempts == 0));
    assert!(simulation.scheduler.in_flight().is_empty());
    assert!(matches!(simulation.scheduler.plan_claim(simulation.now()), ClaimPlan::Stop));
}
