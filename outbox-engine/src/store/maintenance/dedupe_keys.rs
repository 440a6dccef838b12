//! Freeing the dedupe keys whose own life has ended.

use super::{BATCH, Maintenance};
use crate::convert::to_i64;
use crate::store::error::Result;
use crate::store::sql::values;

/// Frees the expired keys of the events in `$1`. One that has no jobs yet keeps its key, as `cancel`
/// finds it by that.
pub(in crate::store) const FREE_KEYS: &str = "
    UPDATE outbox_events SET dedupe_key = NULL WHERE id IN (
        SELECT id FROM outbox_events e
        WHERE id IN (SELECT value FROM {each:$1}) AND status || '' = 'dispatched'
          AND (SELECT expires_at FROM outbox_dedupe_expiries x
               WHERE x.event_id = e.id AND x.nonce = e.nonce) <= {now}
        {skip_locked})";

impl Maintenance {
    /// Frees a batch of keys, and returns whether more may be waiting.
    pub async fn free_dedupe_keys(&self) -> Result<bool> {
        let expired = "SELECT event_id FROM outbox_dedupe_expiries WHERE expires_at <= {now}
                       ORDER BY expires_at LIMIT $1 {skip_locked}";
        let forget = "
            DELETE FROM outbox_dedupe_expiries AS x WHERE event_id IN (SELECT value FROM {each:$1})
              AND (SELECT dedupe_key FROM outbox_events e WHERE e.id = x.event_id AND e.nonce = x.nonce) IS NULL";
        // The longer an event has been overdue, the more seldom it is looked at, so that a backlog or a
        // heap of dead events costs little.
        let put_off = "
            UPDATE outbox_dedupe_expiries AS x SET expires_at = coalesce((
                SELECT CASE WHEN status = 'dispatched' THEN {now} + 1000
                            WHEN {due_ms} > {now} THEN {due_ms}
                            ELSE {now} + 100 + ({now} - {due_ms}) / 10 END
                FROM outbox_events e WHERE e.id = x.event_id), expires_at)
            WHERE event_id IN (SELECT value FROM {each:$1}) AND expires_at + 0 <= {now}";
        let (mut tx, batch) = self.sql.begin_batch("freeing dedupe keys", BATCH).await?;
        let events: Vec<i64> = tx.column(expired, values![batch]).await?;
        for sql in [FREE_KEYS, forget, put_off] {
            tx.execute(sql, values![events.as_slice()]).await?;
        }
        tx.commit().await?;
        Ok(to_i64(events.len()) == batch)
    }
}
