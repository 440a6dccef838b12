use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use outbox_chaos::checker::Verdict;

use crate::faults::Kind;
use crate::publisher::Published;

/// From the start of the load to the end of each part.
pub struct Times {
    pub publishing: Duration,
    pub faulting: Duration,
    pub all: Duration,
}

pub struct Report {
    pub committed: usize,
    pub published: Published,
    pub faults: BTreeMap<Kind, usize>,
    pub effects: usize,
    pub times: Times,
    pub verdict: Verdict,
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { committed, published, verdict, .. } = self;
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
