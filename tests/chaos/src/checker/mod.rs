//! Compares what committed with what ran. It reads tables and a file, and calls no code of the outbox.

mod evidence;
mod orders;
mod progress;
mod reactions;
mod tenants;
mod windows;

use std::collections::{BTreeMap, HashMap};

pub use evidence::{Evidence, Fact, Kind, backlog};
pub use orders::Orders;
pub use progress::{Due, MAX_IDLE_TICKS, Tick, Timeline};
pub use reactions::REACTIONS;
pub use tenants::{MAX_PASSED_BY, TenantFigures};
pub use windows::{Alert, Edit, Windows};

use crate::events::Doomed;
use crate::journal::{Entry, Handler, Step};
use crate::orders::DECLINED;
use crate::tenancy::Tenancy;

const EXAMPLES: usize = 3;

/// A way to break the promises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    /// A handler never succeeded at an event that committed.
    NeverRan,
    /// A handler ran, or left an effect, for an event that did not commit or was not its own.
    NeverCommitted,
    /// A `tx` effect is absent.
    EffectMissing,
    /// A `tx` effect is there more than once.
    EffectDoubled,
    /// The outbox does not hold one event for each booking, and each fact of a tenant that stays.
    EventCount,
    /// An ordered handler started an event before the one ahead of it had succeeded.
    OutOfOrder,
    /// A job ran with another tenant than its event's.
    WrongTenant,
    /// A batch had an event of another tenant than its own.
    MixedBatch,
    /// More calls of one tenant ran at once than its `tenant_concurrency` allows.
    OverTenantConcurrency,
    /// A tenant's jobs started faster than its `tenant_rate` allows.
    OverTenantRate,
    /// The jobs of one tenant and priority waited while very many others ran.
    Starved,
    /// The last debounced event of a key never ran.
    LastDropped,
    /// A debounced event ran though its own transaction had superseded it.
    NotDebounced,
    /// A dedupe key kept an event out after its life, or let one in during it.
    DedupeLife,
    /// A job lost an attempt though its handler had not failed.
    AttemptSpent,
    /// An event or a job is dead, other than those of the handlers that always fail.
    Dead,
    /// That handler's jobs are not all dead, each once and with its error.
    DeathCount,
    /// A job that died does not have its reaction's effect exactly once, or another job has one.
    ReactionCount,
    /// An instance of a process has another outcome or other effects than its events dictate.
    InstanceEnd,
    /// A healthy handler had work and finished none for long, with no fault to blame.
    Stalled,
    /// The backlog did not drain.
    Stuck,
}

/// The cases of one violation.
#[derive(Debug, Default)]
pub struct Cases {
    /// How many there are.
    pub count: usize,
    /// The first few.
    pub examples: Vec<String>,
}

