//! Finding dead jobs, and what they died of.

use std::collections::BTreeMap;
use std::time::Duration;

use outbox_core::__private::{EventId, JobId};
use serde::{Deserialize, Serialize};

use super::BATCH;
use crate::phrases::is_deceptive;
use crate::store::model::{Moment, to_i64, to_usize};
use crate::store::sql::{Access, Tx, values};
use crate::store::{Result, Store, millis};

/// How much of an error tells its cause.
const CAUSE_CHARACTERS: i64 = 200;
const MOST_ERRORS_GROUPED: i64 = 10_000;

/// The default admits every dead job.
#[derive(Clone, Debug, Default)]
pub(crate) struct DeadFilter {
    /// None stands for all.
    pub subscriptions: Vec<i64>,
    /// Found in the error or its cause, in any case.
    pub text: Option<String>,
    pub cause: Option<String>,
    /// Died at most this long ago.
    pub since: Option<Duration>,
}

impl DeadFilter {
    pub(super) fn admits(&self, error: &str) -> bool {
        let mentions = |text: &String| {
            let text = text.to_lowercase();
            error.to_lowercase().contains(&text) || cause_of(error).to_lowercase().contains(&text)
        };
        self.text.as_ref().is_none_or(mentions)
            && self.cause.as_ref().is_none_or(|cause| *cause == cause_of(error))
    }

    pub(super) fn since_ms(&self) -> i64 {
        self.since.map_or(i64::MAX / 2, millis)
    }
}

/// An error's beginning on one line, with `#` for each word that has a digit, as ids and amounts do.
pub(crate) fn cause_of(error: &str) -> String {
    let start: String = error.chars().take(to_usize(CAUSE_CHARACTERS)).collect();
    let ends_word = |character: char| !character.is_alphanumeric() && character != '-';
    let is_unseen = |character: char| character.is_control() || is_deceptive(character);
    let mask = |piece: &str| {
        let word = piece.trim_end_matches(ends_word);
        let kept =
            if word.contains(|character: char| character.is_ascii_digit()) { "#" } else { word };
        kept.to_owned() + &piece[word.len()..].replace(is_unseen, " ")
    };
    start.split_inclusive(ends_word).map(mask).collect::<String>().trim().to_owned()
}

#[derive(Clone, Copy)]
pub(crate) struct Page {
    pub skip: usize,
    pub take: usize,
}

impl Page {
    pub const ALL: Self = Self { skip: 0, take: usize::MAX };

    /// `number` counts from 1.
    pub fn numbered(number: usize, size: usize) -> Self {
        Self { skip: number.saturating_sub(1).saturating_mul(size), take: size }
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct DeadJob {
    pub job_id: String,
    pub event_id: String,
    pub event_type: String,
    pub handler_id: String,
    pub attempts: i64,
    pub error: String,
    pub died_at: Moment,
}

/// The dead jobs of one handler whose errors differ only in their numbers.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Cause {
    pub handler_id: String,
    #[serde(default)]
    pub cause: String,
    /// The latest of the errors.
    pub example: String,
    pub jobs: i64,
    /// How long ago the latest died.
    pub latest_ms: i64,
}

impl Store {
    /// The commonest first. Of very many different errors, only the commonest are grouped.
    pub async fn causes(&self, filter: &DeadFilter) -> Result<Vec<Cause>> {
        let errors = "
            SELECT handler_id, example, jobs, latest_ms FROM (
                SELECT subscription_id, coalesce(substr(error, 1, CAST($3 AS integer)), '') AS example,
                       CAST(sum(size) AS bigint) AS jobs, {now} - max(due_at) AS latest_ms
                FROM outbox_jobs WHERE state IN ('dead', 'missing') AND due_at >= {now} - $2
                  AND ($1 = '[]' OR subscription_id IN (SELECT value FROM {each:$1}))
                GROUP BY 1, 2 ORDER BY 3 DESC, 4 LIMIT $4
            ) AS errors JOIN outbox_subscriptions s ON s.id = subscription_id ORDER BY latest_ms";
        // A text may be anywhere in an error, so then all of it is read.
        let length = if filter.text.is_some() { i32::MAX.into() } else { CAUSE_CHARACTERS };
        let (subscriptions, since) = (filter.subscriptions.as_slice(), filter.since_ms());
        let errors: Vec<Cause> =
            self.read(errors, values![subscriptions, since, length, MOST_ERRORS_GROUPED]).await?;
        let mut causes = BTreeMap::new();
        for error in errors.into_iter().filter(|error| filter.admits(&error.example)) {
            let (cause, jobs) = (cause_of(&error.example), error.jobs);
            let key = (error.handler_id.clone(), cause.clone());
            causes.entry(key).or_insert(Cause { cause, jobs: 0, ..error }).jobs += jobs;
        }
        let mut causes: Vec<Cause> = causes.into_values().collect();
        causes.sort_by_key(|cause| -cause.jobs);
        Ok(causes)
    }

