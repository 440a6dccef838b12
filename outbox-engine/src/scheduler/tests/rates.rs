//! A `rate` spaces starts evenly.

use std::time::Duration;

use outbox_core::engine_api::Rate;

use super::simulation::{MS, SECOND, Simulation, handler};
use crate::queue::subscription::HandlerSpec;

fn limited(count: u32) -> HandlerSpec {
    HandlerSpec { rate: Some(Rate { count, per: SECOND }), ..handler() }
}

fn gaps(starts: &[Duration]) -> Vec<Duration> {
    starts.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

#[test]
fn a_backlog_starts_at_the_rate_and_evenly_spaced() {
    let mut simulation = Simulation::new(32, [(limited(10), MS)]);
    simulation.publish(0, 1000);
    simulation.run_for(5 * SECOND);

    // The first start also uses the 20 ms of allowance that are kept.
    let gaps = gaps(&simulation.handlers[0].starts);
    assert_eq!(gaps.len(), 50);
    assert!(gaps[0] >= 80 * MS, "{gaps:?}");
    assert!(gaps[1..].iter().all(|gap| gap.abs_diff(100 * MS) <= 2 * MS), "{gaps:?}");
}

#[test]
fn a_lull_saves_up_no_more_than_twenty_milliseconds_of_starts() {
    let mut simulation = Simulation::new(32, [(limited(100), MS)]);
    simulation.publish(0, 1);
    simulation.run_for(10 * SECOND);
    simulation.publish(0, 1000);
    simulation.run_for(5 * MS);
    assert_eq!(simulation.handlers[0].starts.len(), 1 + 3);
}

#[test]
fn a_trickle_below_the_rate_never_waits() {
    let mut simulation = Simulation::new(32, [(limited(10), MS)]);
    for _ in 0..5 {
        simulation.publish(0, 1);
        simulation.run_for(150 * MS);
    }
    assert_eq!(simulation.handlers[0].starts, [0, 150, 300, 450, 600].map(|ms| ms * MS));
}

#[test]
fn a_busy_neighbour_leaves_the_spacing_alone() {
    let mut simulation = Simulation::new(4, [(limited(10), MS), (handler(), 3 * MS)]);
    simulation.publish(1, 100_000);
    simulation.run_for(SECOND);
    simulation.publish(0, 1000);
    simulation.run_for(2 * SECOND);

    let gaps = gaps(&simulation.handlers[0].starts);
    assert_eq!(gaps.len(), 20);
    assert!(gaps[1..].iter().all(|gap| gap.abs_diff(100 * MS) <= 5 * MS), "{gaps:?}");
}
