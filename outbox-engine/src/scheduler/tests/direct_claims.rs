//! What a worker offers to take from its own relay.

use outbox_core::engine_api::Batch;

use super::simulation::{FOREVER, MS, Simulation, handler};
use crate::queue::state::CRASHES_TO_ISOLATE;
use crate::queue::subscription::HandlerSpec;

/// How many jobs it would take, and of which handlers.
fn offer(simulation: &mut Simulation) -> Option<(usize, Vec<i64>)> {
    let claim = simulation.scheduler.plan_direct_claim(simulation.now())?;
    simulation.scheduler.end_claim(claim.generation);
    Some((claim.jobs, claim.subscriptions))
}

#[test]
fn it_takes_no_more_than_its_free_slots_and_passes_no_job_that_waits() {
    let batched = HandlerSpec { batch: Some(Batch { size: 10, wait: MS }), ..handler() };
    let transactional = HandlerSpec { transactional: true, ..handler() };
    let handlers = [handler(), batched, transactional].map(|handler| (handler, FOREVER));
    let mut simulation = Simulation::with_transactions(4, 1, handlers);
    assert_eq!(offer(&mut simulation), None, "it has not looked for older jobs");
    simulation.run_for(MS);
    assert_eq!(offer(&mut simulation), Some((4, vec![0, 2])));

    simulation.publish(0, 1);
    assert_eq!(offer(&mut simulation), Some((4, vec![2])), "a job waits in the database");
    simulation.publish(2, 1);
    simulation.run_for(10 * MS);
    assert_eq!(offer(&mut simulation), Some((2, vec![0])), "the one transaction is taken");
    simulation.publish(0, 2);
    simulation.run_for(10 * MS);
    assert_eq!(offer(&mut simulation), None);
}

#[test]
fn it_says_how_many_transactions_it_can_begin() {
    let transactional = HandlerSpec { transactional: true, ..handler() };
    let mut simulation = Simulation::with_transactions(8, 3, [(transactional, FOREVER)]);
    simulation.publish(0, 1);
    simulation.run_for(10 * MS);
    let claim = simulation.scheduler.plan_direct_claim(simulation.now()).unwrap();
    assert_eq!((claim.jobs, claim.transactions), (7, 2));
}

#[test]
fn a_suspect_that_needs_the_process_to_itself_waits_for_the_relays_answer() {
    let mut simulation = Simulation::new(4, [(handler(), FOREVER)]);
    simulation.run_for(MS);
    let open = simulation.scheduler.plan_direct_claim(simulation.now()).unwrap();
    simulation.add_suspects(0, 1, CRASHES_TO_ISOLATE);
    simulation.scheduler.note_suspects(&[(0, CRASHES_TO_ISOLATE)].into());
    simulation.run_for(10 * MS);
    assert_eq!(simulation.handlers[0].starts.len(), 0);

    simulation.scheduler.end_claim(open.generation);
    simulation.run_for(10 * MS);
    assert_eq!(simulation.handlers[0].starts.len(), 1);
    assert_eq!(offer(&mut simulation), None);
}

#[test]
fn a_claim_is_not_judged_while_it_is_open_even_if_a_later_one_has_ended() {
    let scheduler = &mut Simulation::new(4, [(handler(), FOREVER)]).scheduler;
    let (relays, claimers) = (scheduler.begin_claim(), scheduler.begin_claim());
    scheduler.end_claim(claimers);
    assert!(scheduler.ended_claims() < relays);
    scheduler.end_claim(relays);
    assert_eq!(scheduler.ended_claims(), claimers);
}
