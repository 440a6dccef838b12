//! Counting events, of which there may be too many to count at a glance.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::record::record;
use super::{AdminStore, EventStatus};
use crate::store::Result;
use crate::store::sql::{Access, Tx, values};

/// Each takes about a tenth of a second to count: the whole table, and one status by its index.
const MAX_EXACT_TOTAL: i64 = 1_000_000;
const MAX_EXACT_PER_STATUS: i64 = 200_000;
const SAMPLES: i64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Precision {
    /// Large counts come from a sample.
    Quick,
    Exact,
}

record! {
    /// How many events are kept, by status.
    #[derive(Clone, Debug, Default, Deserialize, Serialize)]
    pub struct EventCounts {
        /// Events that wait for the relay, or for their time.
        pending: i64 => u64,
        /// Those of the pending events whose time has not come, so that they are not late.
        #[serde(default)]
        delayed: i64 => u64,
        /// Events whose jobs were made, and those that were superseded.
        dispatched: i64 => u64,
        /// Events that no handler takes.
        dead: i64 => u64,
        /// The counts that come from a sample.
        #[serde(skip_deserializing)]
        estimated: Vec<EventStatus> => &[EventStatus],
        /// How long the first pending event has been due.
        #[serde(rename = "lag_ms", skip_deserializing)]
        lag: i64 => Duration,
    }
}

impl AdminStore {
    /// How long the first pending event has been due, in milliseconds, and how many are dead.
    pub async fn relay_state(&self) -> Result<(i64, i64)> {
        let mut tx = self.sql.begin(Access::Read).await?;
        let state = (relay_lag_ms(&mut tx).await?, count(&mut tx, DEAD_EVENTS).await?);
        tx.commit().await?;
        Ok(state)
    }

    pub async fn relay_lag_ms(&self) -> Result<i64> {
        let mut tx = self.sql.begin(Access::Read).await?;
        let lag = relay_lag_ms(&mut tx).await?;
        tx.commit().await.map(|()| lag)
    }

    pub async fn count_with_key(&self, key: &str) -> Result<u64> {
        self.sql
            .scalar("SELECT count(*) FROM outbox_events WHERE ordering_key = $1", values![key])
            .await
    }
}

const DEAD_EVENTS: &str = "SELECT count(*) FROM outbox_events WHERE status = 'dead'";

async fn relay_lag_ms(tx: &mut Tx<'_>) -> Result<i64> {
    let lag = "SELECT {now} - {due_ms} FROM outbox_events WHERE status = 'pending' ORDER BY {due} LIMIT 1";
    Ok(count(tx, lag).await?.max(0))
}

pub(super) async fn count_events(tx: &mut Tx<'_>, precision: Precision) -> Result<EventCounts> {
    let sampled = if precision == Precision::Quick { sample(tx, None).await? } else { None };
    let mut counts = sampled.filter(|counts| counts.kept() > MAX_EXACT_TOTAL).unwrap_or_default();
    let mut kept = counts.kept();
    if kept == 0 {
        kept = count(tx, "SELECT count(*) FROM outbox_events").await?;
    } else {
        counts.estimated.push(EventStatus::Dispatched);
    }
    // The order keeps each on its index, however stale the statistics are.
    let pending = "SELECT count(*) FROM (
                       SELECT 1 FROM outbox_events WHERE status = 'pending' ORDER BY {due}) AS pending";
    for (name, number, sql) in [
        (EventStatus::Pending, &mut counts.pending, pending),
        (EventStatus::Dead, &mut counts.dead, DEAD_EVENTS),
    ] {
        if *number > MAX_EXACT_PER_STATUS {
            counts.estimated.push(name);
        } else {
            *number = count(tx, sql).await?;
        }
    }
    if counts.delayed <= MAX_EXACT_PER_STATUS || !counts.estimated.contains(&EventStatus::Pending) {
        let delayed = "SELECT count(*) FROM (
                           SELECT 1 FROM outbox_events WHERE status = 'pending' AND {is_delayed} ORDER BY {due}) AS later";
        counts.delayed = count(tx, delayed).await?.min(counts.pending);
    }
    counts.dispatched = (kept - counts.pending - counts.dead).max(0);
    counts.lag = relay_lag_ms(tx).await?;
    Ok(counts)
}

