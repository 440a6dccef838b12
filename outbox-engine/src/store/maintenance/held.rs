//! Letting go of the work that has waited for the workers of an older protocol to end.

use serde::Deserialize;

use super::Maintenance;
use crate::convert::to_i64;
use crate::queue::PROTOCOL;
use crate::store::error::Result;
use crate::store::new_jobs::append_jobs;
use crate::store::sql::{Access, values};

/// More than a relay holds in the same time, so that the release catches up.
const BATCH: i64 = 5000;

#[derive(Default)]
pub(crate) struct Released {
    /// This call has shut out the older protocols, for good.
    pub raised_protocol: bool,
    pub jobs: u64,
}

impl Maintenance {
    /// Does nothing while a worker of an older protocol is registered. Otherwise it shuts those out,
    /// and releases the oldest batch of the subscription's held jobs. With the last of them its routes
    /// take effect, so no new job can overtake one that was held.
    pub async fn release_held(&self, subscription: i64) -> Result<Released> {
        #[derive(Deserialize)]
        struct Held {
            id: i64,
            event: i64,
        }
        let mut tx = self.sql.begin(Access::Write).await?;
        tx.execute("SELECT {lock:registry}", &[]).await?;
        let older = "SELECT id FROM outbox_workers WHERE protocol < $1 LIMIT 1";
        if !tx.column::<i64>(older, values![PROTOCOL]).await?.is_empty() {
            tx.commit().await?;
            return Ok(Released::default());
        }
        let raise = "UPDATE outbox_migrations SET oldest_protocol = $1 WHERE version = $1 AND oldest_protocol < $1";
        let raised_protocol = tx.execute(raise, values![PROTOCOL]).await? > 0;

        tx.execute("SELECT {lock:order}", &[]).await?;
        let oldest = "SELECT id, first_event AS event FROM outbox_jobs
                      WHERE state = 'held' AND subscription_id = $1 ORDER BY due_at, first_event LIMIT $2";
        let held: Vec<Held> = tx.fetch(oldest, values![subscription, BATCH]).await?;
        let (ids, events): (Vec<i64>, Vec<i64>) =
            held.iter().map(|job| (job.id, job.event)).unzip();
        append_jobs(&mut tx, subscription, &events, None).await?;
        let delete = "DELETE FROM outbox_jobs WHERE id IN (SELECT value FROM {each:$1})";
        let jobs = tx.execute(delete, values![ids.as_slice()]).await?;

        if to_i64(held.len()) < BATCH {
            for sql in [
                "INSERT INTO outbox_routes (event_type, subscription_id, since, prefix)
                 SELECT event_type, subscription_id, since, prefix FROM outbox_held_routes
                 WHERE subscription_id = (SELECT id FROM outbox_subscriptions WHERE id = $1 AND NOT retired)
                 ON CONFLICT (event_type, subscription_id) DO NOTHING",
                "DELETE FROM outbox_held_routes WHERE subscription_id = $1",
            ] {
                tx.execute(sql, values![subscription]).await?;
            }
        }
        tx.commit().await?;
        Ok(Released { raised_protocol, jobs })
    }

    pub async fn is_held(&self, subscription: i64) -> Result<bool> {
        let held = "SELECT since FROM outbox_held_routes WHERE subscription_id = $1 LIMIT 1";
        Ok(!self.sql.column::<i64>(held, values![subscription]).await?.is_empty())
    }
}
