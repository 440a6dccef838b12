//! A user's crate, which `scripts/check-release` builds outside the workspace with warnings denied.

use std::time::Duration;

use outbox_core::{Context, DomainEvent, HandlerResult, State, on_domain_event, publish};
use serde::{Deserialize, Serialize};
use sqlx::{Pool, Sqlite, Transaction};

#[derive(Serialize, Deserialize, DomainEvent)]
#[domain_event("transaction.created")]
struct TransactionCreated {
    #[domain_event(key)]
    account: String,
}

#[derive(Clone)]
struct Currency(&'static str);

#[on_domain_event("transaction.created", ordered)]
async fn log_activity(event: TransactionCreated) -> anyhow::Result<()> {
    println!("activity on {}", event.account);
    Ok(())
}

#[on_domain_event("transaction.created", id = "budgets.on_created", backoff = "20ms")]
async fn on_created(
    event: TransactionCreated,
    context: Context,
    State(currency): State<Currency>,
    tx: &mut Transaction<'_, Sqlite>,
) -> HandlerResult {
    let entry = format!("{} {} #{}", event.account, currency.0, context.attempt());
    sqlx::query("INSERT INTO ledger VALUES ($1)").bind(entry).execute(&mut **tx).await?;
    match context.attempt() {
        1 => Err(anyhow::anyhow!("the bank is closed").into()),
        _ => Ok(()),
    }
}

async fn spend(pool: &Pool<Sqlite>) -> anyhow::Result<()> {
    let event = |account: &str| TransactionCreated { account: account.into() };
    let mut tx = pool.begin_with("BEGIN IMMEDIATE").await?;
    sqlx::query("CREATE TABLE ledger (entry text)").execute(&mut *tx).await?;
    publish(&mut tx, &event("now")).dedupe_key("key").await?;
    assert!(publish(&mut tx, &event("again")).dedupe_key("key").await?.is_duplicate());
    publish(&mut tx, &event("later")).delay(Duration::from_secs(3600)).await?;
    Ok(tx.commit().await?)
}

async fn ledger(pool: &Pool<Sqlite>) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar("SELECT entry FROM ledger").fetch_all(pool).await
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let pool = Pool::connect("sqlite://outside.db?mode=rwc").await?;
    outbox_core::migrate(&pool).await?;
    spend(&pool).await?;
    let worker = outbox_worker::Worker::builder(pool.clone()).state(Currency("EUR"));
    worker.build().await?.run_until_idle().await?;
    println!("{:?}", ledger(&pool).await?);
    Ok(())
}

#[cfg(test)]
#[sqlx::test]
async fn the_test_kit_takes_the_pool_of_sqlx(pool: Pool<Sqlite>) -> anyhow::Result<()> {
    let kit = outbox_worker::testing::TestOutbox::on(pool.clone());
    let outbox = kit.state(Currency("EUR")).build().await?;
    spend(&pool).await?;
    assert_eq!(outbox.run_allowing_failures().await?.len(), 1);
    outbox.advance(Duration::from_secs(1)).await?;
    outbox.run_until_idle().await?;
    assert_eq!(ledger(&pool).await?, ["now EUR #2"]);
    Ok(())
}
