//! One batch of the relay, by `queue::fan_out`.

use std::collections::HashSet;

use serde::Deserialize;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use super::chunks;
use super::connections::{Connections, SqliteSession, text};
use super::look_ahead::in_key_order;
use crate::convert::{duration, to_i64};
use crate::queue::chunk::JobChunk;
use crate::queue::fan_out::{DueEvent, Relayed, Route, Routes, fan_out};
use crate::queue::selector::Selector;
use crate::queue::state::JobState;
use crate::store::error::Result;
use crate::store::sql::{Access, flag, values};

const BATCH: i64 = 2000;
/// A chunk holds one ordering key, so it takes a larger batch to fill chunks.
const ORDERED_BATCH: i64 = 16_000;

pub(super) async fn relay(connections: &Connections, chosen: &[i64]) -> Result<Relayed> {
    #[derive(Deserialize)]
    struct Next {
        due_in: Option<i64>,
    }
    // Looking first keeps an idle relay off the write lock.
    let look =
        "SELECT (SELECT min(due_ms) FROM outbox_events WHERE status = 'pending') - {now} AS due_in
                WHERE EXISTS (SELECT 1 FROM outbox_subscriptions)";
    let next: Vec<Next> = connections.read(look, &[]).await?;
    let due_in = next.first().and_then(|next| next.due_in);
    if due_in.is_none_or(|due_in| due_in > 0) {
        let (unsubscribed, next_due) = (next.is_empty(), due_in.map(duration));
        return Ok(Relayed { unsubscribed, next_due, ..Relayed::default() });
    }
    let mut tx = connections.open(Access::Write).await?;
    let relayed = relay_batch(&mut tx, chosen).await?;
    tx.end().await?;
    Ok(relayed)
}

async fn relay_batch(tx: &mut SqliteSession<'_>, chosen: &[i64]) -> Result<Relayed> {
    let routes = read_routes(tx).await?;
    let keeps_order = routes.routes.iter().any(|route| route.ordered);
    let batch = if keeps_order { ORDERED_BATCH } else { BATCH };
    let (now, mut ids) = chunks::now_and_new_ids(tx).await?;
    let events = match chosen {
        [] => oldest_events(tx, now, batch).await?,
        _ => chosen_events(tx, now, chosen, keeps_order).await?,
    };

    let mut made = fan_out(&events, &routes, now, &mut ids);
    let busy = keys_with_jobs(tx, &made.chunks).await?;
    made.queue_behind(|subscription, key| busy.contains(&(subscription, key.to_owned())));
    let mut subscriptions: Vec<i64> = made.chunks.iter().map(|chunk| chunk.subscription).collect();
    subscriptions.dedup();

    let held = held_jobs(tx, &events).await?;
    let held_events: HashSet<i64> = held.iter().map(|job| job.event_id).collect();
    made.dispatched.extend(made.dead.extract_if(.., |event| held_events.contains(event)));
    made.chunks.extend(held.iter().map(|job| JobChunk {
        state: JobState::Held,
        ..JobChunk::new(ids.next(), job.subscription_id, vec![job.event_id], job.due_ms)
    }));
    made.chunks.iter_mut().for_each(|chunk| chunk.relayed_at = Some(now));
    chunks::write(tx, &made.chunks).await?;

    // `last_error` is set apart. Setting it here would fire `outbox_protocol_1_relay`.
    let mark = "UPDATE outbox_events SET status = $2, processed_at = {timestamp:$3}
                WHERE id IN (SELECT value FROM json_each($1))";
    tx.execute(mark, values![made.dispatched.as_slice(), "dispatched", now]).await?;
    let mut unhandled = Vec::new();
    if !made.dead.is_empty() {
        tx.execute(mark, values![made.dead.as_slice(), "dead", now]).await?;
        unhandled = explain_dead(tx, &made.dead).await?;
    }
    let more = to_i64(events.len()) == batch;
    Ok(Relayed {
        unsubscribed: false,
        events: events.len(),
        more,
        keeps_order,
        subscriptions,
        unhandled,
        next_due: None,
    })
}

/// A query for [`due_event`].
macro_rules! select_due {
    ($rest:literal) => {
        concat!(
            "SELECT id, event_type, ordering_key, allow_unhandled IS TRUE, coalesce(tenant, ''),
                    CAST(coalesce(priority, 0) AS INTEGER) FROM outbox_events ",
            $rest
        )
    };
}

async fn oldest_events(tx: &mut SqliteSession<'_>, now: i64, most: i64) -> Result<Vec<DueEvent>> {
    let due = select_due!("WHERE status = 'pending' AND due_ms <= $1 ORDER BY due_ms, id LIMIT $2");
    let rows = sqlx::query(due).bind(now).bind(most).fetch_all(tx.connection()).await?;
    Ok(rows.iter().map(due_event).collect::<sqlx::Result<_>>()?)
}

