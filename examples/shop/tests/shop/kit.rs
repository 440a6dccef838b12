//! The shop on the test kit.

use outbox_worker::testing::{TestBuilder, TestOutbox};
use serde_json::json;
use shop::events::{OrderPlaced, PaymentSettled};
use shop::{database, orders, payments, stock};
use sqlx::Sqlite;

pub type Outbox = TestOutbox<Sqlite>;

pub const ORDER: i64 = 7;
/// What the order's two mugs cost.
pub const TOTAL: i64 = 2400;

/// A shop in which acme has five mugs.
pub async fn open(builder: TestBuilder<Sqlite>) -> anyhow::Result<Outbox> {
    let outbox = builder.build().await?;
    database::migrate(outbox.pool()).await?;
    let mug =
        serde_json::from_value(json!({ "cents": 1200, "available": 5, "hold_seconds": 900 }))?;
    stock::put(outbox.pool(), "acme", "mug", &mug).await?;
    Ok(outbox)
}

pub async fn place(outbox: &Outbox, quantity: u16, card: &str) -> anyhow::Result<()> {
    let (tenant, sku) = ("acme".into(), "mug".into());
    let order = OrderPlaced { order: ORDER, tenant, sku, quantity, card: card.into() };
    orders::place(outbox.pool(), &order).await.map(drop)
}

/// What the route for the provider's webhook does, once it has checked the signature.
pub async fn settle(outbox: &Outbox, payment: &str, cents: i64) -> anyhow::Result<()> {
    let payment = PaymentSettled { order: ORDER, payment: payment.into(), cents };
    payments::record(outbox.pool(), &payment, &serde_json::to_string(&payment)?).await
}

pub async fn mugs(outbox: &Outbox) -> i64 {
    stock::available(outbox.pool(), "acme", "mug").await.unwrap().unwrap()
}
