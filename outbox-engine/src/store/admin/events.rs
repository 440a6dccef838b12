//! What became of one event, and finding it.

use std::collections::BTreeMap;
use std::time::SystemTime;

use outbox_core::Priority;
use outbox_core::engine_api::{EventId, JobId};
use serde::{Deserialize, Serialize};

use super::event_states::{summaries, summary};
use super::record::{record, states};
use super::{AdminStore, EventState};
use crate::connect::Origin;
use crate::phrases::unquoted;
use crate::store::Result;
use crate::store::moment::Moment;
use crate::store::priority::StoredPriority;
use crate::store::sql::{Access, Tx, flag, json, values};

const MAX_ANCESTORS: usize = 10;
const MAX_CAUSED: i64 = 100;

states! {
    /// The column `status` of an event.
    pub enum EventStatus {
        /// It waits for the relay, or for its time.
        Pending = "pending",
        /// Its jobs were made.
        Dispatched = "dispatched",
        /// No handler takes it.
        Dead = "dead",
        /// It was debounced, and a later event of its burst runs in its place.
        Superseded = "superseded",
        /// It is past its retention, and only its dedupe key lives on. The column has `dispatched`.
        Pruned = "pruned",
        /// A value that this release never writes, and never relays.
        #[serde(other)]
        Unknown = "unknown",
    }
}

states! {
    /// How far one handler is with one event.
    pub enum JobState {
        /// The event is pending, dead or superseded, so there is no job.
        NotRelayed = "not relayed",
        /// The handler was recorded after the event was relayed, so there is no job.
        SubscribedLater = "subscribed later",
        /// The job waits for a worker.
        Waiting = "waiting",
        /// A worker has claimed the job.
        Running = "running",
        /// The job has failed, and will run again.
        Retrying = "retrying",
        /// The handler, its queue or the event's tenant is paused.
        Paused = "paused",
        /// The job waits behind another of its ordering key.
        Blocked = "behind its key",
        /// No worker can read the event's type and version.
        Parked = "needs a newer worker",
        /// The job waits until no worker of an older protocol is alive.
        Held = "held for an upgrade",
        /// The job succeeded.
        Done = "done",
        /// The job waits for someone to retry or discard it.
        Dead = "dead",
        /// Someone discarded the job.
        Discarded = "discarded",
    }
}

record! {
    /// An event, without its payload.
    #[derive(Clone, Debug, Deserialize, Serialize)]
    pub struct EventSummary {
        #[serde(skip_serializing)]
        row: i64,
        #[serde(skip_serializing)]
        nonce: i64,
        /// The event's id, a UUID.
        #[serde(default)]
        event_id: String => &str,
        /// The event's name, such as `order.placed`.
        event_type: String => &str,
        /// Whether it was relayed.
        status: EventStatus => EventStatus,
        /// What has become of it, its jobs included.
        state: EventState => EventState,
        /// When it was published.
        created_at: Moment => SystemTime,
        /// Its ordering key.
        key: Option<String> => Option<&str>,
        /// Its tenant.
        tenant: Option<String> => Option<&str>,
        /// Its priority.
        priority: StoredPriority => Priority,
        /// The id of the event whose handler published it.
        causation_id: Option<String> => Option<&str>,
    }
}

record! {
    /// An event, and what became of it. Its payload and headers are not serialized.
    #[derive(Clone, Debug, Serialize)]
    pub struct EventDetails {
        /// Its id, type, status and key.
        #[serde(flatten)]
        summary: EventSummary => &EventSummary,
        /// The version of its payload.
        version: i64 => i64,
        /// When it is or was due for the relay.
        due_at: Moment => SystemTime,
        /// When it was relayed, found dead or superseded.
        processed_at: Option<Moment> => Option<SystemTime>,
        /// Why it is dead.
        last_error: Option<String> => Option<&str>,
        /// Its dedupe key.
        dedupe_key: Option<String> => Option<&str>,
        /// Its debounce key.
        debounce_key: Option<String> => Option<&str>,
        /// Where a source read it, such as `kafka:orders`.
        #[serde(skip_serializing_if = "Option::is_none")]
        received_from: Option<String> => Option<&str>,
        /// Its correlation id.
        correlation_id: Option<String> => Option<&str>,
        /// Its headers as stored, which need not be JSON.
        #[serde(skip)]
        headers: Option<String> => Option<&str>,
        /// Its payload as stored, or the start of it if a limit was asked for.
        #[serde(skip)]
        payload: String => &str,
        /// The size of the whole payload.
        payload_bytes: i64 => u64,
        /// Each handler that takes its type or has a job of it, by id.
        handlers: Vec<JobInfo> => &[JobInfo],
        /// Its cause, that event's cause and so on: up to ten, as far as they are kept.
        caused_by: Vec<EventSummary> => &[EventSummary],
        /// The first hundred events that it caused.
        caused: Vec<EventSummary> => &[EventSummary],
        /// How many kept events it caused.
        caused_total: i64 => u64,
    }
}

