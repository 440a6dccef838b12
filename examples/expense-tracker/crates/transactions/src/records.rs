//! The table of transactions. What writes does so in the current unit of work.

use anyhow::Result;
use database::{Db, Page, Pool};
use outbox_core::current_tx;

use crate::{Amount, Purchase, Transaction};

type Row = (i64, i64, String, i64, String);

fn from_row((id, revision, category, cents, description): Row) -> Result<Transaction> {
    let (category, description) = (category.parse()?, description.parse()?);
    Ok(Transaction { id, revision, category, amount: Amount::from_cents(cents)?, description })
}

pub(crate) async fn insert(purchase: Purchase) -> Result<Transaction> {
    let insert =
        "INSERT INTO transactions (revision, category, cents, description) VALUES (1, $1, $2, $3)
                  RETURNING id, revision, category, cents, description";
    let row = sqlx::query_as(insert)
        .bind(purchase.category.as_str())
        .bind(purchase.amount.cents())
        .bind(purchase.description.as_str())
        .fetch_one(&mut *current_tx::<Db>()?)
        .await?;
    from_row(row)
}

/// Reads and locks the row: SQLite has no `SELECT … FOR UPDATE`.
pub(crate) async fn lock(id: i64) -> Result<Option<Transaction>> {
    let lock = "UPDATE transactions SET revision = revision WHERE id = $1
                RETURNING id, revision, category, cents, description";
    let row = sqlx::query_as(lock).bind(id).fetch_optional(&mut *current_tx::<Db>()?).await?;
    row.map(from_row).transpose()
}

pub(crate) async fn revise(id: i64, purchase: Purchase) -> Result<Transaction> {
    let revise = "UPDATE transactions SET revision = revision + 1, category = $2, cents = $3, description = $4
                  WHERE id = $1 RETURNING id, revision, category, cents, description";
    let row = sqlx::query_as(revise)
        .bind(id)
        .bind(purchase.category.as_str())
        .bind(purchase.amount.cents())
        .bind(purchase.description.as_str())
        .fetch_one(&mut *current_tx::<Db>()?)
        .await?;
    from_row(row)
}

pub(crate) async fn delete(id: i64) -> Result<Option<Transaction>> {
    let delete = "DELETE FROM transactions WHERE id = $1
                  RETURNING id, revision, category, cents, description";
    let row = sqlx::query_as(delete).bind(id).fetch_optional(&mut *current_tx::<Db>()?).await?;
    row.map(from_row).transpose()
}

/// The transactions, oldest first.
pub async fn list(pool: &Pool, page: Page) -> Result<Vec<Transaction>> {
    let rows = sqlx::query_as(
        "SELECT id, revision, category, cents, description FROM transactions
         ORDER BY id LIMIT $1 OFFSET $2",
    )
    .bind(page.limit)
    .bind(page.offset)
    .fetch_all(pool)
    .await?;
    rows.into_iter().map(from_row).collect()
}
