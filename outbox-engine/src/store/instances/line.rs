//! The events that wait for an instance, as `queue/process.rs` explains.

use std::time::Duration;

use serde::Deserialize;

use super::InstanceTx;
use crate::convert::millis;
use crate::queue::instance::Instance;
use crate::queue::process::{InstanceStatus, Standing};
use crate::store::error::Result;
use crate::store::roles::Plan;
use crate::store::sql::values;

/// How soon the second in line looks again. Nothing tells it if the first is discarded or erased.
const SECOND_LOOKS_AFTER: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
struct Waiting {
    place: i64,
    event_id: i64,
    subscription_id: i64,
    chunk: i64,
}

impl InstanceTx<'_> {
    pub async fn standing(&mut self, instance: &Instance) -> Result<Standing> {
        if !instance.has_line {
            return Ok(Standing::default());
        }
        #[derive(Deserialize)]
        struct Own {
            place: i64,
        }
        let (event, subscription) = (self.job.event, self.job.subscription);
        let place = "SELECT place FROM outbox_instance_events
                     WHERE event_id = $1 AND subscription_id = $2 AND place IS NOT NULL";
        let own: Option<Own> =
            self.fetch(place, values![event, subscription], Plan::Fresh).await?.pop();
        // Places are compared, since on SQLite a job's transaction begins by finishing it, which hides it here.
        let first = self.first_two(instance).await?.into_iter().next();
        let is_behind = first.is_some_and(|first| {
            let first = (first.place, first.event_id, first.subscription_id);
            own.as_ref().is_none_or(|own| first < (own.place, event, subscription))
        });
        Ok(Standing { is_in_line: own.is_some(), is_behind })
    }

    /// A dead job holds the line of an open instance, as it would its key. It holds up no late event.
    async fn first_two(&mut self, instance: &Instance) -> Result<Vec<Waiting>> {
        let first = "SELECT place, event_id, subscription_id, chunk FROM outbox_instance_jobs
                     WHERE process = $1 AND instance_id = $2 AND place IS NOT NULL AND ($3 OR state || '' <> 'dead')
                     ORDER BY place, event_id, subscription_id LIMIT 2";
        let is_open = instance.status == InstanceStatus::Open;
        self.fetch(
            first,
            values![self.job.process, self.job.instance.as_str(), is_open],
            Plan::Fresh,
        )
        .await
    }

    /// Gives the event a new job, which runs after the `wait` unless its turn comes sooner.
    pub async fn join_line(&mut self, wait: Duration, replay: Option<i64>) -> Result<()> {
        let job = self.job;
        let join = "INSERT INTO outbox_instance_events (event_id, subscription_id, process, instance_id, place)
                    SELECT id, $2, $3, $4, {due_ms} FROM outbox_events WHERE id = $1
                    ON CONFLICT (event_id, subscription_id) DO UPDATE SET place = excluded.place";
        let own = values![job.event, job.subscription, job.process, job.instance.as_str()];
        self.run(join, own, Plan::Fresh).await?;

        #[derive(Deserialize)]
        struct Made {
            id: i64,
        }
        let make = "
            INSERT INTO outbox_jobs (id, subscription_id, events, first_event, last_event, due_at, relayed_at,
                                     replay, tenant, priority, state)
            SELECT {new_chunk:id}, $2, {ids:$3}, id, id, $4, {ms:processed_at}, $5,
                   coalesce(CAST(tenant AS text), ''), CAST(coalesce(priority, 0) AS smallint), 'ready'
            FROM outbox_events WHERE id = $1 RETURNING id";
        let values = values![
            job.event,
            job.subscription,
            &[job.event][..],
            self.now() + millis(wait),
            replay
        ];
        for Made { id } in self.fetch(make, values, Plan::Fresh).await? {
            // Setting `due_at` gives its line a turn.
            let give_turn = "UPDATE outbox_jobs SET due_at = due_at WHERE id = $1 RETURNING {announce:subscription_id}";
            self.run(give_turn, values![id], Plan::Fresh).await?;
        }
        Ok(())
    }

    pub async fn leave_line(&mut self) -> Result<()> {
        let leave =
            "DELETE FROM outbox_instance_events WHERE event_id = $1 AND subscription_id = $2";
        self.run(leave, values![self.job.event, self.job.subscription], Plan::Fresh).await.map(drop)
    }

    /// As an instance starts, the events that had given up on it leave its line. Their jobs stay dead.
    pub async fn dismiss_expired(&mut self) -> Result<()> {
        let dismiss =
            "UPDATE outbox_instance_events SET place = NULL WHERE (event_id, subscription_id) IN (
                           SELECT event_id, subscription_id FROM outbox_instance_jobs
                           WHERE process = $1 AND instance_id = $2 AND state || '' = 'dead')";
        self.run(dismiss, values![self.job.process, self.job.instance.as_str()], Plan::Fresh)
            .await
            .map(drop)
    }

    /// Makes the first in line due. Returns whether there is one.
    pub async fn call_next(&mut self, instance: &Instance) -> Result<bool> {
        let first_two = self.first_two(instance).await?;
        // One that has failed keeps its backoff.
        let call = "UPDATE outbox_jobs SET due_at = $2
                    WHERE id = $1 AND state || '' = 'ready' AND attempts = 0 AND due_at + 0 > $2
                    RETURNING {announce:subscription_id}";
        for (waiting, after) in first_two.iter().zip([Duration::ZERO, SECOND_LOOKS_AFTER]) {
            self.run(call, values![waiting.chunk, self.now() + millis(after)], Plan::Fresh).await?;
        }
        Ok(!first_two.is_empty())
    }
}
