//! Storing what a source has received, and how far it is behind.

use std::time::Duration;

use super::error::Result;
use super::sql::{Access, Sql, values};
use crate::convert::{millis, to_usize};
use crate::queue::inbox::NewEvent;

/// Events in one transaction, so that none holds SQLite's write lock for long.
const BATCH: i64 = 1000;
/// A transaction ends with the event that takes its payloads past this.
const BATCH_BYTES: usize = 4 << 20;
/// How long a source that no worker has any more is still shown.
pub(super) const FORGET_AFTER: Duration = Duration::from_secs(24 * 3600);

/// The last condition is a subquery and no join, as a join could change the order of the rows.
const INSERT: &str = "
    INSERT INTO outbox_events (event_type, payload, version, ordering_key, dedupe_key, correlation_id,
                               causation_id, headers, tenant, origin, last_error, status, processed_at)
    SELECT value ->> 0, value ->> 1, CAST(value ->> 2 AS integer), value ->> 3, value ->> 4, value ->> 5,
           value ->> 6, value ->> 7, value ->> 8, value ->> 9, value ->> 10,
           CASE WHEN value ->> 10 IS NULL THEN 'pending' ELSE 'dead' END,
           CASE WHEN value ->> 10 IS NOT NULL THEN {timestamp} END
    FROM {json_rows:$1}
    WHERE value ->> 11 IS NULL
       OR CAST(value ->> 12 AS bigint)
          <> coalesce((SELECT nonce FROM outbox_events own WHERE own.id = CAST(value ->> 11 AS bigint)), -1)
    ON CONFLICT (dedupe_key, event_type) WHERE dedupe_key IS NOT NULL DO NOTHING";

/// What a worker knows of one of its sources.
pub(crate) struct SourceReport {
    pub name: String,
    pub service: String,
    pub lag: Option<i64>,
    /// Whether it has stored a message since the last report, or none waits.
    pub has_moved: bool,
    pub next_within: Duration,
}

#[derive(Clone)]
pub(crate) struct Inbox {
    sql: Sql,
}

impl Inbox {
    pub(super) fn new(sql: Sql) -> Self {
        Self { sql }
    }

    /// Inserts the first of these events in order, less those that the outbox has. So it is safe to
    /// repeat. Returns how many it has dealt with.
    pub async fn insert_some(&self, events: &[NewEvent]) -> Result<usize> {
        let (mut tx, max) = self.sql.begin_batch_with(Access::DurableWrite, INSERT, BATCH).await?;
        let (mut rows, mut bytes) = (Vec::new(), 0);
        for event in events.iter().take(to_usize(max)) {
            rows.push((
                &event.event_type,
                &event.payload,
                event.version,
                &event.ordering_key,
                &event.dedupe_key,
                &event.correlation_id,
                &event.causation_id,
                &event.headers,
                &event.tenant,
                &event.origin,
                &event.error,
                event.outbox_id.map(|id| id.row),
                event.outbox_id.map(|id| id.nonce),
            ));
            bytes += event.payload.len();
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        tx.execute(INSERT, values![serde_json::to_string(&rows)?.as_str()]).await?;
        tx.commit().await?;
        Ok(rows.len())
    }

    pub async fn report(&self, report: &SourceReport) -> Result<()> {
        let SourceReport { name, service, lag, has_moved, next_within } = report;
        let note = "
            INSERT INTO outbox_sources AS old (name, service, lag, moved_at, expires_at)
            VALUES ($1, $2, $3, {now}, {now} + $5) ON CONFLICT (name, service) DO UPDATE
            SET lag = $3, expires_at = excluded.expires_at,
                moved_at = CASE WHEN $4 OR old.expires_at < {now} THEN {now} ELSE old.moved_at END";
        let forget = "DELETE FROM outbox_sources WHERE expires_at < {now} - $1";
        let mut tx = self.sql.begin(Access::Write).await?;
        let row = values![name.as_str(), service.as_str(), *lag, *has_moved, millis(*next_within)];
        tx.execute(note, row).await?;
        tx.execute(forget, values![millis(FORGET_AFTER)]).await?;
        tx.commit().await
    }
}
