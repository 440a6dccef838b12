//! Serving tenants in turn, and priorities in order, at a cost that does not follow the backlog.
//!
//! A *line* is a subscription's ready chunks of one tenant and priority. Whatever makes a chunk ready
//! adds a *turn* for its line. A claim goes through the turns that are due, oldest first. For each it
//! takes a share of the line's jobs, and replaces all of the line's turns by one at the end of the queue.
//! That turn is put off if the tenant is paused or at a limit, so a claim never scans past its jobs.

use super::backlog::{Backlog, Demand, count_jobs, cut};
use super::chunk::{HIGH, LOW, NORMAL};
use super::claim::{Allowance, ClaimedChunk};
use super::limits::{NS_PER_MS, TenantAllowance, TenantUsage};

/// How many turns are listed at a time. Their lines share what the request still wants.
const ROUND: usize = 64;
/// The most turns that one request goes through.
const MAX_TURNS: usize = 512;
/// A turn of this many jobs may run to twice that, to end with a whole chunk.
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

pub(super) async fn take<B: Backlog>(
    demand: &Demand<'_>,
    backlog: &mut B,
) -> Result<Vec<ClaimedChunk>, B::Error> {
    let request = demand.request;
    if !request.is_for_suspects() {
        backlog.add_plain_turn().await?;
    }
    let mut left = demand.allowance();
    let jobs_per_turn = demand.cutter(left).jobs_per_turn();
    let (mut claimed, mut turns_left) = (Vec::new(), MAX_TURNS);
    let reserved = [(LOW, request.reserved.low), (NORMAL, request.reserved.normal)];
    let in_order = [HIGH, NORMAL, LOW].map(|priority| (priority, usize::MAX));

    for (priority, mut wanted) in reserved.into_iter().chain(in_order) {
        while wanted.min(left.jobs).min(left.chunks).min(turns_left) > 0 {
            let tenants = without_repeats(backlog.due_tenants(priority, ROUND).await?);
            let share = match tenants.len() {
                0 => break,
                _ if request.is_for_spare_slots() => jobs_per_turn,
                lines => wanted.min(left.jobs).min(left.chunks).div_ceil(lines).max(jobs_per_turn),
            };
            for tenant in &tenants {
                let jobs = share.min(wanted).min(left.jobs);
                if jobs.min(left.chunks).min(turns_left) == 0 {
                    break;
                }
                let is_long = jobs >= LONG_TURN && !demand.limits.is_limited();
                let slack = if is_long { jobs.min(wanted.min(left.jobs) - jobs) } else { 0 };
                let line = Line { tenant, priority };
                let chunks =
                    take_turn(demand, backlog, line, Allowance { jobs, ..left }, slack).await?;
                wanted -= count_jobs(&chunks);
                left.jobs -= count_jobs(&chunks);
                left.chunks -= chunks.len();
                turns_left -= 1;
                claimed.extend(chunks);
            }
            if request.is_for_suspects() {
                break;
            }
        }
    }
    Ok(claimed)
}

async fn take_turn<B: Backlog>(
    demand: &Demand<'_>,
    backlog: &mut B,
    line: Line<'_>,
    share: Allowance,
    slack: usize,
) -> Result<Vec<ClaimedChunk>, B::Error> {
    let Demand { request, limits, now, .. } = demand;
    let usage = match limits.has_tenant_rules() {
        true => backlog.usage(line.tenant).await?,
        false => TenantUsage::default(),
    };
    let allowed = limits.allow_tenant(usage, share.jobs, share.call.is_some(), *now);
    let chunks =
        if request.passes_over(line.tenant) { 0 } else { allowed.chunks.min(share.chunks) };
    let cutter = demand.cutter(Allowance { jobs: allowed.jobs, chunks, ..share }).with_slack(slack);
    let claimed = cut(backlog, Some(line), cutter).await?;

    let first_due = if request.is_for_suspects() { None } else { backlog.end_turns(line).await? };
    if let Some(turn) = next_turn(demand, allowed, count_jobs(&claimed), first_due) {
        backlog.add_turn(line, turn).await?;
    }
    Ok(claimed)
}

/// A line with no jobs left keeps a turn only for as long as its rate has to be remembered.
fn next_turn(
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

fn without_repeats(tenants: Vec<String>) -> Vec<String> {
    let mut distinct = Vec::with_capacity(tenants.len());
    for tenant in tenants {
        if !distinct.contains(&tenant) {
            distinct.push(tenant);
        }
    }
    distinct
}
