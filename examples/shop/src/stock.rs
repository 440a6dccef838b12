//! Each tenant's products, and how many are left.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::Deserialize;

use crate::database::{Pool, Tx};

/// Something for sale. The types are narrow enough that no total overflows.
#[derive(Deserialize)]
pub struct Product {
    /// The price of one.
    pub cents: NonZeroU32,
    /// How many are neither held nor sold.
    pub available: u32,
    /// How long an order may stay unpaid.
    pub hold_seconds: NonZeroU32,
}

/// Stock that is set aside for an order.
pub(crate) struct Hold {
    pub cents: i64,
    pub lasts: Duration,
}

/// A week.
const LONGEST_HOLD_SECONDS: u32 = 7 * 86_400;

impl Product {
    /// Says what is wrong with it, if anything is.
    pub(crate) fn check(&self) -> Result<(), &'static str> {
        match self.hold_seconds.get() {
            ..=LONGEST_HOLD_SECONDS => Ok(()),
            _ => Err("hold_seconds is over a week"),
        }
    }
}

/// Adds a product, or replaces it.
pub async fn put(pool: &Pool, tenant: &str, sku: &str, product: &Product) -> sqlx::Result<()> {
    let put = "
        INSERT INTO products (tenant, sku, cents, available, hold_seconds) VALUES ($1, $2, $3, $4, $5)
        ON CONFLICT (tenant, sku) DO UPDATE SET cents = $3, available = $4, hold_seconds = $5";
    sqlx::query(put)
        .bind(tenant)
        .bind(sku)
        .bind(i64::from(product.cents.get()))
        .bind(i64::from(product.available))
        .bind(i64::from(product.hold_seconds.get()))
        .execute(pool)
        .await
        .map(drop)
}

/// How many are left, if there is such a product.
pub async fn available(pool: &Pool, tenant: &str, sku: &str) -> sqlx::Result<Option<i64>> {
    let select = "SELECT available FROM products WHERE tenant = $1 AND sku = $2";
    sqlx::query_scalar(select).bind(tenant).bind(sku).fetch_optional(pool).await
}

/// Takes all of the quantity, or nothing if too few are left.
pub(crate) async fn hold(
    tx: &mut Tx<'_>,
    tenant: &str,
    sku: &str,
    quantity: u16,
) -> anyhow::Result<Option<Hold>> {
    let take = "
        UPDATE products SET available = available - $3
        WHERE tenant = $1 AND sku = $2 AND available >= $3
        RETURNING cents * $3, hold_seconds";
    let take = sqlx::query_as(take).bind(tenant).bind(sku).bind(i64::from(quantity));
    let taken: Option<(i64, i64)> = take.fetch_optional(&mut **tx).await?;
    let Some((cents, seconds)) = taken else { return Ok(None) };
    Ok(Some(Hold { cents, lasts: Duration::from_secs(seconds.try_into()?) }))
}

pub(crate) async fn release(
    tx: &mut Tx<'_>,
    tenant: &str,
    sku: &str,
    quantity: u16,
) -> sqlx::Result<()> {
    let give = "UPDATE products SET available = available + $3 WHERE tenant = $1 AND sku = $2";
    let give = sqlx::query(give).bind(tenant).bind(sku).bind(i64::from(quantity));
    give.execute(&mut **tx).await.map(drop)
}
