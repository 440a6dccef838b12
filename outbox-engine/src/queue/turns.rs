//! Serving tenants in turn, and priorities in order, at a cost that does not follow the backlog.
//!
//! A *line* is a subscription's ready chunks of one tenant and priority. Whatever makes a chunk ready
//! adds a *turn* for its line. A claim goes through the turns that are due, oldest first. For each it
//! takes a share of the line's jobs, and replaces all of the line's turns by one at the end of the queue.
//! That turn is put off if the tenant is paused or at a limit, so a claim never scans past its jobs.

use super::chunk::{HIGH, LOW, NORMAL};
use super::claim::Request;
use super::demand::Demand;
use super::limits::{NS_PER_MS, TenantAllowance};

/// How many turns are listed at a time. Their lines share what the request still wants.
pub(crate) const ROUND: usize = 64;
/// The most turns that one request goes through.
pub(crate) const MAX_TURNS: usize = 512;
/// A turn of this many jobs may take half as many again, to end with a whole chunk.
const LONG_TURN: usize = 32;
/// A line that waits for its rate is looked at again by then, in case the rate has been raised.
const MAX_RATE_WAIT_MS: i64 = 60_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Line<'t> {
    /// Empty for none.
    pub tenant: &'t str,
    pub priority: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Turn {
    pub due_at: i64,
    /// It stands for the line's chunks that are due from then on. `None` if it stands for none.
    pub first_due: Option<i64>,
    /// When the tenant's next job may start. Turns are the only record of that.
    pub rate_next_ns: Option<i64>,
}

/// The priorities in the order in which they are served, each with the most jobs to take of it.
pub(crate) fn passes(request: &Request) -> [(i64, usize); 5] {
    let (reserved, all) = (request.reserved, usize::MAX);
    [(LOW, reserved.low), (NORMAL, reserved.normal), (HIGH, all), (NORMAL, all), (LOW, all)]
}

/// The jobs of one turn, when so many `lines` share what is `wanted`.
pub(crate) fn share(demand: &Demand<'_>, wanted: usize, lines: usize) -> usize {
    let least = demand.cutter(demand.allowance()).jobs_per_turn();
    if demand.request.is_for_spare_slots() { least } else { wanted.div_ceil(lines).max(least) }
}

/// How far a turn of so many `jobs` may go beyond them.
pub(crate) fn slack(demand: &Demand<'_>, jobs: usize, wanted: usize) -> usize {
    if jobs >= LONG_TURN && !demand.limits.is_limited() { (jobs / 2).min(wanted - jobs) } else { 0 }
}

/// A line with no jobs left keeps a turn only for as long as its rate has to be remembered.
pub(crate) fn next_turn(
    demand: &Demand<'_>,
    allowed: TenantAllowance,
    taken: usize,
    first_due: Option<i64>,
) -> Option<Turn> {
    let now = demand.now;
    let rate_next_ns = demand.limits.tenant_rate_after(allowed, taken);
    let rate_due = rate_next_ns.map(|next| next.saturating_add(NS_PER_MS - 1) / NS_PER_MS);
    // A millisecond later is out of this claim's reach.
    let earliest = now + i64::from(taken == 0 || demand.request.is_for_spare_slots());
    let due_at = match first_due {
        None => rate_due.filter(|&due| due > now)?,
        Some(first_due) => {
            let rate_due = rate_due.map(|due| due.min(now + MAX_RATE_WAIT_MS));
            [rate_due, allowed.put_off_until]
                .into_iter()
                .flatten()
                .fold(first_due.max(earliest), i64::max)
        }
    };
    Some(Turn { due_at, first_due, rate_next_ns })
}
