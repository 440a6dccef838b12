//! One handler: its options, what it has done lately, and its open jobs.

use std::time::{Duration, SystemTime};

use outbox_core::engine_api::{EventId, JobId};
use serde::{Deserialize, Serialize};

use super::record::record;
use super::{ActivityMinute, AdminStore, HandlerInfo, JobState, Page};
use crate::convert::duration;
use crate::phrases::{brief, counted, rate};
use crate::store::Result;
use crate::store::moment::Moment;
use crate::store::sql::{flag, json, values};

record! {
    /// A handler, with its options and its last hour's work.
    #[derive(Clone, Debug, Serialize)]
    pub struct HandlerDetails {
        /// What [`Admin::handlers`](crate::Admin::handlers) lists of it.
        #[serde(flatten)]
        info: HandlerInfo => &HandlerInfo,
        /// Its options, as they are in force.
        options: HandlerOptions => &HandlerOptions,
        /// What all workers have reported of it in the last hour.
        last_hour: HandlerWork => &HandlerWork,
    }
}

record! {
    /// The options of a handler that the database records.
    #[derive(Clone, Debug, Deserialize, Serialize)]
    pub struct HandlerOptions {
        /// How many attempts a job gets.
        attempts: i64 => u64,
        /// The wait after the first failure.
        #[serde(rename = "backoff_ms")]
        backoff: i64 => Duration,
        #[serde(deserialize_with = "json", skip_serializing_if = "Vec::is_empty")]
        backoff_list_ms: Vec<i64>,
        /// How long a call may take.
        #[serde(rename = "timeout_ms")]
        timeout: i64 => Duration,
        /// Whether each key's events run in order.
        #[serde(rename = "ordered", deserialize_with = "flag")]
        is_ordered: bool => bool,
        /// How many calls may run at once in all workers, if that is limited.
        concurrency: Option<u32> => Option<u32>,
        rate_step_ns: Option<u64>,
    }
}

impl HandlerDetails {
    /// Its options and times, each with its name, as the command and the dashboard word them.
    #[doc(hidden)]
    pub fn facts(&self) -> Vec<(&'static str, Option<String>)> {
        let Self { info, options, last_hour } = self;
        let spelt = |time| humantime::format_duration(time).to_string();
        let backoff = match Vec::from_iter(options.backoff_list().map(spelt)).join(", ") {
            list if list.is_empty() => format!("from {}", spelt(options.backoff())),
            list => list,
        };
        let wait = last_hour.mean_wait().zip(last_hour.max_wait());
        vec![
            (
                "takes",
                Some(Vec::from_iter(info.event_types()).join(", "))
                    .filter(|types| !types.is_empty()),
            ),
            ("schedule", info.schedule.clone()),
            ("dead jobs of", info.on_dead.clone()),
            ("sends to", info.sink.clone()),
            ("service", Some(info.service.clone())),
            ("queue", Some(info.queue.clone())),
            ("workers", Some(info.workers.to_string())),
            ("attempts", Some(options.attempts.to_string())),
            ("backoff", Some(backoff)),
            ("timeout", Some(spelt(options.timeout()))),
            ("order", options.is_ordered.then(|| "by key".into())),
            ("concurrency", options.concurrency.map(|calls| calls.to_string())),
            ("rate", options.rate_step().map(rate)),
            ("each tenant", info.tenant_concurrency.map(|calls| format!("{calls} at once"))),
            ("tenant rate", info.tenant_rate_step().map(rate)),
            (
                "last hour",
                Some(format!(
                    "{} done, {}",
                    last_hour.done,
                    counted(last_hour.failed, "failed attempt")
                )),
            ),
            (
                "wait",
                wait.map(|(mean, max)| {
                    format!("{} on average, {} at most", brief(mean), brief(max))
                }),
            ),
            ("run time", last_hour.mean_run().map(|mean| format!("{} on average", brief(mean)))),
        ]
    }
}

impl HandlerOptions {
    /// Each wait, if its `backoff` is a list.
    pub fn backoff_list(&self) -> impl Iterator<Item = Duration> {
        self.backoff_list_ms.iter().copied().map(duration)
    }

    /// The time between two starts, if it has a `rate`.
    pub fn rate_step(&self) -> Option<Duration> {
        self.rate_step_ns.map(Duration::from_nanos)
    }
}

record! {
    /// What a handler has done in some time.
    #[derive(Clone, Debug, Deserialize, Serialize)]
    pub struct HandlerWork {
        /// Jobs that succeeded.
        done: i64 => u64,
        /// Attempts that failed.
        failed: i64 => u64,
        /// How long a job had been due when a worker took it, on average.
        #[serde(rename = "mean_wait_ms")]
        mean_wait: Option<i64> => Option<Duration>,
        /// The longest such wait.
        #[serde(rename = "max_wait_ms")]
        max_wait: Option<i64> => Option<Duration>,
        mean_run_us: Option<u64>,
    }
}

impl HandlerWork {
    /// How long a call took, on average. A batch is one call.
    pub fn mean_run(&self) -> Option<Duration> {
        self.mean_run_us.map(Duration::from_micros)
    }
}

