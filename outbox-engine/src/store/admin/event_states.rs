//! What became of events as a whole, from their status and their jobs.

use std::collections::HashMap;

use outbox_core::engine_api::EventId;
use serde::Deserialize;

use super::record::states;
use super::{EventStatus, EventSummary};
use crate::store::Result;
use crate::store::sql::{Tx, Value, values};

states! {
    /// What has become of an event. If several apply, it is the first in this list.
    pub enum EventState {
        /// No handler takes it, or one of its jobs is dead.
        Dead = "dead",
        /// One of its jobs has failed, and will run again.
        Retrying = "retrying",
        /// It is due and not relayed yet, or one of its jobs waits or runs.
        Waiting = "waiting",
        /// Its time has not come.
        Delayed = "delayed",
        /// Someone discarded one of its jobs, and the others have succeeded.
        Discarded = "discarded",
        /// It was debounced, and a later event runs in its place.
        Superseded = "superseded",
        /// Each of its jobs has succeeded.
        Done = "done",
        /// It is past its retention, and only its dedupe key is kept.
        Pruned = "pruned",
        /// It has a status that this release never writes.
        Unknown = "unknown",
    }
}

impl EventState {
    /// Those that are worth asking for.
    pub const KNOWN: &[Self] = &[
        Self::Dead,
        Self::Retrying,
        Self::Waiting,
        Self::Delayed,
        Self::Discarded,
        Self::Superseded,
        Self::Done,
    ];
}

impl std::str::FromStr for EventState {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let is_meant = |state: &Self| state.to_string().eq_ignore_ascii_case(text.trim());
        Self::KNOWN.iter().copied().find(is_meant).ok_or_else(|| {
            format!(
                "write one of {}",
                Vec::from_iter(Self::KNOWN.iter().map(Self::to_string)).join(", ")
            )
        })
    }
}

/// The columns of an [`EventSummary`]. Its state is right unless it has been relayed.
macro_rules! summary {
    ($($rest:expr),+) => {
        concat!(
            "SELECT id AS \"row\", nonce, CAST(event_type AS text) AS event_type,
                    CASE WHEN {is_pruned} THEN 'pruned' ELSE status END AS status,
                    CASE WHEN {is_pruned} THEN 'pruned' WHEN status = 'dispatched' THEN 'done'
                         WHEN status IN ('dead', 'superseded') THEN status WHEN status <> 'pending' THEN 'unknown'
                         WHEN {is_due} THEN 'waiting' ELSE 'delayed' END AS state,
                    {ms:created_at} AS created_at, CAST(ordering_key AS text) AS key,
                    nullif(CAST(tenant AS text), '') AS tenant, CAST(priority AS bigint) AS priority,
                    CAST(causation_id AS text) AS causation_id ",
            $($rest),+
        )
    };
}
pub(super) use summary;

/// Runs a query of [`summary!`].
pub(super) async fn summaries(
    tx: &mut Tx<'_>,
    sql: &'static str,
    values: &[Value],
) -> Result<Vec<EventSummary>> {
    let mut events: Vec<EventSummary> = tx.fetch(sql, values).await?;
    let relayed = events.iter().filter(|event| event.status == EventStatus::Dispatched);
    let states = states_by_jobs(tx, &Vec::from_iter(relayed.map(|event| event.row))).await?;
    for event in &mut events {
        event.event_id = EventId { row: event.row, nonce: event.nonce }.to_string();
        event.state = states.get(&event.row).copied().unwrap_or(event.state);
    }
    Ok(events)
}

/// Of those among these events that have a job, or had one that was discarded.
async fn states_by_jobs(tx: &mut Tx<'_>, rows: &[i64]) -> Result<HashMap<i64, EventState>> {
    #[derive(Deserialize)]
    struct Found {
        event: i64,
        state: EventState,
    }
    if rows.is_empty() {
        return Ok(HashMap::new());
    }
    // A chunk that spans at most 20,000 ids starts near its events, and the wider ones have an index of
    // their own. `IS TRUE` makes it a lookup in a hash table, where a join might be a nested loop.
    let jobs = "
        SELECT DISTINCT member.value AS event,
               CASE WHEN state IN ('dead', 'missing') THEN 'dead' WHEN attempts > 0 THEN 'retrying'
                    ELSE 'waiting' END AS state
        FROM (SELECT near.id, state, attempts, events
              FROM (SELECT min(value) AS lowest, max(value) AS highest FROM {each:$1} GROUP BY value / 8192) AS bucket
              CROSS JOIN outbox_jobs near
              WHERE near.first_event BETWEEN lowest - 20000 AND highest AND near.last_event >= lowest
              UNION
              SELECT id, state, attempts, events FROM outbox_jobs WHERE last_event - first_event > 20000) AS j
        CROSS JOIN {each:j.events} AS member
        WHERE (member.value IN (SELECT value FROM {each:$1})) IS TRUE
        UNION ALL
        SELECT event_id, 'discarded' FROM outbox_discards WHERE event_id IN (SELECT value FROM {each:$1})";
    let mut found: Vec<Found> = tx.fetch(jobs, values![rows]).await?;
    // The worst comes last, and so stays.
    found.sort_by_key(|one| std::cmp::Reverse(one.state as u8));
    Ok(found.into_iter().map(|one| (one.event, one.state)).collect())
}
