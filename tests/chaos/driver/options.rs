use std::fmt;
use std::time::Duration;

use clap::{Parser, ValueEnum, value_parser};

const DEFAULT_SECONDS: u64 = 35;
const MODEST_EVENTS_PER_SECOND: u64 = 100;
const FULL_EVENTS_PER_SECOND: u64 = 6000;
const FULL_FAULTS_PER_SECOND: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Setup {
    Sqlite,
    Postgres,
    /// Postgres with Redis
    Redis,
}

/// Publishes and handles events under seeded faults, then checks what ran against what committed.
#[derive(Parser)]
#[command(bin_name = "scripts/chaos")]
pub struct Options {
    /// Fixes the workload and the schedule of faults [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// How many seeds to run, one after the other from --seed on. The other options are for each
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u64).range(1..=1000))]
    pub seeds: u64,
    /// The set-ups to run, at the same time
    #[arg(long, value_delimiter = ',', default_value = "sqlite,postgres,redis")]
    setup: Vec<Setup>,
    /// The time to spread events and faults over [default: 35, or what --events and --faults need]
    #[arg(long, value_parser = value_parser!(u64).range(1..=86_400))]
    seconds: Option<u64>,
    /// How many events must commit, however long it takes [default: up to 100 a second]
    #[arg(long, value_parser = value_parser!(u64).range(1..=100_000_000))]
    events: Option<u64>,
    /// How many faults to schedule [default: one a second]
    #[arg(long, value_parser = value_parser!(u64).range(..=100_000))]
    faults: Option<u64>,
    /// How long the backlog may take to drain once the faults are over
    #[arg(long, default_value_t = 240, value_parser = value_parser!(u64).range(1..=86_400))]
    drain_seconds: u64,
    /// Start on the last release, then migrate, roll out, roll back and roll out again
    #[arg(long)]
    upgrade: bool,
    /// Leave out the faults that need PgBouncer 1.21 or later
    #[arg(long)]
    without_pgbouncer: bool,
}

/// One run. It displays as the options that replay it.
#[derive(Clone, Copy)]
pub struct Plan {
    pub seed: u64,
    pub setup: Setup,
    pub duration: Duration,
    pub events: u64,
    /// Whether publishers go on after `duration` until all `events` have committed.
    pub needs_all_events: bool,
    pub faults: u64,
    pub drain: Duration,
    pub upgrade: bool,
    pub has_pgbouncer: bool,
}

impl Options {
    pub fn plans(&self) -> Vec<Plan> {
        let seed = self.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
        let for_events = self.events.map(|events| events.div_ceil(FULL_EVENTS_PER_SECOND));
        let for_faults = self.faults.map(|faults| faults.div_ceil(FULL_FAULTS_PER_SECOND));
        let needed = for_events.max(for_faults).unwrap_or(0);
        let seconds = self.seconds.unwrap_or(needed.max(DEFAULT_SECONDS));
        let plan = |&setup| Plan {
            seed,
            setup,
            duration: Duration::from_secs(seconds),
            events: self.events.unwrap_or(seconds * MODEST_EVENTS_PER_SECOND),
            needs_all_events: self.events.is_some(),
            faults: self.faults.unwrap_or(seconds),
            drain: Duration::from_secs(self.drain_seconds),
            upgrade: self.upgrade,
            has_pgbouncer: !self.without_pgbouncer,
        };
        self.setup.iter().map(plan).collect()
    }
}

impl Plan {
    pub fn events_per_second(&self) -> f64 {
        self.events as f64 / self.duration.as_secs_f64()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, events, faults, .. } = self;
        let (setup, seconds) =
            (format!("{:?}", self.setup).to_lowercase(), self.duration.as_secs());
        write!(formatter, "--setup {setup} --seed {seed} --seconds {seconds} --faults {faults}")?;
        if self.upgrade {
            write!(formatter, " --upgrade")?;
        }
        if !self.has_pgbouncer {
            write!(formatter, " --without-pgbouncer")?;
        }
        if self.needs_all_events { write!(formatter, " --events {events}") } else { Ok(()) }
    }
}
