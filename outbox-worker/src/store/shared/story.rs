//! What became of one event, and finding it.

use std::collections::BTreeMap;

use outbox_core::__private::{EventId, JobId};
use serde::{Deserialize, Serialize};

use crate::store::sql::{Access, Tx, flag, values};
use crate::store::{Moment, Result, Store};

const MOST_ANCESTORS: usize = 10;
const MOST_CAUSED: i64 = 100;

macro_rules! summary {
    ($rest:literal) => {
        concat!(
            "SELECT id AS \"row\", nonce, CAST(event_type AS text) AS event_type, status,
                    {ms:created_at} AS created_at, CAST(ordering_key AS text) AS key,
                    CAST(causation_id AS text) AS causation_id ",
            $rest
        )
    };
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct EventSummary {
    #[serde(skip_serializing)]
    row: i64,
    #[serde(skip_serializing)]
    nonce: i64,
    #[serde(default)]
    pub event_id: String,
    pub event_type: String,
    pub status: String,
    pub created_at: Moment,
    pub key: Option<String>,
    pub causation_id: Option<String>,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Details {
    pub version: i64,
    pub due_at: Moment,
    pub processed_at: Option<Moment>,
    pub last_error: Option<String>,
    pub dedupe_key: Option<String>,
    pub correlation_id: Option<String>,
    /// As stored, which need not be JSON.
    #[serde(skip_serializing)]
    pub headers: Option<String>,
    /// The same, and perhaps only its beginning.
    #[serde(skip_serializing)]
    pub payload: String,
    pub payload_bytes: usize,
}

#[derive(Debug, Serialize)]
pub(crate) struct Story {
    #[serde(flatten)]
    pub event: EventSummary,
    #[serde(flatten)]
    pub details: Details,
    pub handlers: Vec<JobState>,
    /// Its cause, and that one's, as far as they are kept.
    pub caused_by: Vec<EventSummary>,
    /// The first of `caused_total`.
    pub caused: Vec<EventSummary>,
    pub caused_total: usize,
}

pub(crate) struct Found {
    pub events: Vec<EventSummary>,
    /// Older ones match too.
    pub more: bool,
}

#[derive(Debug, Serialize)]
pub(crate) struct JobState {
    pub handler_id: String,
    pub job_id: String,
    pub state: &'static str,
    /// Those that failed.
    pub attempts: i64,
    pub error: Option<String>,
    pub next_run_at: Option<Moment>,
}

#[derive(Deserialize)]
struct Subscriber {
    handler_id: String,
    job_name: String,
    #[serde(deserialize_with = "flag")]
    paused: bool,
    /// The job's, if it has a row; else `discarded`, or `routed` since `due_at`.
    state: String,
    attempts: i64,
    error: Option<String>,
    due_at: Moment,
    now: Moment,
}

impl Subscriber {
    fn state(&self, event: &EventSummary, details: &Details) -> &'static str {
        match self.state.as_str() {
            "routed" if event.status != "dispatched" => "not relayed",
            "routed" if details.processed_at < Some(self.due_at) => "subscribed later",
            "routed" => "done",
            "discarded" => "discarded",
            "running" => "running",
            "dead" | "missing" => "dead",
            "blocked" => "behind its key",
            "parked" => "needs a newer worker",
            _ if self.paused => "paused",
            _ if self.attempts > 0 => "retrying",
            _ => "waiting",
        }
    }
}

impl Store {
    /// Reads at most so many characters of the payload.
    pub async fn story(&self, id: EventId, characters: i32) -> Result<Option<Story>> {
        let mut tx = self.begin(Access::Snapshot).await?;
        let story = match by_id(&mut tx, id).await? {
            Some(event) => Some(tell(&mut tx, event, characters).await?),
            None => None,
        };
        tx.commit().await?;
        Ok(story)
    }

    /// By an event's or a job's id, an ordering key or a dedupe key; without any, the newest.
    pub async fn find_events(&self, text: &str, most: u32) -> Result<Found> {
        let one_more = i64::from(most) + 1;
        let mut tx = self.begin(Access::Read).await?;
        let mut found = Vec::new();
        if let Some(id) = event_of(text) {
            found.extend(by_id(&mut tx, id).await?);
        }
        if text.is_empty() {
            let newest = summary!("FROM outbox_events ORDER BY id DESC LIMIT $1");
            found = summaries(&mut tx, newest, values![one_more]).await?;
        } else if !text.contains('\0') {
            for sql in [
                summary!("FROM outbox_events WHERE dedupe_key = $1 ORDER BY id + 0 DESC LIMIT $2"),
                summary!("FROM outbox_events WHERE ordering_key = $1 ORDER BY id DESC LIMIT $2"),
            ] {
                found.extend(summaries(&mut tx, sql, values![text, one_more]).await?);
            }
        }
        tx.commit().await?;
        found.sort_by_key(|event| -event.row);
        found.dedup_by_key(|event| event.row);
        let more = found.len() > most as usize;
        found.truncate(most as usize);
        Ok(Found { events: found, more })
    }
}

/// The event that an event's or a job's id names.
pub(crate) fn event_of(id: &str) -> Option<EventId> {
    id.parse().or_else(|_| id.parse().map(|job: JobId| job.event)).ok()
}

async fn summaries(
    tx: &mut Tx<'_>,
    sql: &'static str,
    values: &[crate::store::sql::Value],
) -> Result<Vec<EventSummary>> {
    let mut events: Vec<EventSummary> = tx.fetch(sql, values).await?;
    for event in &mut events {
        event.event_id = EventId { row: event.row, nonce: event.nonce }.to_string();
    }
    Ok(events)
}

async fn by_id(tx: &mut Tx<'_>, id: EventId) -> Result<Option<EventSummary>> {
    let sql = summary!("FROM outbox_events WHERE id = $1 AND nonce = $2");
    Ok(summaries(tx, sql, values![id.row, id.nonce]).await?.pop())
}

async fn tell(tx: &mut Tx<'_>, event: EventSummary, characters: i32) -> Result<Story> {
    let details = "
        SELECT version, {due_ms} AS due_at, {ms:processed_at} AS processed_at, last_error, headers,
               CAST(dedupe_key AS text) AS dedupe_key, CAST(correlation_id AS text) AS correlation_id,
               substr(payload, 1, CAST($2 AS integer)) AS payload, octet_length(payload) AS payload_bytes
        FROM outbox_events WHERE id = $1";
    let details: Details = tx.one(details, values![event.row, i64::from(characters)]).await?;

    let subscribers = "
        SELECT handler_id, job_name, s.id IN (SELECT id FROM outbox_paused) AS paused, state,
               found.attempts, error, due_at, {now} AS now
        FROM (SELECT 1 AS rank, subscription_id, 'routed' AS state, 0 AS attempts, NULL AS error,
                     coalesce(backfilled_from, since) AS due_at
              FROM outbox_routes WHERE event_type = $2
              UNION ALL
              SELECT 2, subscription_id, 'discarded', 0, NULL, 0 FROM outbox_discards WHERE event_id = $1
              UNION ALL
              SELECT 3, subscription_id, state, attempts, error, due_at FROM outbox_jobs j
              WHERE first_event <= $1 AND last_event >= $1 AND $1 IN (SELECT value FROM {each:j.events})
             ) AS found JOIN outbox_subscriptions s ON s.id = subscription_id
        ORDER BY rank";
    let subscribers: Vec<Subscriber> =
        tx.fetch(subscribers, values![event.row, event.event_type.as_str()]).await?;
    // Of what is known about one handler, the last says the most.
    let latest: BTreeMap<_, _> = subscribers.iter().map(|one| (&one.handler_id, one)).collect();
    let id = EventId { row: event.row, nonce: event.nonce };
    let handlers = latest.into_values().map(|one| JobState {
        handler_id: one.handler_id.clone(),
        job_id: JobId { event: id, handler: one.job_name.clone() }.to_string(),
        state: one.state(&event, &details),
        attempts: one.attempts,
        error: one.error.clone(),
        next_run_at: (one.state == "ready" && one.due_at > one.now).then_some(one.due_at),
    });
    let handlers = handlers.collect();

    let mut caused_by: Vec<EventSummary> = Vec::new();
    while caused_by.len() < MOST_ANCESTORS
        && let Some(Ok(cause)) =
            caused_by.last().unwrap_or(&event).causation_id.as_deref().map(str::parse)
        && let Some(cause) = by_id(tx, cause).await?
    {
        caused_by.push(cause);
    }
    let caused = summary!("FROM outbox_events WHERE causation_id = $1 ORDER BY id LIMIT $2");
    let caused = summaries(tx, caused, values![event.event_id.as_str(), MOST_CAUSED]).await?;
    let count = "SELECT count(*) FROM outbox_events WHERE causation_id = $1";
    let caused_total = tx.column(count, values![event.event_id.as_str()]).await?.pop().unwrap_or(0);
    Ok(Story { event, details, handlers, caused_by, caused, caused_total })
}
