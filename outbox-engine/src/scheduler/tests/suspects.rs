//! Clearing the jobs that workers held when they crashed.

use std::collections::HashMap;
use std::time::Duration;

use super::simulation::{MS, SECOND, Simulation, handler};
use crate::queue::claim::Request;
use crate::scheduler::ClaimPlan;

/// How many of 1,000 suspects with so many crashes start in a second.
fn cleared(crashes: i64, call_time: Duration) -> usize {
    let mut simulation = Simulation::new(16, [(handler(), call_time)]);
    simulation.add_suspects(0, 1000, crashes);
    simulation.scheduler.note_suspects(&HashMap::from([(0, crashes)]));
    simulation.run_for(SECOND);
    simulation.handlers[0].starts.len()
}

#[test]
fn new_suspects_are_cleared_in_groups_and_those_that_crash_again_one_at_a_time() {
    assert_eq!(cleared(2, 5 * MS), 1000);
    assert!((100..=200).contains(&cleared(3, 5 * MS)));
    assert_eq!(cleared(2, 600 * MS), 2);
}

#[test]
fn no_handler_waits_for_the_suspects_of_another() {
    let mut simulation = Simulation::new(16, [(handler(), MS), (handler(), MS), (handler(), MS)]);
    simulation.scheduler.note_suspects(&HashMap::from([(0, 2), (1, 3), (2, 4)]));
    let ClaimPlan::Claim(_, requests) = simulation.scheduler.plan_claim(simulation.now()) else {
        panic!("it claims nothing")
    };
    let asking = requests.into_iter().filter(Request::is_for_suspects);
    assert_eq!(Vec::from_iter(asking.map(|request| request.subscription)), [0, 1]);
}
