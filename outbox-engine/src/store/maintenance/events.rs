//! Reviving events whose handler has appeared, and deleting old ones.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

use super::{BATCH, BATCH_BYTES, Maintenance};
use crate::convert::{millis, to_usize};
use crate::store::dead_letters::REVIVE;
use crate::store::error::Result;
use crate::store::sql::values;

/// Ends a statement with the events after `$1` and up to `$2` that are over, have no job left and meet
/// the condition. `IS TRUE` makes it a lookup in a hash table, where a join might be a nested loop.
macro_rules! past_retention {
    ($statement:literal, $condition:literal) => {
        concat!(
            $statement,
            " id > $1 AND id <= $2 AND id IN (
                SELECT id FROM outbox_events WHERE id > $1 AND id <= $2 AND (id IN (
                    SELECT id FROM outbox_events
                    WHERE id > $1 AND id <= $2 AND status IN ('dispatched', 'superseded') AND ",
            $condition,
            " EXCEPT
                    SELECT member.value FROM outbox_jobs j, {each:j.events} AS member
                    WHERE j.first_event <= $2 AND j.last_event > $1)) IS TRUE
                {skip_locked})"
        )
    };
}

impl Maintenance {
    /// Revives the oldest batch of the events that died as unhandled, each type since its time. They
    /// join the order at its end. All types go together, as one handler may keep an order across them.
    /// Those that an open `erase` or `cancel` has locked are left for later.
    pub async fn revive_events(&self, types: &BTreeMap<String, i64>) -> Result<u64> {
        #[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
        struct Dead {
            at: i64,
            id: i64,
        }
        let (mut tx, batch) = self.sql.begin_batch("reviving events", BATCH).await?;
        tx.execute("SELECT {lock:revival}", &[]).await?;
        let mut oldest: Vec<Dead> = Vec::new();
        for (event_type, &since) in types {
            let dead = "SELECT {ms:processed_at} AS at, id FROM outbox_events
                        WHERE status = 'dead' AND event_type = $1 AND processed_at >= {timestamp:$2}
                        ORDER BY processed_at, id LIMIT $3 {skip_locked}";
            oldest.extend(tx.fetch(dead, values![event_type.as_str(), since, batch]).await?);
            oldest.sort_unstable();
            oldest.truncate(to_usize(batch));
        }
        let rows: Vec<i64> = oldest.iter().map(|event| event.id).collect();
        let revived = tx.execute(REVIVE, values![rows.as_slice()]).await?;
        tx.commit().await?;
        Ok(revived)
    }

    /// Deletes, of the next batch of events after `after`, those that are past retention and have no
    /// job left. Returns where to go on, or `None` once it has reached younger events. Those that
    /// another transaction has locked are left for the next pass. One whose dedupe key lives on loses
    /// all but its keys.
    ///
    /// It walks the primary key, as an index of processing times would cost every relayed event.
    pub async fn prune(&self, retention: Duration, after: i64) -> Result<Option<i64>> {
        let retention = millis(retention);
        let last = "SELECT max(id) FROM (
                        SELECT id, created_at, sum(bytes) OVER (ORDER BY id) - bytes AS bytes_before
                        FROM (SELECT id, created_at, octet_length(payload) AS bytes FROM outbox_events
                              WHERE id > $1 ORDER BY id LIMIT $2) AS next
                    ) AS batch WHERE {ms:created_at} <= {now} - $3 AND bytes_before < $4";
        // Looking first keeps an idle pruner off SQLite's write lock.
        let look = values![after, BATCH, retention, BATCH_BYTES];
        if self.sql.scalar::<Option<i64>>(last, look).await?.is_none() {
            return Ok(None);
        }
        let (mut tx, batch) = self.sql.begin_batch("pruning", BATCH).await?;
        let last = tx.column(last, values![after, batch, retention, BATCH_BYTES]).await?;
        let Some(last): Option<i64> = last.into_iter().next().flatten() else {
            return tx.commit().await.map(|()| None);
        };
        let delete = past_retention!(
            "DELETE FROM outbox_events WHERE",
            "({ms:processed_at} <= {now} - $3 OR {is_pruned})
             AND (dedupe_ms IS NULL OR dedupe_key IS NULL OR {ms:created_at} + dedupe_ms < {now})"
        );
        // The status stays and the time goes, so that every release's `cancel`, `backfill` and pruner
        // leave the row alone. The ordering key and the tenant stay for `erase`.
        let keep_only_keys = past_retention!(
            "UPDATE outbox_events SET payload = 'null', headers = NULL, correlation_id = NULL,
                                      causation_id = NULL, processed_at = NULL
             WHERE EXISTS (SELECT 1 FROM outbox_dedupe_expiries) AND",
            "{ms:processed_at} <= {now} - $3 AND dedupe_ms IS NOT NULL"
        );
        // What `erase` and the relays of protocol 1 have left behind.
        let debounces = "
            DELETE FROM outbox_debounces WHERE event_id > $1 AND event_id <= $2 AND event_id IN (
                SELECT event_id FROM outbox_debounces WHERE event_id > $1 AND event_id <= $2
                  AND coalesce((SELECT status FROM outbox_events WHERE id = event_id), '') <> 'pending'
                {skip_locked})";
        let discards = "DELETE FROM outbox_discards WHERE event_id > $1 AND event_id <= $2
                        AND NOT EXISTS (SELECT 1 FROM outbox_events WHERE id = event_id)";
        let deaths = "DELETE FROM outbox_deaths WHERE event_id > $1 AND event_id <= $2
                      AND NOT EXISTS (SELECT 1 FROM outbox_events WHERE id = event_id AND NOT {is_pruned})";
        let failures = "DELETE FROM outbox_failures WHERE event_id > $1 AND event_id <= $2
                        AND NOT EXISTS (SELECT 1 FROM outbox_events WHERE id = event_id AND NOT {is_pruned})";
        let links = "DELETE FROM outbox_instance_events WHERE event_id > $1 AND event_id <= $2
                     AND NOT EXISTS (SELECT 1 FROM outbox_events WHERE id = event_id AND NOT {is_pruned})";
        tx.execute(delete, values![after, last, retention]).await?;
        tx.execute(keep_only_keys, values![after, last, retention]).await?;
        tx.execute(debounces, values![after, last]).await?;
        tx.execute(deaths, values![after, last]).await?;
        tx.execute(failures, values![after, last]).await?;
        tx.execute(links, values![after, last]).await?;
        tx.execute(discards, values![after, last]).await?;
        tx.commit().await?;
        Ok(Some(last))
    }
}
