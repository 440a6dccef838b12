//! The worker's own connections to SQLite.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use serde::de::DeserializeOwned;
use sqlx::sqlite::{SqliteColumn, SqliteRow};
use sqlx::{
    AssertSqlSafe, Column, ConnectOptions, Either, Executor, Row as _, SqliteConnection,
    SqlitePool, Transaction, TypeInfo, ValueRef,
};

use super::Sqlite;
use super::turn::{Turn, Turns};
use crate::store::Result;
use crate::store::backend::Session;
use crate::store::connections::{Held, Idle, single_use};
use crate::store::sql::{Access, Row, Value, bind, decode, spell_out};

pub(super) struct Links {
    pub pool: SqlitePool,
    pub idle: Idle<SqliteConnection>,
    pub job_connections: Idle<Transaction<'static, sqlx::Sqlite>>,
    pub turns: Turns,
    file: OnceLock<PathBuf>,
}

impl Links {
    pub fn new(pool: &SqlitePool) -> Self {
        Self {
            pool: pool.clone(),
            idle: Idle::default(),
            job_connections: Idle::default(),
            turns: Turns::default(),
            file: OnceLock::new(),
        }
    }

    /// The database's file, known once a connection was taken. `None` for one in memory.
    pub fn file(&self) -> Option<&Path> {
        self.file.get().map(PathBuf::as_path).filter(|file| !file.as_os_str().is_empty())
    }

    pub async fn take(&self) -> Result<Held<SqliteConnection>> {
        if let Some(connection) = self.idle.take() {
            return Ok(connection);
        }
        let options = (*self.pool.connect_options())
            .clone()
            .foreign_keys(true)
            .busy_timeout(Duration::from_secs(1))
            .row_buffer_size(1024)
            .disable_statement_logging();
        let mut connection = single_use(&self.pool, options).acquire().await?.detach();
        // In WAL mode a power cut can only undo the latest commits, and undoing ours repeats work
        // but loses none. A later commit that does wait for the disk takes ours with it.
        if text(&connection.fetch_one("PRAGMA journal_mode").await?, 0)? == "wal" {
            connection.execute("PRAGMA synchronous = NORMAL").await?;
        }
        let main =
            connection.fetch_one("SELECT file FROM pragma_database_list WHERE seq = 0").await?;
        let file = text(&main, 0)?;
        self.file.get_or_init(|| file.into());
        Ok(self.idle.adopt(connection))
    }
}

pub(super) struct SqliteSession<'s> {
    sqlite: &'s Sqlite,
    connection: Held<SqliteConnection>,
    access: Access,
    /// Only a writer has one.
    _turn: Option<Turn>,
}

impl Sqlite {
    pub(super) async fn open(&self, access: Access) -> Result<SqliteSession<'_>> {
        let mut connection = self.links.take().await?;
        let turn = match access {
            Access::Read => None,
            Access::Snapshot => connection.execute("BEGIN").await.map(|_| None)?,
            Access::Write => Some(self.links.turns.begin(&mut connection).await?),
        };
        Ok(SqliteSession { sqlite: self, connection, access, _turn: turn })
    }

    pub(super) async fn read<T>(&self, sql: &'static str, values: &[Value]) -> Result<Vec<T>>
    where
        T: DeserializeOwned + Send,
    {
        let mut session = self.open(Access::Read).await?;
        let rows = session.fetch(sql, values).await?;
        session.end().await?;
        Ok(rows)
    }
}

impl SqliteSession<'_> {
    pub fn connection(&mut self) -> &mut SqliteConnection {
        &mut self.connection
    }

    pub async fn fetch<T>(&mut self, sql: &'static str, values: &[Value]) -> Result<Vec<T>>
    where
        T: DeserializeOwned,
    {
        decode(self.run(spell_out(self.sqlite, sql), values).await?.0)
    }

    pub async fn execute(&mut self, sql: &'static str, values: &[Value]) -> Result<()> {
        self.run(spell_out(self.sqlite, sql), values).await.map(drop)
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
        let mut results =
            self.connection.fetch_many(bind!(sqlx::query(AssertSqlSafe(sql)), values));
        let (mut rows, mut changed) = (Vec::new(), 0);
        while let Some(result) = results.try_next().await? {
            match result {
                Either::Left(done) => changed += done.rows_affected(),
                Either::Right(row) => rows.push(columns(&row)?),
            }
        }
        Ok((rows, changed))
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.end().await
    }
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
