//! The one statement that a publish costs.

use super::PublishError;
use super::row::{Envelope, Row};
use crate::connection::AnyConnection;

/// Binds the envelope as `$1` to `$8`, and its rows after that.
macro_rules! insert {
    ($available_at:literal, $($rest:expr),+) => {
        concat!(
            "INSERT INTO outbox_events (event_type, allow_unhandled, version, correlation_id, \
             causation_id, headers, available_at, payload, ordering_key, dedupe_key) \
             SELECT $1, $2, $3, $4, $5, $6, ",
            $available_at,
            ", ",
            $($rest),+
        )
    };
}

macro_rules! skip_duplicates {
    () => {
        " ON CONFLICT (dedupe_key, event_type) WHERE dedupe_key IS NOT NULL DO NOTHING"
    };
}
pub(super) use skip_duplicates;

/// Returns how many rows were written.
pub(super) async fn rows(
    connection: AnyConnection<'_>,
    envelope: &Envelope,
    rows: &[Row],
) -> Result<usize, PublishError> {
    connection.require_transaction()?;
    let (delay, time) = envelope.due_seconds()?;
    let (correlation_id, headers) = envelope.stored_lineage()?;
    if rows.is_empty() {
        return Ok(0);
    }

    macro_rules! typed {
        ($sql:expr) => {
            sqlx::query($sql)
                .bind(&*envelope.event_type)
                .bind(envelope.allow_unhandled)
                .bind(envelope.version)
        };
    }
    macro_rules! query {
        ($sql:expr) => {
            typed!($sql)
                .bind(correlation_id)
                .bind(&envelope.lineage.causation_id)
                .bind(&headers)
                .bind(delay)
                .bind(time)
        };
    }

    let written: u64 = match connection {
        #[cfg(feature = "postgres")]
        AnyConnection::Postgres(connection) => {
            macro_rules! postgres {
                ($($rest:expr),+) => {
                    insert!(
                        "coalesce(clock_timestamp() + make_interval(secs => $7), to_timestamp($8))",
                        $($rest),+
                    )
                };
            }
            let is_plain =
                envelope.due == super::row::Due::Now && envelope.lineage == <_>::default();
            let query = match rows {
                // Postgres sets up each expression anew for every INSERT, so the usual one has few.
                [row] if is_plain && row.dedupe_key.is_none() => typed!(
                    "INSERT INTO outbox_events (event_type, allow_unhandled, version, payload, ordering_key) \
                     VALUES ($1, $2, $3, $4, $5)"
                )
                .bind(&row.payload)
                .bind(&row.ordering_key),
                [row] => {
                    // `ON CONFLICT` costs an extra WAL record, which a row without a key is spared.
                    let sql = match row.dedupe_key {
                        Some(_) => postgres!("$9, $10, $11", skip_duplicates!()),
                        None => postgres!("$9, $10, $11"),
                    };
                    query!(sql).bind(&row.payload).bind(&row.ordering_key).bind(&row.dedupe_key)
                }
                _ => {
                    let column = |of: fn(&Row) -> Option<&str>| rows.iter().map(of).collect::<Vec<_>>();
                    query!(postgres!("* FROM unnest($9, $10, $11)", skip_duplicates!()))
                        .bind(column(|row| Some(&row.payload)))
                        .bind(column(|row| row.ordering_key.as_deref()))
                        .bind(column(|row| row.dedupe_key.as_deref()))
                }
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
                "strftime('%Y-%m-%d %H:%M:%f', coalesce(unixepoch('subsec') + $7, $8), 'unixepoch')",
                "value ->> 0, value ->> 1, value ->> 2 FROM json_each($9) WHERE true",
                skip_duplicates!()
            );
            query!(sql).bind(rows).execute(connection).await?.rows_affected()
        }
    };
    Ok(usize::try_from(written).unwrap_or(usize::MAX))
}
