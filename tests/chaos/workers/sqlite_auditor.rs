//! The chaos run's worker for SQLite, with the pattern handler too.

mod audit;
mod handlers;

type Database = sqlx::Sqlite;

outbox_worker::main!(; state: handlers::journal()?);
