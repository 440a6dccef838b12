//! Choosing the chunks to offer through Redis.

use std::time::Duration;

use async_trait::async_trait;
use sqlx::Row;

use super::Postgres;
use super::parameters::Parameter::Int;
use crate::convert::{duration, millis, to_usize};
use crate::store::error::Result;
use crate::store::roles::{Offer, Offered, Offers};

/// How many chunks of one subscription are on offer at a time.
const WINDOW: i64 = 512;

#[async_trait]
impl Offers for Postgres {
    async fn offer(&self, again_after: Duration) -> Result<Offered> {
        let since = self.watermarks.lock().offers.begin_scan();
        let query = "SELECT * FROM outbox_v2_offer($1::integer, $2, $3)";
        let parameters = [WINDOW, millis(again_after), since].map(Int);
        let mut offered = Offered::default();
        for row in self.connections.fetch(query, &parameters).await? {
            if let Some(chunk) = row.try_get("chunk")? {
                offered.chunks.push(Offer {
                    subscription: row.try_get("subscription")?,
                    chunk,
                    jobs: to_usize(row.try_get("jobs")?),
                    afresh: row.try_get("afresh")?,
                });
            } else {
                let (first_due, now): (Option<i64>, i64) =
                    (row.try_get("first_due")?, row.try_get("at_ms")?);
                self.watermarks.lock().offers.end_scan(first_due, now);
                offered.next_due = first_due.map(|due| duration(due - now));
            }
        }
        Ok(offered)
    }

    async fn rescan(&self) -> Result<bool> {
        let first = "SELECT first_due FROM outbox_v2_first_due(ARRAY(
                         SELECT id FROM outbox_subscriptions EXCEPT SELECT id FROM outbox_paused))
                     ORDER BY first_due LIMIT 1";
        let Some(row) = self.connections.fetch(first, &[]).await?.pop() else {
            return Ok(false);
        };
        Ok(self.watermarks.lock().offers.lower(row.try_get("first_due")?))
    }

    async fn installation(&self) -> Result<String> {
        let id =
            "SELECT id || '-' || (SELECT oid FROM pg_database WHERE datname = current_database())
                  FROM outbox_installation";
        Ok(self.connections.fetch_one(id, &[]).await?.try_get(0)?)
    }
}
