//! Portable statements: those off the hot path, written once for both databases.
//!
//! Values are always bound. Where dialects differ, a statement has a word in braces:
//!
//! | word | stands for |
//! |---|---|
//! | `{now}` | the database's time in milliseconds |
//! | `{ms:x}`, `{timestamp:x}` | a timestamp as milliseconds, and the reverse; `{timestamp}` is now |
//! | `{is_due}`, `{is_delayed}` | an event's time has come, or has not |
//! | `{is_pruned}` | an event is past its retention, and its row is only kept for its dedupe key |
//! | `{due}`, `{due_ms}` | when an event is due: as its index has it, and as milliseconds |
//! | `{each:x}` | a table of (`key`, `value`) from a chunk's events, or from a bound list of ids |
//! | `{json_rows:x}` | a table whose `value` is each element of a bound JSON array |
//! | `{ids:x}` | a bound list of ids as a chunk's events |
//! | `{json:x}` | a chunk's events as JSON text |
//! | `{gather:x ORDER BY y}` | an aggregate of ids, as a chunk's events |
//! | `{new_chunk:x}` | the id of a new chunk, rising with `x` |
//! | `{earlier:x}` | a timestamp, less `$1` milliseconds |
//! | `{with_own_ids}` | lets an INSERT give the ids that the table would generate |
//! | `{use_up_ids:t}` | after `SELECT`, moves the sequence of a small table past the ids that it has |
//! | `{skip_locked}` | lock the rows read, passing over those that others hold |
//! | `{for_update:t}` | lock the rows read from the table `t` |
//! | `{lock:registry}`, `{lock:routes}`, `{lock:revival}` | an expression that takes that lock of `advisory.sql` |
//! | `{lock_keys:x}` | the same for the keys of a bound list of subscriptions |
//! | `{matches:r,x}` | the route `r` is a pattern, and takes the event type `x` |
//! | `{tenant_paused:j}` | the tenant of the chunk `j` is paused for its subscription |
//! | `{remove_jobs}` | a statement that takes the events in `$1` out of their chunks. It gives the ids of the chunks that may be left empty |
//! | `{lock_instance}` | a statement that gives the instance `$2` of the process `$1`, locked, and made if `$3` and there is none |
//! | `{announce:x}` | an expression that tells workers of new jobs for that subscription |
//! | `{all_routes}` | a table of the routes in force and the held ones |
//! | `{oldest_protocol}` | the oldest protocol that the schema serves |

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use super::batch_size::BatchSize;
use super::error::{Result, StoreError, within};
use crate::convert::{to_i64, to_usize};

/// What a database provides for portable statements.
#[async_trait]
pub(super) trait Dialect: Send + Sync {
    /// Its SQL for `{word}` or `{word:argument}`.
    fn spell(&self, word: &str, argument: &str) -> Option<String>;

    async fn begin(&self, access: Access) -> Result<Box<dyn Session + '_>>;

    /// Closes all of the store's connections that have not been used for this long.
    fn close_idle(&self, unused_for: Duration);
}

/// A transaction of portable statements. Dropping it rolls it back.
#[async_trait]
pub(super) trait Session: Send {
    /// Returns the rows, and how many were changed.
    async fn run(&mut self, sql: String, values: &[Value]) -> Result<(Vec<Row>, u64)>;

    async fn commit(self: Box<Self>) -> Result<()>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    /// Reads that all see one moment.
    Snapshot,
    /// Writes that a power cut may undo, as the work can be done again.
    Write,
    /// Writes that are as safe as the application's own.
    DurableWrite,
}

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Bool(bool),
    Int(Option<i64>),
    Text(Option<String>),
}

/// Columns by name. Booleans are 0 and 1, as in SQLite.
pub(crate) type Row = serde_json::Map<String, serde_json::Value>;

macro_rules! values {
    ($($value:expr),* $(,)?) => { &[$($crate::store::sql::Value::from($value)),*] };
}
pub(super) use values;

macro_rules! value_from {
    ($($name:ident: $type:ty => $value:expr;)+) => {$(
        impl From<$type> for Value {
            fn from($name: $type) -> Self {
                $value
            }
        }
    )+};
}

value_from! {
    flag: bool => Self::Bool(flag);
    number: i64 => Self::Int(Some(number));
    number: Option<i64> => Self::Int(number);
    text: &str => Self::Text(Some(text.to_owned()));
    text: Option<&str> => Self::Text(text.map(str::to_owned));
    ids: &[i64] => Self::Text(Some(serde_json::Value::from(ids).to_string()));
}

