//! The same rules as Postgres's `outbox_load`.

use outbox_core::__private::EventId;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use super::Sqlite;
use super::link::text;
use crate::store::Result;
use crate::store::model::*;

const LOAD: &str = "
    SELECT id, nonce, event_type, size, CASE WHEN size <= $2 THEN CAST(payload AS BLOB) END,
           CASE WHEN (version <> 1 OR coalesce(correlation_id, causation_id, headers) IS NOT NULL)
                     AND size <= $2
                THEN json_array(version, CAST(correlation_id AS TEXT), CAST(causation_id AS TEXT),
                                CAST(headers AS TEXT)) END
    FROM (SELECT e.*, octet_length(payload) + coalesce(octet_length(headers), 0) AS size
          FROM json_each($1) CROSS JOIN outbox_events e ON e.id = value)";

impl Sqlite {
    pub(super) async fn load_events(
        &self,
        ids: &[i64],
        most_bytes: usize,
    ) -> Result<Vec<LoadedEvent>> {
        let mut connection = self.links.take().await?;
        let query = sqlx::query(LOAD).bind(serde_json::to_string(ids)?).bind(to_i64(most_bytes));
        let rows = query.fetch_all(&mut *connection).await?;
        connection.release();
        rows.iter().map(event).collect()
    }
}

fn event(row: &SqliteRow) -> Result<LoadedEvent> {
    let id = EventId { row: row.try_get(0)?, nonce: row.try_get(1)? };
    let mut event = None;
    if let Some(bytes) = row.try_get::<Option<Vec<u8>>, _>(4)? {
        // What is not UTF-8 is not JSON. As no text at all, it fails to decode.
        let payload = String::from_utf8(bytes).unwrap_or_default();
        let extras = row.try_get_unchecked::<Option<&[u8]>, _>(5)?.map(String::from_utf8_lossy);
        event = Some(stored_event(id, text(row, 2)?, payload, extras.as_deref())?);
    }
    Ok(LoadedEvent { id, bytes: to_usize(row.try_get(3)?), event })
}
