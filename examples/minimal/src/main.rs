//! Run with `cargo run -p minimal`.

use outbox_core::{DomainEvent, HandlerResult, on_domain_event, publish};
use outbox_worker::Worker;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, DomainEvent)]
#[domain_event("user.registered")]
struct UserRegistered {
    name: String,
}

#[on_domain_event("user.registered")]
async fn welcome(event: UserRegistered) -> HandlerResult {
    println!("Welcome, {}!", event.name);
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let pool = sqlx::SqlitePool::connect("sqlite://minimal.db?mode=rwc").await?;
    outbox_core::migrate(&pool).await?;

    // On SQLite, begin IMMEDIATE: a plain BEGIN that reads and then writes fails beside a worker.
    let mut tx = pool.begin_with("BEGIN IMMEDIATE").await?;
    // Your own writes go here: they and the event commit together, or not at all.
    publish(&mut tx, &UserRegistered { name: "Ferris".into() }).await?;
    tx.commit().await?;

    Worker::builder(pool).build().await?.run_until_idle().await?;
    Ok(())
}
