//! What a sweep chooses.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::queue::chunk::{HIGH, LOW, NORMAL};
use crate::queue::look_ahead::{Group, HEAD, Position, Reach, Survey, Sweep, Window};

/// Pending events by their tenant and priority. Each one's place is its id and its due time.
struct Pending(Vec<(u16, i64)>);

impl Pending {
    fn of(runs: &[(u16, i64, usize)]) -> Self {
        let run = |&(tenant, priority, events)| vec![(tenant, priority); events];
        Self(runs.iter().flat_map(run).collect())
    }

    fn survey(&self, window: Window) -> Survey {
        let first = match window {
            Window::Oldest(_) => 0,
            Window::After(Position(due, _), _) => usize::try_from(due + 1).unwrap_or(0),
            Window::Newest(events) => self.0.len().saturating_sub(events),
        };
        let (mut groups, mut end) = (HashMap::<_, Vec<i64>>::new(), Position::default());
        for (id, &line) in (0..).zip(&self.0).skip(first).take(window.events()) {
            groups.entry(line).or_default().push(id);
            end = Position(id, id);
        }
        let group = |((tenant, priority), events): ((u16, _), _)| {
            (Group { event_type: "t".into(), tenant: tenant.to_string(), priority }, events)
        };
        Survey { groups: groups.into_iter().map(group).collect(), end, now_us: 0 }
    }

    /// All that one pass chooses.
    fn sweep(&self, reach: Reach) -> Vec<i64> {
        let (now, head) = (Instant::now(), self.survey(Window::Oldest(HEAD)));
        let mut sweep = Sweep::new(reach, now);
        sweep.begin(&head);
        if reach == Reach::Full {
            sweep.pack_if_scattered(&head);
        }
        while let Some(window) = sweep.window() {
            sweep.note(self.survey(window), Duration::ZERO, now);
        }
        let batches = std::iter::repeat_with(|| sweep.take(777));
        batches.take_while(|batch| !batch.is_empty()).flatten().collect()
    }
}

#[test]
fn a_backlog_of_one_group_or_of_an_even_mix_stays_in_order() {
    let mix = Pending((0..60_000).map(|place| (place % 40, NORMAL)).collect());
    for pending in [Pending::of(&[(0, NORMAL, 60_000)]), mix] {
        assert_eq!(pending.sweep(Reach::Recent), [0; 0]);
        assert_eq!(pending.sweep(Reach::Full), [0; 0]);
    }
}

#[test]
fn a_small_group_is_found_behind_two_bursts_and_goes_before_the_second() {
    let runs = [(0, NORMAL, 30_000), (1, NORMAL, 60_000), (2, NORMAL, 2), (0, NORMAL, 5000)];
    let mut pending = Pending::of(&runs);
    pending.0.push((3, NORMAL));
    assert_eq!(pending.sweep(Reach::Recent), [95_002]);
    let expected = [95_002, 90_000, 90_001].into_iter().chain(30_000..40_000);
    assert_eq!(pending.sweep(Reach::Full), Vec::from_iter(expected));
}

#[test]
fn a_higher_priority_goes_ahead_even_if_it_has_half_of_the_backlog() {
    let pending = Pending((0..30_000).map(|place| (0, [LOW, HIGH][place % 2])).collect());
    assert_eq!(pending.sweep(Reach::Full), Vec::from_iter((1..30_000).step_by(2)));
}

#[test]
fn the_events_of_many_tenants_are_relayed_tenant_by_tenant() {
    let pending = Pending((0..60_000).map(|place| (place % 1000, NORMAL)).collect());
    let chosen = pending.sweep(Reach::Full);
    assert_eq!(chosen.len(), 60_000);
    let is_one_tenants = |events: &[i64]| events.windows(2).all(|two| two[1] == two[0] + 1000);
    assert!(chosen.chunks(60).all(is_one_tenants));
}
