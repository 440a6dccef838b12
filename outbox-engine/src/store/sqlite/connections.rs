//! The worker's own connections to SQLite, and its dialect of the portable statements.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use serde::de::DeserializeOwned;
use sqlx::sqlite::{SqliteColumn, SqliteRow};
use sqlx::{
    AssertSqlSafe, Column, ConnectOptions, Either, Executor, Row as _, Sqlite, SqliteConnection,
    SqlitePool, Transaction, TypeInfo, ValueRef,
};

use super::write_lock::{WriteLock, WriteQueue};
use crate::store::connections::{IdleConnections, InUse, single_use};
use crate::store::error::Result;
use crate::store::sql::{Access, Dialect, Row, Session, Value, bind, decode, spell_out};

const NOW: &str = "CAST(round(unixepoch('subsec') * 1000) AS INTEGER)";

pub(super) struct Connections {
    pub pool: SqlitePool,
    idle: IdleConnections<SqliteConnection>,
    /// Those whose commits wait for the disk as the application's do.
    idle_durable: IdleConnections<SqliteConnection>,
    pub idle_for_jobs: IdleConnections<Transaction<'static, Sqlite>>,
    pub writers: WriteQueue,
    file: OnceLock<PathBuf>,
}

impl Connections {
    pub fn new(pool: &SqlitePool) -> Self {
        let (idle, idle_durable, idle_for_jobs, writers, file) = Default::default();
        Self { pool: pool.clone(), idle, idle_durable, idle_for_jobs, writers, file }
    }

    /// The database's file, known once a connection was taken. `None` for one in memory.
    pub fn file(&self) -> Option<&Path> {
        self.file.get().map(PathBuf::as_path).filter(|file| !file.as_os_str().is_empty())
    }

    async fn connect(&self) -> Result<SqliteConnection> {
        let options = (*self.pool.connect_options())
            .clone()
            .foreign_keys(true)
            .busy_timeout(Duration::from_secs(1))
            .row_buffer_size(1024)
            .disable_statement_logging();
        let mut connection = single_use(&self.pool, options).acquire().await?.detach();
        let main =
            connection.fetch_one("SELECT file FROM pragma_database_list WHERE seq = 0").await?;
        let file = text(&main, 0)?;
        self.file.get_or_init(|| file.into());
        Ok(connection)
    }

    pub async fn take(&self) -> Result<InUse<SqliteConnection>> {
        if let Some(connection) = self.idle.take() {
            return Ok(connection);
        }
        let mut connection = self.connect().await?;
        // In WAL mode a power cut can only undo the latest commits, and undoing ours repeats work
        // but loses none. A later commit that does wait for the disk takes ours with it.
        if text(&connection.fetch_one("PRAGMA journal_mode").await?, 0)? == "wal" {
            connection.execute("PRAGMA synchronous = NORMAL").await?;
        }
        Ok(self.idle.adopt(connection))
    }

    async fn take_durable(&self) -> Result<InUse<SqliteConnection>> {
        match self.idle_durable.take() {
            Some(connection) => Ok(connection),
            None => Ok(self.idle_durable.adopt(self.connect().await?)),
        }
    }

    pub async fn open(&self, access: Access) -> Result<SqliteSession<'_>> {
        let mut connection = match access {
            Access::DurableWrite => self.take_durable().await?,
            _ => self.take().await?,
        };
        let write_lock = match access {
            Access::Read => None,
            Access::Snapshot => connection.execute("BEGIN").await.map(|_| None)?,
            Access::Write | Access::DurableWrite => {
                Some(self.writers.begin(&mut connection).await?)
            }
        };
        Ok(SqliteSession { dialect: self, connection, access, _write_lock: write_lock })
    }

    pub async fn read<T>(&self, sql: &'static str, values: &[Value]) -> Result<Vec<T>>
    where
        T: DeserializeOwned + Send,
    {
        let mut session = self.open(Access::Read).await?;
        let rows = session.fetch(sql, values).await?;
        session.end().await?;
        Ok(rows)
    }
}

