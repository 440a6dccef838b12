//! Debouncing: which events of one type, tenant and key run, and when.
//!
//! Publishers in any language need this rule, so both databases have it in SQL: Postgres in the relay's
//! `debounce.sql`, and SQLite in the triggers of `windows.sql`. `store/rule_tests` holds both to this.

/// A debounced event as it commits. Times are in milliseconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    pub event: i64,
    pub committed_at: i64,
    pub quiet: i64,
    pub at_most: Option<i64>,
}

/// Events of which each committed before the one ahead of it was due. Only the last runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Burst {
    pub last: i64,
    pub due_at: i64,
    /// The earliest that the `at_most` of any of its events gives.
    deadline: Option<i64>,
}

/// The key's latest burst once this event has arrived, and the event that it supersedes.
pub(crate) fn arrive(latest: Option<Burst>, arrival: Arrival) -> (Burst, Option<i64>) {
    let Arrival { event, committed_at, quiet, at_most } = arrival;
    let joined = latest.filter(|burst| committed_at < burst.due_at);
    let own_deadline = at_most.map(|limit| committed_at + limit);
    let deadline = own_deadline.into_iter().chain(joined.and_then(|burst| burst.deadline)).min();
    let due_at = (committed_at + quiet).min(deadline.unwrap_or(i64::MAX));
    (Burst { last: event, due_at, deadline }, joined.map(|burst| burst.last))
}

#[test]
fn a_burst_ends_after_its_quiet_time_or_at_its_deadline() {
    let mut latest = None;
    let steps = [0, 9, 18, 24, 25, 35].map(|committed_at| {
        let arrival = Arrival { event: committed_at, committed_at, quiet: 10, at_most: Some(25) };
        let (burst, superseded) = arrive(latest, arrival);
        latest = Some(burst);
        (burst.due_at, superseded)
    });
    assert_eq!(
        steps,
        [(10, None), (19, Some(0)), (25, Some(9)), (25, Some(18)), (35, None), (45, None)]
    );
}
