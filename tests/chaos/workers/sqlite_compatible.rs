//! The chaos run's worker for SQLite, without the handlers that would rule out a rollback.

mod handlers;
mod mixed;
mod reactions;

type Database = sqlx::Sqlite;

outbox_worker::main!(; state: handlers::journal()?);
