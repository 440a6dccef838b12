//! The one statement that a publish costs.

// With no database there is no SQL to send, and what prepares it goes unused.
#![cfg_attr(not(any(feature = "postgres", feature = "sqlite")), allow(unused))]

use sqlx::{AssertSqlSafe, Row as _, SqlSafeStr, SqlStr};

use super::row::{Envelope, Row};
use super::{PublishError, Published};
use crate::connection::AnyConnection;
use crate::event_id::EventId;

/// The columns that only an [extended](Envelope::is_extended) statement has: the rows', then the
/// envelope's.
macro_rules! extended_columns {
    () => {
        ", tenant, debounce_key, priority, debounce_ms, debounce_max_ms, dedupe_ms"
    };
}
pub(super) use extended_columns;

/// Binds the envelope as `$1` to `$8`, and its rows after that.
macro_rules! insert {
    ($more_columns:expr, $available_at:literal, $($rest:expr),+) => {
        concat!(
            "INSERT INTO outbox_events (event_type, allow_unhandled, version, correlation_id, \
             causation_id, headers, available_at, payload, ordering_key, dedupe_key",
            $more_columns,
            ") SELECT $1, $2, $3, $4, $5, $6, ",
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

/// The same for Postgres, after a `SELECT` of rows that have this type and key.
///
/// Under REPEATABLE READ, `ON CONFLICT` fails if the first event has changed since the snapshot, as
/// it does when the relay marks it. So there, a duplicate that the snapshot shows never gets that far.
/// Under SERIALIZABLE, that look would make transactions with different keys abort each other.
/// `OFFSET 0` keeps it one probe of the index for each row.
macro_rules! skip_postgres_duplicates {
    ($event_type:literal, $key:literal) => {
        concat!(
            " WHERE current_setting('transaction_isolation') <> 'repeatable read' OR NOT EXISTS (\
             SELECT FROM outbox_events kept WHERE kept.event_type = ",
            $event_type,
            " AND kept.dedupe_key = ",
            $key,
            " OFFSET 0)",
            skip_duplicates!()
        )
    };
}
pub(super) use skip_postgres_duplicates;

/// Writes one event, unless `row` holds the reason to refuse it.
pub(super) async fn one(
    connection: AnyConnection<'_>,
    envelope: Envelope,
    row: Result<Row, String>,
    returning_id: bool,
) -> Result<Published, PublishError> {
    let row = row.map_err(|reason| envelope.refuse(reason))?;
    let (written, id) = execute(connection, &envelope, &[row], returning_id).await?;
    Ok(Published { duplicate: written == 0, id: id.map(|id| id.to_string()) })
}

/// Returns how many rows were written.
pub(super) async fn many(
    connection: AnyConnection<'_>,
    envelope: &Envelope,
    rows: &[Row],
) -> Result<usize, PublishError> {
    Ok(execute(connection, envelope, rows, false).await?.0)
}

/// `RETURNING` is left out unless it is asked for, as it needs the right to read those columns.
fn finish_sql(insert: &'static str, returning_id: bool) -> SqlStr {
    if returning_id {
        AssertSqlSafe(format!("{insert} RETURNING id, nonce")).into_sql_str()
    } else {
        insert.into_sql_str()
    }
}

/// Returns how many rows were written and, if asked, the id of the first.
async fn execute(
    connection: AnyConnection<'_>,
    envelope: &Envelope,
    rows: &[Row],
    returning_id: bool,
) -> Result<(usize, Option<EventId>), PublishError> {
    connection.require_transaction()?;
    let (delay, time) = envelope.due_seconds()?;
    let (correlation_id, headers) = envelope.stored_lineage()?;
    envelope.check(rows)?;
    if rows.is_empty() {
        return Ok((0, None));
    }
    let is_extended = envelope.is_extended(rows);

    macro_rules! typed {
        ($sql:expr) => {
            sqlx::query(finish_sql($sql, returning_id))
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
    macro_rules! extend {
        ($query:expr) => {{
            let [quiet, at_most, dedupe_for] = envelope.windows.columns();
            $query.bind(envelope.priority as i16).bind(quiet).bind(at_most).bind(dedupe_for)
        }};
    }
    macro_rules! run {
        ($query:expr, $connection:expr) => {
            if returning_id {
                let written = $query.fetch_all($connection).await?;
                let id = match written.first() {
                    Some(row) => Some(EventId { row: row.try_get(0)?, nonce: row.try_get(1)? }),
                    None => None,
                };
                Ok((written.len(), id))
            } else {
                let written = $query.execute($connection).await?.rows_affected();
                Ok((usize::try_from(written).unwrap_or(usize::MAX), None))
            }
        };
    }

    match connection {
        #[cfg(feature = "postgres")]
        AnyConnection::Postgres(connection) => {
            // `ON CONFLICT` costs an extra WAL record, which rows without a key are spared.
            let dedupes = rows.iter().any(|row| row.dedupe_key.is_some());
            macro_rules! postgres {
                ($more_columns:expr, $values:literal, $dedupe_key:literal) => {
                    query!(match dedupes {
                        true => postgres!(@ $more_columns, $values, skip_postgres_duplicates!("$1", $dedupe_key)),
                        false => postgres!(@ $more_columns, $values),
                    })
                };
                (@ $more_columns:expr, $($rest:expr),+) => {
                    insert!(
                        $more_columns,
                        "coalesce(clock_timestamp() + make_interval(secs => $7), to_timestamp($8))",
                        $($rest),+
                    )
                };
            }
            let is_plain =
                envelope.due == super::row::Due::Now && envelope.lineage == <_>::default();
            let query = match rows {
                // Postgres sets up each expression anew for every INSERT, so the usual one has few.
                [row] if is_plain && !dedupes && !is_extended => typed!(
                    "INSERT INTO outbox_events (event_type, allow_unhandled, version, payload, ordering_key) \
                     VALUES ($1, $2, $3, $4, $5)"
                )
                .bind(&row.payload)
                .bind(&row.ordering_key),
                [row] => {
                    let query = match is_extended {
                        true => postgres!(extended_columns!(), "$9, $10, $11, $12, $13, $14, $15, $16, $17", "$11"),
                        false => postgres!("", "$9, $10, $11", "$11"),
                    };
                    let query = query.bind(&row.payload).bind(&row.ordering_key).bind(&row.dedupe_key);
                    if is_extended { extend!(query.bind(envelope.tenant_of(row)).bind(&row.debounce_key)) } else { query }
                }
                _ => {
                    let column = |of: fn(&Row) -> Option<&str>| rows.iter().map(of).collect::<Vec<_>>();
                    let query = match (is_extended, dedupes) {
                        (true, _) => postgres!(
                            extended_columns!(),
                            "*, $14, $15, $16, $17 FROM unnest($9, $10, $11, $12, $13) \
                             AS given (payload, ordering_key, dedupe_key, tenant, debounce_key)",
                            "given.dedupe_key"
                        ),
                        (false, true) => postgres!(
                            "",
                            "* FROM unnest($9, $10, $11) AS given (payload, ordering_key, dedupe_key)",
                            "given.dedupe_key"
                        ),
                        (false, false) => query!(postgres!(@ "", "* FROM unnest($9, $10, $11)")),
                    };
                    let query = query
                        .bind(column(|row| Some(&row.payload)))
                        .bind(column(|row| row.ordering_key.as_deref()))
                        .bind(column(|row| row.dedupe_key.as_deref()));
                    if is_extended {
                        let tenants: Vec<_> = rows.iter().map(|row| envelope.tenant_of(row)).collect();
                        extend!(query.bind(tenants).bind(column(|row| row.debounce_key.as_deref())))
                    } else {
                        query
                    }
                }
            };
            run!(query, connection)
        }
        #[cfg(feature = "sqlite")]
        AnyConnection::Sqlite(connection) => {
            macro_rules! sqlite {
                ($more_columns:expr, $more_values:literal) => {
                    query!(insert!(
                        $more_columns,
                        "strftime('%Y-%m-%d %H:%M:%f', coalesce(unixepoch('subsec') + $7, $8), 'unixepoch')",
                        "value ->> 0, value ->> 1, value ->> 2",
                        $more_values,
                        " FROM json_each($9) WHERE true",
                        skip_duplicates!()
                    ))
                };
            }
            let query = if is_extended {
                let rows = json_rows(rows, |row| {
                    let tenant = envelope.tenant_of(row);
                    (&row.payload, &row.ordering_key, &row.dedupe_key, tenant, &row.debounce_key)
                })?;
                extend!(
                    sqlite!(extended_columns!(), ", value ->> 3, value ->> 4, $10, $11, $12, $13")
                        .bind(rows)
                )
            } else {
                let rows =
                    json_rows(rows, |row| (&row.payload, &row.ordering_key, &row.dedupe_key))?;
                sqlite!("", "").bind(rows)
            };
            run!(query, connection)
        }
        #[cfg(not(any(feature = "postgres", feature = "sqlite")))]
        AnyConnection::Never(never) => crate::connection::no_database(never),
    }
}

/// The rows as one JSON array, since SQLite binds no arrays.
#[cfg(feature = "sqlite")]
fn json_rows<'r, T: serde::Serialize>(
    rows: &'r [Row],
    columns: impl Fn(&'r Row) -> T,
) -> sqlx::Result<String> {
    let rows: Vec<T> = rows.iter().map(columns).collect();
    serde_json::to_string(&rows).map_err(|error| sqlx::Error::Encode(error.into()))
}
