//! What the handlers of `#[on_dead]` need at run time. The triggers of `reactions.sql`, in the
//! migrations, make their jobs.

use std::collections::HashMap;

use outbox_core::Death;
use outbox_core::engine_api::new_death;
use serde::Deserialize;

use super::error::Result;
use super::sql::{Sql, Tx, values};

#[derive(Clone)]
pub(crate) struct Reactions {
    sql: Sql,
}

impl Reactions {
    pub(super) fn new(sql: Sql) -> Self {
        Self { sql }
    }

    /// The death that a reaction was given for each of these events. `None` if one is not recorded.
    pub async fn deaths(&self, reaction: i64, events: &[i64]) -> Result<Option<Vec<Death>>> {
        #[derive(Deserialize)]
        struct Row {
            event_id: i64,
            attempts: u32,
            error: String,
        }
        let deaths = "SELECT event_id, attempts, error FROM outbox_deaths
                      WHERE event_id IN (SELECT value FROM {each:$2}) AND subscription_id = $1";
        let rows: Vec<Row> = self.sql.read(deaths, values![reaction, events]).await?;
        let by_event: HashMap<i64, Death> = rows
            .into_iter()
            .map(|row| (row.event_id, new_death(row.error, row.attempts)))
            .collect();
        Ok(events.iter().map(|event| by_event.get(event).cloned()).collect())
    }
}

/// Call it first in a transaction that may make jobs dead, as that adds to the keys of `ordered` reactions.
pub(super) async fn lock_their_keys(tx: &mut Tx<'_>) -> Result<()> {
    let ordered = "SELECT DISTINCT subscription_id FROM outbox_active_reactions WHERE ordered";
    let ordered: Vec<i64> = tx.column(ordered, &[]).await?;
    tx.lock_keys(&ordered).await
}
