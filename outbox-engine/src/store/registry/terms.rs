//! A subscription's options, and whether they have changed.

use std::collections::{BTreeSet, HashMap};

use outbox_core::engine_api::{ProcessRecord, Rate, StepKind, StepRecord};
use serde::{Deserialize, Serialize};

use super::routes::NewRoutes;
use super::{Entry, Saved, write_rows};
use crate::convert::millis;
use crate::queue::backoff::BackoffList;
use crate::queue::subscription::HandlerSpec;
use crate::store::error::Result;
use crate::store::sql::{Tx, flag, values};

/// What is recorded of a handler.
#[derive(Deserialize, Serialize, PartialEq)]
pub(super) struct Terms {
    handler_id: String,
    service: String,
    queue: String,
    attempts: i64,
    backoff_ms: i64,
    backoff_list: Option<String>,
    timeout_ms: i64,
    #[serde(deserialize_with = "flag")]
    ordered: bool,
    concurrency: Option<i64>,
    rate_step_ns: Option<i64>,
    tenant_concurrency: Option<i64>,
    tenant_rate_step_ns: Option<i64>,
    schedule: Option<String>,
    time_zone: Option<String>,
    sink: Option<String>,
    process: Option<String>,
    steps: Option<String>,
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
            backoff_list: BackoffList::stored(handler.backoff_list),
            timeout_ms: millis(handler.timeout).max(1),
            ordered: handler.ordered,
            concurrency: handler.concurrency.map(i64::from),
            rate_step_ns: handler.rate_step_ns(),
            tenant_concurrency: handler.tenant_concurrency.map(i64::from),
            tenant_rate_step_ns: handler.tenant_rate.map(Rate::step_ns),
            schedule: handler.schedule.map(|schedule| schedule.cron.into()),
            time_zone: handler.schedule.map(|schedule| schedule.time_zone.into()),
            sink: handler.sink.clone(),
            process: handler.process.map(|process| process.name.into()),
            steps: handler.process.filter(|_| handler.reaction.is_none()).map(steps),
            event_types: handler.routed().map(|selector| selector.name().into()).collect(),
        }
    }
}

/// As the JSON of [`StepInfo`](crate::store::admin::StepInfo), for operators.
fn steps(process: &ProcessRecord) -> String {
    let describe = |step: &StepRecord| {
        let target = if let StepKind::Dead(target) = step.kind { Some(target) } else { None };
        let (kind, method, trigger) = (step.kind.attribute(), step.method, step.trigger);
        serde_json::json!({ "kind": kind, "method": method, "trigger": trigger, "on_dead": target })
    };
    serde_json::Value::from_iter(process.steps.iter().map(describe)).to_string()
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
                          concurrency, rate_step_ns, schedule, time_zone, sink,
                          tenant_concurrency, tenant_rate_step_ns, backoff_list, process, steps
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

    fn before(&self, entry: &Entry<'_>) -> Option<&Recorded> {
        self.by_id.get(&entry.id?)
    }

    fn has_changed(&self, entry: &Entry<'_>) -> bool {
        !self.before(entry).is_some_and(|row| row.is_in_force && row.terms == entry.terms)
    }

    /// Writes the options that are not in force already, and gives each entry its subscription.
    pub async fn save_options<'e>(
        &self,
        tx: &mut Tx<'_>,
        entries: &'e [Entry<'e>],
    ) -> Result<Vec<Saved<'e>>> {
        #[derive(Serialize)]
        struct Options<'t> {
            id: Option<i64>,
            #[serde(flatten)]
            terms: &'t Terms,
        }
        #[derive(Deserialize)]
        struct Inserted {
            id: i64,
            handler_id: String,
        }
        let changed = entries.iter().filter(|entry| self.has_changed(entry));
        let (known, new): (Vec<_>, Vec<_>) = changed
            .map(|entry| Options { id: entry.id, terms: &entry.terms })
            .partition(|options| options.id.is_some());
        write_rows(tx, UPDATE, &known).await?;
        let mut inserted = HashMap::new();
        if !new.is_empty() {
            let rows: Vec<Inserted> =
                tx.fetch(INSERT, values![serde_json::to_string(&new)?.as_str()]).await?;
            inserted.extend(rows.into_iter().map(|row| (row.handler_id, row.id)));
        }
        let saved = entries.iter().map(|entry| {
            let id = entry.id.or_else(|| inserted.get(&entry.handler.id).copied());
            Ok((id.ok_or(sqlx::Error::RowNotFound)?, entry))
        });
        saved.collect()
    }

    /// The routes of the subscriptions whose terms were not in force already.
    pub fn changed_routes<'e>(&self, saved: &[Saved<'e>]) -> NewRoutes<'e> {
        let mut routes = NewRoutes::default();
        for &(id, entry) in saved.iter().filter(|(_, entry)| self.has_changed(entry)) {
            // New routes join the held ones, so that no job overtakes one that is still held.
            let is_held = self.before(entry).is_some_and(|row| row.is_held);
            let must_wait = is_held || entry.handler.needs_protocol() > self.oldest_protocol;
            routes.push(id, entry.handler, entry.handler.has_pattern() && must_wait);
        }
        routes
    }
}