async fn chosen_events(
    tx: &mut SqliteSession<'_>,
    now: i64,
    chosen: &[i64],
    keeps_order: bool,
) -> Result<Vec<DueEvent>> {
    let chosen = if keeps_order { in_key_order(tx, chosen).await? } else { chosen.to_vec() };
    let due = select_due!(
        "WHERE id IN (SELECT value FROM json_each($2)) AND status || '' = 'pending' AND +due_ms <= $1
         ORDER BY +due_ms, id"
    );
    let due = sqlx::query(due).bind(now).bind(serde_json::to_string(&chosen)?);
    Ok(due.fetch_all(tx.connection()).await?.iter().map(due_event).collect::<sqlx::Result<_>>()?)
}

fn due_event(row: &SqliteRow) -> sqlx::Result<DueEvent> {
    let key: Option<&[u8]> = row.try_get_unchecked(2)?;
    Ok(DueEvent {
        id: row.try_get(0)?,
        event_type: text(row, 1)?,
        ordering_key: key.map(|key| String::from_utf8_lossy(key).into_owned()),
        allow_unhandled: row.try_get(3)?,
        tenant: text(row, 4)?,
        priority: row.try_get(5)?,
    })
}

async fn read_routes(tx: &mut SqliteSession<'_>) -> Result<Routes> {
    #[derive(Deserialize)]
    struct Row {
        event_type: String,
        subscription_id: i64,
        #[serde(deserialize_with = "flag")]
        ordered: bool,
    }
    let all = "SELECT event_type, subscription_id, ordered
               FROM outbox_routes JOIN outbox_subscriptions ON id = subscription_id";
    let route = |Row { event_type, subscription_id, ordered }| Route {
        selector: Selector::new(event_type),
        subscription: subscription_id,
        ordered,
    };
    let routes = tx.fetch(all, &[]).await?.into_iter().map(route).collect();
    let reserved = sqlx::query_scalar("SELECT prefix FROM outbox_reserved_types");
    Ok(Routes { routes, reserved_prefixes: reserved.fetch_all(tx.connection()).await? })
}

/// Those subscriptions and keys of the new chunks that have jobs already.
async fn keys_with_jobs(
    tx: &mut SqliteSession<'_>,
    chunks: &[JobChunk],
) -> Result<HashSet<(i64, String)>> {
    let keyed = chunks.iter().filter(|chunk| chunk.state == JobState::Ready);
    let keys: Vec<_> = keyed
        .filter_map(|chunk| Some((chunk.subscription, chunk.ordering_key.as_ref()?)))
        .collect();
    if keys.is_empty() {
        return Ok(HashSet::new());
    }
    let busy = "SELECT value ->> 0, value ->> 1 FROM json_each($1) WHERE EXISTS (
                    SELECT 1 FROM outbox_jobs WHERE ordering_key = value ->> 1 AND subscription_id = value ->> 0)";
    let busy = sqlx::query_as(busy).bind(serde_json::to_string(&keys)?);
    Ok(busy.fetch_all(tx.connection()).await?.into_iter().collect())
}

#[derive(Deserialize)]
struct HeldJob {
    event_id: i64,
    subscription_id: i64,
    due_ms: i64,
}

/// The jobs of handlers that wait for the workers of an older protocol to end.
async fn held_jobs(tx: &mut SqliteSession<'_>, events: &[DueEvent]) -> Result<Vec<HeldJob>> {
    let any = sqlx::query_scalar("SELECT EXISTS (SELECT 1 FROM outbox_held_routes)");
    if !any.fetch_one(tx.connection()).await? {
        return Ok(Vec::new());
    }
    let rows: Vec<i64> = events.iter().map(|event| event.id).collect();
    let held = "SELECT DISTINCT event_id, subscription_id, due_ms FROM outbox_held_matches
                WHERE event_id IN (SELECT value FROM json_each($1))";
    tx.fetch(held, values![rows.as_slice()]).await
}

/// Writes why the events are dead, and returns their types.
async fn explain_dead(tx: &mut SqliteSession<'_>, events: &[i64]) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Row {
        event_type: String,
    }
    let explain = "
        UPDATE outbox_events SET last_error = coalesce(
            (SELECT unhandled || substr(event_type, length(prefix) + 1) FROM outbox_reserved_types
             WHERE substr(event_type, 1, length(prefix)) = prefix),
            'no handler subscribes to \"' || event_type || '\"')
        WHERE id IN (SELECT value FROM json_each($1)) RETURNING event_type";
    let rows: Vec<Row> = tx.fetch(explain, values![events]).await?;
    let mut types: Vec<String> = rows.into_iter().map(|row| row.event_type).collect();
    types.sort_unstable();
    types.dedup();
    Ok(types)
}
