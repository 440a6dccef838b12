//! Erasing a tenant's events. No index has their tenant, so this walks the primary key.
//!
//! It goes from the newest event to the oldest. The other way round, erasing the dead job at the head
//! of a key would let the jobs behind it run before their own turn to be erased.

use std::time::Instant;

use serde::Deserialize;

use super::dead_actions::unblock_keys;
use super::{AdminStore, BATCH};
use crate::convert::to_usize;
use crate::store::Result;
use crate::store::maintenance::BATCH_BYTES;
use crate::store::sql::{Access, Tx, Value, values};

/// How many ids one statement looks through.
const WINDOW: i64 = 20_000;

/// The events of a tenant, or only those of one of its ordering keys.
#[derive(Clone, Copy)]
pub(crate) struct TenantEvents<'t> {
    pub tenant: &'t str,
    pub key: Option<&'t str>,
}

/// Picks the statement over these events whose ids are in a [`Window`].
macro_rules! in_window {
    ($events:expr, $select:literal, $rest:literal) => {
        match $events.key {
            Some(_) => in_window!(@sql $select, "ordering_key = $2", $rest),
            None => in_window!(@sql $select, "CAST($2 AS text) IS NULL", $rest),
        }
    };
    (@sql $select:literal, $key:literal, $rest:literal) => {
        concat!($select, " FROM outbox_events WHERE tenant = $1 AND ", $key, " AND id BETWEEN $3 AND $4 ", $rest)
    };
}

#[derive(Clone, Copy)]
struct Window {
    lowest: i64,
    highest: i64,
}

impl TenantEvents<'_> {
    fn within(self, Window { lowest, highest }: Window) -> [Value; 4] {
        [self.tenant.into(), self.key.into(), lowest.into(), highest.into()]
    }
}

#[derive(Deserialize)]
struct Found {
    id: i64,
    bytes: i64,
}

impl AdminStore {
    pub async fn count_tenant_events(&self, events: TenantEvents<'_>) -> Result<u64> {
        let (mut before, mut total) = (i64::MAX, 0);
        while let Some(window) = self.window_before(events, before).await? {
            let count = in_window!(events, "SELECT count(*)", "");
            total += self.sql.scalar::<u64>(count, &events.within(window)).await?;
            before = window.lowest;
        }
        Ok(total)
    }

    /// Commits a batch at a time, and returns how many events that was in all.
    pub async fn erase_tenant_events(&self, events: TenantEvents<'_>) -> Result<u64> {
        let find = in_window!(
            events,
            "SELECT id, CAST(octet_length(payload) AS bigint) AS bytes",
            "ORDER BY id DESC LIMIT $5"
        );
        let (mut before, mut total) = (i64::MAX, 0);
        while let Some(window) = self.window_before(events, before).await? {
            let values = [&events.within(window)[..], values![BATCH]].concat();
            let found: Vec<Found> = self.sql.read(find, &values).await?;
            before = window.lowest;
            if !found.is_empty() {
                let (erased, reached) = self.erase_first_of(&found, events.tenant).await?;
                total += erased;
                before = reached.unwrap_or(before);
            }
        }
        // Last, as one of the events may have started an instance meanwhile.
        self.erase_tenant_instances(events).await?;
        Ok(total)
    }

    /// The next ids to look through. It starts at an event, so a gap in the ids costs nothing.
    async fn window_before(&self, events: TenantEvents<'_>, before: i64) -> Result<Option<Window>> {
        let highest: Option<i64> = match events.key {
            Some(key) => {
                let newest =
                    "SELECT max(id) FROM outbox_events WHERE id < $1 AND ordering_key = $2";
                self.sql.scalar(newest, values![before, key]).await?
            }
            None => {
                let newest = "SELECT max(id) FROM outbox_events WHERE id < $1";
                self.sql.scalar(newest, values![before]).await?
            }
        };
        Ok(highest.map(|highest| Window { lowest: highest.saturating_sub(WINDOW), highest }))
    }

    /// Erases as many as make a batch. Returns how many were still there, and the last id of the batch.
    async fn erase_first_of(&self, found: &[Found], tenant: &str) -> Result<(u64, Option<i64>)> {
        loop {
            let began = Instant::now();
            let (mut tx, rows) =
                self.sql.begin_batch_with(Access::DurableWrite, "erasing", BATCH).await?;
            let mut room = BATCH_BYTES;
            let fitting = found.iter().take(to_usize(rows)).take_while(|event| {
                let fits = room > 0;
                room -= event.bytes;
                fits
            });
            let ids: Vec<i64> = fitting.map(|event| event.id).collect();
            let erase_batch = async {
                let erased = erase(&mut tx, &ids, tenant).await?;
                tx.commit().await?;
                Ok((erased, ids.last().copied()))
            };
            match erase_batch.await {
                Err(error) if self.sql.can_shrink(&error, rows, began) => {}
                erased => return erased,
            }
        }
    }
}

/// A chunk that a worker holds stays, even if empty, and keeps its key's place until it is settled.
async fn erase(tx: &mut Tx<'_>, ids: &[i64], tenant: &str) -> Result<u64> {
    #[derive(Deserialize)]
    struct Emptied {
        subscription_id: i64,
        ordering_key: Option<String>,
    }
    let delete =
        "DELETE FROM outbox_events WHERE id IN (SELECT value FROM {each:$1}) AND tenant = $2
                  RETURNING id";
    let gone: Vec<i64> = tx.column(delete, values![ids, tenant]).await?;
    if gone.is_empty() {
        return Ok(0);
    }
    let chunks: Vec<i64> = tx.column("{remove_jobs}", values![gone.as_slice()]).await?;
    if !chunks.is_empty() {
        let delete = "DELETE FROM outbox_jobs
                      WHERE id IN (SELECT value FROM {each:$1}) AND size = 0 AND owner IS NULL
                      RETURNING subscription_id, ordering_key";
        let emptied: Vec<Emptied> = tx.fetch(delete, values![chunks.as_slice()]).await?;
        let keys = emptied
            .iter()
            .filter_map(|chunk| Some((chunk.subscription_id, chunk.ordering_key.as_deref()?)));
        unblock_keys(tx, keys.collect()).await?;
        let forget = "UPDATE outbox_jobs SET error = NULL
                      WHERE id IN (SELECT value FROM {each:$1}) AND size = 0";
        tx.execute(forget, values![chunks.as_slice()]).await?;
    }
    Ok(gone.len() as u64)
}
