//! A timer is a delayed event with its instance's ordering key. So it costs nothing while it waits, and
//! does not overtake an event of that key which came in time.

use outbox_core::engine_api::{EventId, SIGNAL_PREFIX, StoredEvent};
use serde::Deserialize;

use super::InstanceTx;
use crate::convert::millis;
use crate::queue::instance::{Instance, TimerWork};
use crate::queue::process::Signal;
use crate::store::error::Result;
use crate::store::roles::Plan;
use crate::store::sql::values;

impl InstanceTx<'_> {
    /// New timers follow from the `cause`, as what a step publishes does.
    pub async fn change_timers(
        &mut self,
        instance: &mut Instance,
        work: TimerWork,
        cause: &StoredEvent,
    ) -> Result<()> {
        // One that the relay has by now is dropped when it arrives.
        let stop = "DELETE FROM outbox_events WHERE id = (
                        SELECT id FROM outbox_events WHERE id = $1 AND nonce = $2 AND status || '' = 'pending'
                        {skip_locked})";
        for EventId { row, nonce } in work.stop.iter().flat_map(|uuid| uuid.parse()) {
            self.run(stop, values![row, nonce], Plan::Kept).await?;
        }

        #[derive(Deserialize)]
        struct Made {
            id: i64,
            nonce: i64,
        }
        let set =
            "INSERT INTO outbox_events (event_type, payload, available_at, ordering_key, tenant,
                                              correlation_id, causation_id, headers)
                   VALUES ($1, $2, {timestamp:$3}, $4, $5, $6, $7, $8) RETURNING id, nonce";
        for (name, after) in work.set {
            let (lineage, cause_id) = (cause.lineage.as_ref().ok(), cause.id.to_string());
            let headers =
                lineage.map(|lineage| &lineage.headers).filter(|headers| !headers.is_empty());
            let signal = Signal { instance: self.job.instance.clone(), timer: Some(name.clone()) };
            let values = values![
                format!("{SIGNAL_PREFIX}{}", self.job.process).as_str(),
                serde_json::to_string(&signal)?.as_str(),
                self.now() + millis(after),
                instance.ordering_key.as_deref(),
                instance.tenant.as_deref().or(cause.tenant.as_deref()),
                lineage.and_then(|lineage| lineage.correlation_id.as_deref()).unwrap_or(&cause_id),
                cause_id.as_str(),
                headers.map(serde_json::to_string).transpose()?.as_deref(),
            ];
            let made: Made =
                self.fetch(set, values, Plan::Kept).await?.pop().ok_or(sqlx::Error::RowNotFound)?;
            instance.timers.insert(name, EventId { row: made.id, nonce: made.nonce }.to_string());
        }
        Ok(())
    }
}
