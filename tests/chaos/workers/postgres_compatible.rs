//! The chaos run's worker for Postgres, without the handlers that would rule out a rollback.

mod handlers;
mod mixed;
mod reactions;

type Database = sqlx::Postgres;

outbox_worker::main!(; state: handlers::journal()?);
