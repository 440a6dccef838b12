//! Records spending. Each use case writes its rows and publishes its event in one unit of
//! work, which joins the caller's if there is one, and knows nothing of who listens.

mod events;
mod records;
mod totals;
mod values;

use anyhow::Result;
use database::{Db, Pool};
use outbox_core::{current_tx, publish, unit_of_work};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use events::{TransactionCreated, TransactionDeleted, TransactionUpdated};
pub use records::list;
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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

/// Records a purchase.
pub async fn create(pool: &Pool, purchase: Purchase) -> Result<Transaction> {
    unit_of_work(pool, async {
        let after = records::insert(purchase).await?;
        let total = totals::add(&after.category, after.amount.cents()).await?;
        let event = TransactionCreated { after, total };
        publish(&mut current_tx::<Db>()?, &event).await?;
        Ok(event.after)
    })
    .await
}

/// Edits a transaction. `None` if there is no such transaction.
pub async fn update(pool: &Pool, id: i64, purchase: Purchase) -> Result<Option<Transaction>> {
    unit_of_work(pool, async {
        let Some(before) = records::lock(id).await? else { return Ok(None) };
        let after = records::revise(id, purchase).await?;
        let totals = totals::replace(&before, &after).await?;
        let event = TransactionUpdated { before, after, totals };
        publish(&mut current_tx::<Db>()?, &event).await?;
        Ok(Some(event.after))
    })
    .await
}

/// Removes a transaction and returns it. `None` if there is no such transaction.
pub async fn delete(pool: &Pool, id: i64) -> Result<Option<Transaction>> {
    unit_of_work(pool, async {
        let Some(before) = records::delete(id).await? else { return Ok(None) };
        let total = totals::add(&before.category, -before.amount.cents()).await?;
        let event = TransactionDeleted { before, total };
        publish(&mut current_tx::<Db>()?, &event).await?;
        Ok(Some(event.before))
    })
    .await
}
