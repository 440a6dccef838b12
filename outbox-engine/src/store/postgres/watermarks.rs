//! Low watermarks: times before which a queue is known to be empty.
//!
//! While any old snapshot is open, Postgres keeps the index entries of finished work, and a scan from
//! the start of a queue grows slower by the second. So the hot path starts its scans at a watermark.
//! That is only a hint. Background scans go from the start, and lower it to whatever it has missed.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::Row;

use super::connections::Connections;
use super::parameters::Parameter::{Float, Texts};
use crate::store::error::Result;

/// Covers jobs that were stamped a little before they were committed.
const SLACK_MS: i64 = 1000;
/// How often the events are scanned from the start, at most.
const FULL_SCAN_EVERY: Duration = Duration::from_secs(30);
/// A scan from the start may be slow, and nothing waits for it.
const FULL_SCAN_DEADLINE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Watermarks {
    events: EventWatermark,
    claims: HashMap<i64, LowWatermark>,
    pub offers: LowWatermark,
}

/// For ready jobs, in milliseconds since 1970.
#[derive(Default)]
pub(super) struct LowWatermark {
    at: i64,
    /// The earliest job heard of since the last scan began, which that scan may not have seen.
    heard_of: i64,
}

impl LowWatermark {
    /// Returns where the scan starts.
    pub fn begin_scan(&mut self) -> i64 {
        self.heard_of = i64::MAX;
        self.at
    }

    pub fn end_scan(&mut self, first_due: Option<i64>, now: i64) {
        self.at = (first_due.map_or(now, |due| due.min(now)) - SLACK_MS).min(self.heard_of);
    }

    /// Returns whether a job due then was out of sight.
    pub fn lower(&mut self, due: i64) -> bool {
        let was_above = self.at > due;
        self.at = self.at.min(due);
        self.heard_of = self.heard_of.min(due);
        was_above
    }
}

/// For pending events.
#[derive(Clone, Default)]
struct EventWatermark {
    /// Seconds since 1970, as is `mark`. `outbox_v2_relay_watermark` explains both, and `writers`.
    since: f64,
    mark: f64,
    writers: Vec<String>,
    /// The connections' count of failures. When that changes, the server may have restarted, and
    /// the watermark starts over.
    failures: u64,
    /// How many more advances are worth making. The first after an event sets a mark behind that
    /// event, and the second moves `since` up to the mark.
    advances_due: u8,
    full_scan_at: Option<Instant>,
}

impl Watermarks {
    pub fn events(&mut self, failures: u64) -> f64 {
        if self.events.failures != failures {
            self.events = EventWatermark { failures, ..EventWatermark::default() };
        }
        self.events.since
    }

    pub fn note_relayed(&mut self) {
        self.events.advances_due = 2;
    }

    pub fn claims(&mut self, subscription: i64) -> &mut LowWatermark {
        self.claims.entry(subscription).or_default()
    }

    pub fn lower_all_jobs(&mut self, due: i64) {
        for watermark in self.claims.values_mut().chain([&mut self.offers]) {
            watermark.lower(due);
        }
    }
}

pub(super) async fn advance_events(
    watermarks: &Mutex<Watermarks>,
    connections: &Connections,
) -> Result<()> {
    let started = Instant::now();
    let before = watermarks.lock().events.clone();
    let is_full_scan = before.full_scan_at.is_some_and(|at| at <= started);
    if before.advances_due == 0 && !is_full_scan {
        return Ok(());
    }
    let query = "SELECT * FROM outbox_v2_relay_watermark($1, $2, $3)";
    let since = if is_full_scan { 0.0 } else { before.since };
    let parameters = [Float(since), Float(before.mark), Texts(&before.writers)];
    for row in connections.fetch_within(FULL_SCAN_DEADLINE, query, &parameters).await? {
        let watermark = &mut watermarks.lock().events;
        if watermark.failures != before.failures {
            break;
        }
        watermark.mark = row.try_get("mark")?;
        watermark.writers = row.try_get("writers")?;
        watermark.since = row.try_get("since")?;
        watermark.advances_due = watermark.advances_due.saturating_sub(1);
        if is_full_scan || watermark.full_scan_at.is_none() {
            watermark.full_scan_at =
                Some(Instant::now() + FULL_SCAN_EVERY.max(started.elapsed() * 50));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_that_was_under_way_does_not_undo_a_lowering() {
        for due in [7, 55_000] {
            let mut watermark = LowWatermark { at: 50_000, ..LowWatermark::default() };
            watermark.begin_scan();
            assert_eq!(watermark.lower(due), due < 50_000);
            watermark.end_scan(None, 60_000);
            assert_eq!(watermark.begin_scan(), due);

            watermark.end_scan(Some(90_000), 60_000);
            assert_eq!(watermark.begin_scan(), 60_000 - SLACK_MS);
        }
    }
}