/// Binds `values` to a query, for any database.
macro_rules! bind {
    ($query:expr, $values:expr) => {
        $values.iter().fold($query, |query, value| match value {
            Value::Bool(flag) => query.bind(*flag),
            Value::Int(number) => query.bind(*number),
            Value::Text(text) => query.bind(text.as_deref()),
        })
    };
}
pub(super) use bind;

pub(super) fn flag<'de, D: Deserializer<'de>>(column: D) -> std::result::Result<bool, D::Error> {
    Ok(i64::deserialize(column)? != 0)
}

/// Reads a column of JSON text, such as one selected as `{json:events}`.
pub(super) fn json<'de, D, T>(column: D) -> std::result::Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned,
{
    serde_json::from_str(&String::deserialize(column)?).map_err(serde::de::Error::custom)
}

pub(super) fn decode<T: DeserializeOwned>(rows: Vec<Row>) -> Result<Vec<T>> {
    rows.into_iter().map(|row| Ok(T::deserialize(row)?)).collect()
}

pub(super) fn spell_out(dialect: &dyn Dialect, template: &str) -> String {
    let mut sql = String::with_capacity(template.len() * 2);
    let mut rest = template;
    while let Some((before, after)) = rest.split_once('{')
        && let Some((inside, after)) = after.split_once('}')
    {
        let (word, argument) = inside.split_once(':').unwrap_or((inside, ""));
        sql.push_str(before);
        let spelt = dialect.spell(word, argument).or_else(|| spell_alike(word, argument));
        // An unknown word stays as it is, for the database to point at.
        sql.push_str(&spelt.unwrap_or_else(|| format!("{{{inside}}}")));
        rest = after;
    }
    sql + rest
}

/// The words that are the same in both dialects.
fn spell_alike(word: &str, argument: &str) -> Option<String> {
    match (word, argument.split_once(',')) {
        ("oldest_protocol", _) => {
            Some("(SELECT max(coalesce(oldest_protocol, version)) FROM outbox_migrations)".into())
        }
        ("tenant_paused", None) => Some(format!(
            "({argument}.tenant <> '' AND (
                 {argument}.tenant IN (SELECT tenant FROM outbox_paused_tenants WHERE subscription_id = 0)
                 OR ({argument}.tenant, {argument}.subscription_id)
                    IN (SELECT tenant, subscription_id FROM outbox_paused_tenants)))"
        )),
        ("is_pruned", _) => Some(
            "(dedupe_ms IS NOT NULL AND processed_at IS NULL AND status || '' = 'dispatched')".into(),
        ),
        ("all_routes", _) => Some(
            "(SELECT event_type, subscription_id, since, backfilled_from, dropped, prefix FROM outbox_routes
              UNION ALL
              SELECT event_type, subscription_id, since, NULL, FALSE, prefix FROM outbox_held_routes)"
                .into(),
        ),
        ("matches", Some((route, name))) => Some(format!(
            "(substr({name}, 1, length({route}.prefix)) = {route}.prefix AND NOT EXISTS (
                 SELECT 1 FROM outbox_reserved_types reserved
                 WHERE substr({name}, 1, length(reserved.prefix)) = reserved.prefix))"
        )),
        _ => None,
    }
}

/// Runs portable statements, each with a deadline.
#[derive(Clone)]
pub(super) struct Sql {
    pub dialect: Arc<dyn Dialect>,
    pub deadline: Duration,
    /// For each kind of work that is done in batches, by its name.
    pub batch_sizes: Arc<Mutex<HashMap<&'static str, Arc<BatchSize>>>>,
}

/// A transaction whose statements each have a deadline.
pub(super) struct Tx<'s> {
    sql: &'s Sql,
    session: Box<dyn Session + 's>,
    /// If it does a batch: the size to adjust, and its longest statement so far.
    batch: Option<(Arc<BatchSize>, Duration)>,
}

