//! The one statement that a publish costs.

use super::PublishError;
use super::row::{Envelope, Row};
use crate::connection::AnyConnection;

/// Every form binds the envelope as `$1` to `$4`, and its rows after that.
macro_rules! insert {
    ($($rest:expr),+) => {
        concat!(
            "INSERT INTO outbox_events \
             (event_type, allow_unhandled, available_at, payload, ordering_key, dedupe_key) ",
            $($rest),+
        )
    };
}

macro_rules! skip_duplicates {
    () => {
        " ON CONFLICT (event_type, dedupe_key) WHERE dedupe_key IS NOT NULL DO NOTHING"
    };
}

/// Returns how many rows were written.
pub(super) async fn rows(
    connection: AnyConnection<'_>,
    envelope: &Envelope,
    rows: &[Row],
) -> Result<usize, PublishError> {
    if !connection.is_in_transaction() {
        return Err(PublishError::NoTransaction);
    }
    let (delay, time) = envelope.due_seconds()?;
    if rows.is_empty() {
        return Ok(0);
    }

    macro_rules! query {
        ($sql:expr) => {
            sqlx::query($sql)
                .bind(envelope.event_type)
                .bind(envelope.allow_unhandled)
                .bind(delay)
                .bind(time)
        };
    }

    let written = match connection {
        #[cfg(feature = "postgres")]
        AnyConnection::Postgres(connection) => {
            macro_rules! select {
                () => {
                    "SELECT $1, $2, \
                     coalesce(clock_timestamp() + make_interval(secs => $3), to_timestamp($4)), "
                };
            }
            let query = if let [row] = rows {
                // `ON CONFLICT` costs an extra WAL record, which a row without a key is spared.
                let sql = match row.dedupe_key {
                    Some(_) => insert!(select!(), "$5, $6, $7", skip_duplicates!()),
                    None => insert!(select!(), "$5, $6, $7"),
                };
                query!(sql).bind(&row.payload).bind(&row.ordering_key).bind(&row.dedupe_key)
            } else {
                let column = |of: fn(&Row) -> Option<&str>| rows.iter().map(of).collect::<Vec<_>>();
                query!(insert!(select!(), "* FROM unnest($5, $6, $7)", skip_duplicates!()))
                    .bind(column(|row| Some(&row.payload)))
                    .bind(column(|row| row.ordering_key.as_deref()))
                    .bind(column(|row| row.dedupe_key.as_deref()))
            };
            query.execute(connection).await?.rows_affected()
        }
        #[cfg(feature = "sqlite")]
        AnyConnection::Sqlite(connection) => {
            let rows: Vec<_> =
                rows.iter().map(|row| (&row.payload, &row.ordering_key, &row.dedupe_key)).collect();
            let rows =
                serde_json::to_string(&rows).map_err(|error| sqlx::Error::Encode(error.into()))?;
            let sql = insert!(
                "SELECT $1, $2, \
                 strftime('%Y-%m-%d %H:%M:%f', coalesce(unixepoch('subsec') + $3, $4), 'unixepoch'), \
                 value ->> 0, value ->> 1, value ->> 2 FROM json_each($5) WHERE true",
                skip_duplicates!()
            );
            query!(sql).bind(rows).execute(connection).await?.rows_affected()
        }
    };
    Ok(usize::try_from(written).unwrap_or(usize::MAX))
}
