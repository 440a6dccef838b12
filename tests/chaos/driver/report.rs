use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use outbox_chaos::checker::Verdict;
use outbox_chaos::journal::Runs;

use crate::faults::Kind;
use crate::publisher::Published;
use crate::upgrade::Upgrade;

/// From the start of the load to the end of each part.
pub struct Times {
    pub publishing: Duration,
    pub faulting: Duration,
    pub all: Duration,
}

pub struct Report {
    pub committed: usize,
    pub published: Published,
    /// Acknowledged events of the publishers of the last release.
    pub published_by_old: usize,
    pub faults: BTreeMap<Kind, usize>,
    pub effects: usize,
    pub upgrade: Option<Upgrade>,
    pub times: Times,
    pub verdict: Verdict,
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { committed, published, verdict, .. } = self;
        if let Some(Upgrade { phases, held, .. }) = &self.upgrade {
            writeln!(formatter, "  {:<34}{:>9}{:>9}", "by release", "old", "new")?;
            let mut row =
                |label: &str, old, new| writeln!(formatter, "  {label:<34}{old:>9}{new:>9}");
            let by_old = self.published_by_old;
            row("events published", by_old, published.acknowledged - by_old)?;
            let total =
                |count: fn(&Runs) -> usize| phases.iter().map(|(_, runs)| count(runs)).sum();
            row("runs", total(|runs| runs.old), total(|runs| runs.new))?;
            for (phase, runs) in phases {
                row(&format!("  {phase}"), runs.old, runs.new)?;
            }
            writeln!(formatter, "  {:<34}{held:>9}", "jobs held for the pattern")?;
        }
        let mut row = |label: &str, count: usize| writeln!(formatter, "  {label:<34}{count:>9}");
        let unacknowledged = committed - published.acknowledged;
        row("events committed", *committed)?;
        row("  with the answer lost", unacknowledged)?;
        row("events rolled back", published.rolled_back)?;
        row("events that a fault kept out", published.interrupted - unacknowledged)?;
        row("faults", self.faults.values().sum())?;
        for (kind, count) in &self.faults {
            row(&format!("  {}", kind.label()), *count)?;
        }
        row("jobs", verdict.jobs)?;
        row("runs", verdict.runs)?;
        row("  repeats outside a transaction", verdict.repeats)?;
        row("planned failures", verdict.planned_failures)?;
        row("tx effects", self.effects)?;
        row("tx calls undone by a fault", verdict.undone_transactions)?;
        row("violations", verdict.violations.values().map(|cases| cases.count).sum())?;
        for (violation, cases) in &verdict.violations {
            let examples = cases.examples.join("; ");
            writeln!(formatter, "    {violation:?}: {}, such as {examples}", cases.count)?;
        }
        let Times { publishing, faulting, all } = self.times;
        write!(
            formatter,
            "  published for {publishing:.0?}, faults for {faulting:.0?}, {all:.0?} in all"
        )
    }
}
