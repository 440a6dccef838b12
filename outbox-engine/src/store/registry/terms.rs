//! A subscription's options and routes.

use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;

use crate::convert::millis;
use crate::queue::subscription::HandlerSpec;
use crate::store::error::Result;
use crate::store::sql::{Tx, flag, values};

/// What is recorded of a handler.
#[derive(Deserialize, PartialEq)]
pub(super) struct Terms {
    handler_id: String,
    service: String,
    queue: String,
    attempts: i64,
    backoff_ms: i64,
    timeout_ms: i64,
    #[serde(deserialize_with = "flag")]
    ordered: bool,
    concurrency: Option<i64>,
    rate_step_ns: Option<i64>,
    schedule: Option<String>,
    time_zone: Option<String>,
    sink: Option<String>,
    #[serde(skip)]
    pub event_types: BTreeSet<String>,
}

impl Terms {
    pub fn of(handler: &HandlerSpec, service: &str) -> Self {
        Self {
            handler_id: handler.id.clone(),
            service: service.into(),
            queue: handler.queue.clone(),
            attempts: handler.attempts.into(),
            backoff_ms: millis(handler.backoff),
            timeout_ms: millis(handler.timeout).max(1),
            ordered: handler.ordered,
            concurrency: handler.concurrency.map(i64::from),
            rate_step_ns: handler.rate_step_ns(),
            schedule: handler.schedule.map(|schedule| schedule.cron.into()),
            time_zone: handler.schedule.map(|schedule| schedule.time_zone.into()),
            sink: handler.sink.clone(),
            event_types: handler.routed().map(|selector| selector.name().into()).collect(),
        }
    }
}

#[derive(Deserialize)]
struct Recorded {
    id: i64,
    /// It is neither retired nor absent.
    #[serde(deserialize_with = "flag")]
    is_in_force: bool,
    #[serde(deserialize_with = "flag")]
    is_held: bool,
    #[serde(flatten)]
    terms: Terms,
}

/// Every subscription's terms, as they were before this recording.
pub(super) struct RecordedTerms {
    by_id: HashMap<i64, Recorded>,
    oldest_protocol: i64,
}

impl RecordedTerms {
    pub async fn read(tx: &mut Tx<'_>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Route {
            event_type: String,
            subscription_id: i64,
        }
        let all = "SELECT id, NOT retired AND absent_since IS NULL AS is_in_force,
                          id IN (SELECT subscription_id FROM outbox_held_routes) AS is_held,
                          handler_id, service, queue, attempts, backoff_ms, timeout_ms, ordered,
                          concurrency, rate_step_ns, schedule, time_zone, sink
                   FROM outbox_subscriptions";
        let rows: Vec<Recorded> = tx.fetch(all, &[]).await?;
        let mut by_id: HashMap<_, _> = rows.into_iter().map(|row| (row.id, row)).collect();
        let routes = "SELECT event_type, subscription_id FROM {all_routes} AS r WHERE NOT dropped";
        for Route { event_type, subscription_id } in tx.fetch(routes, &[]).await? {
            by_id
                .entry(subscription_id)
                .and_modify(|row| _ = row.terms.event_types.insert(event_type));
        }
        let oldest = tx.column("SELECT coalesce({oldest_protocol}, 1)", &[]).await?.pop();
        Ok(Self { by_id, oldest_protocol: oldest.unwrap_or(1) })
    }

    pub fn event_types(&self, id: i64) -> BTreeSet<String> {
        self.by_id.get(&id).map(|row| row.terms.event_types.clone()).unwrap_or_default()
    }

    /// Writes the terms unless they are in force already, and returns the subscription's id.
    pub async fn save(
        &self,
        tx: &mut Tx<'_>,
        id: Option<i64>,
        terms: &Terms,
        handler: &HandlerSpec,
    ) -> Result<i64> {
        let before = id.and_then(|id| self.by_id.get(&id));
        if let Some(same) = before.filter(|row| row.is_in_force && row.terms == *terms) {
            return Ok(same.id);
        }
        let id = save_options(tx, id, terms).await?;
        // New routes join the held ones, so that no job overtakes one that is still held.
        let is_held = before.is_some_and(|row| row.is_held) && handler.needs_protocol() > 1;
        save_routes(tx, id, handler, is_held || handler.needs_protocol() > self.oldest_protocol)
            .await?;
        Ok(id)
    }
}

async fn save_options(tx: &mut Tx<'_>, id: Option<i64>, terms: &Terms) -> Result<i64> {
    let sql = match id {
        None => {
            "INSERT INTO outbox_subscriptions (handler_id, job_name, service, queue, attempts, backoff_ms,
                 timeout_ms, ordered, concurrency, rate_step_ns, schedule, time_zone, sink, last_tick)
             VALUES ($2, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, {now}) RETURNING coalesce($1, id)"
        }
        Some(_) => {
            "UPDATE outbox_subscriptions
             SET handler_id = $2, service = $3, queue = $4, attempts = $5, backoff_ms = $6,
                 timeout_ms = $7, ordered = $8, concurrency = $9, rate_step_ns = $10,
                 last_tick = CASE WHEN schedule = $11 AND time_zone = $12 THEN last_tick ELSE {now} END,
                 schedule = $11, time_zone = $12, sink = $13,
                 retired = FALSE, absent_since = NULL, missing_since = NULL
             WHERE id = $1 RETURNING id"
        }
    };
    let options = values![
        id,
        terms.handler_id.as_str(),
        terms.service.as_str(),
        terms.queue.as_str(),
        terms.attempts,
        terms.backoff_ms,
        terms.timeout_ms,
        terms.ordered,
        terms.concurrency,
        terms.rate_step_ns,
        terms.schedule.as_deref(),
        terms.time_zone.as_deref(),
        terms.sink.as_deref(),
    ];
    Ok(tx.column(sql, options).await?.pop().ok_or(sqlx::Error::RowNotFound)?)
}

/// An event type that the handler no longer takes is marked `dropped`, and stays routed while an
/// older worker takes it. With `hold`, the routes that are not in force yet become held ones.
async fn save_routes(tx: &mut Tx<'_>, id: i64, handler: &HandlerSpec, hold: bool) -> Result<()> {
    let routes: Vec<_> =
        handler.routed().map(|selector| (selector.name(), selector.prefix())).collect();
    let routes = serde_json::to_string(&routes)?;
    for sql in [
        "UPDATE outbox_routes SET dropped = event_type NOT IN (SELECT value ->> 0 FROM {json_rows:$2})
         WHERE subscription_id = $1",
        "DELETE FROM outbox_held_routes
         WHERE subscription_id = $1 AND event_type NOT IN (SELECT value ->> 0 FROM {json_rows:$2})",
    ] {
        tx.execute(sql, values![id, routes.as_str()]).await?;
    }
    macro_rules! add_to {
        ($table:literal) => {
            concat!(
                "INSERT INTO ", $table, " (event_type, subscription_id, since, prefix)
                 SELECT value ->> 0, $1, {now}, value ->> 1 FROM {json_rows:$2}
                 WHERE value ->> 0 NOT IN (SELECT event_type FROM {all_routes} AS r WHERE subscription_id = $1)"
            )
        };
    }
    let add = if hold { add_to!("outbox_held_routes") } else { add_to!("outbox_routes") };
    tx.execute(add, values![id, routes.as_str()]).await.map(drop)
}