record! {
    /// One failed attempt of a job.
    #[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
    pub struct Failure {
        /// Which attempt it was, from 1. The count starts again when someone retries a dead job.
        attempt: i64 => u64,
        /// When it was recorded.
        failed_at: Moment => SystemTime,
        /// What the handler returned.
        error: String => &str,
    }
}

record! {
    /// One handler's job of one event.
    #[derive(Clone, Debug, PartialEq, Serialize)]
    pub struct JobInfo {
        /// The handler's id.
        handler_id: String => &str,
        /// The job's id, by which it is retried or discarded.
        job_id: String => &str,
        /// How far it is.
        state: JobState => JobState,
        /// How many attempts have failed.
        attempts: i64 => u64,
        /// The error of the last one.
        error: Option<String> => Option<&str>,
        /// When it may run, if it waits for a time.
        next_run_at: Option<Moment> => Option<SystemTime>,
        /// When it died, if it is dead.
        #[serde(skip_serializing_if = "Option::is_none")]
        died_at: Option<Moment> => Option<SystemTime>,
        /// Its last five failed attempts, oldest first. They stay when it succeeds.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        failures: Vec<Failure> => &[Failure],
    }
}

/// The columns of an event that its summary lacks.
#[derive(Deserialize)]
struct Details {
    version: i64,
    due_at: Moment,
    processed_at: Option<Moment>,
    last_error: Option<String>,
    dedupe_key: Option<String>,
    debounce_key: Option<String>,
    origin: Option<String>,
    correlation_id: Option<String>,
    headers: Option<String>,
    payload: String,
    payload_bytes: i64,
}

#[derive(Deserialize)]
struct Subscriber {
    handler_id: String,
    job_name: String,
    #[serde(deserialize_with = "flag")]
    paused: bool,
    #[serde(deserialize_with = "flag")]
    held: bool,
    /// The job's, if it has a row; else `discarded`, `reacted`, or `routed` since `due_at`.
    state: String,
    attempts: i64,
    error: Option<String>,
    due_at: Moment,
    now: Moment,
    #[serde(deserialize_with = "json")]
    failures: Vec<Failure>,
}

impl Subscriber {
    fn state(&self, event: &EventSummary, details: &Details) -> JobState {
        match self.state.as_str() {
            "routed" if event.status != EventStatus::Dispatched => JobState::NotRelayed,
            "routed" if details.processed_at < Some(self.due_at) => JobState::SubscribedLater,
            "routed" | "reacted" => JobState::Done,
            "discarded" => JobState::Discarded,
            "running" => JobState::Running,
            "dead" | "missing" => JobState::Dead,
            "blocked" => JobState::Blocked,
            "parked" => JobState::Parked,
            "held" => JobState::Held,
            _ if self.paused => JobState::Paused,
            _ if self.held => JobState::Held,
            _ if self.attempts > 0 => JobState::Retrying,
            _ => JobState::Waiting,
        }
    }
}

impl AdminStore {
    /// Reads at most `max_chars` characters of the payload.
    pub async fn event_details(&self, id: EventId, max_chars: i32) -> Result<Option<EventDetails>> {
        let mut tx = self.sql.begin(Access::Snapshot).await?;
        let details = match by_id(&mut tx, id).await? {
            Some(event) => Some(read_details(&mut tx, event, max_chars).await?),
            None => None,
        };
        tx.commit().await?;
        Ok(details)
    }

    pub async fn event_summary(&self, id: EventId) -> Result<Option<EventSummary>> {
        let mut tx = self.sql.begin(Access::Snapshot).await?;
        let event = by_id(&mut tx, id).await?;
        tx.commit().await.map(|()| event)
    }
}

/// The event that an event's or a job's id names.
pub(crate) fn event_of(id: &str) -> Option<EventId> {
    let id = unquoted(id);
    id.parse().or_else(|_| id.parse().map(|job: JobId| job.event)).ok()
}

pub(super) async fn by_id(tx: &mut Tx<'_>, id: EventId) -> Result<Option<EventSummary>> {
    let sql = summary!("FROM outbox_events WHERE id = $1 AND nonce = $2 AND NOT {is_pruned}");
    Ok(summaries(tx, sql, values![id.row, id.nonce]).await?.pop())
}

