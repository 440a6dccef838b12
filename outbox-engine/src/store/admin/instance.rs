//! One instance of a process: all that is known of it, and asking to cancel it.

use std::collections::BTreeMap;
use std::time::SystemTime;

use outbox_core::engine_api::{EventId, JobId, SIGNAL_PREFIX};
use serde::{Deserialize, Serialize};

use super::record::record;
use super::{AdminStore, StepInfo};
use crate::queue::instance::Entry;
use crate::queue::process::{HistoryKind, InstanceStatus, Signal};
use crate::store::Result;
use crate::store::moment::Moment;
use crate::store::sql::{Access, Tx, flag, json, values};

const MAX_PENDING_LISTED: i64 = 100;

record! {
    /// An instance of a process, as lists show it.
    #[derive(Clone, Debug, Deserialize, Serialize)]
    pub struct InstanceSummary {
        /// The name of its process.
        process: String => &str,
        /// Its id.
        id: String => &str,
        /// How far it has come.
        status: InstanceStatus => InstanceStatus,
        /// What it was finished with.
        outcome: Option<String> => Option<&str>,
        /// The tenant of the event that started it.
        tenant: Option<String> => Option<&str>,
        /// When it got its status.
        status_since: Moment => SystemTime,
        /// When an event last came for it.
        updated_at: Moment => SystemTime,
        /// Whether it has a dead job.
        #[serde(rename = "stuck", deserialize_with = "flag")]
        is_stuck: bool => bool,
    }
}

record! {
    /// All that is known of an instance. With its [`state`](Self::state), it serializes as
    /// `process show --json` prints it.
    #[derive(Clone, Debug, Serialize)]
    pub struct InstanceDetails {
        /// Its id, status and outcome.
        #[serde(flatten)]
        summary: InstanceSummary => &InstanceSummary,
        /// The ordering key of the event that started it.
        key: Option<String> => Option<&str>,
        /// The version of its state. 0 until it has started.
        version: u32 => u32,
        /// Its state as JSON, once it has started.
        #[serde(skip)]
        state: Option<String> => Option<&str>,
        /// The event types that its process has a step for, in its status.
        waits_for: Vec<String> => &[String],
        /// Its timers, the first due first.
        timers: Vec<TimerInfo> => &[TimerInfo],
        /// The first hundred events that have come for it and wait or have failed.
        pending: Vec<PendingStep> => &[PendingStep],
        /// Its start and its newest entries, a hundred in all, oldest first.
        history: Vec<HistoryEntry> => &[HistoryEntry],
    }
}

record! {
    /// A timer that is set.
    #[derive(Clone, Debug, Serialize)]
    pub struct TimerInfo {
        /// Its name.
        name: String => &str,
        /// When it is due. `None` if its event has been deleted, so that it will not fire.
        due_at: Option<Moment> => Option<SystemTime>,
        /// The id of the event that stands for it.
        event_id: String => &str,
    }
}

record! {
    /// A job that has come to an instance, and is not done.
    #[derive(Clone, Debug, Serialize)]
    pub struct PendingStep {
        /// The job's id, by which it is retried or discarded once it is dead.
        job_id: String => &str,
        /// The id of its event.
        event_id: String => &str,
        /// The type of its event, or `timer NAME`, or `cancel`.
        name: String => &str,
        /// `early`, `waiting` behind another, `retrying`, `dead`, `behind its key`, `needs a newer worker`
        /// or `running`.
        state: String => &str,
        /// When it runs at the latest, or for an early one when it gives up.
        due_at: Option<Moment> => Option<SystemTime>,
        /// Its last error.
        error: Option<String> => Option<&str>,
    }
}

record! {
    /// What one event has done to an instance.
    #[derive(Clone, Debug, Serialize)]
    pub struct HistoryEntry {
        /// From 1. A gap shows that entries have been dropped.
        number: u64 => u64,
        /// When.
        at: Moment => SystemTime,
        /// What it was.
        kind: HistoryKind => HistoryKind,
        /// The event's type, or the timer's name. Empty for a cancellation.
        name: String => &str,
        /// The method that ran, if one did.
        step: Option<String> => Option<&str>,
        /// The event's id. The event itself is kept only for the retention.
        event_id: String => &str,
    }
}

