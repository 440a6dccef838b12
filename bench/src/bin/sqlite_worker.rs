//! A worker for SQLite, with one `tx` handler that inserts a row.

use outbox_core::{DomainEvent, on_domain_event};
use sqlx::{Sqlite, Transaction};

#[derive(serde::Deserialize, DomainEvent)]
#[domain_event("transaction.posted")]
struct Posted {
    n: i64,
}

#[on_domain_event("transaction.posted")]
async fn post(event: Posted, tx: &mut Transaction<'_, Sqlite>) -> sqlx::Result<()> {
    sqlx::query("INSERT INTO postings VALUES ($1)").bind(event.n).execute(&mut **tx).await.map(drop)
}

outbox_worker::main!();
