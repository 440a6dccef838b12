//! The record of orders, which outlasts their checkouts.

use anyhow::Result;
use outbox_core::publish;

use crate::database::{self, Pool, Tx};
use crate::events::OrderPlaced;

/// Records an order and starts its checkout. Returns `false`, and does nothing, if its number is taken.
pub async fn place(pool: &Pool, placed: &OrderPlaced) -> Result<bool> {
    let mut tx = database::begin(pool).await?;
    let insert = "
        INSERT INTO orders (id, tenant, sku, quantity, status) VALUES ($1, $2, $3, $4, 'open')
        ON CONFLICT (id) DO NOTHING";
    let inserted = sqlx::query(insert)
        .bind(placed.order)
        .bind(&placed.tenant)
        .bind(&placed.sku)
        .bind(i64::from(placed.quantity))
        .execute(&mut *tx)
        .await?;
    let is_new = inserted.rows_affected() == 1;
    if is_new {
        publish(&mut tx, placed).await?;
    }
    tx.commit().await?;
    Ok(is_new)
}

/// `open`, or the outcome of its checkout.
pub async fn status(pool: &Pool, order: i64) -> sqlx::Result<Option<String>> {
    let select = "SELECT status FROM orders WHERE id = $1";
    sqlx::query_scalar(select).bind(order).fetch_optional(pool).await
}

pub(crate) async fn set_status(tx: &mut Tx<'_>, order: i64, status: &str) -> sqlx::Result<()> {
    let update = "UPDATE orders SET status = $2 WHERE id = $1";
    sqlx::query(update).bind(order).bind(status).execute(&mut **tx).await.map(drop)
}
