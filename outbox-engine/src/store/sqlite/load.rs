//! Reading events for their jobs, in the form that `outbox_v2_load` gives on Postgres.

use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use super::connections::{Connections, text};
use crate::convert::to_i64;
use crate::store::error::Result;
use crate::store::events::EventRow;
use crate::store::roles::{Detail, Payloads};

const LOAD: &str = "
    SELECT id, nonce, event_type, size, CASE WHEN size <= $2 THEN CAST(payload AS BLOB) END,
           CASE WHEN size > $2 THEN NULL
                WHEN $3
                THEN json_array(version, CAST(correlation_id AS TEXT), CAST(causation_id AS TEXT),
                                CAST(headers AS TEXT), CAST(tenant AS TEXT), CAST(ordering_key AS TEXT),
                                CAST(round(unixepoch(created_at, 'subsec') * 1000) AS INTEGER),
                                CAST(priority AS INTEGER), origin)
                WHEN version <> 1 OR coalesce(correlation_id, causation_id, headers, tenant) IS NOT NULL
                THEN json_array(version, CAST(correlation_id AS TEXT), CAST(causation_id AS TEXT),
                                CAST(headers AS TEXT), CAST(tenant AS TEXT)) END,
           CASE WHEN status <> 'pending'
                THEN coalesce(CAST(round(unixepoch(processed_at, 'subsec') * 1000) AS INTEGER), 0) END
    FROM (SELECT e.*, octet_length(payload) + coalesce(octet_length(headers), 0) AS size
          FROM json_each($1) CROSS JOIN outbox_events e ON e.id = value
          -- A row that is only kept for its dedupe key is no event.
          WHERE dedupe_ms IS NULL OR processed_at IS NOT NULL OR status <> 'dispatched')";

pub(super) async fn load(
    connections: &Connections,
    events: &[i64],
    max_bytes: usize,
    detail: Detail,
) -> Result<Payloads> {
    let mut connection = connections.take().await?;
    let query = sqlx::query(LOAD)
        .bind(serde_json::to_string(events)?)
        .bind(to_i64(max_bytes))
        .bind(detail == Detail::Raw);
    let rows = query.fetch_all(&mut *connection).await?;
    connection.release();
    rows.iter().map(|row| event_row(row)?.into_payload()).collect()
}

fn event_row(row: &SqliteRow) -> sqlx::Result<EventRow> {
    let payload: Option<Vec<u8>> = row.try_get(4)?;
    let payload = payload.map(String::from_utf8);
    let extras: Option<&[u8]> = row.try_get_unchecked(5)?;
    Ok(EventRow {
        id: row.try_get(0)?,
        nonce: row.try_get(1)?,
        event_type: text(row, 2)?,
        bytes: row.try_get(3)?,
        is_not_utf8: matches!(payload, Some(Err(_))),
        payload: payload.map(|text| text.unwrap_or_default()),
        relayed_at: row.try_get(6)?,
        extras: extras.map(|extras| String::from_utf8_lossy(extras).into_owned()),
    })
}
