//! Times before which a queue is known to be empty.
//!
//! While any old snapshot is open, Postgres keeps the index entries of finished work, and a scan from
//! the start of a queue grows slower by the second. So scans start at a floor. Floors are only
//! hints: a scan from the start follows from time to time, and after every failure.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use sqlx::Row;

use super::Postgres;
use crate::store::Result;

/// Covers jobs that were stamped a little before they were committed.
const SLACK_MS: i64 = 1000;
const JOB_SWEEP: Duration = Duration::from_secs(1);
const EVENT_SWEEP: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Floors {
    events: EventFloor,
    claims: HashMap<i64, i64>,
    offers: i64,
    offers_swept: Option<Instant>,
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

fn below(first_due: Option<i64>, now: i64) -> i64 {
    first_due.map_or(now, |due| due.min(now)) - SLACK_MS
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

    pub fn claims(&self, subscription: i64) -> i64 {
        self.claims.get(&subscription).copied().unwrap_or(0)
    }

    /// A survey that lowered the floor while the claim was under way is not undone.
    pub fn raise_claims(&mut self, subscription: i64, from: i64, first_due: Option<i64>, now: i64) {
        if self.claims(subscription) >= from {
            self.claims.insert(subscription, below(first_due, now));
        }
    }

    pub fn lower_claims(&mut self, subscription: i64, first_due: i64) {
        self.claims.entry(subscription).and_modify(|floor| *floor = first_due.min(*floor));
    }

    /// For when jobs went back to their old places.
    pub fn forget_jobs(&mut self) {
        self.claims.clear();
        self.offers_swept = None;
    }

    pub fn offers(&mut self) -> i64 {
        if self.offers_swept.is_none_or(|at| at.elapsed() >= JOB_SWEEP) {
            self.offers_swept = Some(Instant::now());
            self.offers = 0;
        }
        self.offers
    }

    pub fn set_offers(&mut self, first_due: Option<i64>, now: i64) {
        self.offers = below(first_due, now);
    }
}

impl Postgres {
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