    /// Shows the id and size of each run that the filter admits, oldest first, until `wants_more` says no.
    async fn walk_dead_runs(
        &self,
        filter: &DeadFilter,
        mut wants_more: impl FnMut(i64, usize) -> bool,
    ) -> Result<()> {
        #[derive(Deserialize)]
        struct Run {
            id: i64,
            size: usize,
            error: String,
        }
        let batch = "SELECT id, size, coalesce(error, '') AS error FROM outbox_jobs
                     WHERE state IN ('dead', 'missing') AND id > $3 AND due_at >= {now} - $2
                       AND ($1 = '[]' OR subscription_id IN (SELECT value FROM {each:$1}))
                     ORDER BY id LIMIT $4";
        let mut after = 0;
        loop {
            let values = values![filter.subscriptions.as_slice(), filter.since_ms(), after, BATCH];
            let runs: Vec<Run> = self.read(batch, values).await?;
            let mut admitted = runs.iter().filter(|run| filter.admits(&run.error));
            if !admitted.all(|run| wants_more(run.id, run.size)) || to_i64(runs.len()) < BATCH {
                return Ok(());
            }
            after = runs.last().map_or(after, |run| run.id);
        }
    }

    pub async fn count_dead_jobs(&self, filter: &DeadFilter) -> Result<i64> {
        if filter.text.is_none() && filter.cause.is_none() {
            let count = "SELECT CAST(coalesce(sum(size), 0) AS bigint) FROM outbox_jobs
                         WHERE state IN ('dead', 'missing') AND due_at >= {now} - $2
                           AND ($1 = '[]' OR subscription_id IN (SELECT value FROM {each:$1}))";
            return self
                .scalar(count, values![filter.subscriptions.as_slice(), filter.since_ms()])
                .await;
        }
        let mut jobs = 0;
        self.walk_dead_runs(filter, |_, size| {
            jobs += size;
            true
        })
        .await?;
        Ok(to_i64(jobs))
    }

    pub async fn dead_jobs(&self, filter: &DeadFilter, page: Page) -> Result<Vec<DeadJob>> {
        let (mut runs, mut to_skip, mut found) = (Vec::new(), page.skip, 0);
        self.walk_dead_runs(filter, |run, size| {
            if runs.is_empty() && size <= to_skip {
                to_skip -= size;
                return true;
            }
            runs.push(run);
            found += size;
            found - to_skip < page.take
        })
        .await?;

        let mut jobs = Vec::new();
        for runs in runs.chunks(to_usize(BATCH)) {
            let mut tx = self.begin(Access::Read).await?;
            jobs.extend(jobs_of(&mut tx, runs).await?);
            tx.commit().await?;
        }
        Ok(jobs.into_iter().skip(to_skip).take(page.take).collect())
    }
}

/// The jobs of those of these runs that are dead.
pub(super) async fn jobs_of(tx: &mut Tx<'_>, runs: &[i64]) -> Result<Vec<DeadJob>> {
    #[derive(Deserialize)]
    struct Row {
        row: i64,
        nonce: i64,
        event_type: String,
        handler_id: String,
        job_name: String,
        attempts: i64,
        error: String,
        died_at: Moment,
    }
    let members = "
        SELECT e.id AS \"row\", nonce, CAST(event_type AS text) AS event_type, handler_id, job_name,
               j.attempts, coalesce(error, '') AS error, due_at AS died_at
        FROM outbox_jobs j CROSS JOIN {each:j.events} AS member
        JOIN outbox_events e ON e.id = member.value
        JOIN outbox_subscriptions s ON s.id = j.subscription_id
        WHERE j.id IN (SELECT value FROM {each:$1}) AND state || '' IN ('dead', 'missing')
        ORDER BY j.id, member.key";
    let job = |Row { row, nonce, event_type, handler_id, job_name, attempts, error, died_at }| {
        let event = EventId { row, nonce };
        let job_id = JobId { event, handler: job_name }.to_string();
        DeadJob {
            job_id,
            event_id: event.to_string(),
            event_type,
            handler_id,
            attempts,
            error,
            died_at,
        }
    };
    Ok(tx.fetch(members, values![runs]).await?.into_iter().map(job).collect())
}

#[cfg(test)]
mod tests {
    use super::cause_of;

    #[test]
    fn errors_that_differ_in_ids_and_amounts_have_one_cause() {
        let error = "order 0198c6de-fade-8abc-9def-aaaaaaaaaaaa: 12.50 € refused\nby the bank\n";
        assert_eq!(cause_of(error), "order #: #.# € refused by the bank");
        assert_eq!(cause_of(&"é".repeat(300)), "é".repeat(200));
    }
}
