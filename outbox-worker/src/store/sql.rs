//! Statements that every backend runs.
//!
//! Values are always bound. Where dialects differ, a statement has a word in braces:
//!
//! | word | stands for |
//! |---|---|
//! | `{now}` | the database's time in milliseconds |
//! | `{ms:x}`, `{timestamp:x}` | a timestamp as milliseconds, and the reverse; `{timestamp}` is now |
//! | `{is_due}` | an event's time has come |
//! | `{due}`, `{due_ms}` | when an event is due: as its index has it, and as milliseconds |
//! | `{each:x}` | a table of (`key`, `value`) from a run's events, or from a bound list of ids |
//! | `{ids:x}` | a bound list of ids as a run's events |
//! | `{json:x}` | a run's events as JSON text |
//! | `{gather:x}` | an aggregate of ids, in order, as a run's events |
//! | `{new_run:x}` | the id of a new run, rising with `x` |
//! | `{earlier:x}` | a timestamp, less `$1` milliseconds |
//! | `{skip_locked}` | lock the rows read, passing over those that others hold |
//! | `{lock:order}`, `{lock:registry}` | an expression that takes that lock for the transaction |

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use super::backend::{Backend, Session};
use super::{Result, Store, within};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    /// Reads that all see one moment.
    Snapshot,
    Write,
}

#[derive(Clone, Debug)]
pub(super) enum Value {
    Bool(bool),
    Int(Option<i64>),
    Text(Option<String>),
}

/// Columns by name. Booleans are 0 and 1, as in SQLite.
pub(super) type Row = serde_json::Map<String, serde_json::Value>;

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

/// Reads a column selected as `{json:events}`.
pub(super) fn ids<'de, D: Deserializer<'de>>(column: D) -> std::result::Result<Vec<i64>, D::Error> {
    serde_json::from_str(&String::deserialize(column)?).map_err(serde::de::Error::custom)
}

pub(super) fn decode<T: DeserializeOwned>(rows: Vec<Row>) -> Result<Vec<T>> {
    rows.into_iter().map(|row| Ok(T::deserialize(row)?)).collect()
}

pub(super) fn spell_out(backend: &dyn Backend, template: &str) -> String {
    let mut sql = String::with_capacity(template.len() * 2);
    let mut rest = template;
    while let Some((before, after)) = rest.split_once('{')
        && let Some((inside, after)) = after.split_once('}')
    {
        let (word, argument) = inside.split_once(':').unwrap_or((inside, ""));
        sql.push_str(before);
        // An unknown word stays as it is, for the database to point at.
        sql.push_str(&backend.spell(word, argument).unwrap_or_else(|| format!("{{{inside}}}")));
        rest = after;
    }
    sql + rest
}

/// A transaction whose statements each have a deadline.
pub(super) struct Tx<'s> {
    store: &'s Store,
    session: Box<dyn Session + 's>,
}

impl Store {
    pub(super) async fn begin(&self, access: Access) -> Result<Tx<'_>> {
        let session = within(self.deadline, self.backend.begin(access)).await?;
        Ok(Tx { store: self, session })
    }

    pub(super) async fn read<T>(&self, sql: &'static str, values: &[Value]) -> Result<Vec<T>>
    where
        T: DeserializeOwned,
    {
        let mut tx = self.begin(Access::Read).await?;
        let rows = tx.run(sql, values).await?.0;
        tx.commit().await?;
        decode(rows)
    }

    /// The only column of each row.
    pub(super) async fn column<T>(&self, sql: &'static str, values: &[Value]) -> Result<Vec<T>>
    where
        T: DeserializeOwned,
    {
        let cells = self.read(sql, values).await?.into_iter().flat_map(Row::into_values);
        cells.map(|cell| Ok(T::deserialize(cell)?)).collect()
    }

    /// The one value that a query gives.
    pub(super) async fn scalar<T>(&self, sql: &'static str, values: &[Value]) -> Result<T>
    where
        T: DeserializeOwned,
    {
        Ok(self.column(sql, values).await?.pop().ok_or(sqlx::Error::RowNotFound)?)
    }

    pub(super) async fn write(&self, sql: &'static str, values: &[Value]) -> Result<u64> {
        let mut tx = self.begin(Access::Write).await?;
        let changed = tx.execute(sql, values).await?;
        tx.commit().await?;
        Ok(changed)
    }
}

impl Tx<'_> {
    async fn run(&mut self, sql: &'static str, values: &[Value]) -> Result<(Vec<Row>, u64)> {
        let sql = spell_out(&*self.store.backend, sql);
        within(self.store.deadline, self.session.run(sql, values)).await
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

    pub async fn commit(self) -> Result<()> {
        within(self.store.deadline, self.session.commit()).await
    }
}
