//! Holding the handlers whose jobs a worker of protocol 1 would run wrongly.
//!
//! Such a handler may have routes in force and a backlog, and a pause is the one thing that stops an
//! old worker from claiming those. Its jobs are made as ever and keep their order, so after a rollback
//! `resume` is all that it takes. `store/maintenance/held_handlers.rs` ends the hold.

use crate::store::error::Result;
use crate::store::sql::Tx;

/// Holds the handlers that need it, and lets go of those that no longer do. Needs the lock on the registry.
pub(super) async fn update(tx: &mut Tx<'_>) -> Result<()> {
    let any = "SELECT id FROM outbox_protocol_2_handlers WHERE {oldest_protocol} < 2
               UNION ALL SELECT subscription_id FROM outbox_held_handlers LIMIT 1";
    if tx.column::<i64>(any, &[]).await?.is_empty() {
        return Ok(());
    }
    for sql in [
        "UPDATE outbox_subscriptions SET paused = FALSE
         WHERE id IN (SELECT subscription_id FROM outbox_held_handlers WHERE has_paused)
           AND id NOT IN (SELECT id FROM outbox_protocol_2_handlers)",
        "DELETE FROM outbox_held_handlers
         WHERE subscription_id NOT IN (SELECT id FROM outbox_protocol_2_handlers)",
        "INSERT INTO outbox_held_handlers (subscription_id)
         SELECT id FROM outbox_protocol_2_handlers WHERE {oldest_protocol} < 2 ON CONFLICT DO NOTHING",
        "UPDATE outbox_held_handlers SET has_paused = TRUE
         WHERE subscription_id IN (SELECT id FROM outbox_subscriptions WHERE NOT paused)",
        "UPDATE outbox_subscriptions SET paused = TRUE
         WHERE NOT paused AND id IN (SELECT subscription_id FROM outbox_held_handlers)",
    ] {
        tx.execute(sql, &[]).await?;
    }
    Ok(())
}
