//! Records spending. Each use case writes its rows and publishes its event in the caller's
//! database transaction, and knows nothing of who listens.

mod events;
mod totals;
mod values;

use anyhow::Result;
use database::{Page, Pool, Tx};
use outbox_core::publish;
use serde::{Deserialize, Serialize};

pub use events::{TransactionCreated, TransactionDeleted, TransactionUpdated};
pub use totals::{TotalChange, total};
pub use values::{Amount, Category, Description};

/// This module's tables.
pub const SCHEMA: &str = include_str!("schema.sql");

/// What a user enters to create or edit a transaction.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Purchase {
    /// What kind of spending it is.
    pub category: Category,
    /// What it cost.
    pub amount: Amount,
    /// An optional note.
    #[serde(default)]
    pub description: Description,
}

/// A recorded purchase.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transaction {
    /// Never used again, even after a deletion.
    pub id: i64,
    /// 1 when created, and one more with each edit.
    pub revision: i64,
    /// What kind of spending it is.
    pub category: Category,
    /// What it cost.
    pub amount: Amount,
    /// The user's note.
    pub description: Description,
}

type Row = (i64, i64, String, i64, String);

impl Transaction {
    fn new(id: i64, revision: i64, purchase: Purchase) -> Self {
        let Purchase { category, amount, description } = purchase;
        Self { id, revision, category, amount, description }
    }

    fn from_row((id, revision, category, cents, description): Row) -> Result<Self> {
        let (category, description) = (category.parse()?, description.parse()?);
        Ok(Self { id, revision, category, amount: Amount::from_cents(cents)?, description })
    }
}

/// Records a purchase.
pub async fn create(tx: &mut Tx<'_>, purchase: Purchase) -> Result<Transaction> {
    let id = sqlx::query_scalar(
        "INSERT INTO transactions (revision, category, cents, description)
         VALUES (1, $1, $2, $3) RETURNING id",
    )
    .bind(purchase.category.as_str())
    .bind(purchase.amount.cents())
    .bind(purchase.description.as_str())
    .fetch_one(&mut **tx)
    .await?;

    let after = Transaction::new(id, 1, purchase);
    let total = totals::add(tx, &after.category, after.amount.cents()).await?;
    let event = TransactionCreated { after, total };
    publish(tx, &event).await?;
    Ok(event.after)
}

/// Edits a transaction. `None` if there is no such transaction.
pub async fn update(tx: &mut Tx<'_>, id: i64, purchase: Purchase) -> Result<Option<Transaction>> {
    // Reads and locks the row: SQLite has no `SELECT … FOR UPDATE`.
    let row = sqlx::query_as(
        "UPDATE transactions SET revision = revision WHERE id = $1
         RETURNING id, revision, category, cents, description",
    )
    .bind(id)
    .fetch_optional(&mut **tx)
    .await?;
    let Some(before) = row.map(Transaction::from_row).transpose()? else { return Ok(None) };

    let after = Transaction::new(id, before.revision + 1, purchase);
    sqlx::query(
        "UPDATE transactions SET revision = $2, category = $3, cents = $4, description = $5
         WHERE id = $1",
    )
    .bind(id)
    .bind(after.revision)
    .bind(after.category.as_str())
    .bind(after.amount.cents())
    .bind(after.description.as_str())
    .execute(&mut **tx)
    .await?;

    let totals = totals::replace(tx, &before, &after).await?;
    let event = TransactionUpdated { before, after, totals };
    publish(tx, &event).await?;
    Ok(Some(event.after))
}

/// Removes a transaction and returns it. `None` if there is no such transaction.
pub async fn delete(tx: &mut Tx<'_>, id: i64) -> Result<Option<Transaction>> {
    let row = sqlx::query_as(
        "DELETE FROM transactions WHERE id = $1
         RETURNING id, revision, category, cents, description",
    )
    .bind(id)
    .fetch_optional(&mut **tx)
    .await?;
    let Some(before) = row.map(Transaction::from_row).transpose()? else { return Ok(None) };

    let total = totals::add(tx, &before.category, -before.amount.cents()).await?;
    let event = TransactionDeleted { before, total };
    publish(tx, &event).await?;
    Ok(Some(event.before))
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
    rows.into_iter().map(Transaction::from_row).collect()
}
