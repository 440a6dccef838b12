//! What is published, as the seed decides it. No I/O here.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fastrand::Rng;
use outbox_chaos::checker::Kind;
use outbox_chaos::events::{Padded, Task};
use outbox_chaos::tenancy::Tenancy;

use crate::business::Business;
use crate::options::{Plan, Setup};

pub const ACCOUNTS: i64 = 64;
/// Each workload has this many ids to itself.
const IDS: i64 = 10_000_000_000;

/// Each payment costs two transactions that wait for the disk, so big runs have a smaller share.
const MAX_PAYMENTS_PER_SECOND: f64 = 100.0;
/// On SQLite they also run one at a time, in the half of the time that workers have the write lock.
const MAX_PAYMENTS_PER_SECOND_ON_SQLITE: f64 = 5.0;
/// The share of each of the two kinds that are not `Noted`.
const RARE_KIND: f64 = 0.1;
/// One event in this many takes time.
const SLOW_ONE_IN: u32 = 8;
const LARGEST_BULK: f64 = 1000.0;
const LONGEST_WORK_MS: f64 = 400.0;
/// Spells with tenants and priorities alternate with spells without, as workers claim differently in
/// the two. A publisher's spell has as many events as all of them publish in so many seconds.
const SPELL_SECONDS: f64 = 2.0;

/// How many events of each mixed kind come in a second, at any rate of the others. They are evenly
/// spaced, so that a long gap in a handler's progress is never chance.
const MIXED_PER_SECOND: [(Kind, i64); 5] =
    [(Kind::Padded, 1), (Kind::Hung, 2), (Kind::Doomed, 2), (Kind::Gated, 5), (Kind::Metered, 5)];

/// An endless series of transactions. One that fails is not tried again, so faults do not change it.
pub struct Workload {
    random: Rng,
    last_id: i64,
    rate: f64,
    setup: Setup,
    is_mixed: bool,
    /// Set once both the publisher's library and the schema have tenants.
    has_tenants: Arc<AtomicBool>,
}

impl Workload {
    pub fn new(plan: &Plan, number: u8, random: Rng, has_tenants: Arc<AtomicBool>) -> Self {
        let last_id = i64::from(number) * IDS;
        Self {
            random,
            last_id,
            rate: plan.events_per_second(),
            setup: plan.setup,
            is_mixed: !plan.upgrade,
            has_tenants,
        }
    }

    pub fn next(&mut self) -> Business {
        // Bulk grows with the rate, so that a big run needs few more transactions than a small one.
        let in_bulk = self.random.u32(..4) == 0;
        let most = if in_bulk { (self.rate / 3.0).min(LARGEST_BULK) as usize + 1 } else { 3 };
        let mut events: Vec<_> = (0..self.random.usize(1..=most)).map(|_| self.event()).collect();
        let tenancy = self.tenancy();
        let spell = (self.last_id % IDS) as f64 / (self.rate * SPELL_SECONDS);
        if (spell as u64).is_multiple_of(2) && self.has_tenants.load(Relaxed) {
            events.iter_mut().for_each(|(_, task)| task.id = tenancy.mark(task.id));
        }
        Business {
            inserts: inserts(&events),
            events,
            account: self.random.i64(0..ACCOUNTS),
            rolls_back: self.random.u32(..10) == 0,
            in_bulk,
        }
    }

    /// More slow jobs than the workers can start at once.
    pub fn backlog(&mut self) -> Business {
        self.of_tenants(Kind::Noted, &[(Tenancy::default(), 100); 2000])
    }

    /// A transaction that commits an event for each tenancy, which takes so many milliseconds. Only
    /// those of a mixed kind may differ in their tenancy.
    pub fn of_tenants(&mut self, kind: Kind, events: &[(Tenancy, u64)]) -> Business {
        let event = |&(tenancy, work_ms): &(Tenancy, u64)| {
            (kind, Task { id: tenancy.mark(self.id()), work_ms, stumbles: false })
        };
        let events: Vec<_> = events.iter().map(event).collect();
        Business { account: 0, inserts: inserts(&events), events, in_bulk: true, rolls_back: false }
    }

    /// A transaction that commits so many events of each kind.
    pub fn exactly(&mut self, account: i64, counts: &[(Kind, usize)], work_ms: u64) -> Business {
        let kinds = counts.iter().flat_map(|&(kind, count)| std::iter::repeat_n(kind, count));
        let tenancy = if self.random.bool() { self.tenancy() } else { Tenancy::default() };
        let event = |kind| (kind, Task { id: tenancy.mark(self.id()), work_ms, stumbles: false });
        let events: Vec<_> = kinds.map(event).collect();
        Business { account, inserts: inserts(&events), events, in_bulk: true, rolls_back: false }
    }

    fn mixed_event(&mut self) -> Option<(Kind, Task)> {
        let in_a_second = (self.rate as i64 / 100).max(1) * 100;
        let (place, mut kinds) = (self.last_id, MIXED_PER_SECOND.into_iter().zip(0..));
        let ((kind, _), _) =
            kinds.find(|((_, count), offset)| place % (in_a_second / count) == *offset)?;
        let (work_ms, stumbles) = (self.random.u64(..40), self.random.u32(..20) == 0);
        Some((kind, Task { id: self.id(), work_ms, stumbles }))
    }

    /// One tenant has half of the transactions. It is drawn apart from the account, so each ordering
    /// key goes from tenant to tenant and from priority to priority.
    fn tenancy(&mut self) -> Tenancy {
        let tenant = if self.random.bool() { 1 } else { self.random.i64(0..Tenancy::ERASED) };
        Tenancy { tenant, priority: if self.random.bool() { 0 } else { self.random.i64(-1..=1) } }
    }

    fn id(&mut self) -> i64 {
        self.last_id += 1;
        self.last_id
    }

    fn event(&mut self) -> (Kind, Task) {
        if self.is_mixed
            && let Some(event) = self.mixed_event()
        {
            return event;
        }
        let max_payments = match self.setup {
            Setup::Sqlite => MAX_PAYMENTS_PER_SECOND_ON_SQLITE,
            Setup::Postgres | Setup::Redis => MAX_PAYMENTS_PER_SECOND,
        };
        let payments = RARE_KIND.min(max_payments / self.rate);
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

/// The documented plain INSERT, for those of the events that are of a mixed kind.
fn inserts(events: &[(Kind, Task)]) -> Option<String> {
    let row = |(kind, task): &(Kind, Task)| {
        let task_json = serde_json::json!(task);
        let payload = match kind {
            Kind::Padded => format!("[{task_json}, \"{}\"]", Padded::padding(task.id)),
            _ => task_json.to_string(),
        };
        let tenancy = Tenancy::of(task.id);
        let tenant = tenancy.name().map_or("NULL".into(), |name| format!("'{name}'"));
        format!("('chaos.{}', '{payload}', {tenant}, {})", kind.name(), tenancy.priority)
    };
    let mixed = events.iter().filter(|(kind, _)| Kind::MIXED.contains(kind));
    let rows = mixed.map(row).collect::<Vec<_>>().join(", ");
    let insert = "INSERT INTO outbox_events (event_type, payload, tenant, priority) VALUES";
    (!rows.is_empty()).then(|| format!("{insert} {rows}"))
}
