//! Taking a timer from its instance when its dead job is discarded, as it will never fire.

use std::collections::BTreeMap;

use outbox_core::engine_api::{EventId, SIGNAL_PREFIX};
use serde::Deserialize;

use crate::queue::process::Signal;
use crate::store::Result;
use crate::store::sql::{Tx, values};

#[derive(Deserialize)]
struct Discarded {
    process: String,
    id: i64,
    nonce: i64,
    payload: String,
}

/// Call it before the `chunks` are deleted.
pub(super) async fn forget_timers(tx: &mut Tx<'_>, chunks: &[i64]) -> Result<()> {
    let signals = "
        SELECT s.process, e.id, e.nonce, e.payload
        FROM outbox_subscriptions s CROSS JOIN outbox_jobs j CROSS JOIN {each:j.events} AS member
        CROSS JOIN outbox_events e
        WHERE s.process IS NOT NULL AND j.id IN (SELECT value FROM {each:$1}) AND j.subscription_id + 0 = s.id
          AND e.id = member.value AND e.event_type = $2 || s.process
        ORDER BY s.process, e.payload";
    for Discarded { process, id, nonce, payload } in
        tx.fetch(signals, values![chunks, SIGNAL_PREFIX]).await?
    {
        let Ok(Signal { instance, timer: Some(_) }) = serde_json::from_str(&payload) else {
            continue;
        };
        let (process, instance) = (process.as_str(), instance.as_str());
        let read =
            "SELECT timers FROM outbox_instances i WHERE process = $1 AND id = $2 {for_update:i}";
        for timers in tx.column::<String>(read, values![process, instance]).await? {
            let mut timers: BTreeMap<String, String> = serde_json::from_str(&timers)?;
            let event = EventId { row: id, nonce }.to_string();
            timers.retain(|_, set| *set != event);
            let write = "UPDATE outbox_instances SET timers = $3 WHERE process = $1 AND id = $2";
            let timers = serde_json::to_string(&timers)?;
            tx.execute(write, values![process, instance, timers.as_str()]).await?;
        }
    }
    Ok(())
}
