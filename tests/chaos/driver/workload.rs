//! What is published, as the seed decides it. No I/O here.

use fastrand::Rng;
use outbox_chaos::checker::Kind;
use outbox_chaos::events::Task;

use crate::business::Business;
use crate::options::{Plan, Setup};

pub const ACCOUNTS: i64 = 64;
/// Each workload has this many ids to itself.
const IDS: i64 = 10_000_000_000;

/// Each payment costs two transactions that wait for the disk, so big runs have a smaller share.
const MAX_PAYMENTS_PER_SECOND: f64 = 100.0;
/// The share of each of the two kinds that are not `Noted`.
const RARE_KIND: f64 = 0.1;
/// One event in this many takes time.
const SLOW_ONE_IN: u32 = 8;
const LARGEST_BULK: f64 = 1000.0;
const LONGEST_WORK_MS: f64 = 400.0;

/// An endless series of transactions. One that fails is not tried again, so faults do not change it.
pub struct Workload {
    random: Rng,
    last_id: i64,
    rate: f64,
    setup: Setup,
}

impl Workload {
    pub fn new(plan: &Plan, number: u8, random: Rng) -> Self {
        let last_id = i64::from(number) * IDS;
        Self { random, last_id, rate: plan.events_per_second(), setup: plan.setup }
    }

    pub fn next(&mut self) -> Business {
        // Bulk grows with the rate, so that a big run needs few more transactions than a small one.
        let in_bulk = self.random.u32(..4) == 0;
        let most = if in_bulk { (self.rate / 3.0).min(LARGEST_BULK) as usize + 1 } else { 3 };
        Business {
            events: (0..self.random.usize(1..=most)).map(|_| self.event()).collect(),
            account: self.random.i64(0..ACCOUNTS),
            rolls_back: self.random.u32(..10) == 0,
            in_bulk,
        }
    }

    /// More slow jobs than the workers can start at once.
    pub fn backlog(&mut self) -> Business {
        let task = |_| (Kind::Noted, Task { id: self.id(), work_ms: 100, stumbles: false });
        let events = (0..2000).map(task).collect();
        Business { account: 0, events, in_bulk: true, rolls_back: false }
    }

    fn id(&mut self) -> i64 {
        self.last_id += 1;
        self.last_id
    }

    fn event(&mut self) -> (Kind, Task) {
        let payments = RARE_KIND.min(MAX_PAYMENTS_PER_SECOND / self.rate);
        // On SQLite a slow `tx` handler holds up every other writer.
        let open_transactions = if self.setup == Setup::Sqlite { 0.08 } else { 3.0 };
        let (kind, share, running) = match self.random.f64() {
            draw if draw < payments => (Kind::Paid, payments, open_transactions),
            draw if draw < payments + RARE_KIND => (Kind::Moved, RARE_KIND, 2.0),
            _ => (Kind::Noted, 1.0 - payments - RARE_KIND, 12.0),
        };
        // Work is scaled to keep about `running` jobs in progress, for faults to land on.
        let mean_ms = 1000.0 * running / (self.rate * share);
        let longest_ms = (2.0 * mean_ms * f64::from(SLOW_ONE_IN)).min(LONGEST_WORK_MS);
        let is_slow = self.random.u32(..SLOW_ONE_IN) == 0;
        let work_ms = if is_slow { self.random.u64(..=longest_ms as u64) } else { 0 };
        let stumbles = self.random.u32(..if kind == Kind::Noted { 200 } else { 50 }) == 0;
        (kind, Task { id: self.id(), work_ms, stumbles })
    }
}
