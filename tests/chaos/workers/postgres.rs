//! The chaos run's worker for Postgres.

mod handlers;
mod mixed;
mod orders;
mod reactions;
mod tenants;
mod windows;

type Database = sqlx::Postgres;

outbox_worker::main!(; state: handlers::journal()?);
