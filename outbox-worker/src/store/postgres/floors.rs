//! Times before which a queue is known to be empty.
//!
//! While any old snapshot is open, Postgres keeps the index entries of finished work, and a scan from
//! the start of a queue grows slower by the second. So scans start at a floor. Floors are only
//! hints: scans from the start, which nothing waits for, lower them to whatever they have missed.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use sqlx::Row;

use super::Postgres;
use crate::store::Result;

/// Covers jobs that were stamped a little before they were committed.
const SLACK_MS: i64 = 1000;
const EVENT_SWEEP: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Floors {
    events: EventFloor,
    claims: HashMap<i64, JobFloor>,
    pub offers: JobFloor,
}

/// Milliseconds since 1970.
#[derive(Default)]
pub(super) struct JobFloor {
    at: i64,
    /// The earliest job heard of since the last scan began, which that scan may not have seen.
    heard_of: i64,
}

impl JobFloor {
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

#[derive(Clone, Default)]
struct EventFloor {
    /// Seconds since 1970, as is `mark`. The migration explains both, and `writers`.
    since: f64,
    mark: f64,
    writers: Vec<String>,
    /// The floor holds only while the links' count of failures is this.
    failures: u64,
    /// How many more moves are worth making. It takes two to pass an event.
    moves_due: u8,
    sweep_at: Option<Instant>,
}

impl Floors {
    pub fn events(&mut self, failures: u64) -> f64 {
        if self.events.failures != failures {
            self.events = EventFloor { failures, ..EventFloor::default() };
        }
        self.events.since
    }

    pub fn note_relayed(&mut self) {
        self.events.moves_due = 2;
    }

    pub fn claims(&mut self, subscription: i64) -> &mut JobFloor {
        self.claims.entry(subscription).or_default()
    }

    pub fn lower_all_jobs(&mut self, due: i64) {
        for floor in self.claims.values_mut().chain([&mut self.offers]) {
            floor.lower(due);
        }
    }
}

impl Postgres {
    pub(super) async fn lower_offer_floor(&self) -> Result<bool> {
        let first = "SELECT first_due FROM outbox_survey(ARRAY(
                         SELECT id FROM outbox_subscriptions EXCEPT SELECT id FROM outbox_paused))
                     ORDER BY first_due LIMIT 1";
        let Some(row) = self.links.fetch(sqlx::query(first)).await?.pop() else { return Ok(false) };
        Ok(self.floors.lock().offers.lower(row.try_get("first_due")?))
    }

    pub(super) async fn advance_relay_floor(&self) -> Result<()> {
        let started = Instant::now();
        let before = self.floors.lock().events.clone();
        let sweep = before.sweep_at.is_some_and(|at| at <= started);
        if before.moves_due == 0 && !sweep {
            return Ok(());
        }
        let query = sqlx::query("SELECT * FROM outbox_relay_floor($1, $2, $3)")
            .bind(if sweep { 0.0 } else { before.since })
            .bind(before.mark)
            .bind(&before.writers);
        for row in self.links.fetch(query).await? {
            let floor = &mut self.floors.lock().events;
            if floor.failures != before.failures {
                break;
            }
            floor.mark = row.try_get("mark")?;
            floor.writers = row.try_get("writers")?;
            floor.since = row.try_get("since")?;
            floor.moves_due = floor.moves_due.saturating_sub(1);
            if sweep || floor.sweep_at.is_none() {
                floor.sweep_at = Some(Instant::now() + EVENT_SWEEP.max(started.elapsed() * 50));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_that_was_under_way_does_not_undo_a_lowering() {
        for due in [7, 55_000] {
            let mut floor = JobFloor { at: 50_000, ..JobFloor::default() };
            floor.begin_scan();
            assert_eq!(floor.lower(due), due < 50_000);
            floor.end_scan(None, 60_000);
            assert_eq!(floor.begin_scan(), due);

            floor.end_scan(Some(90_000), 60_000);
            assert_eq!(floor.begin_scan(), 60_000 - SLACK_MS);
        }
    }
}
