//! The events that no handler takes: finding them, retrying them and discarding them.

use std::time::{Duration, Instant, SystemTime};

use outbox_core::Priority;
use outbox_core::engine_api::EventId;
use serde::{Deserialize, Serialize};

use super::record::record;
use super::{AdminStore, BATCH, DeadAction, Page, Review};
use crate::convert::millis;
use crate::store::Result;
use crate::store::dead_letters::REVIVE;
use crate::store::maintenance::BATCH_BYTES;
use crate::store::moment::Moment;
use crate::store::priority::StoredPriority;
use crate::store::sql::{Access, Tx, Value, values};

/// A statement over the dead events that the filter in `$1` to `$4` admits.
macro_rules! admitted {
    ($select:literal, $rest:literal) => {
        concat!(
            $select,
            " FROM outbox_events e WHERE status = 'dead'
                AND (CAST($1 AS text) IS NULL OR event_type = $1)
                AND (CAST($2 AS bigint) IS NULL OR {ms:processed_at} >= {now} - $2)
                AND (CAST($3 AS text) IS NULL OR tenant = $3)
                AND (CAST($4 AS bigint) IS NULL OR coalesce({ms:processed_at}, 0) <= $4) ",
            $rest
        )
    };
}

/// The default admits every dead event.
#[derive(Clone, Debug, Default)]
pub(crate) struct DeadEventFilter {
    pub event_type: Option<String>,
    pub tenant: Option<String>,
    /// Died at most this long ago.
    pub since: Option<Duration>,
    /// Died no later than this, by the database's clock.
    pub died_by: Option<SystemTime>,
}

impl DeadEventFilter {
    fn and(&self, more: &[Value]) -> Vec<Value> {
        let (event_type, tenant) = (self.event_type.as_deref(), self.tenant.as_deref());
        [
            values![
                event_type,
                self.since.map(millis),
                tenant,
                self.died_by.map(Moment::millis_of)
            ],
            more,
        ]
        .concat()
    }
}

record! {
    /// An event that no handler takes.
    #[derive(Clone, Debug, Serialize)]
    pub struct DeadEvent {
        /// The event's id, by which it is retried or discarded.
        event_id: String => &str,
        /// The event's name.
        event_type: String => &str,
        /// Its tenant.
        tenant: Option<String> => Option<&str>,
        /// Its priority.
        priority: StoredPriority => Priority,
        /// Why it is dead.
        error: String => &str,
    }
}

record! {
    /// The dead events of one type.
    #[derive(Clone, Debug, Deserialize, Serialize)]
    pub struct DeadEventType {
        /// The events' name.
        event_type: String => &str,
        /// How many there are.
        events: i64 => u64,
        /// When the latest died, for [`DeadEvents::died_by`](crate::admin::DeadEvents::died_by).
        #[serde(skip_serializing)]
        last_death: Moment => SystemTime,
    }
}

impl AdminStore {
    pub async fn count_dead_events(&self, filter: &DeadEventFilter) -> Result<u64> {
        self.sql.scalar(admitted!("SELECT count(*)", ""), &filter.and(&[])).await
    }

    /// The commonest first.
    pub async fn dead_types(&self, filter: &DeadEventFilter) -> Result<Vec<DeadEventType>> {
        let types = admitted!(
            "SELECT CAST(event_type AS text) AS event_type, count(*) AS events,
                    coalesce({ms:max(processed_at)}, 0) AS last_death",
            "GROUP BY e.event_type ORDER BY 2 DESC, 1"
        );
        self.sql.read(types, &filter.and(&[])).await
    }

    pub async fn review_dead_events(&self, filter: &DeadEventFilter) -> Result<Review> {
        let types = self.dead_types(filter).await?;
        let last_death = types.iter().max_by_key(|one| one.last_death()).map(|one| one.last_death);
        Ok(Review::of(
            types.iter().map(|one| (one.event_type.clone(), one.events())).collect(),
            last_death,
        ))
    }

