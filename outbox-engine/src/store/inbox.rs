//! Storing what a source has received.

use super::error::Result;
use super::sql::{Access, Sql, values};
use crate::queue::inbox::NewEvent;

/// Events in one transaction, so that none holds SQLite's write lock for long.
const BATCH: usize = 1000;

#[derive(Clone)]
pub(crate) struct Inbox {
    sql: Sql,
}

impl Inbox {
    pub(super) fn new(sql: Sql) -> Self {
        Self { sql }
    }

    /// Inserts the events in order, less those whose dedupe key is taken. So it is safe to repeat.
    pub async fn insert(&self, events: &[NewEvent]) -> Result<()> {
        let insert = "
            INSERT INTO outbox_events (event_type, payload, version, ordering_key, dedupe_key, correlation_id,
                                       causation_id, headers, last_error, status, processed_at, tenant)
            SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, CASE WHEN $10 THEN 'dead' ELSE 'pending' END,
                   CASE WHEN $10 THEN {timestamp} END, $11
            WHERE TRUE ON CONFLICT (dedupe_key, event_type) WHERE dedupe_key IS NOT NULL DO NOTHING";
        for events in events.chunks(BATCH) {
            let mut tx = self.sql.begin(Access::DurableWrite).await?;
            for event in events {
                let columns = values![
                    event.event_type.as_str(),
                    event.payload.as_str(),
                    event.version,
                    event.ordering_key.as_deref(),
                    event.dedupe_key.as_deref(),
                    event.correlation_id.as_deref(),
                    event.causation_id.as_deref(),
                    event.headers.as_deref(),
                    event.error.as_deref(),
                    event.error.is_some(),
                    event.tenant.as_deref(),
                ];
                tx.execute(insert, columns).await?;
            }
            tx.commit().await?;
        }
        Ok(())
    }
}