/// What the checker found.
#[derive(Debug, Default)]
pub struct Verdict {
    /// One for each committed event and handler of it.
    pub jobs: usize,
    /// Calls that got as far as returning `Ok`, counted for each event.
    pub runs: usize,
    /// Runs beyond a job's first, outside a transaction. Delivery is at least once, so they are allowed.
    pub repeats: usize,
    /// Failures that the events asked for.
    pub planned_failures: usize,
    /// Calls of a `tx` handler that a fault cut short or kept from committing.
    pub undone_transactions: usize,
    /// Jobs of the handler that always fails.
    pub planned_deaths: usize,
    /// Debounced events that rightly did not run.
    pub superseded: usize,
    /// Events that a dedupe key with a life kept out.
    pub duplicates: usize,
    /// Instances of the process that were checked.
    pub instances: usize,
    /// The most ticks in a row that counted against a healthy handler, with which and when.
    pub longest_idle: (usize, Option<(Handler, &'static str)>),
    /// What the checks of tenants saw.
    pub tenants: TenantFigures,
    /// Empty if every promise held.
    pub violations: BTreeMap<Violation, Cases>,
}

/// What the journal says of one job. Times are line numbers.
#[derive(Clone, Copy, Default)]
struct History {
    first_start: Option<usize>,
    first_success: Option<usize>,
    starts: usize,
    successes: usize,
    failures: usize,
    cancellations: u32,
    last_attempt: u32,
}

type Histories = HashMap<(Handler, i64), History>;

/// Judges a run.
pub fn check(evidence: &Evidence) -> Verdict {
    let mut verdict = Verdict::default();
    let histories = histories(&evidence.journal);
    verdict.check_order(Handler::Ordered, evidence.facts.iter(), &histories);
    let audited = |fact: &&Fact| has_job(evidence, &histories, Handler::Audit, fact);
    verdict.check_order(Handler::Audit, evidence.facts.iter().filter(audited), &histories);
    verdict.check_progress(&evidence.timeline, &histories);
    verdict.check_tenants(evidence, &histories);
    verdict.check_runs(evidence, histories);
    verdict.check_effects(&evidence.facts, "booking", &evidence.bookings);
    verdict.check_effects(&evidence.facts, "receipt", &evidence.receipts);

    let kept = evidence.facts.iter().filter(|fact| Tenancy::of(fact.id).tenant != Tenancy::ERASED);
    let (stored, due) = (evidence.stored_events, kept.count() + evidence.bookings.len());
    if stored != due {
        verdict.flag(Violation::EventCount, || format!("{stored} are stored, {due} committed"));
    }
    verdict.check_deaths(evidence);
    verdict.check_reactions(evidence);
    verdict.check_orders(&evidence.orders);
    verdict.check_windows(&evidence.windows);
    for (state, count) in &evidence.backlog {
        verdict.flag(Violation::Stuck, || format!("{count} {state}"));
    }
    verdict
}

fn histories(journal: &[Entry]) -> Histories {
    let mut histories = Histories::new();
    for (line, entry) in journal.iter().enumerate() {
        let history = histories.entry((entry.handler, entry.id)).or_default();
        history.first_start.get_or_insert(line);
        history.last_attempt = history.last_attempt.max(entry.attempt);
        match entry.step {
            Step::Started => history.starts += 1,
            Step::Failed => history.failures += 1,
            Step::Cancelled => history.cancellations += 1,
            Step::WrongTenant => {}
            Step::Succeeded => {
                history.successes += 1;
                history.first_success.get_or_insert(line);
            }
        }
    }
    histories
}

/// An event from before the pattern handler was recorded has a job for it only if it was relayed later.
fn has_job(evidence: &Evidence, histories: &Histories, audit: Handler, fact: &Fact) -> bool {
    evidence.must_audit(fact)
        || evidence.before_audit.is_some() && histories.contains_key(&(audit, fact.id))
}

impl Verdict {
    fn flag(&mut self, violation: Violation, example: impl FnOnce() -> String) {
        let cases = self.violations.entry(violation).or_default();
        cases.count += 1;
        if cases.examples.len() < EXAMPLES {
            cases.examples.push(example());
        }
    }

    fn check_runs(&mut self, evidence: &Evidence, mut histories: Histories) {
        for fact @ &Fact { id, kind, .. } in &evidence.facts {
            let mut audits = kind.audits().to_vec();
            audits.retain(|&audit| has_job(evidence, &histories, audit, fact));
            for &handler in kind.handlers().iter().chain(&audits) {
                let history = histories.remove(&(handler, id)).unwrap_or_default();
                self.jobs += 1;
                self.runs += history.successes;
                self.planned_failures += history.failures;
                if matches!(handler, Handler::Book | Handler::Receipt) {
                    self.undone_transactions += history.starts.saturating_sub(history.failures + 1);
                } else {
                    self.repeats += history.successes.saturating_sub(1);
                }
                let endings =
                    if handler == Handler::Failing { history.failures } else { history.successes };
                if endings == 0 && !evidence.withdrawn.contains(&id) {
                    self.flag(Violation::NeverRan, || format!("{handler:?} of {id}"));
                }
                // A batch knows only its first job's attempt, and a short timeout may strike at any.
                let knows_attempts = !matches!(handler, Handler::Grouped | Handler::Hanging);
                // Handlers fail on purpose only at the first attempt, or else have only two.
                let allowed = 1 + u32::from(history.failures > 0) + history.cancellations;
                let attempt = history.last_attempt;
                if knows_attempts && attempt > allowed {
                    let example = || format!("{handler:?} of {id} reached attempt {attempt}");
                    self.flag(Violation::AttemptSpent, example);
                }
            }
        }
        for (handler, id) in histories.into_keys() {
            self.flag(Violation::NeverCommitted, || format!("{handler:?} of {id}"));
        }
    }

    fn check_deaths(&mut self, evidence: &Evidence) {
        let (planned, others): (Vec<_>, Vec<_>) =
            evidence.dead.iter().partition(|error| error.contains(Doomed::ERROR));
        others
            .into_iter()
            .filter(|&error| error != DECLINED)
            .for_each(|error| self.flag(Violation::Dead, || error.clone()));
        let doomed = evidence.facts.iter().filter(|fact| fact.kind == Kind::Doomed).count();
        self.planned_deaths = planned.len();
        if planned.len() != doomed {
            self.flag(Violation::DeathCount, || format!("{} of {doomed} are dead", planned.len()));
        }
    }

    fn check_effects(&mut self, facts: &[Fact], effect: &str, rows: &[i64]) {
        let mut counts = BTreeMap::<i64, usize>::new();
        rows.iter().for_each(|&id| *counts.entry(id).or_default() += 1);
        for Fact { id, .. } in facts.iter().filter(|fact| fact.kind == Kind::Paid) {
            match counts.remove(id) {
                None => self.flag(Violation::EffectMissing, || format!("{effect} of {id}")),
                Some(1) => {}
                Some(n) => self.flag(Violation::EffectDoubled, || format!("{n} {effect}s of {id}")),
            }
        }
        for id in counts.into_keys() {
            self.flag(Violation::NeverCommitted, || format!("{effect} of {id}"));
        }
    }

    fn check_order<'f>(
        &mut self,
        handler: Handler,
        facts: impl Iterator<Item = &'f Fact>,
        histories: &Histories,
    ) {
        let mut moves: Vec<_> = facts.filter(|fact| fact.kind == Kind::Moved).collect();
        moves.sort_by_key(|fact| (fact.account, fact.version, fact.id));
        let history = |fact: &Fact| histories.get(&(handler, fact.id));
        for (ahead, next) in moves.iter().zip(moves.iter().skip(1)) {
            let succeeded = history(ahead).and_then(|history| history.first_success);
            if ahead.account == next.account
                && let Some(started) = history(next).and_then(|history| history.first_start)
                && succeeded.is_none_or(|succeeded| started < succeeded)
            {
                let (next, ahead, account) = (next.id, ahead.id, next.account);
                let example =
                    || format!("{handler:?} of {next} before {ahead}, of account {account}");
                self.flag(Violation::OutOfOrder, example);
            }
        }
    }
}
