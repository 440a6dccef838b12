//! The same rules as Postgres's `outbox_settle`.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::json;

use super::Sqlite;
use crate::store::Result;
use crate::store::model::*;
use crate::store::sql::{Access, ids, values};

#[derive(Deserialize)]
struct Held {
    id: i64,
    generation: i64,
    subscription_id: i64,
    ordering_key: Option<String>,
    due_at: i64,
    replay: Option<i64>,
    error: Option<String>,
    #[serde(deserialize_with = "ids")]
    events: Vec<i64>,
}

const HELD: &str = "
    SELECT j.id, generation, subscription_id, ordering_key, due_at, replay, error, events
    FROM json_each($2) CROSS JOIN outbox_jobs j ON j.id = value WHERE owner = $1";

const INSERT_PARTS: &str = "
    INSERT INTO outbox_jobs (id, subscription_id, ordering_key, events, first_event, last_event,
                             due_at, attempts, crashes, state, error, needs, needs_version, replay)
    SELECT coalesce(value ->> 'id', ($2 / 256 + 1 + key) * 256), value ->> 'subscription',
           value ->> 'key', value -> 'events', value ->> 'first', value ->> 'last',
           coalesce({now} + (value ->> 'delay_ms'), value ->> 'due_at'), value ->> 'attempts',
           value ->> 'crashes', value ->> 'state', value ->> 'error', value ->> 'needs',
           value ->> 'needs_version', value ->> 'replay'
    FROM json_each($1)";

const UNBLOCK: &str = "
    UPDATE outbox_jobs SET state = iif(crashes >= $2, 'suspect', 'ready'), due_at = {now}
    WHERE +state = 'blocked' AND id IN (
        SELECT (SELECT min(id) FROM outbox_jobs
                WHERE ordering_key = value ->> 1 AND subscription_id = value ->> 0)
        FROM json_each($1))";

impl Sqlite {
    pub(super) async fn settle_runs(
        &self,
        worker: WorkerId,
        settlements: &[Settlement],
    ) -> Result<()> {
        let mut tx = self.open(Access::Write).await?;
        let named: Vec<i64> = settlements.iter().map(|settlement| settlement.job).collect();
        let held: Vec<Held> = tx.fetch(HELD, values![worker, named.as_slice()]).await?;
        let held: HashMap<_, _> = held.iter().map(|run| ((run.id, run.generation), run)).collect();

        let (mut ended, mut parts, mut keys) = (Vec::new(), Vec::new(), Vec::new());
        for settlement in settlements {
            let Some(run) = held.get(&(settlement.job, settlement.generation)) else { continue };
            let still_in_run = |events: &[i64]| -> Vec<i64> {
                events.iter().copied().filter(|event| run.events.contains(event)).collect()
            };
            let stays = |event: &i64| {
                settlement.leaving.as_ref().is_some_and(|leaving| !leaving.contains(event))
            };
            let staying: Vec<i64> = run.events.iter().copied().filter(stays).collect();
            if !settlement.last {
                let shorten = "UPDATE outbox_jobs SET events = $2 WHERE id = $1";
                tx.execute(shorten, values![run.id, staying.as_slice()]).await?;
            } else if !staying.is_empty() {
                let release = "UPDATE outbox_jobs SET state = 'ready', owner = NULL, generation = NULL WHERE id = $1";
                tx.execute(release, values![run.id]).await?;
                continue;
            } else {
                ended.push(run.id);
                keys.extend(run.ordering_key.as_ref().map(|key| (run.subscription_id, key)));
            }
            let keyed = run.ordering_key.is_some();
            let live_parts = (settlement.parts.iter())
                .map(|part| (part, still_in_run(&part.events)))
                .filter(|(_, events)| !events.is_empty());
            for (place, (part, events)) in (0..).zip(live_parts) {
                parts.push(json!({
                    "id": keyed.then_some(run.id + place),
                    "subscription": run.subscription_id,
                    "key": run.ordering_key,
                    "first": events.iter().min(),
                    "last": events.iter().max(),
                    "events": events,
                    "due_at": run.due_at,
                    "delay_ms": part.delay_ms,
                    "attempts": part.attempts,
                    "crashes": part.crashes,
                    "state": if keyed && place > 0 { json!("blocked") } else { json!(part.state) },
                    "error": part.error.as_ref().or(run.error.as_ref()),
                    "needs": part.needs,
                    "needs_version": part.needs_version,
                    "replay": run.replay,
                }));
            }
        }

        // Read before the delete, since a keyed part takes its run's id back.
        let top = sqlx::query_scalar("SELECT coalesce(max(id), 0) FROM outbox_jobs");
        let top: i64 = top.fetch_one(tx.connection()).await?;
        let delete = "DELETE FROM outbox_jobs WHERE id IN (SELECT value FROM json_each($1))";
        tx.execute(delete, values![ended.as_slice()]).await?;
        if !parts.is_empty() {
            tx.execute(INSERT_PARTS, values![serde_json::to_string(&parts)?.as_str(), top]).await?;
        }
        if !keys.is_empty() {
            tx.execute(
                UNBLOCK,
                values![serde_json::to_string(&keys)?.as_str(), CRASHES_TO_SUSPECT],
            )
            .await?;
        }
        tx.end().await
    }
}