#[derive(Deserialize)]
struct Stored {
    #[serde(flatten)]
    summary: InstanceSummary,
    ordering_key: Option<String>,
    version: u32,
    state: String,
    #[serde(deserialize_with = "json")]
    timers: BTreeMap<String, String>,
    #[serde(deserialize_with = "json")]
    history: Vec<Entry>,
    #[serde(deserialize_with = "json")]
    steps: Vec<StepInfo>,
}

impl AdminStore {
    /// An id whose start has failed has no row, and shows as waiting.
    pub async fn instance(&self, process: &str, id: &str) -> Result<Option<InstanceDetails>> {
        let read = "
            WITH jobs AS (SELECT state, due_at FROM outbox_instance_jobs WHERE process = $1 AND instance_id = $2)
            SELECT $1 AS process, $2 AS id, coalesce(status, 'waiting') AS status, outcome, tenant, ordering_key,
                   coalesce(status_since, first_due) AS status_since, coalesce(updated_at, first_due) AS updated_at,
                   coalesce(version, 0) AS version, coalesce(state, '') AS state, coalesce(timers, '{}') AS timers,
                   coalesce(history, '[]') AS history, EXISTS (SELECT 1 FROM jobs WHERE state = 'dead') AS stuck,
                   (SELECT coalesce(max(steps), '[]') FROM outbox_subscriptions WHERE process = $1) AS steps
            FROM (SELECT min(due_at) AS first_due FROM jobs) AS one LEFT JOIN outbox_instances ON process = $1 AND id = $2
            WHERE id IS NOT NULL OR EXISTS (SELECT 1 FROM jobs)";
        let mut tx = self.sql.begin(Access::Snapshot).await?;
        let Some(stored) = tx.fetch::<Stored>(read, values![process, id]).await?.pop() else {
            return tx.commit().await.map(|()| None);
        };
        let Stored { summary, ordering_key: key, version, state, timers, history, steps } = stored;
        let (timers, pending) =
            (read_timers(&mut tx, timers).await?, read_pending(&mut tx, &summary).await?);
        tx.commit().await?;

        let awaited = match summary.status {
            InstanceStatus::Waiting => "start",
            InstanceStatus::Open => "on",
            InstanceStatus::Finished | InstanceStatus::Cancelled => "",
        };
        let waits_for = steps
            .into_iter()
            .filter(|step| step.kind == awaited)
            .map(|step| step.trigger)
            .collect();
        let shown = |Entry { number, at, kind, event, name, step }| HistoryEntry {
            number,
            at: Moment::from(at),
            kind,
            name,
            step,
            event_id: event,
        };
        let (state, history) =
            (Some(state).filter(|_| version > 0), history.into_iter().map(shown).collect());
        Ok(Some(InstanceDetails {
            summary,
            key,
            version,
            state,
            waits_for,
            timers,
            pending,
            history,
        }))
    }

    /// Publishes the request if the instance is open, and gives its event. It has no ordering key, so
    /// that no dead job holds it up.
    pub async fn ask_to_cancel(&self, process: &str, id: &str) -> Result<Option<EventId>> {
        #[derive(Deserialize)]
        struct Made {
            id: i64,
            nonce: i64,
        }
        let ask = "INSERT INTO outbox_events (event_type, payload, tenant)
                   SELECT $3, $4, tenant FROM outbox_instances WHERE process = $1 AND id = $2 AND status || '' = 'open'
                   RETURNING id, nonce";
        let signal = serde_json::to_string(&Signal { instance: id.into(), timer: None })?;
        let values =
            values![process, id, format!("{SIGNAL_PREFIX}{process}").as_str(), signal.as_str()];
        let mut tx = self.sql.begin(Access::DurableWrite).await?;
        let made = tx.fetch::<Made>(ask, values).await?.pop();
        tx.commit().await?;
        Ok(made.map(|Made { id, nonce }| EventId { row: id, nonce }))
    }
}

