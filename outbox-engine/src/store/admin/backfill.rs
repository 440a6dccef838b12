//! Giving a handler the kept events again, one range of the table at a time.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde::Deserialize;

use super::record::record;
use super::{AdminStore, HandlerSubscription};
use crate::convert::millis;
use crate::convert::to_i64;
use crate::store::Result;
use crate::store::dead_letters::{HANDLER_IS_LATE_BY, reopen};
use crate::store::new_jobs::append_jobs;
use crate::store::sql::{Access, Tx, flag, values};

const EVENTS_PER_STEP: i64 = 5000;
const EVENTS_PER_COUNT: i64 = 50_000;
/// After this, the same command is taken to mean a new backfill.
const RESUMABLE_FOR: Duration = Duration::from_secs(24 * 3600);

/// The last of the `$2` events after `$1` that was published by the time `$3`.
const RANGE: &str = "SELECT max(id) FROM (
                         SELECT id, created_at FROM outbox_events WHERE id > $1 ORDER BY id LIMIT $2
                     ) AS range WHERE {ms:created_at} <= $3";

/// The events that subscription `$1` takes, relayed in the `$2` milliseconds before `$3`. Those
/// that had no handler count too, unless they will be revived, as they are within `$4` of one.
macro_rules! eligible {
    () => {
        "(event_type IN (SELECT event_type FROM outbox_routes WHERE subscription_id = $1 AND NOT dropped)
          OR EXISTS (SELECT 1 FROM outbox_routes r WHERE subscription_id = $1 AND NOT dropped
                     AND prefix IS NOT NULL AND {matches:r,e.event_type}))
         AND {ms:processed_at} BETWEEN $3 - $2 AND $3
         AND (status = 'dispatched' OR status = 'dead' AND NOT EXISTS (
             SELECT 1 FROM outbox_routes r
             WHERE (r.event_type = e.event_type OR {matches:r,e.event_type})
               AND {ms:processed_at} >= r.since - $4))"
    };
}

/// A backfill, and how far it has come.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Backfill {
    #[serde(skip)]
    subscription: i64,
    #[serde(skip)]
    dry_run: bool,
    span_ms: i64,
    started_at: i64,
    after_event: i64,
    #[serde(deserialize_with = "flag")]
    resumed: bool,
    #[serde(skip)]
    pub report: BackfillReport,
    /// Another backfill of the handler took its place.
    #[serde(skip)]
    pub replaced: bool,
}

record! {
    /// What a backfill has done so far, or would do.
    #[derive(Clone, Debug, Default)]
    pub struct BackfillReport {
        /// Whether it took up an interrupted backfill.
        resumed: bool => bool,
        /// How many events were left to go through when it began or resumed.
        total: i64 => u64,
        /// Events that got a job, or whose dead job got its attempts back.
        replayed: i64 => u64,
        /// Events that were left alone, as their job is still open.
        skipped: i64 => u64,
        /// The dead jobs among the replayed.
        revived: i64 => u64,
        ordered: bool,
    }
}

impl BackfillReport {
    /// Whether an `ordered` handler had open or dead jobs, which run before the replays of older
    /// events. To end on each key's newest event, backfill again once they are done.
    pub fn may_be_out_of_order(&self) -> bool {
        self.ordered && self.skipped + self.revived > 0 && self.replayed > self.revived
    }
}

#[derive(Deserialize)]
struct Extent {
    events: i64,
    first: Option<i64>,
}

#[derive(Deserialize)]
struct ExistingJob {
    chunk: i64,
    event: i64,
    #[serde(deserialize_with = "flag")]
    dead: bool,
}

