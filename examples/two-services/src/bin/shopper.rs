//! Sets the stage, places three orders, and waits for their invoices: `shopper NATS_URL`.

use std::time::Duration;

use anyhow::{Context, Result};
use async_nats::jetstream::{self, stream};
use outbox_core::publish;
use sqlx::{Executor, SqlitePool};
use tokio::time::{sleep, timeout};
use two_services::OrderPlaced;

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).context("give the URL of NATS")?;
    let orders = SqlitePool::connect("sqlite://orders.db").await?;
    let billing = SqlitePool::connect("sqlite://billing.db").await?;
    orders
        .execute("CREATE TABLE orders (id INTEGER PRIMARY KEY, cents INTEGER, balance INTEGER)")
        .await?;
    billing.execute("CREATE TABLE balances (customer TEXT PRIMARY KEY, cents INTEGER)").await?;

    for (order, cents) in [(1, 500), (2, 1200), (3, 300)] {
        let mut tx = orders.begin().await?;
        let insert = sqlx::query("INSERT INTO orders (id, cents) VALUES ($1, $2)");
        insert.bind(order).bind(cents).execute(&mut *tx).await?;
        publish(&mut tx, &OrderPlaced { order, customer: "customer-1".into(), cents }).await?;
        tx.commit().await?;
    }
    println!("three orders are placed, and wait in SQL, as NATS has no stream yet");

    let jetstream = jetstream::new(async_nats::connect(url).await?);
    for subject in ["orders", "invoices"] {
        let (name, subjects) = (subject.to_uppercase(), vec![subject.into()]);
        jetstream.create_stream(stream::Config { name, subjects, ..Default::default() }).await?;
    }
    println!("the streams are made");
    timeout(Duration::from_secs(120), show_invoices(&orders)).await.context("no invoice came")?
}

async fn show_invoices(orders: &SqlitePool) -> Result<()> {
    let invoiced = "SELECT id, cents, balance FROM orders WHERE balance IS NOT NULL ORDER BY id";
    loop {
        let rows: Vec<(i64, i64, i64)> = sqlx::query_as(invoiced).fetch_all(orders).await?;
        if rows.len() == 3 {
            for (order, cents, balance) in rows {
                println!("order {order} of {cents} cents is invoiced, which makes {balance}");
            }
            return Ok(());
        }
        sleep(Duration::from_millis(50)).await;
    }
}
