//! A settlement, by `queue::settle`.

use std::collections::HashMap;

use super::backlog::wake_tenants;
use super::chunks::{self, select_chunks};
use super::connections::Connections;
use crate::queue::chunk::WorkerId;
use crate::queue::settle::{self as rules, Settlement};
use crate::store::error::Result;
use crate::store::sql::{Access, values};

pub(super) async fn settle(
    connections: &Connections,
    worker: WorkerId,
    settlements: &[Settlement],
) -> Result<()> {
    let mut tx = connections.open(Access::Write).await?;
    let (now, mut ids) = chunks::now_and_new_ids(&mut tx).await?;
    let named: Vec<i64> = settlements.iter().map(|settlement| settlement.chunk).collect();
    let by_id = select_chunks!("FROM json_each($1) CROSS JOIN outbox_jobs j ON j.id = value");
    let stored = chunks::read(&mut tx, by_id, values![named.as_slice()]).await?;
    let stored: HashMap<_, _> = stored.iter().map(|chunk| (chunk.id, chunk)).collect();

    let (mut replaced, mut replacements, mut freed_keys) = (Vec::new(), Vec::new(), Vec::new());
    let (mut freed_tenants, mut failures) = (Vec::new(), Vec::new());
    for settlement in settlements {
        let Some(&chunk) = stored.get(&settlement.chunk) else { continue };
        let Some(settled) = rules::settle(chunk, worker, settlement, now, &mut ids) else {
            continue;
        };
        if settlement.limited && settlement.last {
            freed_tenants.push((chunk.subscription, chunk.tenant.as_str()));
        }
        for requeue in &settlement.requeued {
            let Some(error) = requeue.failure(chunk) else { continue };
            let is_back =
                |event: &&i64| settled.chunks.iter().any(|new| new.events.contains(event));
            let failed = requeue.events.iter().filter(is_back);
            failures.extend(
                failed.map(|&event| (event, chunk.subscription, (requeue.attempts, now, error))),
            );
        }
        // One that is written over stays until then, so that a reaction's new job finds it in its key.
        replaced.extend(settled.chunks.iter().all(|new| new.id != chunk.id).then_some(chunk.id));
        replacements.extend(settled.chunks);
        freed_keys.extend(settled.frees_key.then_some((chunk.subscription, &chunk.ordering_key)));
    }
    let delete = "DELETE FROM outbox_jobs WHERE id IN (SELECT value FROM json_each($1))";
    tx.execute(delete, values![replaced.as_slice()]).await?;
    chunks::write(&mut tx, &replacements).await?;
    wake_tenants(&mut tx, &freed_tenants).await?;
    if !failures.is_empty() {
        let keep = "
            INSERT INTO outbox_failures (event_id, subscription_id, failures)
            SELECT value ->> 0, value ->> 1, json_array(value -> 2) FROM json_each($1) WHERE TRUE
            ON CONFLICT DO UPDATE SET failures = json_insert(
                CASE WHEN json_array_length(failures) < $2 THEN failures ELSE json_remove(failures, '$[0]') END,
                '$[#]', excluded.failures -> 0)";
        tx.execute(keep, values![serde_json::to_string(&failures)?.as_str(), rules::FAILURES_KEPT])
            .await?;
    }

    if !freed_keys.is_empty() {
        let first_of_key = select_chunks!(
            "FROM json_each($1) CROSS JOIN outbox_jobs j ON j.id = (
                 SELECT min(id) FROM outbox_jobs WHERE ordering_key = value ->> 1 AND subscription_id = value ->> 0)"
        );
        let keys = serde_json::to_string(&freed_keys)?;
        let firsts = chunks::read(&mut tx, first_of_key, values![keys.as_str()]).await?;
        let unblocked: Vec<_> =
            firsts.into_iter().filter_map(|first| rules::unblock(first, now)).collect();
        chunks::write(&mut tx, &unblocked).await?;
    }
    tx.end().await
}
