//! Mending the record after somebody has emptied one of its tables.

use crate::store::error::Result;
use crate::store::sql::Tx;

/// Restores subscriptions from their names, and names from their subscriptions. Each keeps its id, so
/// the jobs that are left stay with their handler. Its options follow when that is next recorded.
pub(super) async fn restore_lost_rows(tx: &mut Tx<'_>) -> Result<()> {
    let mut restored = 0;
    for sql in [
        "INSERT INTO outbox_subscriptions (id, handler_id, job_name, service, queue, attempts, backoff_ms,
                                           timeout_ms, ordered) {with_own_ids}
         SELECT subscription_id, min(name), min(name),
                coalesce((SELECT min(service) FROM outbox_handler_services users
                          WHERE users.subscription_id = names.subscription_id), ''),
                'default', 5, 5000, 300000, FALSE
         FROM outbox_handler_ids names WHERE subscription_id NOT IN (SELECT id FROM outbox_subscriptions)
         GROUP BY subscription_id",
        "INSERT INTO outbox_handler_ids (name, subscription_id)
         SELECT handler_id, max(coalesce(successor_id, id)) FROM outbox_subscriptions
         WHERE handler_id NOT IN (SELECT name FROM outbox_handler_ids) GROUP BY handler_id",
    ] {
        restored += tx.execute(sql, &[]).await?;
    }
    if restored > 0 {
        tx.execute("SELECT {use_up_ids:outbox_subscriptions}", &[]).await?;
    }
    Ok(())
}