async fn read_details(
    tx: &mut Tx<'_>,
    event: EventSummary,
    max_chars: i32,
) -> Result<EventDetails> {
    let details = "
        SELECT version, {due_ms} AS due_at, {ms:processed_at} AS processed_at, last_error, headers, debounce_key,
               origin,
               CAST(dedupe_key AS text) AS dedupe_key, CAST(correlation_id AS text) AS correlation_id,
               substr(payload, 1, CAST($2 AS integer)) AS payload, octet_length(payload) AS payload_bytes
        FROM outbox_events WHERE id = $1";
    let details: Details = tx.one(details, values![event.row, i64::from(max_chars)]).await?;

    let subscribers = "
        SELECT handler_id, job_name, state, found.attempts, error, due_at, {now} AS now,
               coalesce((SELECT CAST(failures AS text) FROM outbox_failures f
                         WHERE f.event_id = $1 AND f.subscription_id = s.id), '[]') AS failures,
               s.id IN (SELECT id FROM outbox_paused_by_operator) OR {tenant_paused:found} AS paused,
               s.paused AND s.id IN (SELECT subscription_id FROM outbox_held_handlers) AS held
        FROM (SELECT 1 AS rank, subscription_id, 'routed' AS state, 0 AS attempts, NULL AS error,
                     coalesce(backfilled_from, since) AS due_at, '' AS tenant
              FROM {all_routes} AS r WHERE event_type = $2 OR {matches:r,$2}
              UNION ALL
              SELECT 1, subscription_id, 'reacted', 0, NULL, 0, '' FROM outbox_deaths WHERE event_id = $1
              UNION ALL
              SELECT 2, subscription_id, 'discarded', 0, NULL, 0, '' FROM outbox_discards WHERE event_id = $1
              UNION ALL
              SELECT 3, subscription_id, state, attempts, error, due_at, tenant FROM outbox_jobs j
              WHERE first_event <= $1 AND last_event >= $1 AND $1 IN (SELECT value FROM {each:j.events})
             ) AS found JOIN outbox_subscriptions s ON s.id = subscription_id
        ORDER BY rank, due_at DESC";
    let subscribers: Vec<Subscriber> =
        tx.fetch(subscribers, values![event.row, event.event_type.as_str()]).await?;
    // A handler's job outranks its discard, which outranks its route.
    let latest: BTreeMap<_, _> = subscribers.iter().map(|one| (&one.handler_id, one)).collect();
    let id = EventId { row: event.row, nonce: event.nonce };
    let handlers = latest.into_values().map(|one| JobInfo {
        handler_id: one.handler_id.clone(),
        job_id: JobId { event: id, handler: one.job_name.clone() }.to_string(),
        state: one.state(&event, &details),
        attempts: one.attempts,
        error: one.error.clone(),
        next_run_at: (one.state == "ready" && one.due_at > one.now).then_some(one.due_at),
        died_at: (one.state(&event, &details) == JobState::Dead).then_some(one.due_at),
        failures: one.failures.clone(),
    });
    let handlers = handlers.collect();

    let mut caused_by: Vec<EventSummary> = Vec::new();
    while caused_by.len() < MAX_ANCESTORS
        && let Some(Ok(cause)) =
            caused_by.last().unwrap_or(&event).causation_id.as_deref().map(str::parse)
        && let Some(cause) = by_id(tx, cause).await?
    {
        caused_by.push(cause);
    }
    let caused = summary!("FROM outbox_events WHERE causation_id = $1 ORDER BY id LIMIT $2");
    let caused = summaries(tx, caused, values![event.event_id.as_str(), MAX_CAUSED]).await?;
    let count = "SELECT count(*) FROM outbox_events WHERE causation_id = $1";
    let caused_total = tx.column(count, values![event.event_id.as_str()]).await?.pop().unwrap_or(0);
    Ok(EventDetails {
        summary: event,
        version: details.version,
        due_at: details.due_at,
        processed_at: details.processed_at,
        last_error: details.last_error,
        dedupe_key: details.dedupe_key,
        debounce_key: details.debounce_key,
        received_from: (details.origin.and_then(|origin| serde_json::from_str(&origin).ok()))
            .map(|origin: Origin| origin.place().to_owned()),
        correlation_id: details.correlation_id,
        headers: details.headers,
        payload: details.payload,
        payload_bytes: details.payload_bytes,
        handlers,
        caused_by,
        caused,
        caused_total,
    })
}