impl AdminStore {
    /// Resumes the subscription's unfinished backfill of this span, or else begins one in its place.
    pub async fn begin_backfill(
        &self,
        handler: &HandlerSubscription,
        span: Duration,
        dry_run: bool,
    ) -> Result<Backfill> {
        let HandlerSubscription { subscription, ordered, .. } = *handler;
        let find = "
            SELECT $2 AS span_ms, coalesce(started_at, {now}) AS started_at,
                   coalesce(after_event, 0) AS after_event, started_at IS NOT NULL AS resumed
            FROM (SELECT 1) AS one LEFT JOIN outbox_backfills
                 ON subscription_id = $1 AND span_ms = $2 AND started_at > {now} - $3";
        let found = self
            .sql
            .read(find, values![subscription, millis(span), millis(RESUMABLE_FOR)])
            .await?
            .pop();
        let mut backfill =
            Backfill { subscription, dry_run, ..found.ok_or(sqlx::Error::RowNotFound)? };
        let Backfill { span_ms, started_at, .. } = backfill;
        let Extent { events, first } = self.extent(&backfill).await?;
        backfill.report = BackfillReport {
            resumed: backfill.resumed,
            total: events,
            ordered,
            ..BackfillReport::default()
        };
        if !backfill.resumed {
            backfill.after_event = first.map_or(i64::MAX, |first| first - 1);
        }
        if !backfill.resumed && !dry_run {
            let save = "
                INSERT INTO outbox_backfills (subscription_id, span_ms, started_at, after_event)
                VALUES ($1, $2, $3, $4) ON CONFLICT (subscription_id)
                DO UPDATE SET span_ms = $2, started_at = $3, after_event = $4";
            self.sql
                .write(save, values![subscription, span_ms, started_at, backfill.after_event])
                .await?;
        }
        Ok(backfill)
    }

    /// Counts the events that are left, a range of the table at a time.
    async fn extent(&self, backfill: &Backfill) -> Result<Extent> {
        let Backfill { subscription, span_ms, started_at, mut after_event, .. } = *backfill;
        let late_by = millis(HANDLER_IS_LATE_BY);
        let count = concat!(
            "SELECT count(*) AS events, min(id) AS first FROM outbox_events e WHERE id > $5 AND id <= $6 AND ",
            eligible!()
        );
        let mut extent = Extent { events: 0, first: None };
        while let Some(last) = self
            .sql
            .scalar::<Option<i64>>(RANGE, values![after_event, EVENTS_PER_COUNT, started_at])
            .await?
        {
            let values = values![subscription, span_ms, started_at, late_by, after_event, last];
            for Extent { events, first } in self.sql.read(count, values).await? {
                extent = Extent { events: extent.events + events, first: extent.first.or(first) };
            }
            after_event = last;
        }
        Ok(extent)
    }

    /// Goes through the next range, in one transaction. Returns false once there is none.
    pub async fn continue_backfill(&self, backfill: &mut Backfill) -> Result<bool> {
        let began = Instant::now();
        let (mut tx, events) = match backfill.dry_run {
            true => (self.sql.begin(Access::Read).await?, EVENTS_PER_STEP),
            false => self.sql.begin_batch("backfill", EVENTS_PER_STEP).await?,
        };
        // A step that fails is rolled back, and so are its counts.
        let mut stepped = backfill.clone();
        let step = async {
            let last = stepped.next_range(&mut tx, events).await?;
            if let Some(last) = last {
                stepped.replay_through(&mut tx, last).await?;
                stepped.after_event = last;
            }
            tx.commit().await?;
            Ok(last.is_some())
        };
        match step.await {
            Err(error) if !backfill.dry_run && self.sql.can_shrink(&error, events, began) => {
                Ok(true)
            }
            goes_on => goes_on.inspect(|_| *backfill = stepped),
        }
    }
}

