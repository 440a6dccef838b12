//! Turns, priorities, a tenant's rate, and spare slots for tenants.

use std::time::Duration;

use outbox_core::engine_api::Batch;

use super::simulation::{FOREVER, Handler, MS, SECOND, Simulation, handler};
use crate::queue::chunk::{HIGH, LOW, NORMAL};
use crate::queue::subscription::HandlerSpec;

fn starts_of(handler: &Handler, tenant: &str) -> Vec<Duration> {
    let calls = handler.starts.iter().zip(&handler.lines);
    calls.filter(|(_, line)| line.0 == tenant).map(|(&at, _)| at).collect()
}

#[test]
fn a_small_tenant_waits_for_no_backlog_whether_calls_are_quick_or_slow() {
    for (big, call_time) in [("big", MS), ("big", 200 * MS), ("", MS), ("", 200 * MS)] {
        let mut simulation = Simulation::new(4, [(handler(), call_time)]);
        simulation.publish_as(0, big, NORMAL, 20_000);
        simulation.run_for(SECOND);
        simulation.publish_as(0, "small", NORMAL, 1);
        simulation.run_for(60 * MS + call_time);
        assert_eq!(starts_of(&simulation.handlers[0], "small").len(), 1, "{big:?} {call_time:?}");
    }
}

#[test]
fn tenants_with_a_backlog_get_equal_shares_whatever_its_size() {
    let mut simulation = Simulation::new(8, [(handler(), 2 * MS)]);
    let tenants = [("a", 20_000), ("", 10_000), ("c", 3000)];
    tenants.iter().for_each(|&(tenant, jobs)| simulation.publish_as(0, tenant, NORMAL, jobs));
    simulation.run_for(SECOND);
    for (tenant, _) in tenants {
        let started = starts_of(&simulation.handlers[0], tenant).len();
        assert!((1100..1600).contains(&started), "{tenant:?} got {started} of 4000");
    }
}

#[test]
fn high_goes_first_and_each_lower_priority_keeps_one_start_in_twenty() {
    for (slots, call_time) in [(1, 60 * MS), (32, 600 * MS), (4, 20 * MS)] {
        let mut simulation = Simulation::new(slots, [(handler(), call_time)]);
        [LOW, NORMAL, HIGH]
            .iter()
            .for_each(|&priority| simulation.publish_as(0, "", priority, 4000));
        simulation.run_for(15 * SECOND);
        let lines = &simulation.handlers[0].lines;
        let share =
            |priority| lines.iter().filter(|line| line.1 == priority).count() * 100 / lines.len();
        assert_eq!(lines[0].1, HIGH);
        assert!(share(HIGH) >= 85 && share(NORMAL) >= 5 && share(LOW) >= 5, "{slots} slots");
    }
}

#[test]
fn a_tenants_rate_holds_over_its_priorities_and_slows_no_other_tenant() {
    let mut simulation = Simulation::new(8, [(handler(), MS)]);
    simulation.handlers[0].limits.tenant_rate_step_ns = Some(100_000_000);
    [LOW, HIGH].iter().for_each(|&priority| simulation.publish_as(0, "backlog", priority, 500));
    // Its line is empty after each start, and the rate must outlast that.
    for _ in 0..60 {
        simulation.publish_as(0, "trickle", NORMAL, 1);
        simulation.run_for(50 * MS);
    }
    for tenant in ["backlog", "trickle"] {
        let starts = starts_of(&simulation.handlers[0], tenant);
        assert_eq!(starts.len(), 30, "{tenant}");
        assert!(
            starts.windows(11).all(|eleven| eleven[10] - eleven[0] > SECOND),
            "{tenant}: {starts:?}"
        );
    }
}

#[test]
fn a_tenant_keeps_up_beside_fifty_that_hang() {
    let batch = Some(Batch { size: 10, wait: MS });
    let transactional = HandlerSpec { transactional: true, ..handler() };
    for spec in [handler(), transactional, HandlerSpec { batch, ..handler() }] {
        let mut simulation = Simulation::new(32, [(spec, 5 * MS)]);
        simulation.handlers[0].hangs = |tenant| tenant != "well";
        (0..50).for_each(|tenant| simulation.publish_as(0, &tenant.to_string(), NORMAL, 200));
        simulation.run_for(SECOND + 100 * MS);
        for sent in 1..=20 {
            simulation.publish_as(0, "well", NORMAL, 1);
            simulation.run_for(70 * MS);
            assert_eq!(starts_of(&simulation.handlers[0], "well").len(), sent);
        }
        assert_eq!(simulation.scheduler.running_calls(), 50, "one for each tenant that hangs");
    }
}

#[test]
fn tenants_that_hang_at_most_double_the_slots_and_leave_another_handler_one() {
    let mut simulation = Simulation::new(16, [(handler(), FOREVER), (handler(), MS)]);
    (0..200).for_each(|tenant| simulation.publish_as(0, &tenant.to_string(), NORMAL, 3));
    simulation.run_for(SECOND - MS);
    assert_eq!(simulation.scheduler.running_calls(), 16);
    simulation.run_for(2 * SECOND);
    assert_eq!(simulation.scheduler.running_calls(), 30);

    simulation.publish(1, 10);
    simulation.run_for(100 * MS);
    assert_eq!(simulation.handlers[1].starts.len(), 10);
}

#[test]
fn slow_jobs_without_a_tenant_get_no_spare_slot_and_keep_none_from_a_tenant() {
    let mut simulation = Simulation::new(4, [(handler(), FOREVER)]);
    simulation.publish(0, 100);
    simulation.run_for(3 * SECOND);
    assert_eq!(simulation.scheduler.running_calls(), 4);

    simulation.publish_as(0, "a", NORMAL, 100);
    simulation.run_for(3 * SECOND);
    assert_eq!(starts_of(&simulation.handlers[0], "a").len(), 1);
    assert_eq!(simulation.scheduler.running_calls(), 5);
}