async fn read_timers(tx: &mut Tx<'_>, set: BTreeMap<String, String>) -> Result<Vec<TimerInfo>> {
    let mut timers = Vec::new();
    for (name, event_id) in set {
        let EventId { row, nonce } = event_id.parse().unwrap_or(EventId { row: 0, nonce: 0 });
        let due = "SELECT {due_ms} FROM outbox_events WHERE id = $1 AND nonce = $2";
        timers.push(TimerInfo {
            name,
            due_at: tx.column(due, values![row, nonce]).await?.pop(),
            event_id,
        });
    }
    timers.sort_by_key(TimerInfo::due_at);
    Ok(timers)
}

async fn read_pending(tx: &mut Tx<'_>, instance: &InstanceSummary) -> Result<Vec<PendingStep>> {
    #[derive(Deserialize)]
    struct Row {
        event_id: i64,
        nonce: i64,
        job_name: String,
        event_type: String,
        signal: Option<String>,
        state: String,
        due_at: Option<Moment>,
        error: Option<String>,
    }
    // What is behind the key of a failed job has not been read yet, and is most likely for the same instance.
    let pending = "
        WITH own AS (SELECT * FROM outbox_instance_jobs WHERE process = $1 AND instance_id = $2),
        found AS (
            SELECT 0 AS part, coalesce(place, 0) AS place, event_id, subscription_id, error,
                   CASE WHEN state = 'parked' THEN 'needs a newer worker' WHEN state = 'blocked' THEN 'behind its key'
                        WHEN state <> 'ready' THEN state WHEN attempts > 0 THEN 'retrying'
                        WHEN $3 AND place IS NOT NULL THEN 'early' ELSE 'waiting' END AS state,
                   CASE WHEN state = 'ready' THEN due_at END AS due_at
            FROM own
            UNION ALL
            SELECT 1, behind.id, member.value, behind.subscription_id, NULL, 'behind its key', NULL
            FROM (SELECT DISTINCT behind.id, behind.subscription_id, behind.events
                  FROM own CROSS JOIN outbox_jobs failed CROSS JOIN outbox_jobs behind
                  WHERE failed.id = own.chunk AND behind.ordering_key = failed.ordering_key
                    AND behind.subscription_id + 0 = failed.subscription_id AND behind.state || '' = 'blocked'
                    AND behind.id NOT IN (SELECT chunk FROM own)
                  ORDER BY behind.id LIMIT $4) AS behind
            CROSS JOIN {each:behind.events} AS member
            ORDER BY 1, 2, 3 LIMIT $4)
        SELECT event_id, nonce, job_name, CAST(event_type AS text) AS event_type, found.error, state, due_at,
               CASE WHEN event_type = $5 || $1 THEN payload END AS signal
        FROM found JOIN outbox_events e ON e.id = event_id JOIN outbox_subscriptions s ON s.id = subscription_id
        ORDER BY part, place, event_id";
    let is_waiting = instance.status == InstanceStatus::Waiting;
    let values =
        values![instance.process(), instance.id(), is_waiting, MAX_PENDING_LISTED, SIGNAL_PREFIX];
    let shown = |Row { event_id, nonce, job_name, event_type, signal, state, due_at, error }| {
        let event = EventId { row: event_id, nonce };
        let job_id = JobId { event, handler: job_name }.to_string();
        let name = match signal.as_deref().map(serde_json::from_str) {
            Some(Ok(Signal { timer: Some(timer), .. })) => format!("timer {timer}"),
            Some(Ok(Signal { timer: None, .. })) => "cancel".into(),
            Some(Err(_)) | None => event_type,
        };
        PendingStep { job_id, event_id: event.to_string(), name, state, due_at, error }
    };
    Ok(tx.fetch(pending, values).await?.into_iter().map(shown).collect())
}
