use std::fmt;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::options::{debounce_option, envelope_options, single_options};
use super::row::{Due, Envelope, Row};
use super::{PublishError, PublishFuture, insert};
use crate::connection::AnyConnection;
use crate::{Context, DomainEvent, OpenTransaction, Priority};

/// Writes an event in your transaction, with one statement. It exists if and only if that
/// transaction commits.
///
/// ```
/// # use std::time::Duration;
/// # #[derive(serde::Serialize, outbox_core::DomainEvent)]
/// # #[domain_event("budget.threshold_reached")]
/// # struct Alert;
/// # async fn example(pool: sqlx::PgPool) -> anyhow::Result<()> {
/// use outbox_core::publish;
///
/// let mut tx = pool.begin().await?;
/// let outcome = publish(&mut tx, &Alert).dedupe_key("budget:7:80").await?;
/// if !outcome.is_duplicate() {
///     publish(&mut tx, &Alert).delay(Duration::from_secs(3600)).await?;
/// }
/// tx.commit().await?;
/// # Ok(()) }
/// ```
///
/// The statement runs under your connection's own timeouts, like the others in the transaction.
/// See [`PublishError`] for what is refused.
pub fn publish<'c, E>(transaction: &'c mut dyn OpenTransaction, event: &E) -> Publish<'c>
where
    E: DomainEvent + Serialize,
{
    Publish {
        connection: transaction.connection(),
        envelope: Envelope::of::<E>(),
        row: Row::new(event),
        returning_id: false,
    }
}

/// An event about to be published. Made by [`publish`].
#[must_use = "nothing is published until this is awaited"]
pub struct Publish<'c> {
    connection: AnyConnection<'c>,
    envelope: Envelope,
    row: Result<Row, String>,
    returning_id: bool,
}

impl Publish<'_> {
    single_options!();
    debounce_option!();
    envelope_options!();
}

impl<'c> IntoFuture for Publish<'c> {
    type Output = Result<Published, PublishError>;
    type IntoFuture = PublishFuture<'c, Published>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(insert::one(self.connection, self.envelope, self.row, self.returning_id))
    }
}

impl fmt::Debug for Publish<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Publish").field(&self.envelope.event_type).finish()
    }
}

/// What [`publish`] did.
#[derive(Clone, Debug)]
pub struct Published {
    pub(super) duplicate: bool,
    pub(super) id: Option<String>,
}

impl Published {
    /// Whether the event was dropped because its dedupe key was taken.
    pub fn is_duplicate(&self) -> bool {
        self.duplicate
    }

    /// The event's UUID, as its handlers see it. `None` for a duplicate, and unless
    /// [`returning_id`](Publish::returning_id) asked for it.
    pub fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }
}