/// A statement over the table `given`, which has the options in the JSON array `$1`.
macro_rules! with_new {
    ($statement:literal) => {
        concat!(
            "WITH given AS (
                 SELECT CAST(value ->> 'id' AS bigint) AS id, value ->> 'handler_id' AS handler_id,
                        value ->> 'service' AS service, value ->> 'queue' AS queue,
                        CAST(value ->> 'attempts' AS bigint) AS attempts,
                        CAST(value ->> 'backoff_ms' AS bigint) AS backoff_ms,
                        CAST(value ->> 'timeout_ms' AS bigint) AS timeout_ms,
                        CAST(value ->> 'ordered' AS boolean) AS ordered,
                        CAST(value ->> 'concurrency' AS bigint) AS concurrency,
                        CAST(value ->> 'rate_step_ns' AS bigint) AS rate_step_ns,
                        CAST(value ->> 'tenant_concurrency' AS bigint) AS tenant_concurrency,
                        CAST(value ->> 'tenant_rate_step_ns' AS bigint) AS tenant_rate_step_ns,
                        value ->> 'schedule' AS schedule, value ->> 'time_zone' AS time_zone,
                        value ->> 'sink' AS sink, value ->> 'backoff_list' AS backoff_list,
                        value ->> 'process' AS process, value ->> 'steps' AS steps
                 FROM {json_rows:$1}) ",
            $statement
        )
    };
}

const INSERT: &str = with_new!(
    "INSERT INTO outbox_subscriptions (handler_id, job_name, service, queue, attempts, backoff_ms,
         timeout_ms, ordered, concurrency, rate_step_ns, schedule, time_zone, sink, last_tick,
         tenant_concurrency, tenant_rate_step_ns, backoff_list, process, steps)
     SELECT handler_id, handler_id, service, queue, attempts, backoff_ms,
            timeout_ms, ordered, concurrency, rate_step_ns, schedule, time_zone, sink, {now},
            tenant_concurrency, tenant_rate_step_ns, backoff_list, process, steps
     FROM given RETURNING id, handler_id"
);

const UPDATE: &str = with_new!(
    "UPDATE outbox_subscriptions AS s
     SET handler_id = given.handler_id, service = given.service, queue = given.queue, attempts = given.attempts,
         backoff_ms = given.backoff_ms, timeout_ms = given.timeout_ms, ordered = given.ordered,
         concurrency = given.concurrency, rate_step_ns = given.rate_step_ns,
         tenant_concurrency = given.tenant_concurrency, tenant_rate_step_ns = given.tenant_rate_step_ns,
         last_tick = CASE WHEN s.schedule = given.schedule AND s.time_zone = given.time_zone
                          THEN s.last_tick ELSE {now} END,
         schedule = given.schedule, time_zone = given.time_zone, sink = given.sink,
         backoff_list = given.backoff_list, process = given.process, steps = given.steps,
         retired = FALSE, absent_since = NULL, missing_since = NULL
     FROM given WHERE s.id = given.id"
);
