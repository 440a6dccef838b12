//! Pausing. Jobs are still made, and no claim hands them out.

use super::AdminStore;
use crate::store::Result;
use crate::store::sql::{Access, values};

impl AdminStore {
    pub async fn pause_handlers(&self, subscriptions: &[i64], paused: bool) -> Result<()> {
        let set =
            "UPDATE outbox_subscriptions SET paused = $2 WHERE id IN (SELECT value FROM {each:$1})";
        // The end of a hold must not undo what the operator has said.
        let take_over = "UPDATE outbox_held_handlers SET has_paused = FALSE
                         WHERE subscription_id IN (SELECT value FROM {each:$1})";
        let mut tx = self.sql.begin(Access::Write).await?;
        tx.execute(take_over, values![subscriptions]).await?;
        tx.execute(set, values![subscriptions, paused]).await?;
        tx.commit().await
    }

    pub async fn pause_queue(&self, queue: &str, paused: bool) -> Result<()> {
        let sql = if paused {
            "INSERT INTO outbox_paused_queues (queue) VALUES ($1) ON CONFLICT DO NOTHING"
        } else {
            "DELETE FROM outbox_paused_queues WHERE queue = $1"
        };
        self.sql.write(sql, values![queue]).await.map(drop)
    }

    /// The ids of the paused handlers among these subscriptions, and on this queue.
    pub async fn paused_among(
        &self,
        subscriptions: &[i64],
        queue: Option<&str>,
    ) -> Result<Vec<String>> {
        let paused = "SELECT DISTINCT handler_id FROM outbox_subscriptions
                      WHERE id IN (SELECT id FROM outbox_paused_by_operator)
                        AND (id IN (SELECT value FROM {each:$1}) OR queue = $2) ORDER BY handler_id";
        self.sql.column(paused, values![subscriptions, queue]).await
    }

    pub async fn paused_queues(&self) -> Result<Vec<String>> {
        self.sql.column("SELECT queue FROM outbox_paused_queues ORDER BY queue", &[]).await
    }
}