/// No index has the tenant. So its pending and dead events are found among all of those, and only the
/// dispatched ones may come from a sample.
pub(super) async fn count_events_of(
    tx: &mut Tx<'_>,
    tenant: &str,
    precision: Precision,
) -> Result<EventCounts> {
    let undispatched = "
        SELECT count(*) AS pending, count(*) FILTER (WHERE due_at > {now}) AS delayed,
               coalesce({now} - min(due_at), 0) AS lag,
               (SELECT count(*) FROM outbox_events WHERE status = 'dead' AND tenant = $1) AS dead
        FROM (SELECT {due_ms} AS due_at FROM outbox_events WHERE status = 'pending' AND tenant = $1) AS pending";
    #[derive(Deserialize)]
    struct Undispatched {
        pending: i64,
        delayed: i64,
        dead: i64,
        lag: i64,
    }
    let Undispatched { pending, delayed, dead, lag } =
        tx.one(undispatched, values![tenant]).await?;
    let mut counts =
        EventCounts { pending, delayed, dead, lag: lag.max(0), ..EventCounts::default() };
    let is_large = |all: EventCounts| all.kept() > MAX_EXACT_TOTAL;
    if precision == Precision::Quick && sample(tx, None).await?.is_some_and(is_large) {
        counts.dispatched = sample(tx, Some(tenant)).await?.unwrap_or_default().dispatched;
        counts.estimated.push(EventStatus::Dispatched);
    } else {
        let all = "SELECT count(*) FROM outbox_events WHERE tenant = $1";
        counts.dispatched =
            tx.column(all, values![tenant]).await?.pop().unwrap_or(0) - pending - dead;
    }
    Ok(counts)
}

async fn count(tx: &mut Tx<'_>, sql: &'static str) -> Result<i64> {
    Ok(tx.column(sql, &[]).await?.pop().unwrap_or(0))
}

impl EventCounts {
    fn kept(&self) -> i64 {
        self.pending + self.dispatched + self.dead
    }
}

/// Looks at one id from each thousandth of their range, unless that range is short.
async fn sample(tx: &mut Tx<'_>, tenant: Option<&str>) -> Result<Option<EventCounts>> {
    let first = count(tx, "SELECT coalesce(min(id), 0) FROM outbox_events").await?;
    let span = count(tx, "SELECT coalesce(max(id), 0) FROM outbox_events").await? - first + 1;
    if span <= MAX_EXACT_TOTAL {
        return Ok(None);
    }
    // Random against gaps that recur, and seeded so that an unchanged table gives the same answer.
    let (mut random, step) = (fastrand::Rng::with_seed(0), span / SAMPLES);
    let ids: Vec<i64> =
        (0..SAMPLES).map(|part| first + part * step + random.i64(0..step)).collect();
    let found = "SELECT count(*) FILTER (WHERE status = 'pending') * $2 / $3 AS pending,
                        count(*) FILTER (WHERE status = 'pending' AND {is_delayed}) * $2 / $3 AS delayed,
                        count(*) FILTER (WHERE status IN ('dispatched', 'superseded')) * $2 / $3 AS dispatched,
                        count(*) FILTER (WHERE status = 'dead') * $2 / $3 AS dead
                 FROM outbox_events WHERE id IN (SELECT value FROM {each:$1})
                   AND (CAST($4 AS text) IS NULL OR tenant = $4)";
    tx.one(found, values![ids.as_slice(), span, SAMPLES, tenant]).await.map(Some)
}
