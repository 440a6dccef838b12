//! What dead jobs died of: by cause, and error by error for a last look before they are discarded.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::record::record;
use super::{AdminStore, DeadJobFilter};
use crate::store::Result;
use crate::store::dead_letters::{CAUSE_START, cause_of};
use crate::store::moment::Moment;
use crate::store::sql::values;

/// The chunks whose errors are in memory at once.
const CHUNKS_PER_READ: i64 = 10_000;
/// A review names this many errors or types, and at least one error of each cause as far as that goes.
const MAX_KINDS_NAMED: usize = 20;
/// Beyond this many, a review tells errors apart by their cause alone.
const MAX_ERRORS_KEPT: usize = 1000;

record! {
    /// The dead jobs of one handler whose errors differ only in their numbers.
    #[derive(Clone, Debug, Serialize)]
    pub struct DeadJobCause {
        /// The handler's id.
        handler_id: String => &str,
        /// The errors, with `#` for each word that has a digit and is no status code. Of a long one, its
        /// start and its end.
        cause: String => &str,
        /// The latest of the errors, or its start.
        example: String => &str,
        /// How many jobs died of it.
        jobs: i64 => u64,
        /// How long ago the latest died.
        #[serde(rename = "latest_ms")]
        since_latest: i64 => Duration,
        /// When that was, for [`DeadJobs::died_by`](crate::admin::DeadJobs::died_by).
        #[serde(skip)]
        last_death: Moment => SystemTime,
    }
}

record! {
    /// What a discard would take, as it was at one look.
    #[derive(Clone, Debug, Default)]
    pub struct Review {
        /// How many jobs or events there are.
        total: i64 => u64,
        /// When the last of them died. Give it to `died_by`, and none that dies later is taken.
        last_death: Option<Moment> => Option<SystemTime>,
        kinds: Vec<(String, u64)>,
    }
}

impl Review {
    /// Up to twenty of the jobs' distinct errors or of the events' types, each with how many have it.
    pub fn kinds(&self) -> impl Iterator<Item = (&str, u64)> {
        self.kinds.iter().map(|(kind, count)| (kind.as_str(), *count))
    }

    /// How many jobs or events are of other kinds than those.
    pub fn unnamed(&self) -> u64 {
        self.total().saturating_sub(self.kinds().map(|(_, count)| count).sum())
    }

    /// `kinds` come with those that most need naming first.
    pub(super) fn of(mut kinds: Vec<(String, u64)>, last_death: Option<Moment>) -> Self {
        let total = kinds.iter().map(|(_, count)| count.cast_signed()).sum();
        kinds.truncate(MAX_KINDS_NAMED);
        Self { total, last_death, kinds }
    }
}

/// The jobs of one handler that have one error, within one read.
#[derive(Deserialize)]
struct Group {
    handler_id: String,
    error: String,
    jobs: i64,
    chunks: i64,
    last_chunk: i64,
    last_death: i64,
    now: i64,
}

impl AdminStore {
    async fn walk_errors(
        &self,
        filter: &DeadJobFilter,
        mut visit: impl FnMut(Group),
    ) -> Result<()> {
        let groups = "
            SELECT handler_id, error, CAST(sum(size) AS bigint) AS jobs, count(*) AS chunks, max(dead.id) AS last_chunk,
                   max(due_at) AS last_death, {now} AS now
            FROM (SELECT id, subscription_id, coalesce(error, '') AS error, size, due_at FROM outbox_jobs
                  WHERE state IN ('dead', 'missing') AND id > $5 AND due_at BETWEEN {now} - $2 AND $3
                    AND ($1 = '[]' OR subscription_id IN (SELECT value FROM {each:$1}))
                    AND (CAST($4 AS text) IS NULL OR tenant = $4)
                  ORDER BY id LIMIT $6) AS dead
            JOIN outbox_subscriptions s ON s.id = subscription_id GROUP BY 1, 2";
        let (subscriptions, tenant) = (filter.subscriptions.as_slice(), filter.tenant.as_deref());
        let mut after = 0;
        loop {
            let values = values![
                subscriptions,
                filter.since_ms(),
                filter.died_by_ms(),
                tenant,
                after,
                CHUNKS_PER_READ
            ];
            let groups: Vec<Group> = self.sql.read(groups, values).await?;
            let chunks: i64 = groups.iter().map(|group| group.chunks).sum();
            after = groups.iter().map(|group| group.last_chunk).fold(after, i64::max);
            groups.into_iter().filter(|group| filter.admits(&group.error)).for_each(&mut visit);
            if chunks < CHUNKS_PER_READ {
                return Ok(());
            }
        }
    }

    /// The commonest first.
    pub async fn causes(&self, filter: &DeadJobFilter) -> Result<Vec<DeadJobCause>> {
        let mut found: BTreeMap<(String, String), (i64, Group)> = BTreeMap::new();
        self.walk_errors(filter, |group| {
            let key = (group.handler_id.clone(), cause_of(&group.error));
            let cause = match found.remove(&key) {
                Some((jobs, latest)) if latest.last_death > group.last_death => {
                    (jobs + group.jobs, latest)
                }
                earlier => (earlier.map_or(0, |(jobs, _)| jobs) + group.jobs, group),
            };
            found.insert(key, cause);
        })
        .await?;
        let mut causes =
            Vec::from_iter(found.into_iter().map(|((handler_id, cause), (jobs, latest))| {
                DeadJobCause {
                    handler_id,
                    cause,
                    example: latest.error.chars().take(CAUSE_START).collect(),
                    jobs,
                    since_latest: latest.now - latest.last_death,
                    last_death: latest.last_death.into(),
                }
            }));
        causes.sort_by_key(|cause| -cause.jobs);
        Ok(causes)
    }

    pub async fn review_dead_jobs(&self, filter: &DeadJobFilter) -> Result<Review> {
        let mut by_cause: BTreeMap<String, BTreeMap<String, u64>> = BTreeMap::new();
        let (mut kept, mut last_death) = (0, None);
        self.walk_errors(filter, |group| {
            last_death = last_death.max(Some(group.last_death));
            let cause = cause_of(&group.error);
            let errors = by_cause.entry(cause.clone()).or_default();
            let is_new = !errors.contains_key(&group.error);
            kept += usize::from(is_new);
            let kind = if is_new && kept > MAX_ERRORS_KEPT { cause } else { group.error };
            *errors.entry(kind).or_default() += group.jobs.cast_unsigned();
        })
        .await?;
        // Each cause's commonest error comes before any cause's second, so that no cause hides another.
        let mut ranked = Vec::new();
        for errors in by_cause.into_values() {
            let mut errors = Vec::from_iter(errors);
            errors.sort_by_key(|&(_, jobs)| std::cmp::Reverse(jobs));
            ranked.extend(errors.into_iter().enumerate());
        }
        ranked.sort_by_key(|&(rank, (_, jobs))| (rank, std::cmp::Reverse(jobs)));
        Ok(Review::of(
            ranked.into_iter().map(|(_, kind)| kind).collect(),
            last_death.map(Moment::from),
        ))
    }
}
