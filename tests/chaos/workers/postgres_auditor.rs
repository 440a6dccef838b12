//! The chaos run's worker for Postgres, with the pattern handler too.

mod audit;
mod handlers;

type Database = sqlx::Postgres;

outbox_worker::main!(; state: handlers::journal()?);
