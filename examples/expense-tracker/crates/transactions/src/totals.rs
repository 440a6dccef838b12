//! The running total of each category.

use std::collections::BTreeMap;

use database::{Db, Pool};
use outbox_core::current_tx;
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Category, Transaction};

/// One step of a category's total. The steps of a category join up without gap or overlap: each
/// starts where the one committed before it ended.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TotalChange {
    /// Whose total it is.
    pub category: Category,
    /// The total before the change.
    pub before: Decimal,
    /// The total after it.
    pub after: Decimal,
}

/// What has been spent in a category so far.
pub async fn total(pool: &Pool, category: &Category) -> sqlx::Result<Decimal> {
    let cents = sqlx::query_scalar("SELECT cents FROM category_totals WHERE category = $1")
        .bind(category.as_str())
        .fetch_optional(pool)
        .await?;
    Ok(Decimal::new(cents.unwrap_or(0), 2))
}

/// The row stays locked until the commit, which puts a category's changes in one order.
pub(crate) async fn add(category: &Category, cents: i64) -> sqlx::Result<TotalChange> {
    let after: i64 = sqlx::query_scalar(
        "INSERT INTO category_totals (category, cents) VALUES ($1, $2)
         ON CONFLICT (category) DO UPDATE SET cents = category_totals.cents + excluded.cents
         RETURNING cents",
    )
    .bind(category.as_str())
    .bind(cents)
    .fetch_one(&mut *current_tx::<Db>()?)
    .await?;
    Ok(TotalChange {
        category: category.clone(),
        before: Decimal::new(after - cents, 2),
        after: Decimal::new(after, 2),
    })
}

/// An edit within a category is one step, or its total would seem to dip and cross a line again.
pub(crate) async fn replace(
    before: &Transaction,
    after: &Transaction,
) -> sqlx::Result<Vec<TotalChange>> {
    // Locks are taken in the order of names, so that opposite moves cannot deadlock.
    let mut differences = BTreeMap::from([(&before.category, -before.amount.cents())]);
    *differences.entry(&after.category).or_default() += after.amount.cents();

    let mut changes = Vec::new();
    for (category, cents) in differences {
        changes.push(add(category, cents).await?);
    }
    Ok(changes)
}
