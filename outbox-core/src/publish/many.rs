use std::fmt;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::options::envelope_options;
use super::row::{Due, Envelope, Row};
use super::{PublishError, PublishFuture, insert};
use crate::connection::AnyConnection;
use crate::{Context, DomainEvent, OpenTransaction, Priority};

/// Even with every character escaped, a statement stays under the gigabyte that both databases take.
const MAX_TOTAL_BYTES: usize = 256 << 20;

/// Writes many events of one type in your transaction, with one statement and in the given order.
///
/// If one is refused, none is written. Together they may hold 256 MiB.
///
/// ```
/// # #[derive(serde::Serialize, outbox_core::DomainEvent)]
/// # #[domain_event("invoice.issued")]
/// # struct InvoiceIssued { number: u64 }
/// # async fn example(pool: sqlx::PgPool, invoices: Vec<InvoiceIssued>) -> anyhow::Result<()> {
/// let mut tx = pool.begin().await?;
/// let outcome = outbox_core::publish_all(&mut tx, &invoices)
///     .dedupe_key(|invoice| invoice.number.to_string())
///     .await?;
/// tx.commit().await?;
/// println!("{} were issued before", outcome.duplicates());
/// # Ok(()) }
/// ```
pub fn publish_all<'c, 'e, E>(
    transaction: &'c mut dyn OpenTransaction,
    events: impl IntoIterator<Item = &'e E>,
) -> PublishAll<'c, 'e, E>
where
    E: DomainEvent + Serialize,
{
    PublishAll {
        connection: transaction.connection(),
        envelope: Envelope::of::<E>(),
        events: events.into_iter().map(|event| (event, Keys::default())).collect(),
    }
}

/// Events about to be published. Made by [`publish_all`].
#[must_use = "nothing is published until this is awaited"]
pub struct PublishAll<'c, 'e, E> {
    connection: AnyConnection<'c>,
    envelope: Envelope,
    events: Vec<(&'e E, Keys)>,
}

#[derive(Default)]
struct Keys {
    dedupe: Option<String>,
    debounce: Option<String>,
}

impl Keys {
    fn put_on(self, mut row: Row) -> Result<Row, String> {
        if let Some(key) = self.dedupe {
            row = row.with_dedupe_key(key)?;
        }
        if let Some(key) = self.debounce {
            row = row.with_debounce_key(key)?;
        }
        Ok(row)
    }
}

impl<E> PublishAll<'_, '_, E> {
    /// Gives each event a dedupe key, as [`Publish::dedupe_key`](crate::Publish::dedupe_key) does.
    /// Of two events with one key, the first is written.
    pub fn dedupe_key<K: Into<String>>(mut self, mut key_of: impl FnMut(&E) -> K) -> Self {
        for (event, keys) in &mut self.events {
            keys.dedupe = Some(key_of(event).into());
        }
        self
    }

    /// Debounces each event by its key, as [`Publish::debounce`](crate::Publish::debounce) does.
    /// Of two events with one key, the second supersedes the first.
    pub fn debounce<K: fmt::Display>(
        mut self,
        mut key_of: impl FnMut(&E) -> K,
        quiet: Duration,
    ) -> Self {
        for (event, keys) in &mut self.events {
            keys.debounce = Some(key_of(event).to_string());
        }
        self.envelope.windows.quiet = Some(quiet);
        self
    }

    envelope_options!();
}

fn encode<E>(events: Vec<(&E, Keys)>) -> Result<Vec<Row>, String>
where
    E: DomainEvent + Serialize,
{
    let mut rows = Vec::with_capacity(events.len());
    let mut total_bytes = 0;
    for (index, (event, keys)) in events.into_iter().enumerate() {
        let row = Row::new(event).and_then(|row| keys.put_on(row));
        let row = row.map_err(|reason| format!("at index {index}: {reason}"))?;
        total_bytes += row.payload.len();
        if total_bytes > MAX_TOTAL_BYTES {
            return Err("together the payloads pass 256 MiB: publish them in several calls".into());
        }
        rows.push(row);
    }
    Ok(rows)
}

impl<'c, E: DomainEvent + Serialize> IntoFuture for PublishAll<'c, '_, E> {
    type Output = Result<PublishedAll, PublishError>;
    type IntoFuture = PublishFuture<'c, PublishedAll>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { connection, envelope, events } = self;
        let rows = encode(events);
        Box::pin(async move {
            let rows = rows.map_err(|reason| envelope.refuse(reason))?;
            let written = insert::many(connection, &envelope, &rows).await?;
            Ok(PublishedAll { written, duplicates: rows.len().saturating_sub(written) })
        })
    }
}

impl<E> fmt::Debug for PublishAll<'_, '_, E> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("PublishAll").field(&self.envelope.event_type).finish()
    }
}

/// What [`publish_all`] did.
#[derive(Clone, Debug)]
pub struct PublishedAll {
    written: usize,
    duplicates: usize,
}

impl PublishedAll {
    /// How many events were written.
    pub fn written(&self) -> usize {
        self.written
    }

    /// How many were dropped because their dedupe key was taken.
    pub fn duplicates(&self) -> usize {
        self.duplicates
    }
}
