//! Reading ahead of the relay, for `queue::look_ahead`.

use serde::Deserialize;

use super::connections::{Connections, SqliteSession};
use crate::convert::to_i64;
use crate::queue::look_ahead::{Group, Position, Survey, Window};
use crate::store::error::Result;
use crate::store::sql::{json, values};

/// How many events of their keys are read to check a batch of chosen events, at most.
const MAX_KEY_HISTORY: i64 = 50_000;

/// Groups the events of a window. `$window` starts after its first conditions.
macro_rules! survey {
    ($window:literal) => {
        concat!(
            "SELECT event_type, tenant, priority, json_group_array(id ORDER BY due_ms, id) AS events,
                    max(due_ms) AS last_due_ms, {now} AS now
             FROM (SELECT id, due_ms, event_type, coalesce(tenant, '') AS tenant,
                          CAST(coalesce(priority, 0) AS INTEGER) AS priority
                   FROM outbox_events WHERE status = 'pending' AND {is_due} ",
            $window,
            " LIMIT $1) GROUP BY 1, 2, 3"
        )
    };
}

pub(super) async fn survey(connections: &Connections, window: Window) -> Result<Survey> {
    #[derive(Deserialize)]
    struct Row {
        event_type: String,
        tenant: String,
        priority: i64,
        #[serde(deserialize_with = "json")]
        events: Vec<i64>,
        last_due_ms: i64,
        now: i64,
    }
    let most = to_i64(window.events());
    let rows: Vec<Row> = match window {
        Window::Oldest(_) => {
            connections.read(survey!("ORDER BY due_ms, id"), values![most]).await?
        }
        Window::Newest(_) => {
            connections.read(survey!("ORDER BY due_ms DESC, id DESC"), values![most]).await?
        }
        Window::After(Position(due_us, id), _) => {
            // SQLite would seek by the time alone for a comparison of pairs, and a burst may share one.
            let after = survey!(
                "AND due_ms = $2 AND id > $3
                 UNION ALL
                 SELECT id, due_ms, event_type, coalesce(tenant, ''), CAST(coalesce(priority, 0) AS INTEGER)
                 FROM outbox_events WHERE status = 'pending' AND {is_due} AND due_ms > $2
                 ORDER BY due_ms, id"
            );
            connections.read(after, values![most, due_us / 1000, id]).await?
        }
    };
    let mut survey = Survey::default();
    for Row { event_type, tenant, priority, events, last_due_ms, now } in rows {
        let end = Position(last_due_ms.saturating_mul(1000), events.last().copied().unwrap_or(0));
        (survey.end, survey.now_us) = (survey.end.max(end), now * 1000);
        survey.groups.push((Group { event_type, tenant, priority }, events));
    }
    Ok(survey)
}

/// Those of the `chosen` events that would overtake no pending event of their key. A key with too many
/// events to check is left to the batches of the oldest.
pub(super) async fn in_key_order(tx: &mut SqliteSession<'_>, chosen: &[i64]) -> Result<Vec<i64>> {
    #[derive(Deserialize)]
    struct Row {
        id: i64,
    }
    let allowed = "
        WITH chosen AS MATERIALIZED (
            SELECT e.id, ordering_key FROM json_each($1) CROSS JOIN outbox_events e ON e.id = value
        ), keys AS MATERIALIZED (
            SELECT DISTINCT ordering_key FROM chosen WHERE ordering_key IS NOT NULL
        ), short_keys AS MATERIALIZED (
            SELECT ordering_key FROM keys WHERE (
                SELECT 1 FROM outbox_events e WHERE e.ordering_key = keys.ordering_key
                LIMIT 1 OFFSET $2 / (SELECT count(*) + 1 FROM keys)) IS NULL
        )
        SELECT id FROM chosen WHERE ordering_key IS NULL
        UNION ALL
        SELECT id FROM (
            SELECT id, min(id IN (SELECT id FROM chosen))
                       OVER (PARTITION BY e.ordering_key ORDER BY due_ms, id) AS unbroken
            FROM short_keys CROSS JOIN outbox_events e ON e.ordering_key = short_keys.ordering_key
            WHERE status || '' = 'pending')
        WHERE unbroken";
    let rows: Vec<Row> = tx.fetch(allowed, values![chosen, MAX_KEY_HISTORY]).await?;
    Ok(rows.into_iter().map(|row| row.id).collect())
}
