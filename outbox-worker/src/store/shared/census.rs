//! Counting events, of which there may be too many to count at a glance.

use serde::{Deserialize, Serialize};

use crate::store::Result;
use crate::store::sql::{Tx, values};

/// Each takes about a tenth of a second to count: the whole table, and one status by its index.
const MOST_KEPT: i64 = 1_000_000;
const MOST_OF_A_STATUS: i64 = 200_000;
const SAMPLES: i64 = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Precision {
    /// Large counts come from a sample.
    Quick,
    Exact,
}

#[derive(Debug, Default, Deserialize, Serialize)]
pub(crate) struct EventCounts {
    pub pending: i64,
    pub dispatched: i64,
    pub dead: i64,
    /// The names of those counts that come from a sample.
    #[serde(skip_deserializing)]
    pub estimated: Vec<&'static str>,
    /// How long the first pending event has been due.
    #[serde(skip_deserializing)]
    pub lag_ms: i64,
}

pub(super) const DEAD_EVENTS: &str = "SELECT count(*) FROM outbox_events WHERE status = 'dead'";

pub(super) async fn relay_lag_ms(tx: &mut Tx<'_>) -> Result<i64> {
    let lag = "SELECT {now} - {due_ms} FROM outbox_events WHERE status = 'pending' ORDER BY {due} LIMIT 1";
    Ok(count(tx, lag).await?.max(0))
}

pub(super) async fn count_events(tx: &mut Tx<'_>, precision: Precision) -> Result<EventCounts> {
    let sampled = if precision == Precision::Quick { sample(tx).await? } else { None };
    let mut counts = sampled.filter(|counts| counts.kept() > MOST_KEPT).unwrap_or_default();
    let mut kept = counts.kept();
    if kept == 0 {
        kept = count(tx, "SELECT count(*) FROM outbox_events").await?;
    } else {
        counts.estimated.push("dispatched");
    }
    // The order keeps each on its index, however stale the statistics are.
    let pending = "SELECT count(*) FROM (
                       SELECT 1 FROM outbox_events WHERE status = 'pending' ORDER BY {due}) AS pending";
    for (name, number, sql) in
        [("pending", &mut counts.pending, pending), ("dead", &mut counts.dead, DEAD_EVENTS)]
    {
        if *number > MOST_OF_A_STATUS {
            counts.estimated.push(name);
        } else {
            *number = count(tx, sql).await?;
        }
    }
    counts.dispatched = (kept - counts.pending - counts.dead).max(0);
    counts.lag_ms = relay_lag_ms(tx).await?;
    Ok(counts)
}

pub(super) async fn count(tx: &mut Tx<'_>, sql: &'static str) -> Result<i64> {
    Ok(tx.column(sql, &[]).await?.pop().unwrap_or(0))
}

impl EventCounts {
    fn kept(&self) -> i64 {
        self.pending + self.dispatched + self.dead
    }
}

/// Looks at one id from each thousandth of their range, unless that range is short.
async fn sample(tx: &mut Tx<'_>) -> Result<Option<EventCounts>> {
    let first = count(tx, "SELECT coalesce(min(id), 0) FROM outbox_events").await?;
    let span = count(tx, "SELECT coalesce(max(id), 0) FROM outbox_events").await? - first + 1;
    if span <= MOST_KEPT {
        return Ok(None);
    }
    // Random against gaps that recur, and seeded so that an unchanged table gives the same answer.
    let (mut random, step) = (fastrand::Rng::with_seed(0), span / SAMPLES);
    let ids: Vec<i64> =
        (0..SAMPLES).map(|part| first + part * step + random.i64(0..step)).collect();
    let found = "SELECT count(*) FILTER (WHERE status = 'pending') * $2 / $3 AS pending,
                        count(*) FILTER (WHERE status = 'dispatched') * $2 / $3 AS dispatched,
                        count(*) FILTER (WHERE status = 'dead') * $2 / $3 AS dead
                 FROM outbox_events WHERE id IN (SELECT value FROM {each:$1})";
    tx.one(found, values![ids.as_slice(), span, SAMPLES]).await.map(Some)
}
