//! The chaos run's worker for SQLite.

mod handlers;

type Database = sqlx::Sqlite;

outbox_worker::main!(; state: handlers::journal()?);
