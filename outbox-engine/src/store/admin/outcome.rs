//! Whether the handlers of one event have finished.

use outbox_core::engine_api::{EventId, JobId};
use serde::Deserialize;

use super::{AdminStore, EventStatus, JobInfo, JobState};
use crate::store::Result;
use crate::store::sql::values;

/// How the handling of an event ended.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[must_use = "a handler may have died"]
pub enum Outcome {
    /// The event was relayed, and each of its jobs succeeded.
    Done,
    /// These jobs are dead or were discarded, in order of handler id. The others succeeded.
    DeadJobs(Vec<JobInfo>),
    /// The event itself is dead: no handler takes it.
    DeadEvent,
    /// No such event is kept. It was cancelled or erased, is past its retention, or has not committed.
    Gone,
    /// The event was debounced, and a later one of its burst runs in its place.
    Superseded,
}

pub(crate) enum EventProgress {
    Pending,
    /// The ids of the handlers that have an open job.
    Open(Vec<String>),
    Ended(Outcome),
}

/// The event's status beside one of its jobs, or beside nothing if it has none.
#[derive(Deserialize)]
struct Row {
    status: EventStatus,
    handler_id: Option<String>,
    job_name: Option<String>,
    state: Option<String>,
    attempts: Option<i64>,
    error: Option<String>,
}

impl AdminStore {
    pub async fn event_progress(&self, event: EventId) -> Result<EventProgress> {
        // One statement sees one moment. The relay sets the status and makes the jobs in one
        // transaction, so a dispatched event without jobs is one whose jobs have succeeded.
        let jobs = "
            SELECT e.status, handler_id, job_name, found.state, found.attempts, found.error
            FROM outbox_events e LEFT JOIN (
                SELECT subscription_id, 'discarded' AS state, 0 AS attempts, NULL AS error
                FROM outbox_discards WHERE event_id = $1
                UNION ALL
                SELECT subscription_id, state, attempts, error FROM outbox_jobs j
                WHERE first_event <= $1 AND last_event >= $1 AND $1 IN (SELECT value FROM {each:j.events})
            ) AS found ON TRUE LEFT JOIN outbox_subscriptions s ON s.id = found.subscription_id
            WHERE e.id = $1 AND e.nonce = $2 AND NOT {is_pruned} ORDER BY handler_id";
        let rows: Vec<Row> = self.sql.read(jobs, values![event.row, event.nonce]).await?;
        match rows.first().map(|row| row.status) {
            None | Some(EventStatus::Pruned) => return Ok(EventProgress::Ended(Outcome::Gone)),
            Some(EventStatus::Superseded) => return Ok(EventProgress::Ended(Outcome::Superseded)),
            Some(EventStatus::Dead) => return Ok(EventProgress::Ended(Outcome::DeadEvent)),
            Some(EventStatus::Pending | EventStatus::Unknown) => return Ok(EventProgress::Pending),
            Some(EventStatus::Dispatched) => {}
        }
        let (mut open, mut dead) = (Vec::new(), Vec::new());
        for row in rows {
            let handler_id = row.handler_id.unwrap_or_default();
            let state = match row.state.as_deref() {
                None => continue,
                Some("dead" | "missing") => JobState::Dead,
                Some("discarded") => JobState::Discarded,
                Some(_) => {
                    open.push(handler_id);
                    continue;
                }
            };
            dead.push(JobInfo {
                handler_id,
                job_id: JobId { event, handler: row.job_name.unwrap_or_default() }.to_string(),
                state,
                attempts: row.attempts.unwrap_or(0),
                error: row.error,
                next_run_at: None,
                died_at: None,
                failures: Vec::new(),
            });
        }
        Ok(if !open.is_empty() {
            EventProgress::Open(open)
        } else if dead.is_empty() {
            EventProgress::Ended(Outcome::Done)
        } else {
            EventProgress::Ended(Outcome::DeadJobs(dead))
        })
    }
}
