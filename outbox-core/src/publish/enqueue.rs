//! A job for a BullMQ queue, as a row of the outbox.

use std::fmt;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::bullmq::{LOWEST_PRIORITY, MAX_WAIT, TYPE_PREFIX, check_queue};
use super::row::{Envelope, Row};
use super::{PublishError, PublishFuture, Published, insert, payload};
use crate::OpenTransaction;
use crate::connection::AnyConnection;

/// Writes a job for a BullMQ queue in your transaction. Once that commits, a relay that has
/// registered the queue adds the job to it.
///
/// ```
/// # use std::time::Duration;
/// # async fn example(pool: sqlx::PgPool) -> anyhow::Result<()> {
/// let mut tx = pool.begin().await?;
/// outbox_core::enqueue(&mut tx, "emails", "welcome", &["ferris@example.com"])
///     .dedupe_key("welcome:7")
///     .attempts(5)
///     .exponential_backoff(Duration::from_secs(1))
///     .await?;
/// tx.commit().await?;
/// # Ok(()) }
/// ```
///
/// A queue's name has up to 200 bytes, and no `:`, `=` or `,`. The job has the limits of an event.
pub fn enqueue<'c, T: Serialize + ?Sized>(
    transaction: &'c mut dyn OpenTransaction,
    queue: &str,
    name: &str,
    data: &T,
) -> Enqueue<'c> {
    #[derive(Serialize)]
    struct Job<'a, T: ?Sized> {
        name: &'a str,
        data: &'a T,
    }
    let row = check_queue(queue).and_then(|()| payload::encode(&Job { name, data }));
    let event_type = format!("{TYPE_PREFIX}{queue}").into();
    Enqueue {
        connection: transaction.connection(),
        // A refused name must not be recorded as something that the running handler publishes.
        envelope: if row.is_ok() {
            Envelope::named(event_type)
        } else {
            Envelope::bare(event_type)
        },
        row: row.map(Row::of_payload),
        options: Map::new(),
    }
}

/// A job about to be written. Made by [`enqueue`].
///
/// All but the keys, `dedupe_for` and the tenant are BullMQ's job options. One that is not set is taken from the relay's
/// settings for the queue, or else is BullMQ's default.
#[must_use = "nothing is enqueued until this is awaited"]
pub struct Enqueue<'c> {
    connection: AnyConnection<'c>,
    envelope: Envelope,
    row: Result<Row, String>,
    options: Map<String, Value>,
}

impl Enqueue<'_> {
    /// Drops this job if one for the same queue and with the same key is still kept in the outbox.
    /// That is no error: see [`Published::is_duplicate`]. A key has 1 to 512 bytes.
    pub fn dedupe_key(mut self, key: impl Into<String>) -> Self {
        self.row = self.row.and_then(|row| row.with_dedupe_key(key.into()));
        self
    }

    /// Gives the dedupe key a life of its own, as [`Publish::dedupe_for`](crate::Publish::dedupe_for) does.
    pub fn dedupe_for(mut self, life: Duration) -> Self {
        self.envelope.windows.dedupe_for = Some(life);
        self
    }

    /// The key by which [`erase`](crate::erase) and `event find` find its row. It sets no order.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.row = self.row.and_then(|row| row.with_ordering_key(key.into()));
        self
    }

    /// The tenant in whose turn the job is handed to BullMQ, which itself knows nothing of tenants.
    /// It is as [`Publish::tenant`](crate::Publish::tenant).
    pub fn tenant(mut self, tenant: impl Into<String>) -> Self {
        self.envelope.tenant = Some(tenant.into());
        self
    }

    /// How long BullMQ holds the job back once it has it. At most 10 years.
    pub fn delay(mut self, delay: Duration) -> Self {
        let delay = self.millis("delay", delay);
        self.set("delay", delay)
    }

    /// From 1, the highest, to 2,097,151. Jobs with 0, the default, go before all of those.
    pub fn priority(mut self, priority: u32) -> Self {
        if priority > LOWEST_PRIORITY {
            self.row = Err(format!("the priority {priority} is over BullMQ's {LOWEST_PRIORITY}"));
        }
        self.set("priority", priority)
    }

    /// Puts it at the front of the queue.
    pub fn lifo(self, lifo: bool) -> Self {
        self.set("lifo", lifo)
    }

    /// How often BullMQ tries it.
    pub fn attempts(self, attempts: u32) -> Self {
        self.set("attempts", attempts)
    }

    /// The wait after each failed attempt.
    pub fn fixed_backoff(mut self, wait: Duration) -> Self {
        let wait = self.millis("backoff", wait);
        self.set("backoff", json!({ "type": "fixed", "delay": wait }))
    }

    /// The wait after the first failed attempt, which doubles after each further one.
    pub fn exponential_backoff(mut self, first_wait: Duration) -> Self {
        let wait = self.millis("backoff", first_wait);
        self.set("backoff", json!({ "type": "exponential", "delay": wait }))
    }

    /// Whether BullMQ deletes it when it completes, and so forgets its id.
    pub fn remove_on_complete(self, remove: bool) -> Self {
        self.set("removeOnComplete", remove)
    }

    /// Whether BullMQ deletes it when its last attempt fails.
    pub fn remove_on_fail(self, remove: bool) -> Self {
        self.set("removeOnFail", remove)
    }

    /// When it completes, BullMQ keeps only this many completed jobs: `removeOnComplete: count`.
    pub fn keep_completed(self, count: u32) -> Self {
        self.set("removeOnComplete", count)
    }

    /// When it fails for good, BullMQ keeps only this many failed jobs: `removeOnFail: count`.
    pub fn keep_failed(self, count: u32) -> Self {
        self.set("removeOnFail", count)
    }

    fn set(mut self, option: &str, value: impl Into<Value>) -> Self {
        self.options.insert(option.to_owned(), value.into());
        self
    }

    fn millis(&mut self, option: &str, wait: Duration) -> u64 {
        if wait > MAX_WAIT {
            self.row = Err(format!("the {option} is over the limit of 10 years"));
        }
        u64::try_from(wait.as_millis()).unwrap_or(u64::MAX)
    }
}

impl<'c> IntoFuture for Enqueue<'c> {
    type Output = Result<Published, PublishError>;
    type IntoFuture = PublishFuture<'c, Published>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let mut row = self.row.map_err(|reason| self.envelope.refuse(reason))?;
            if !self.options.is_empty() {
                // The data was encoded while it was borrowed, so the options join it as text.
                row.payload.pop();
                row.payload += &format!(r#","opts":{}}}"#, Value::Object(self.options));
            }
            insert::one(self.connection, self.envelope, Ok(row), false).await
        })
    }
}

impl fmt::Debug for Enqueue<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Enqueue").field(&self.envelope.event_type).finish()
    }
}
