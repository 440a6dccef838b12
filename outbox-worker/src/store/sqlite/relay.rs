use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use sqlx::Row;

use super::Sqlite;
use super::link::{SqliteSession, text};
use crate::store::Result;
use crate::store::model::*;
use crate::store::sql::{Access, flag, values};

const BATCH: i64 = 2000;
/// A run holds one ordering key, so it takes a larger batch to fill runs.
const ORDERED_BATCH: i64 = 16_000;

#[derive(Deserialize)]
struct Route {
    event_type: String,
    subscription_id: i64,
    #[serde(deserialize_with = "flag")]
    ordered: bool,
}

/// Subscription, ordering key, whether another run of the batch comes first, and events.
#[derive(Serialize)]
struct NewRun<'r>(i64, Option<&'r str>, bool, &'r [i64]);

impl Sqlite {
    pub(super) async fn relay_batch(&self) -> Result<Relayed> {
        #[derive(Deserialize)]
        struct Next {
            due_in: Option<i64>,
        }
        // Looking first keeps an idle relay off the write lock.
        let look = "SELECT (SELECT min(due_ms) FROM outbox_events WHERE status = 'pending') - {now} AS due_in
                    WHERE EXISTS (SELECT 1 FROM outbox_subscriptions)";
        let next: Vec<Next> = self.read(look, &[]).await?;
        let due_in = next.first().and_then(|next| next.due_in);
        if due_in.is_none_or(|due_in| due_in > 0) {
            let (unsubscribed, next_due) = (next.is_empty(), due_in.map(duration));
            return Ok(Relayed { unsubscribed, next_due, ..Relayed::default() });
        }
        let mut tx = self.open(Access::Write).await?;
        let relayed = fan_out(&mut tx).await?;
        tx.end().await?;
        Ok(relayed)
    }
}

async fn fan_out(tx: &mut SqliteSession<'_>) -> Result<Relayed> {
    let mut routes: HashMap<String, Vec<Route>> = HashMap::new();
    let all_routes = "SELECT event_type, subscription_id, ordered
                      FROM outbox_routes JOIN outbox_subscriptions ON id = subscription_id";
    for route in tx.fetch::<Route>(all_routes, &[]).await? {
        routes.entry(route.event_type.clone()).or_default().push(route);
    }
    let batch =
        if routes.values().flatten().any(|route| route.ordered) { ORDERED_BATCH } else { BATCH };

    let due = "SELECT id, event_type, ordering_key, allow_unhandled IS TRUE FROM outbox_events
               WHERE status = 'pending' AND due_ms <= round(unixepoch('subsec') * 1000)
               ORDER BY due_ms, id LIMIT $1";
    let events = sqlx::query(due).bind(batch).fetch_all(tx.connection()).await?;

    let mut groups: BTreeMap<(i64, Option<String>), Vec<i64>> = BTreeMap::new();
    let (mut dispatched, mut dead, mut unhandled) = (Vec::new(), Vec::new(), BTreeSet::new());
    for event in &events {
        let (id, event_type) = (event.try_get(0)?, text(event, 1)?);
        let routes = routes.get(&event_type).map_or(&[][..], Vec::as_slice);
        if routes.is_empty() && !event.try_get::<bool, _>(3)? {
            dead.push(id);
            unhandled.insert(event_type);
            continue;
        }
        dispatched.push(id);
        for route in routes {
            let key: Option<&[u8]> = if route.ordered { event.try_get_unchecked(2)? } else { None };
            let key = key.map(|key| String::from_utf8_lossy(key).into_owned());
            groups.entry((route.subscription_id, key)).or_default().push(id);
        }
    }

    let mark = "UPDATE outbox_events
                SET status = $2, processed_at = {timestamp},
                    last_error = CASE WHEN $2 <> 'dead' THEN NULL
                        WHEN event_type GLOB 'bullmq:*'
                        THEN 'no relay has registered the BullMQ queue ' || substr(event_type, 8)
                        ELSE 'no handler subscribes to \"' || event_type || '\"' END
                WHERE id IN (SELECT value FROM json_each($1))";
    tx.execute(mark, values![dispatched.as_slice(), "dispatched"]).await?;
    tx.execute(mark, values![dead.as_slice(), "dead"]).await?;

    let mut runs = Vec::new();
    for ((subscription, key), events) in &groups {
        let chunks = events.chunks(RUN_LENGTH).enumerate();
        runs.extend(
            chunks.map(|(place, run)| NewRun(*subscription, key.as_deref(), place > 0, run)),
        );
    }
    let insert = "
        INSERT INTO outbox_jobs (id, subscription_id, ordering_key, events, first_event, last_event, due_at, state)
        SELECT ((SELECT coalesce(max(id), 0) FROM outbox_jobs) / 256 + 1 + run.key) * 256,
               run.value ->> 0, run.value ->> 1, run.value -> 3,
               (SELECT min(value) FROM json_each(run.value -> 3)),
               (SELECT max(value) FROM json_each(run.value -> 3)), {now},
               CASE WHEN run.value ->> 1 IS NULL THEN 'ready'
                    WHEN run.value ->> 2 OR EXISTS (
                        SELECT 1 FROM outbox_jobs
                        WHERE ordering_key = run.value ->> 1 AND subscription_id = run.value ->> 0)
                    THEN 'blocked' ELSE 'ready' END
        FROM json_each($1) AS run";
    tx.execute(insert, values![serde_json::to_string(&runs)?.as_str()]).await?;

    let mut subscriptions: Vec<i64> =
        groups.keys().map(|(subscription, _)| *subscription).collect();
    subscriptions.dedup();
    Ok(Relayed {
        unsubscribed: false,
        events: events.len(),
        more: to_i64(events.len()) == batch,
        subscriptions,
        unhandled: unhandled.into_iter().collect(),
        next_due: None,
    })
}
