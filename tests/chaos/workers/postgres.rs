//! The chaos run's worker for Postgres.

mod handlers;

type Database = sqlx::Postgres;

outbox_worker::main!(; state: handlers::journal()?);
