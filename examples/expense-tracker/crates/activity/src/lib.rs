//! Keeps an entry for every change to a transaction.
//!
//! A deletion may be handled before the creation that it undoes. Entries are keyed and sorted by
//! the transaction's revision, so neither the order of handling nor a replay shows.

use database::{Page, Pool, Tx};
use outbox_core::on_domain_event;
use serde::Serialize;
use transactions::{Transaction, TransactionCreated, TransactionDeleted, TransactionUpdated};

/// This module's tables.
pub const SCHEMA: &str = include_str!("schema.sql");

/// One change to one transaction.
#[derive(Debug, Serialize)]
pub struct Entry {
    /// The transaction that changed.
    pub transaction_id: i64,
    /// Which of its changes this is, from 1.
    pub revision: i64,
    /// What happened, in words.
    pub summary: String,
}

/// The entries by transaction, each transaction's in the order they happened.
pub async fn list(pool: &Pool, page: Page) -> sqlx::Result<Vec<Entry>> {
    let rows = sqlx::query_as(
        "SELECT transaction_id, revision, summary FROM activity
         ORDER BY transaction_id, revision LIMIT $1 OFFSET $2",
    )
    .bind(page.limit)
    .bind(page.offset)
    .fetch_all(pool)
    .await?;
    let entry = |(transaction_id, revision, summary)| Entry { transaction_id, revision, summary };
    Ok(rows.into_iter().map(entry).collect())
}

#[on_domain_event("transaction.created", id = "activity.on_created")]
async fn on_created(event: TransactionCreated, tx: &mut Tx<'_>) -> sqlx::Result<()> {
    let after = &event.after;
    record(tx, after.id, after.revision, format!("added {}", describe(after))).await
}

#[on_domain_event("transaction.updated", id = "activity.on_updated")]
async fn on_updated(event: TransactionUpdated, tx: &mut Tx<'_>) -> sqlx::Result<()> {
    let summary = format!("changed {} to {}", describe(&event.before), describe(&event.after));
    record(tx, event.after.id, event.after.revision, summary).await
}

#[on_domain_event("transaction.deleted", id = "activity.on_deleted")]
async fn on_deleted(event: TransactionDeleted, tx: &mut Tx<'_>) -> sqlx::Result<()> {
    let before = &event.before;
    record(tx, before.id, before.revision + 1, format!("deleted {}", describe(before))).await
}

fn describe(Transaction { amount, category, description, .. }: &Transaction) -> String {
    match description.as_str() {
        "" => format!("{amount} in {category}"),
        note => format!("{amount} in {category} ({note})"),
    }
}

async fn record(tx: &mut Tx<'_>, id: i64, revision: i64, summary: String) -> sqlx::Result<()> {
    sqlx::query(
        "INSERT INTO activity (transaction_id, revision, summary) VALUES ($1, $2, $3)
         ON CONFLICT DO NOTHING",
    )
    .bind(id)
    .bind(revision)
    .bind(summary)
    .execute(&mut **tx)
    .await?;
    Ok(())
}
