//! Recording whose dead jobs each handler of `#[on_dead]` takes.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Registry, Saved, subscriptions_by_name, write_rows};
use crate::store::error::Result;
use crate::store::sql::{Access, Tx, flag};

#[derive(Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    subscription_id: i64,
    event_type: String,
    target: String,
    #[serde(deserialize_with = "flag")]
    discards: bool,
}

impl Registry {
    /// Every id and alias that was ever recorded.
    pub async fn names(&self) -> Result<BTreeSet<String>> {
        let mut tx = self.sql.begin(Access::Read).await?;
        let names = subscriptions_by_name(&mut tx).await?.into_keys().collect();
        tx.commit().await?;
        Ok(names)
    }
}

/// Writes nothing unless a reaction has changed.
pub(super) async fn save(tx: &mut Tx<'_>, saved: &[Saved<'_>]) -> Result<()> {
    let mut wanted = BTreeSet::new();
    for &(subscription_id, entry) in saved {
        let Some(reaction) = entry.handler.reaction else { continue };
        wanted.extend(entry.handler.takes.iter().map(|takes| Row {
            subscription_id,
            event_type: takes.selector.name().into(),
            target: reaction.target.into(),
            discards: reaction.discards,
        }));
    }
    let all = "SELECT subscription_id, event_type, target, discards FROM outbox_reactions";
    let mut recorded = BTreeSet::from_iter(tx.fetch::<Row>(all, &[]).await?);
    recorded.retain(|row| saved.iter().any(|(id, _)| *id == row.subscription_id));

    let delete = "DELETE FROM outbox_reactions WHERE (subscription_id, event_type) IN (
                      SELECT CAST(value ->> 'subscription_id' AS bigint), value ->> 'event_type' FROM {json_rows:$1})";
    write_rows(tx, delete, &Vec::from_iter(recorded.difference(&wanted))).await?;
    let insert = "INSERT INTO outbox_reactions (subscription_id, event_type, target, discards)
                  SELECT CAST(value ->> 'subscription_id' AS bigint), value ->> 'event_type', value ->> 'target',
                         CAST(value ->> 'discards' AS boolean)
                  FROM {json_rows:$1}";
    write_rows(tx, insert, &Vec::from_iter(wanted.difference(&recorded))).await
}