impl Sql {
    pub async fn begin(&self, access: Access) -> Result<Tx<'_>> {
        let session = within(self.deadline, self.dialect.begin(access)).await?;
        Ok(Tx { sql: self, session, batch: None })
    }

    /// Begins a transaction that writes one batch of this `work`, and says how many rows to take.
    /// That is `max`, or fewer if the last batch ran out of time.
    pub async fn begin_batch(&self, work: &'static str, max: i64) -> Result<(Tx<'_>, i64)> {
        self.begin_batch_with(Access::Write, work, max).await
    }

    pub async fn begin_batch_with(
        &self,
        access: Access,
        work: &'static str,
        max: i64,
    ) -> Result<(Tx<'_>, i64)> {
        let new = || Arc::new(BatchSize::new(to_usize(max)));
        let size = Arc::clone(self.batch_sizes.lock().entry(work).or_insert_with(new));
        let (tx, rows) = (self.begin(access).await?, to_i64(size.get()));
        Ok((Tx { batch: Some((size, Duration::ZERO)), ..tx }, rows))
    }

    /// One statement as a [batch](Self::begin_batch). The number of rows is bound after the `values`.
    pub async fn write_batch(&self, sql: &'static str, values: &[Value], max: i64) -> Result<u64> {
        let (mut tx, rows) = self.begin_batch(sql, max).await?;
        let changed = tx.execute(sql, &[values, &[rows.into()]].concat()).await?;
        tx.commit().await?;
        Ok(changed)
    }

    /// Whether a command should go on after a batch of so many rows has failed, with a smaller one.
    /// It does for a timeout of the user's, and not once it has waited as long as it would itself.
    pub fn can_shrink(&self, error: &StoreError, rows: i64, began: Instant) -> bool {
        error.may_be_too_large() && rows > 1 && began.elapsed() < self.deadline / 2
    }

    pub async fn read<T>(&self, sql: &'static str, values: &[Value]) -> Result<Vec<T>>
    where
        T: DeserializeOwned,
    {
        let mut tx = self.begin(Access::Read).await?;
        let rows = tx.run(sql, values).await?.0;
        tx.commit().await?;
        decode(rows)
    }

    /// The only column of each row.
    pub async fn column<T>(&self, sql: &'static str, values: &[Value]) -> Result<Vec<T>>
    where
        T: DeserializeOwned,
    {
        let cells = self.read(sql, values).await?.into_iter().flat_map(Row::into_values);
        cells.map(|cell| Ok(T::deserialize(cell)?)).collect()
    }

    /// The one value that a query gives.
    pub async fn scalar<T>(&self, sql: &'static str, values: &[Value]) -> Result<T>
    where
        T: DeserializeOwned,
    {
        Ok(self.column(sql, values).await?.pop().ok_or(sqlx::Error::RowNotFound)?)
    }

    pub async fn write(&self, sql: &'static str, values: &[Value]) -> Result<u64> {
        let mut tx = self.begin(Access::Write).await?;
        let changed = tx.execute(sql, values).await?;
        tx.commit().await?;
        Ok(changed)
    }
}

impl Tx<'_> {
    async fn run(&mut self, sql: &'static str, values: &[Value]) -> Result<(Vec<Row>, u64)> {
        let sql = spell_out(&*self.sql.dialect, sql);
        let started = Instant::now();
        let result = within(self.sql.deadline, self.session.run(sql, values)).await;
        if let Some((size, longest)) = &mut self.batch {
            *longest = started.elapsed().max(*longest);
            if let Err(error) = &result {
                size.note_failure(error, *longest);
            }
        }
        result
    }

    pub async fn fetch<T>(&mut self, sql: &'static str, values: &[Value]) -> Result<Vec<T>>
    where
        T: DeserializeOwned,
    {
        decode(self.run(sql, values).await?.0)
    }

    /// The only column of each row.
    pub async fn column<T>(&mut self, sql: &'static str, values: &[Value]) -> Result<Vec<T>>
    where
        T: DeserializeOwned,
    {
        let cells = self.run(sql, values).await?.0.into_iter().flat_map(Row::into_values);
        cells.map(|cell| Ok(T::deserialize(cell)?)).collect()
    }

    /// The one row that a query gives.
    pub async fn one<T>(&mut self, sql: &'static str, values: &[Value]) -> Result<T>
    where
        T: DeserializeOwned,
    {
        Ok(self.fetch(sql, values).await?.pop().ok_or(sqlx::Error::RowNotFound)?)
    }

    pub async fn execute(&mut self, sql: &'static str, values: &[Value]) -> Result<u64> {
        Ok(self.run(sql, values).await?.1)
    }

    /// Keeps others from changing which chunks wait behind which, in these subscriptions. Call it
    /// once, and before any chunk is locked.
    pub async fn lock_keys(&mut self, subscriptions: &[i64]) -> Result<()> {
        if !subscriptions.is_empty() {
            self.execute("SELECT {lock_keys:$1}", values![subscriptions]).await?;
        }
        Ok(())
    }

    pub async fn commit(self) -> Result<()> {
        within(self.sql.deadline, self.session.commit()).await?;
        self.batch.inspect(|(size, longest)| size.note_success(*longest));
        Ok(())
    }
}
