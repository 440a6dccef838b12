//! The payload, and a tally that stands in for the three handlers.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

pub const HANDLERS: [&str; 3] = ["ledger", "email", "analytics"];

static EVENTS: OnceLock<Vec<Runs>> = OnceLock::new();
static TOTAL: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
struct Runs {
    counts: [AtomicU32; 3],
    first: OnceLock<Instant>,
}

/// Job queues pick a handler by type, so `HANDLER` indexes [`HANDLERS`].
#[derive(Clone, Deserialize, Serialize)]
pub struct Payload<const HANDLER: usize = 0> {
    pub n: usize,
    note: String,
}

impl<const HANDLER: usize> Payload<HANDLER> {
    pub fn new(n: usize) -> Self {
        let mut note = "Card payment settled; receipt to follow. ".repeat(5);
        note.truncate(180);
        Self { n, note }
    }
}

pub fn expect_at_most(events: usize) {
    EVENTS.get_or_init(|| (0..events).map(|_| Runs::default()).collect());
}

pub fn run(handler: usize, n: usize) {
    let runs = &EVENTS.wait()[n];
    runs.first.get_or_init(Instant::now);
    runs.counts[handler].fetch_add(1, Relaxed);
    TOTAL.fetch_add(1, Relaxed);
}

pub fn first_run(n: usize) -> Option<Instant> {
    EVENTS.wait()[n].first.get().copied()
}

pub fn all_ran(events: usize) -> bool {
    TOTAL.load(Relaxed) >= events * HANDLERS.len()
}

pub fn check_exactly_once(events: usize) -> Result<()> {
    for (n, runs) in EVENTS.wait().iter().enumerate() {
        for (handler, count) in HANDLERS.iter().zip(&runs.counts) {
            let is_right = count.load(Relaxed) == u32::from(n < events);
            ensure!(is_right, "{handler} ran {count:?} times for event {n}");
        }
    }
    Ok(())
}