record! {
    /// A job that waits, runs or will be tried again.
    #[derive(Clone, Debug, Deserialize, Serialize)]
    pub struct OpenJob {
        #[serde(skip_serializing)]
        row: i64,
        #[serde(skip_serializing)]
        nonce: i64,
        /// The job's id.
        job_id: String => &str,
        /// The id of its event.
        #[serde(default)]
        event_id: String => &str,
        /// The type of its event.
        event_type: String => &str,
        /// The ordering key of its event.
        key: Option<String> => Option<&str>,
        /// The tenant of its event.
        tenant: Option<String> => Option<&str>,
        /// What it does, or waits for.
        state: JobState => JobState,
        /// How many attempts have failed.
        attempts: i64 => u64,
        /// The error of the last one.
        error: Option<String> => Option<&str>,
        /// When it is, or was, due.
        due_at: Moment => SystemTime,
    }
}

impl AdminStore {
    /// `subscriptions` are all that one handler has.
    pub async fn handler_details(&self, subscriptions: &[i64]) -> Result<Option<HandlerDetails>> {
        let current = "SELECT handler_id FROM outbox_subscriptions
                       WHERE id IN (SELECT value FROM {each:$1}) AND successor_id IS NULL";
        let id: Option<String> = self.sql.column(current, values![subscriptions]).await?.pop();
        let info =
            self.handlers().await?.into_iter().find(|handler| Some(&handler.id) == id.as_ref());
        let options = "
            SELECT attempts, backoff_ms, coalesce(backoff_list, '[]') AS backoff_list_ms, timeout_ms, ordered,
                   concurrency, rate_step_ns
            FROM outbox_subscriptions WHERE id IN (SELECT value FROM {each:$1}) AND successor_id IS NULL";
        let work = "
            SELECT CAST(coalesce(sum(done), 0) AS bigint) AS done, CAST(coalesce(sum(failed), 0) AS bigint) AS failed,
                   CAST(sum(wait_ms) / nullif(sum(claimed), 0) AS bigint) AS mean_wait_ms,
                   max(max_wait_ms) AS max_wait_ms, CAST(sum(run_us) / nullif(sum(calls), 0) AS bigint) AS mean_run_us
            FROM outbox_handler_activity
            WHERE minute > {now} / 60000 - 60 AND subscription_id IN (SELECT value FROM {each:$1})";
        let options = self.sql.read(options, values![subscriptions]).await?.pop();
        let work = self.sql.read(work, values![subscriptions]).await?.pop();
        let parts = info.zip(options).zip(work);
        Ok(parts.map(|((info, options), last_hour)| HandlerDetails { info, options, last_hour }))
    }

    pub async fn handler_activity(
        &self,
        subscriptions: &[i64],
        minutes: i64,
    ) -> Result<Vec<ActivityMinute>> {
        let activity = "
            SELECT {now} / 60000 - minute AS minutes_ago, CAST(sum(done) AS bigint) AS done,
                   CAST(sum(failed) AS bigint) AS failed, max(max_wait_ms) AS lag_ms
            FROM outbox_handler_activity
            WHERE minute > {now} / 60000 - $2 AND subscription_id IN (SELECT value FROM {each:$1})
            GROUP BY minute ORDER BY minute";
        self.sql.read(activity, values![subscriptions, minutes]).await
    }

    /// In the order of the queue: those that have failed before, or else the others.
    pub async fn open_jobs(
        &self,
        subscriptions: &[i64],
        have_failed: bool,
        page: Page,
    ) -> Result<Vec<OpenJob>> {
        // No chunk is needed beyond as many as there are jobs up to the page's end.
        let jobs = "
            SELECT e.id AS \"row\", nonce, job_name AS job_id, CAST(event_type AS text) AS event_type,
                   CAST(e.ordering_key AS text) AS key, nullif(CAST(e.tenant AS text), '') AS tenant,
                   j.attempts, j.error, j.due_at,
                   CASE WHEN j.state = 'running' THEN 'running' WHEN j.state = 'blocked' THEN 'behind its key'
                        WHEN j.state = 'parked' THEN 'needs a newer worker'
                        WHEN s.id IN (SELECT id FROM outbox_paused_by_operator) OR {tenant_paused:j} THEN 'paused'
                        WHEN j.state = 'held' OR s.paused THEN 'held for an upgrade'
                        WHEN j.attempts > 0 THEN 'retrying' ELSE 'waiting' END AS state
            FROM (SELECT first.*, member.key AS place, member.value AS event
                  FROM (SELECT * FROM outbox_jobs
                        WHERE state IN ('ready', 'running', 'blocked', 'suspect', 'parked', 'held')
                          AND subscription_id IN (SELECT value FROM {each:$1}) AND (attempts > 0) = $2
                        ORDER BY id + 0 LIMIT $3 + $4) AS first
                  CROSS JOIN {each:first.events} AS member
                  ORDER BY first.id, member.key LIMIT $3 OFFSET $4) AS j
            JOIN outbox_events e ON e.id = j.event JOIN outbox_subscriptions s ON s.id = j.subscription_id
            ORDER BY j.id, j.place";
        let [take, skip] = page.limit_and_offset();
        let mut jobs: Vec<OpenJob> =
            self.sql.read(jobs, values![subscriptions, have_failed, take, skip]).await?;
        for job in &mut jobs {
            let event = EventId { row: job.row, nonce: job.nonce };
            job.event_id = event.to_string();
            job.job_id = JobId { event, handler: std::mem::take(&mut job.job_id) }.to_string();
        }
        Ok(jobs)
    }
}