impl Backfill {
    /// Takes the next range for this process, and returns its last event.
    async fn next_range(&mut self, tx: &mut Tx<'_>, events: i64) -> Result<Option<i64>> {
        let (subscription, started_at) = (self.subscription, self.started_at);
        if !self.dry_run {
            let own = "SELECT id FROM outbox_subscriptions WHERE $1 IN (id, successor_id)";
            let own: Vec<i64> = tx.column(own, values![subscription]).await?;
            tx.lock_keys(&own).await?;
            // Another process may be at the same backfill, or have finished or replaced it.
            let cursor = "SELECT CASE WHEN started_at = $2 THEN after_event END
                          FROM outbox_backfills WHERE subscription_id = $1";
            match tx.column(cursor, values![subscription, started_at]).await?.pop() {
                Some(Some(after)) => self.after_event = after,
                found => {
                    self.replaced = found.is_some();
                    return Ok(None);
                }
            }
        }
        let last: Option<i64> =
            tx.column(RANGE, values![self.after_event, events, started_at]).await?.pop().flatten();
        match last {
            _ if self.dry_run => 0,
            Some(last) => {
                let move_on =
                    "UPDATE outbox_backfills SET after_event = $2 WHERE subscription_id = $1";
                tx.execute(move_on, values![subscription, last]).await?
            }
            None => {
                let reach = "UPDATE outbox_routes SET backfilled_from = $2
                             WHERE subscription_id = $1 AND NOT dropped AND since <= $3
                               AND coalesce(backfilled_from, since) > $2";
                let from = started_at.saturating_sub(self.span_ms);
                tx.execute(reach, values![subscription, from, started_at]).await?;
                let end = "DELETE FROM outbox_backfills WHERE subscription_id = $1";
                tx.execute(end, values![subscription]).await?
            }
        };
        Ok(last)
    }

    async fn replay_through(&mut self, tx: &mut Tx<'_>, last: i64) -> Result<()> {
        let Self { subscription, span_ms, started_at, after_event, .. } = *self;
        let events =
            concat!("SELECT id FROM outbox_events e WHERE id > $5 AND id <= $6 AND ", eligible!());
        let late_by = millis(HANDLER_IS_LATE_BY);
        let events = tx
            .column(events, values![subscription, span_ms, started_at, late_by, after_event, last])
            .await?;
        let mut events: BTreeSet<i64> = events.into_iter().collect();

        let existing = "
            SELECT j.id AS chunk, member.value AS event, state = 'dead' AS dead
            FROM outbox_jobs j, {each:j.events} AS member
            WHERE first_event <= $3 AND last_event > $2
              AND subscription_id IN (SELECT id FROM outbox_subscriptions WHERE $1 IN (id, successor_id))";
        let mut dead_chunks = Vec::new();
        for job in
            tx.fetch::<ExistingJob>(existing, values![subscription, after_event, last]).await?
        {
            match (events.remove(&job.event), job.dead) {
                (true, true) => dead_chunks.push(job.chunk),
                (true, false) => self.report.skipped += 1,
                (false, _) => {}
            }
        }
        self.report.revived += to_i64(dead_chunks.len());
        self.report.replayed += to_i64(events.len() + dead_chunks.len());
        if self.dry_run {
            return Ok(());
        }

        let reset_attempts = "UPDATE outbox_jobs SET attempts = 0, crashes = 0 WHERE id IN (SELECT value FROM {each:$1})";
        tx.execute(reset_attempts, values![dead_chunks.as_slice()]).await?;
        reopen(tx, &dead_chunks).await?;
        make_jobs(tx, subscription, started_at, &Vec::from_iter(events)).await
    }
}

/// Those of an `ordered` handler join the end of their key. Needs [`Tx::lock_keys`].
async fn make_jobs(
    tx: &mut Tx<'_>,
    subscription: i64,
    started_at: i64,
    events: &[i64],
) -> Result<()> {
    // One that an open `erase` or `cancel` has locked stays dead, or the relay would wait with this.
    let adopt = "UPDATE outbox_events SET status = 'dispatched', last_error = NULL WHERE id IN (
                     SELECT id FROM outbox_events
                     WHERE id IN (SELECT value FROM {each:$1}) AND status || '' = 'dead' {skip_locked})";
    tx.execute(adopt, values![events]).await?;
    let undiscard = "DELETE FROM outbox_discards
                     WHERE subscription_id = $1 AND event_id IN (SELECT value FROM {each:$2})";
    tx.execute(undiscard, values![subscription, events]).await?;
    append_jobs(tx, subscription, events, Some(started_at)).await
}