#[async_trait]
impl Dialect for Connections {
    fn spell(&self, word: &str, argument: &str) -> Option<String> {
        Some(match (word, argument) {
            ("now", _) => NOW.into(),
            ("ms", time) => format!("CAST(round(unixepoch({time}, 'subsec') * 1000) AS INTEGER)"),
            ("timestamp", "") => "datetime('now', 'subsec')".into(),
            ("timestamp", ms) => format!("datetime(({ms}) / 1000.0, 'unixepoch', 'subsec')"),
            ("is_due", _) => format!("due_ms <= {NOW}"),
            ("is_delayed", _) => format!("due_ms > {NOW}"),
            ("due" | "due_ms", _) => "due_ms".into(),
            ("each" | "json_rows", array) => format!("json_each({array})"),
            ("ids" | "json", list) => list.into(),
            ("gather", id_in_order) => format!("json_group_array({id_in_order})"),
            ("new_chunk", order) => format!(
                "((SELECT coalesce(max(id), 0) FROM outbox_jobs) / 256 + row_number() OVER (ORDER BY {order})) * 256"
            ),
            ("earlier", time) => {
                format!("datetime({time}, 'auto', printf('-%.3f seconds', $1 / 1000.0), 'subsec')")
            }
            ("remove_jobs", _) => outbox_core::engine_api::SQLITE_SHORTEN_CHUNKS.into(),
            ("lock_instance", _) => format!(
                "INSERT INTO outbox_instances (process, id, status_since, updated_at) SELECT $1, $2, {NOW}, {NOW}
                 WHERE $3 OR EXISTS (SELECT 1 FROM outbox_instances WHERE process = $1 AND id = $2)
                 ON CONFLICT DO UPDATE SET has_line = has_line RETURNING *, {NOW} AS now"
            ),
            // Other connections watch the file for changes.
            ("announce", subscription) => subscription.into(),
            // The write lock covers every row.
            ("use_up_ids", _) => "0".into(),
            ("with_own_ids" | "skip_locked" | "for_update", _) => String::new(),
            ("lock" | "lock_keys", _) => "true".into(),
            _ => return None,
        })
    }

    async fn begin(&self, access: Access) -> Result<Box<dyn Session + '_>> {
        Ok(Box::new(self.open(access).await?))
    }

    fn close_idle(&self, unused_for: Duration) {
        self.idle.close(unused_for);
        self.idle_durable.close(unused_for);
        self.idle_for_jobs.close(unused_for);
    }
}

pub(super) struct SqliteSession<'c> {
    dialect: &'c Connections,
    connection: InUse<SqliteConnection>,
    access: Access,
    _write_lock: Option<WriteLock>,
}

impl SqliteSession<'_> {
    pub fn connection(&mut self) -> &mut SqliteConnection {
        &mut self.connection
    }

    pub async fn fetch<T>(&mut self, sql: &'static str, values: &[Value]) -> Result<Vec<T>>
    where
        T: DeserializeOwned,
    {
        decode(self.run(spell_out(self.dialect, sql), values).await?.0)
    }

    pub async fn execute(&mut self, sql: &'static str, values: &[Value]) -> Result<()> {
        self.run(spell_out(self.dialect, sql), values).await.map(drop)
    }

    pub async fn end(mut self) -> Result<()> {
        if self.access != Access::Read {
            self.connection.execute("COMMIT").await?;
        }
        self.connection.release();
        Ok(())
    }
}

#[async_trait]
impl Session for SqliteSession<'_> {
    async fn run(&mut self, sql: String, values: &[Value]) -> Result<(Vec<Row>, u64)> {
        run_portable(&mut self.connection, sql, values).await
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.end().await
    }
}

/// Returns the rows, and how many were changed.
pub(super) async fn run_portable(
    connection: &mut SqliteConnection,
    sql: String,
    values: &[Value],
) -> Result<(Vec<Row>, u64)> {
    let mut results = connection.fetch_many(bind!(sqlx::query(AssertSqlSafe(sql)), values));
    let (mut rows, mut changed) = (Vec::new(), 0);
    while let Some(result) = results.try_next().await? {
        match result {
            Either::Left(done) => changed += done.rows_affected(),
            Either::Right(row) => rows.push(columns(&row)?),
        }
    }
    Ok((rows, changed))
}

/// SQLite stores any bytes as text, and one bad row must not stop a batch.
pub(super) fn text(row: &SqliteRow, place: usize) -> sqlx::Result<String> {
    Ok(String::from_utf8_lossy(row.try_get_unchecked(place)?).into_owned())
}

fn columns(row: &SqliteRow) -> sqlx::Result<Row> {
    let cell = |column: &SqliteColumn| {
        let place = column.ordinal();
        let raw = row.try_get_raw(place)?;
        let value = if raw.is_null() {
            serde_json::Value::Null
        } else if raw.type_info().name() == "INTEGER" {
            row.try_get::<i64, _>(place)?.into()
        } else {
            text(row, place)?.into()
        };
        Ok((column.name().to_owned(), value))
    };
    row.columns().iter().map(cell).collect()
}
