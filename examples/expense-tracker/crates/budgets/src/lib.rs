//! Keeps a limit for each category, and announces when spending rises through 80% or 100% of it.

mod listeners;

use anyhow::Result;
use database::{Page, Pool};
use outbox_core::DomainEvent;
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use transactions::{Amount, Category};

/// This module's tables.
pub const SCHEMA: &str = include_str!("schema.sql");

/// A change took a category's spending from below a threshold to at or above it.
#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
#[domain_event("budget.threshold_reached", schema)]
pub struct ThresholdReached {
    /// Whose budget it is.
    pub category: Category,
    /// 80 or 100; the higher, if one change crossed both.
    pub percent: u8,
    /// The category's total just after that change.
    pub spent: Decimal,
    /// The budget's limit.
    pub limit: Amount,
}

/// A category's limit, and how much of it is gone.
#[derive(Debug, Serialize)]
pub struct Budget {
    /// Whose budget it is.
    pub category: Category,
    /// The most that should be spent.
    pub limit: Amount,
    /// What has been spent.
    pub spent: Decimal,
}

/// Sets a category's limit. That alerts nobody: it applies to the changes handled from now on.
pub async fn set(pool: &Pool, category: Category, limit: Amount) -> Result<Budget> {
    sqlx::query(
        "INSERT INTO budgets (category, limit_cents) VALUES ($1, $2)
         ON CONFLICT (category) DO UPDATE SET limit_cents = excluded.limit_cents",
    )
    .bind(category.as_str())
    .bind(limit.cents())
    .execute(pool)
    .await?;
    with_spending(pool, category, limit).await
}

/// The budgets, by category.
pub async fn list(pool: &Pool, page: Page) -> Result<Vec<Budget>> {
    let rows: Vec<(String, i64)> = sqlx::query_as(
        "SELECT category, limit_cents FROM budgets ORDER BY category LIMIT $1 OFFSET $2",
    )
    .bind(page.limit)
    .bind(page.offset)
    .fetch_all(pool)
    .await?;

    let mut budgets = Vec::new();
    for (category, cents) in rows {
        budgets.push(with_spending(pool, category.parse()?, Amount::from_cents(cents)?).await?);
    }
    Ok(budgets)
}

async fn with_spending(pool: &Pool, category: Category, limit: Amount) -> Result<Budget> {
    let spent = transactions::total(pool, &category).await?;
    Ok(Budget { category, limit, spent })
}
