//! Letting go of the work that has waited for the workers of an older protocol to end.

use serde::Deserialize;

/// Migrations that are no further apart were made by one `migrate`.
const MADE_AT_ONCE_MS: i64 = 10_000;

use super::Maintenance;
use crate::convert::to_i64;
use crate::queue::PROTOCOL;
use crate::store::error::Result;
use crate::store::new_jobs::append_jobs;
use crate::store::sql::{Access, Tx, values};

/// More than a relay holds in the same time, so that the release catches up.
const BATCH: i64 = 5000;

#[derive(Default)]
pub(crate) struct Released {
    /// This call has shut out the older protocols, for good.
    pub raised_protocol: bool,
    pub changes: u64,
}

impl Maintenance {
    /// Puts in force the held routes of those of these subscriptions that have no held job, unless a
    /// worker of an older protocol is registered.
    pub async fn release_routes(&self, subscriptions: &[i64]) -> Result<Released> {
        let held = "SELECT DISTINCT subscription_id FROM outbox_held_routes
                    WHERE subscription_id IN (SELECT value FROM {each:$1})";
        let held: Vec<i64> = self.sql.column(held, values![subscriptions]).await?;
        if held.is_empty() {
            return Ok(Released::default());
        }
        let mut tx = self.sql.begin(Access::Write).await?;
        let raised = shut_out_older(&mut tx).await?;
        if raised.is_some() {
            tx.execute("SELECT {lock:routes}", &[]).await?;
            put_in_force(&mut tx, &held).await?;
        }
        tx.commit().await?;
        Ok(Released { raised_protocol: raised == Some(true), changes: 0 })
    }

    /// Does nothing while a worker of an older protocol is registered. Otherwise it shuts those out,
    /// and releases the oldest batch of the subscription's held jobs. With the last of them its routes
    /// take effect, so no new job can overtake one that was held.
    pub async fn release_held(&self, subscription: i64) -> Result<Released> {
        #[derive(Deserialize)]
        struct Held {
            id: i64,
            event: i64,
        }
        let (mut tx, batch) = self.sql.begin_batch("releasing held jobs", BATCH).await?;
        let Some(raised_protocol) = shut_out_older(&mut tx).await? else {
            tx.commit().await?;
            return Ok(Released::default());
        };
        let oldest = "SELECT id, first_event AS event FROM outbox_jobs
                      WHERE state = 'held' AND subscription_id = $1 ORDER BY due_at, first_event LIMIT $2";
        let mut held: Vec<Held> = tx.fetch(oldest, values![subscription, batch]).await?;
        // Relays wait only for the last batch, to which they could still add.
        let is_last = to_i64(held.len()) < batch;
        if is_last {
            tx.execute("SELECT {lock:routes}", &[]).await?;
            held = tx.fetch(oldest, values![subscription, batch]).await?;
        }
        tx.lock_keys(&[subscription]).await?;
        let (ids, events): (Vec<i64>, Vec<i64>) =
            held.iter().map(|job| (job.id, job.event)).unzip();
        append_jobs(&mut tx, subscription, &events, None).await?;
        let delete = "DELETE FROM outbox_jobs WHERE id IN (SELECT value FROM {each:$1})";
        let changes = tx.execute(delete, values![ids.as_slice()]).await?;
        if is_last {
            put_in_force(&mut tx, &[subscription]).await?;
        }
        tx.commit().await?;
        Ok(Released { raised_protocol, changes })
    }
}

/// Locks the registry. Returns `None` if a worker of an older protocol is registered, and otherwise
/// whether this call is the one that refuses them from now on.
pub(super) async fn shut_out_older(tx: &mut Tx<'_>) -> Result<Option<bool>> {
    tx.execute("SELECT {lock:registry}", &[]).await?;
    let older = "SELECT id FROM outbox_workers WHERE protocol < $1 LIMIT 1";
    let is_served =
        "SELECT version FROM outbox_migrations WHERE version = $1 AND oldest_protocol < $1";
    if !tx.column::<i64>(older, values![PROTOCOL]).await?.is_empty() {
        return Ok(None);
    } else if tx.column::<i64>(is_served, values![PROTOCOL]).await?.is_empty() {
        return Ok(Some(false));
    }
    // An older worker may be registering just now. This waits for it.
    tx.execute("SELECT {lock:routes}", &[]).await?;
    let raise = "UPDATE outbox_migrations SET oldest_protocol = $1
                 WHERE version = $1 AND NOT EXISTS (SELECT 1 FROM outbox_workers WHERE protocol < $1)";
    if tx.execute(raise, values![PROTOCOL]).await? == 0 {
        return Ok(None);
    }
    // An outbox that this release has made was never the last one's, so nobody is shut out.
    let upgraded = "SELECT max({ms:applied_at}) - min({ms:applied_at}) FROM outbox_migrations";
    Ok(Some(tx.column::<i64>(upgraded, &[]).await?.iter().any(|&apart| apart > MADE_AT_ONCE_MS)))
}

/// Leaves out the subscriptions that still have held jobs. Needs the lock on the routes.
async fn put_in_force(tx: &mut Tx<'_>, subscriptions: &[i64]) -> Result<()> {
    macro_rules! of_released {
        ($before:literal, $after:literal) => {
            concat!(
                $before,
                " subscription_id IN (SELECT value FROM {each:$1} AS asked WHERE NOT EXISTS (
                      SELECT 1 FROM outbox_jobs WHERE state = 'held' AND subscription_id = asked.value)) ",
                $after
            )
        };
    }
    for sql in [
        of_released!(
            "INSERT INTO outbox_routes (event_type, subscription_id, since, prefix)
             SELECT event_type, subscription_id, since, prefix FROM outbox_held_routes
             WHERE subscription_id IN (SELECT id FROM outbox_subscriptions WHERE NOT retired) AND",
            "ON CONFLICT (event_type, subscription_id) DO NOTHING"
        ),
        of_released!("DELETE FROM outbox_held_routes WHERE", ""),
    ] {
        tx.execute(sql, values![subscriptions]).await?;
    }
    Ok(())
}