    pub async fn dead_events(
        &self,
        filter: &DeadEventFilter,
        page: Page,
    ) -> Result<Vec<DeadEvent>> {
        #[derive(Deserialize)]
        struct Row {
            row: i64,
            nonce: i64,
            event_type: String,
            tenant: Option<String>,
            priority: StoredPriority,
            error: String,
        }
        let dead = admitted!(
            "SELECT id AS \"row\", nonce, CAST(event_type AS text) AS event_type,
                    nullif(CAST(tenant AS text), '') AS tenant, CAST(priority AS bigint) AS priority,
                    coalesce(last_error, '') AS error",
            "ORDER BY e.event_type, processed_at, id LIMIT $5 OFFSET $6"
        );
        let [take, skip] = page.limit_and_offset();
        let rows: Vec<Row> = self.sql.read(dead, &filter.and(values![take, skip])).await?;
        let event = |Row { row, nonce, event_type, tenant, priority, error }| DeadEvent {
            event_id: EventId { row, nonce }.to_string(),
            event_type,
            tenant,
            priority,
            error,
        };
        Ok(rows.into_iter().map(event).collect())
    }

    /// Applies the action to all the events, or returns the first that is not dead and changes nothing.
    pub async fn apply_to_events(
        &self,
        action: DeadAction,
        events: &[EventId],
    ) -> Result<Option<EventId>> {
        let mut tx = self.sql.begin(Access::Write).await?;
        for &event in events {
            let dead =
                "SELECT id FROM outbox_events WHERE id = $1 AND nonce = $2 AND status = 'dead'";
            let rows: Vec<i64> = tx.column(dead, values![event.row, event.nonce]).await?;
            if apply(&mut tx, action, &rows).await? == 0 {
                return Ok(Some(event));
            }
        }
        tx.commit().await?;
        Ok(None)
    }

    /// Passes over those that an open `erase` or `cancel` has locked.
    pub async fn apply_to_matching_events(
        &self,
        action: DeadAction,
        filter: &DeadEventFilter,
        mut progress: impl FnMut(u64),
    ) -> Result<u64> {
        #[derive(Deserialize)]
        struct Row {
            id: i64,
            bytes: i64,
        }
        let (mut after, mut events) = (0, 0);
        loop {
            let began = Instant::now();
            let (mut tx, most) = self.sql.begin_batch("dead events", BATCH * 5).await?;
            let apply_batch = async {
                let batch = admitted!(
                    "SELECT id, CAST(octet_length(payload) AS bigint) AS bytes",
                    "AND id > $5 ORDER BY id LIMIT $6 {skip_locked}"
                );
                let found: Vec<Row> = tx.fetch(batch, &filter.and(values![after, most])).await?;
                let mut room = BATCH_BYTES;
                let fitting = found.iter().take_while(|row| {
                    let fits = room > 0 || action == DeadAction::Retry;
                    room -= row.bytes;
                    fits
                });
                let rows: Vec<i64> = fitting.map(|row| row.id).collect();
                let changed = apply(&mut tx, action, &rows).await?;
                tx.commit().await?;
                Ok((rows, changed))
            };
            let (rows, changed) = match apply_batch.await {
                Err(error) if self.sql.can_shrink(&error, most, began) => continue,
                applied => applied?,
            };
            events += changed;
            progress(events);
            match rows.last() {
                Some(&last) => after = last,
                None => return Ok(events),
            }
        }
    }
}

async fn apply(tx: &mut Tx<'_>, action: DeadAction, rows: &[i64]) -> Result<u64> {
    let sql = match action {
        DeadAction::Retry => REVIVE,
        DeadAction::Discard => {
            "DELETE FROM outbox_events WHERE id IN (SELECT value FROM {each:$1}) AND status || '' = 'dead'"
        }
    };
    tx.execute(sql, values![rows]).await
}
