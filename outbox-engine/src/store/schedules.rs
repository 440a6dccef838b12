//! The ticks of scheduled handlers.

use outbox_core::engine_api::TICK;
use serde::Deserialize;

use super::error::Result;
use super::sql::{Access, Sql, values};

/// A schedule as last recorded, which holds over the one in this binary.
#[derive(Deserialize)]
pub(crate) struct RecordedSchedule {
    pub id: i64,
    pub schedule: String,
    pub time_zone: String,
    pub last_tick: i64,
    pub now: i64,
}

#[derive(Clone)]
pub(crate) struct Schedules {
    sql: Sql,
}

impl Schedules {
    pub(super) fn new(sql: Sql) -> Self {
        Self { sql }
    }

    /// Of these subscriptions, those that are on a schedule and not paused.
    pub async fn active(&self, subscriptions: &[i64]) -> Result<Vec<RecordedSchedule>> {
        let schedules = "
            SELECT id, schedule, time_zone, last_tick, {now} AS now FROM outbox_subscriptions
            WHERE id IN (SELECT value FROM {each:$1}) AND schedule IS NOT NULL AND NOT retired
              AND id NOT IN (SELECT id FROM outbox_paused_by_operator)";
        self.sql.read(schedules, values![subscriptions]).await
    }

    /// Makes an event and its job for each tick, unless another worker has moved the schedule on
    /// since it was read. Returns whether it did.
    pub async fn make_ticks(&self, schedule: &RecordedSchedule, ticks: &[i64]) -> Result<bool> {
        let Some(&last) = ticks.last() else { return Ok(false) };
        let mut tx = self.sql.begin(Access::Write).await?;
        let move_on =
            "UPDATE outbox_subscriptions SET last_tick = $3 WHERE id = $1 AND last_tick = $2";
        let is_first =
            tx.execute(move_on, values![schedule.id, schedule.last_tick, last]).await? > 0;
        for tick in ticks.iter().filter(|_| is_first) {
            let event = "INSERT INTO outbox_events (event_type, payload, status, processed_at)
                         VALUES ($1, $2, 'dispatched', {timestamp}) RETURNING id";
            let rows: Vec<i64> =
                tx.column(event, values![TICK.name, tick.to_string().as_str()]).await?;
            let job = "INSERT INTO outbox_jobs (id, subscription_id, events, first_event, last_event, due_at,
                                                relayed_at, state)
                       SELECT {new_chunk:value}, $1, {ids:$2}, value, value, {now},
                              (SELECT {ms:processed_at} FROM outbox_events e WHERE e.id = value), 'ready'
                       FROM {each:$2}";
            tx.execute(job, values![schedule.id, rows.as_slice()]).await?;
        }
        tx.commit().await?;
        Ok(is_first)
    }
}
