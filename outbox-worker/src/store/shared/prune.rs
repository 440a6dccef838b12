use std::time::Duration;

use serde::Deserialize;

use super::BATCH;
use crate::store::sql::{Access, values};
use crate::store::{Result, Store, millis};

#[derive(Deserialize)]
struct Stretch {
    last: Option<i64>,
}

impl Store {
    /// Deletes, of the next batch of events after `after`, those that are past retention and have no
    /// job left. Returns where to go on, or `None` once it has reached younger events.
    ///
    /// It walks the primary key, as an index of processing times would cost every relayed event.
    pub async fn prune(&self, retention: Duration, after: i64) -> Result<Option<i64>> {
        let retention = millis(retention);
        let stretch = "SELECT max(id) AS last FROM (
                           SELECT id, created_at FROM outbox_events WHERE id > $1 ORDER BY id LIMIT $2
                       ) AS stretch WHERE {ms:created_at} <= {now} - $3";
        let stretch: Vec<Stretch> = self.read(stretch, values![after, BATCH, retention]).await?;
        let Some(last) = stretch.first().and_then(|stretch| stretch.last) else {
            return Ok(None);
        };
        let delete = "
            DELETE FROM outbox_events WHERE id IN (
                SELECT id FROM outbox_events
                WHERE id > $1 AND id <= $2 AND status = 'dispatched' AND {ms:processed_at} <= {now} - $3
                EXCEPT
                SELECT member.value FROM outbox_jobs j, {each:j.events} AS member
                WHERE j.first_event <= $2 AND j.last_event > $1
            ) AND id > $1 AND id <= $2";
        let discards = "DELETE FROM outbox_discards WHERE event_id > $1 AND event_id <= $2
                        AND NOT EXISTS (SELECT 1 FROM outbox_events WHERE id = event_id)";
        let mut tx = self.begin(Access::Write).await?;
        tx.execute(delete, values![after, last, retention]).await?;
        tx.execute(discards, values![after, last]).await?;
        tx.commit().await?;
        Ok(Some(last))
    }
}
