use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use outbox_chaos::checker::{MAX_IDLE_TICKS, MAX_PASSED_BY, Verdict};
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

type Figures = Vec<(String, usize)>;

impl Report {
    fn figures(&self) -> Figures {
        let Self { committed, published, verdict, .. } = self;
        let mut figures = Figures::new();
        let mut row = |label: &str, count: usize| figures.push((label.to_owned(), count));
        let unacknowledged = committed - published.acknowledged;
        row("events committed", *committed);
        row("  with the answer lost", unacknowledged);
        row("  with a tenant", verdict.tenants.with_tenant);
        row("  High or Low", verdict.tenants.with_priority);
        row("events rolled back", published.rolled_back);
        row("events that a fault kept out", published.interrupted - unacknowledged);
        row("faults", self.faults.values().sum());
        for (kind, count) in &self.faults {
            row(&format!("  {}", kind.label()), *count);
        }
        row("jobs", verdict.jobs);
        row("runs", verdict.runs);
        row("  repeats outside a transaction", verdict.repeats);
        row("  held to their tenant's limits", verdict.tenants.limited_calls);
        row("planned failures", verdict.planned_failures);
        row("planned deaths", verdict.planned_deaths);
        row("debounced events superseded", verdict.superseded);
        row("duplicates within a key's life", verdict.duplicates);
        row("instances of a process", verdict.instances);
        row("tx effects", self.effects);
        row("tx calls undone by a fault", verdict.undone_transactions);
        row("violations", verdict.violations.values().map(|cases| cases.count).sum());
        figures
    }
}

fn write_figures(formatter: &mut fmt::Formatter<'_>, figures: &Figures) -> fmt::Result {
    figures.iter().try_for_each(|(label, count)| writeln!(formatter, "  {label:<34}{count:>9}"))
}

/// The sums over the seeds whose runs reached a verdict.
#[derive(Default)]
pub struct Totals {
    figures: Figures,
    longest_idle: usize,
    time: Duration,
}

impl Totals {
    pub fn add(&mut self, report: &Report) {
        let mut next = 0;
        for (label, count) in report.figures() {
            // A kind of fault that the earlier seeds lacked goes after the row before it.
            let place = self.figures.iter().position(|(known, _)| *known == label);
            let place = place.unwrap_or_else(|| {
                self.figures.insert(next, (label, 0));
                next
            });
            self.figures[place].1 += count;
            next = place + 1;
        }
        self.longest_idle = self.longest_idle.max(report.verdict.longest_idle.0);
        self.time += report.times.all;
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_figures(formatter, &self.figures)?;
        let Self { longest_idle, time, .. } = self;
        write!(formatter, "  longest without progress: {longest_idle} ticks; {time:.0?} in all")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { published, verdict, .. } = self;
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
        write_figures(formatter, &self.figures())?;
        for (violation, cases) in &verdict.violations {
            let examples = cases.examples.join("; ");
            writeln!(formatter, "    {violation:?}: {}, such as {examples}", cases.count)?;
        }
        if let (ticks, Some((handler, scene))) = verdict.longest_idle {
            let idle = format!("{ticks} ticks of {MAX_IDLE_TICKS} allowed");
            writeln!(formatter, "  longest without progress: {idle}, {handler:?} {scene}")?;
        }
        if let jobs @ 1.. = verdict.tenants.most_passed_by {
            writeln!(
                formatter,
                "  longest wait for a turn: {jobs} jobs of {MAX_PASSED_BY} allowed"
            )?;
        }
        let Times { publishing, faulting, all } = self.times;
        write!(
            formatter,
            "  published for {publishing:.0?}, faults for {faulting:.0?}, {all:.0?} in all"
        )
    }
}
