//! An event as a statement, for a database library other than sqlx to run.

use std::fmt;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::PublishError;
use super::insert::{extended_columns, skip_duplicates, skip_postgres_duplicates};
use super::options::{debounce_option, envelope_options};
use super::row::{Due, Envelope, Row};
use crate::{Context, DomainEvent, Priority};

macro_rules! insert {
    ($more_columns:expr, $($rest:expr),+) => {
        concat!(
            "INSERT INTO outbox_events (event_type, payload, ordering_key, dedupe_key, \
             correlation_id, causation_id, headers, allow_unhandled, version, available_at",
            $more_columns,
            ") ",
            $($rest),+
        )
    };
}

/// Each form without and with a dedupe key, since `ON CONFLICT` needs the right to read the table.
struct Dialect {
    usual: [&'static str; 2],
    extended: [&'static str; 2],
}

macro_rules! dialect {
    ($values:literal, $more_values:literal, $end:literal, $skip_duplicates:expr) => {
        Dialect {
            usual: [insert!("", $values, $end), insert!("", $values, $end, $skip_duplicates)],
            extended: [
                insert!(extended_columns!(), $values, $more_values, $end),
                insert!(extended_columns!(), $values, $more_values, $end, $skip_duplicates),
            ],
        }
    };
}

const POSTGRES: Dialect = dialect!(
    "SELECT $1::text, $2::text, $3::text, $4::text, $5::text, $6::text, $7::text, $8::text::boolean, \
     $9::text::integer, coalesce(clock_timestamp() + make_interval(secs => $10::text::float8), \
     to_timestamp($11::text::float8))",
    ", $12::text, $13::text, $14::text::smallint, $15::text::bigint, $16::text::bigint, \
     $17::text::bigint",
    "",
    skip_postgres_duplicates!("$1::text", "$4::text")
);
const SQLITE: Dialect = dialect!(
    "VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, strftime('%Y-%m-%d %H:%M:%f', \
     coalesce((julianday('now') - 2440587.5) * 86400 + ?10, ?11 + 0), 'unixepoch')",
    ", ?12, ?13, ?14 + 0, ?15 + 0, ?16 + 0, ?17 + 0",
    ")",
    skip_duplicates!()
);

/// Turns an event into the statement that publishes it, for SeaORM, diesel, tokio-postgres or any
/// other library. Run it in the transaction of your own writes: unlike [`publish`](crate::publish),
/// nothing here can check that you do.
///
/// ```
/// # #[derive(serde::Serialize, outbox_core::DomainEvent)]
/// # #[domain_event("invoice.issued")]
/// # struct InvoiceIssued;
/// let insert = outbox_core::statement(&InvoiceIssued).dedupe_key("invoice:7").postgres()?;
/// println!("run {} with {:?}", insert.sql(), insert.values());
/// # Ok::<(), outbox_core::PublishError>(())
/// ```
pub fn statement<E: DomainEvent + Serialize>(event: &E) -> StatementBuilder {
    StatementBuilder { envelope: Envelope::of::<E>(), row: Row::new(event) }
}

/// An event with the options of [`Publish`](crate::Publish). Made by [`statement`].
#[must_use = "nothing is published until its statement is run"]
pub struct StatementBuilder {
    envelope: Envelope,
    row: Result<Row, String>,
}

impl StatementBuilder {
    /// Makes the statement write no row if an event of the same type and key is still kept.
    pub fn dedupe_key(mut self, key: impl Into<String>) -> Self {
        self.row = self.row.and_then(|row| row.with_dedupe_key(key.into()));
        self
    }

    debounce_option!();
    envelope_options!();

    /// The statement for Postgres. It refuses what `publish` refuses.
    pub fn postgres(self) -> Result<Statement, PublishError> {
        self.finish(POSTGRES)
    }

    /// The statement for SQLite. It refuses what `publish` refuses.
    pub fn sqlite(self) -> Result<Statement, PublishError> {
        self.finish(SQLITE)
    }

    fn finish(self, dialect: Dialect) -> Result<Statement, PublishError> {
        let Self { envelope, row } = self;
        let row = row.map_err(|reason| envelope.refuse(reason))?;
        let (delay, time) = envelope.due_seconds()?;
        let (correlation_id, headers) = envelope.stored_lineage()?;
        let rows = std::slice::from_ref(&row);
        envelope.check(rows)?;
        let ([plain, deduping], more_values) = if envelope.is_extended(rows) {
            let texts = [envelope.tenant_of(&row).map(str::to_owned), row.debounce_key];
            let numbers =
                [Some(envelope.priority as i64)].into_iter().chain(envelope.windows.columns());
            let numbers = numbers.map(|number| number.map(|number| number.to_string()));
            (dialect.extended, texts.into_iter().chain(numbers).collect())
        } else {
            (dialect.usual, Vec::new())
        };
        let sql = if row.dedupe_key.is_some() { deduping } else { plain };
        let mut values = vec![
            Some(envelope.event_type.to_string()),
            Some(row.payload),
            row.ordering_key,
            row.dedupe_key,
            correlation_id.map(str::to_owned),
            envelope.lineage.causation_id.clone(),
            headers,
            Some(u8::from(envelope.allow_unhandled).to_string()),
            Some(envelope.version.to_string()),
            delay.map(|seconds| seconds.to_string()),
            time.map(|seconds| seconds.to_string()),
        ];
        values.extend(more_values);
        Ok(Statement { sql, values })
    }
}

impl fmt::Debug for StatementBuilder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("StatementBuilder").field(&self.envelope.event_type).finish()
    }
}

/// One INSERT and its parameters. It writes one row, or none if its dedupe key is taken.
#[derive(Clone)]
#[must_use = "nothing is published until this is run"]
pub struct Statement {
    sql: &'static str,
    values: Vec<Option<String>>,
}

impl Statement {
    /// The SQL, with a numbered parameter for each value.
    pub fn sql(&self) -> &'static str {
        self.sql
    }

    /// What to bind, in order, each as text or NULL. How many there are depends on the options,
    /// and on the release.
    pub fn values(&self) -> &[Option<String>] {
        &self.values
    }
}

/// Leaves out the payload, which does not belong in a log.
impl fmt::Debug for Statement {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Statement").field("sql", &self.sql).finish_non_exhaustive()
    }
}
