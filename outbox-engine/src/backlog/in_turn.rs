//! Going through a subscription's turns, by the rules of `queue::turns`.

use super::{Backlog, count_jobs, cut};
use crate::queue::claim::{Allowance, ClaimedChunk};
use crate::queue::demand::Demand;
use crate::queue::limits::TenantUsage;
use crate::queue::turns::{self, Line, MAX_TURNS, ROUND};

pub(super) async fn take<B: Backlog>(
    demand: &Demand<'_>,
    backlog: &mut B,
) -> Result<Vec<ClaimedChunk>, B::Error> {
    let request = demand.request;
    if !request.is_for_suspects() {
        backlog.add_plain_turn().await?;
    }
    let (mut claimed, mut left, mut turns_left) = (Vec::new(), demand.allowance(), MAX_TURNS);
    for (priority, most) in turns::passes(request) {
        let mut wanted = most.min(left.jobs);
        while wanted.min(left.chunks).min(turns_left) > 0 {
            let tenants = without_repeats(backlog.due_tenants(priority, ROUND).await?);
            if tenants.is_empty() {
                break;
            }
            let share = turns::share(demand, wanted.min(left.chunks), tenants.len());
            for tenant in &tenants {
                let jobs = share.min(wanted);
                if jobs.min(left.chunks).min(turns_left) == 0 {
                    break;
                }
                let (line, slack) = (Line { tenant, priority }, turns::slack(demand, jobs, wanted));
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
    if let Some(turn) = turns::next_turn(demand, allowed, count_jobs(&claimed), first_due) {
        backlog.add_turn(line, turn).await?;
    }
    Ok(claimed)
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
