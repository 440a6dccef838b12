//! Reactions to jobs that die: one leaves the dead job, and one discards it.

use anyhow::{Result, bail, ensure};
use outbox_chaos::events::Doomed;
use outbox_core::{Death, on_dead, on_domain_event};
use sqlx::Transaction;

use crate::Database;

const CANCELLED: &str = "cancelled, and left for its reaction to discard";

// A fault may cancel a reaction's statement many times, which must not make it dead.
#[on_dead("failing", id = "refund", backoff = ["20ms"], attempts = 1000)]
async fn refund(
    Doomed(task): Doomed,
    death: Death,
    tx: &mut Transaction<'_, Database>,
) -> Result<()> {
    ensure!(death.error() == Doomed::ERROR && death.attempts() == 2, "told of {death:?}");
    add(tx, "refund", task.id).await
}

#[on_domain_event("chaos.doomed", id = "cancelled", attempts = 1)]
async fn cancelled(_: Doomed) -> Result<()> {
    bail!(CANCELLED)
}

#[on_dead("cancelled", id = "release", backoff = ["20ms"], attempts = 1000, discard)]
async fn release(Doomed(task): Doomed, tx: &mut Transaction<'_, Database>) -> Result<()> {
    add(tx, "release", task.id).await
}

async fn add(tx: &mut Transaction<'_, Database>, reaction: &str, id: i64) -> Result<()> {
    let insert = sqlx::query("INSERT INTO reactions VALUES ($1, $2)").bind(reaction).bind(id);
    insert.execute(&mut **tx).await?;
    Ok(())
}
