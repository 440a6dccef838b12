//! The chaos run's worker for SQLite.

mod handlers;
mod mixed;
mod orders;
mod reactions;
mod tenants;
mod windows;

type Database = sqlx::Sqlite;

outbox_worker::main!(; state: handlers::journal()?);
