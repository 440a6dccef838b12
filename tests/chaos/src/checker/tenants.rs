//! The promises about tenants and priorities. That of order is checked with all other order.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Evidence, Histories, Kind, Verdict, Violation};
use crate::events::Shared;
use crate::journal::{Entry, Handler, Step};
use crate::tenancy::Tenancy;

/// So many jobs of others, with none of its own between them, starve a tenant and priority. Low
/// work has one start in twenty, which each worker counts for itself.
pub const MAX_PASSED_BY: usize = 150;
/// A rate keeps this much unused allowance.
const RATE_SLACK: Duration = Duration::from_millis(20);

/// How much there was to check, and by what margin it passed.
#[derive(Debug, Default)]
pub struct TenantFigures {
    /// Committed events with a tenant.
    pub with_tenant: usize,
    /// Committed events that are High or Low.
    pub with_priority: usize,
    /// The calls that were held to their tenant's limits.
    pub limited_calls: usize,
    /// The most jobs that ran while those of another tenant or priority waited.
    pub most_passed_by: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Change {
    Came,
    Ran,
}

/// Whether the job started only once, and was not erased. Its worker then kept its claim until it had
/// settled the job, or the job would have run again. Limits do not hold for a worker that is lost.
fn kept_its_claim(evidence: &Evidence, histories: &Histories, id: i64) -> bool {
    let history = histories.get(&(Handler::Capped, id));
    history.is_some_and(|history| history.starts == 1 && history.successes == 1)
        && !evidence.withdrawn.contains(&id)
}

impl Verdict {
    pub(super) fn check_tenants(&mut self, evidence: &Evidence, histories: &Histories) {
        for tenancy in evidence.facts.iter().map(|fact| Tenancy::of(fact.id)) {
            self.tenants.with_tenant += usize::from(tenancy.tenant != 0);
            self.tenants.with_priority += usize::from(tenancy.priority != 0);
        }
        self.check_contexts(evidence);
        self.check_tenant_concurrency(evidence, histories);
        self.check_tenant_rate(evidence, histories);
        self.check_turns(evidence, histories);
    }

    fn check_contexts(&mut self, evidence: &Evidence) {
        let is_upgrade = evidence.before_audit.is_some();
        for Entry { handler, step, id, .. } in &evidence.journal {
            let violation = match handler {
                _ if *step != Step::WrongTenant => continue,
                // A worker of the last release passes no tenant on to what it publishes.
                Handler::Receipt | Handler::AuditFollowUp if is_upgrade => continue,
                Handler::Batch | Handler::Grouped => Violation::MixedBatch,
                _ => Violation::WrongTenant,
            };
            self.flag(violation, || format!("{handler:?} of {id}"));
        }
    }

    fn check_tenant_concurrency(&mut self, evidence: &Evidence, histories: &Histories) {
        let mut running = BTreeMap::<_, BTreeSet<_>>::new();
        for &Entry { handler, step, id, .. } in &evidence.journal {
            if handler != Handler::Capped || !kept_its_claim(evidence, histories, id) {
                continue;
            }
            let calls = running.entry(Tenancy::of(id).tenant).or_default();
            if step == Step::Succeeded {
                calls.remove(&id);
            } else if step == Step::Started {
                self.tenants.limited_calls += 1;
                calls.insert(id);
                if calls.len() > Shared::CONCURRENCY {
                    self.flag(Violation::OverTenantConcurrency, || format!("{calls:?} at once"));
                }
            }
        }
    }

    /// The rate spaces the claims. A job may start long after its claim, but the tenant's concurrency
    /// bounds how many are between the two, and so how far the starts can get ahead of the rate.
    fn check_tenant_rate(&mut self, evidence: &Evidence, histories: &Histories) {
        let allowed_lead = Shared::RATE_STEP * Shared::CONCURRENCY as u32 + RATE_SLACK;
        let mut starts = evidence.start_times.clone();
        starts.retain(|&(id, _)| kept_its_claim(evidence, histories, id));
        starts.sort_by_key(|&(_, time)| time);
        let mut next_starts = BTreeMap::new();
        for (id, time) in starts {
            let next = next_starts.entry(Tenancy::of(id).tenant).or_insert(time);
            let lead = next.saturating_sub(time);
            *next = time + lead + Shared::RATE_STEP;
            if lead > allowed_lead {
                self.flag(Violation::OverTenantRate, || format!("{id} started {lead:.0?} early"));
            }
        }
    }

    /// Counts jobs and not time, so it needs no excuses for faults or for a slow machine.
    fn check_turns(&mut self, Evidence { timeline, .. }: &Evidence, histories: &Histories) {
        let mut changes = Vec::new();
        for (&(handler, id), history) in histories {
            if let (Handler::Crowded, Some(line)) = (handler, history.first_success) {
                changes.push((line, Change::Ran, id));
            }
        }
        for due in timeline.due.iter().filter(|due| due.kind == Kind::Shared) {
            let ran = histories.get(&(Handler::Crowded, due.id)).and_then(|job| job.first_success);
            let came = timeline.ticks.get(due.tick).map(|tick| tick.lines);
            let came = came.filter(|&came| ran.is_none_or(|ran| came <= ran));
            changes.extend(came.map(|line| (line, Change::Came, due.id)));
        }
        changes.sort();

        // For each tenant and priority: which jobs wait, and how many of others have run since its last.
        let mut lines = BTreeMap::<Tenancy, (BTreeSet<i64>, usize)>::new();
        for (_, change, id) in changes {
            let tenancy = Tenancy::of(id);
            let (waiting, passed_by) = lines.entry(tenancy).or_default();
            if change == Change::Came {
                waiting.insert(id);
                continue;
            }
            waiting.remove(&id);
            *passed_by = 0;
            for (other, (waiting, passed_by)) in &mut lines {
                // Workers in trouble may hold as many as the handler has slots, but no more.
                if *other == tenancy || waiting.len() <= Shared::CONCURRENCY {
                    continue;
                }
                *passed_by += 1;
                self.tenants.most_passed_by = self.tenants.most_passed_by.max(*passed_by);
                if *passed_by == MAX_PASSED_BY {
                    self.flag(Violation::Starved, || {
                        format!("{other:?} with {} jobs", waiting.len())
                    });
                }
            }
        }
    }
}
