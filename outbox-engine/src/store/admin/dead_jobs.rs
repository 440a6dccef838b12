//! Finding dead jobs.

use std::time::{Duration, SystemTime};

use outbox_core::Priority;
use serde::{Deserialize, Serialize};

use super::record::record;
use super::{AdminStore, BATCH};
use crate::convert::millis;
use crate::convert::{to_i64, to_usize};
use crate::store::Result;
use crate::store::dead_letters::{DeadJobRow, cause_of, jobs_of};
use crate::store::moment::Moment;
use crate::store::priority::StoredPriority;
use crate::store::sql::{Access, values};

/// The default admits every dead job.
#[derive(Clone, Debug, Default)]
pub(crate) struct DeadJobFilter {
    /// Empty stands for all.
    pub subscriptions: Vec<i64>,
    /// Found in the error or its cause, in any case.
    pub text: Option<String>,
    pub cause: Option<String>,
    pub tenant: Option<String>,
    /// Died at most this long ago.
    pub since: Option<Duration>,
    /// Died no later than this, by the database's clock.
    pub died_by: Option<SystemTime>,
}

impl DeadJobFilter {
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

    pub(super) fn died_by_ms(&self) -> i64 {
        self.died_by.map_or(i64::MAX, Moment::millis_of)
    }
}

/// Which part of a list to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Page {
    pub(super) skip: usize,
    pub(super) take: usize,
}

impl Page {
    /// The whole list.
    pub const ALL: Self = Self::new(0, usize::MAX);

    /// At most `limit` items, after the first `offset`.
    pub const fn new(offset: usize, limit: usize) -> Self {
        Self { skip: offset, take: limit }
    }

    /// For SQL, where their sum must not overflow.
    pub(super) fn limit_and_offset(self) -> [i64; 2] {
        [self.take, self.skip].map(|count| to_i64(count).min(i64::MAX / 2))
    }
}

record! {
    /// A job that waits for someone to retry or discard it.
    #[derive(Clone, Debug, Serialize)]
    pub struct DeadJob {
        /// The job's id, by which it is retried or discarded.
        job_id: String => &str,
        /// The id of its event.
        event_id: String => &str,
        /// The type of its event.
        event_type: String => &str,
        /// The id of its handler.
        handler_id: String => &str,
        /// The ordering key of its event.
        #[serde(skip_serializing_if = "Option::is_none")]
        key: Option<String> => Option<&str>,
        /// The tenant of its event.
        tenant: Option<String> => Option<&str>,
        /// The priority of its event.
        priority: StoredPriority => Priority,
        /// How many attempts failed.
        attempts: i64 => u64,
        /// What it died of.
        error: String => &str,
        /// When it died.
        died_at: Moment => SystemTime,
    }
}

impl DeadJob {
    fn from_row(row: DeadJobRow) -> Self {
        Self {
            job_id: row.job_id,
            event_id: row.event_id,
            event_type: row.event_type,
            handler_id: row.handler_id,
            key: row.key,
            tenant: row.tenant,
            priority: row.priority,
            attempts: row.attempts,
            error: row.error,
            died_at: row.died_at,
        }
    }
}

impl AdminStore {
    /// Shows the id and size of each chunk that the filter admits, oldest first, until `wants_more` says no.
    async fn walk_dead_chunks(
        &self,
        filter: &DeadJobFilter,
        mut wants_more: impl FnMut(i64, usize) -> bool,
    ) -> Result<()> {
        #[derive(Deserialize)]
        struct Chunk {
            id: i64,
            size: usize,
            error: String,
        }
        let batch = "SELECT id, size, coalesce(error, '') AS error FROM outbox_jobs
                     WHERE state IN ('dead', 'missing') AND id > $3 AND due_at BETWEEN {now} - $2 AND $6
                       AND ($1 = '[]' OR subscription_id IN (SELECT value FROM {each:$1}))
                       AND (CAST($5 AS text) IS NULL OR tenant = $5)
                     ORDER BY id LIMIT $4";
        let (subscriptions, tenant) = (filter.subscriptions.as_slice(), filter.tenant.as_deref());
        let mut after = 0;
        loop {
            let values = values![
                subscriptions,
                filter.since_ms(),
                after,
                BATCH,
                tenant,
                filter.died_by_ms()
            ];
            let chunks: Vec<Chunk> = self.sql.read(batch, values).await?;
            let mut admitted = chunks.iter().filter(|chunk| filter.admits(&chunk.error));
            if !admitted.all(|chunk| wants_more(chunk.id, chunk.size))
                || to_i64(chunks.len()) < BATCH
            {
                return Ok(());
            }
            after = chunks.last().map_or(after, |chunk| chunk.id);
        }
    }

    pub async fn count_dead_jobs(&self, filter: &DeadJobFilter) -> Result<u64> {
        if filter.text.is_none() && filter.cause.is_none() {
            let count = "SELECT CAST(coalesce(sum(size), 0) AS bigint) FROM outbox_jobs
                         WHERE state IN ('dead', 'missing') AND due_at BETWEEN {now} - $2 AND $4
                           AND ($1 = '[]' OR subscription_id IN (SELECT value FROM {each:$1}))
                           AND (CAST($3 AS text) IS NULL OR tenant = $3)";
            let (subscriptions, tenant) =
                (filter.subscriptions.as_slice(), filter.tenant.as_deref());
            return self
                .sql
                .scalar(
                    count,
                    values![subscriptions, filter.since_ms(), tenant, filter.died_by_ms()],
                )
                .await;
        }
        let mut jobs = 0;
        self.walk_dead_chunks(filter, |_, size| {
            jobs += size;
            true
        })
        .await?;
        Ok(jobs as u64)
    }

    pub async fn dead_jobs(&self, filter: &DeadJobFilter, page: Page) -> Result<Vec<DeadJob>> {
        let (mut chunks, mut to_skip, mut found) = (Vec::new(), page.skip, 0);
        self.walk_dead_chunks(filter, |chunk, size| {
            if chunks.is_empty() && size <= to_skip {
                to_skip -= size;
                return true;
            }
            chunks.push(chunk);
            found += size;
            found - to_skip < page.take
        })
        .await?;

        let mut jobs = Vec::new();
        for batch in chunks.chunks(to_usize(BATCH)) {
            let mut tx = self.sql.begin(Access::Read).await?;
            jobs.extend(jobs_of(&mut tx, batch).await?);
            tx.commit().await?;
        }
        Ok(jobs.into_iter().skip(to_skip).take(page.take).map(DeadJob::from_row).collect())
    }
}
