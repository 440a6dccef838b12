//! Pausing a tenant, for every handler or for some.

use serde::{Deserialize, Serialize};

use super::record::record;
use super::{AdminStore, Page};
use crate::store::Result;
use crate::store::sql::{Access, Tx, values};

/// In `outbox_paused_tenants`, it stands for every subscription.
const ALL_SUBSCRIPTIONS: &[i64] = &[0];

record! {
    /// One pause of a tenant.
    #[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
    pub struct PausedTenant {
        /// The tenant.
        tenant: String => &str,
        /// The id of the handler for which it is paused, unless that is every handler.
        handler_id: Option<String> => Option<&str>,
    }
}

/// A query over the distinct pauses. Merged subscriptions go by their successor's id.
macro_rules! pauses {
    ($select:literal, $rest:literal) => {
        concat!(
            $select,
            " FROM (SELECT DISTINCT tenant, s.handler_id FROM outbox_paused_tenants p
                    LEFT JOIN outbox_subscriptions o ON o.id = p.subscription_id
                    LEFT JOIN outbox_subscriptions s ON s.id = coalesce(o.successor_id, o.id)) AS pauses ",
            $rest
        )
    };
}

pub(super) async fn read_pauses(tx: &mut Tx<'_>, page: Page) -> Result<Vec<PausedTenant>> {
    let list = pauses!(
        "SELECT tenant, handler_id",
        "ORDER BY tenant, handler_id NULLS FIRST LIMIT $1 OFFSET $2"
    );
    let [take, skip] = page.limit_and_offset();
    tx.fetch(list, values![take, skip]).await
}

pub(super) async fn count_pauses(tx: &mut Tx<'_>) -> Result<i64> {
    Ok(tx.column(pauses!("SELECT count(*)", ""), &[]).await?.pop().unwrap_or(0))
}

impl AdminStore {
    /// For these subscriptions, or else for all.
    pub async fn pause_tenant(&self, tenant: &str, subscriptions: Option<&[i64]>) -> Result<()> {
        let pause = "INSERT INTO outbox_paused_tenants (tenant, subscription_id)
                     SELECT $1, value FROM {each:$2} WHERE TRUE ON CONFLICT DO NOTHING";
        let subscriptions = subscriptions.unwrap_or(ALL_SUBSCRIPTIONS);
        self.sql.write(pause, values![tenant, subscriptions]).await.map(drop)
    }

    /// Undoes the same pause. Returns the ids of those of its handlers for which another pause of the
    /// tenant still holds.
    pub async fn resume_tenant(
        &self,
        tenant: &str,
        subscriptions: Option<&[i64]>,
    ) -> Result<Vec<String>> {
        let resume = "DELETE FROM outbox_paused_tenants
                      WHERE tenant = $1 AND subscription_id IN (SELECT value FROM {each:$2})";
        // A claim puts a paused tenant's turn off by a minute.
        let give_turns = "
            INSERT INTO outbox_turns (subscription_id, tenant, priority, due_at, first_due)
            SELECT subscription_id, tenant, priority, {now}, min(first_due) FROM outbox_turns
            WHERE tenant = $1 GROUP BY 1, 2, 3";
        let still_paused = "
            SELECT DISTINCT s.handler_id FROM outbox_paused_tenants p
            JOIN outbox_subscriptions o
              ON o.id = p.subscription_id AND $2 = '[]'
              OR p.subscription_id = 0 AND o.id IN (SELECT value FROM {each:$2})
            JOIN outbox_subscriptions s ON s.id = coalesce(o.successor_id, o.id)
            WHERE tenant = $1 ORDER BY 1";
        let mut tx = self.sql.begin(Access::Write).await?;
        let resumed = subscriptions.unwrap_or(ALL_SUBSCRIPTIONS);
        if tx.execute(resume, values![tenant, resumed]).await? > 0 {
            tx.execute(give_turns, values![tenant]).await?;
        }
        let named = subscriptions.unwrap_or_default();
        let still_paused = tx.column(still_paused, values![tenant, named]).await?;
        tx.commit().await?;
        Ok(still_paused)
    }

    pub async fn paused_tenants(&self, page: Page) -> Result<Vec<PausedTenant>> {
        let mut tx = self.sql.begin(Access::Read).await?;
        let pauses = read_pauses(&mut tx, page).await?;
        tx.commit().await?;
        Ok(pauses)
    }
}
