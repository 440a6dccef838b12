//! Giving subscriptions the routes that their handlers have now.

use super::write_rows;
use crate::queue::subscription::HandlerSpec;
use crate::store::error::Result;
use crate::store::sql::{Tx, values};

/// A subscription, an event type or a pattern, and the pattern's prefix.
type Route<'h> = (i64, &'h str, Option<&'h str>);

/// All the routes of some subscriptions.
#[derive(Default)]
pub(super) struct NewRoutes<'h> {
    subscriptions: Vec<i64>,
    in_force: Vec<Route<'h>>,
    /// Those of these that are not in force yet become held routes.
    to_hold: Vec<Route<'h>>,
}

impl<'h> NewRoutes<'h> {
    pub fn push(&mut self, subscription: i64, handler: &'h HandlerSpec, hold: bool) {
        self.subscriptions.push(subscription);
        let routes = if hold { &mut self.to_hold } else { &mut self.in_force };
        routes.extend(
            handler.routed().map(|selector| (subscription, selector.name(), selector.prefix())),
        );
    }

    pub fn is_empty(&self) -> bool {
        self.subscriptions.is_empty()
    }

    /// An event type that a handler no longer takes is marked `dropped`, and stays routed while an
    /// older worker takes it.
    pub async fn drop_others(&self, tx: &mut Tx<'_>) -> Result<()> {
        let taken = serde_json::to_string(&[&self.in_force[..], &self.to_hold[..]].concat())?;
        for sql in [
            "UPDATE outbox_routes
             SET dropped = (subscription_id, event_type) NOT IN (
                 SELECT CAST(value ->> 0 AS bigint), value ->> 1 FROM {json_rows:$2})
             WHERE subscription_id IN (SELECT value FROM {each:$1})",
            "DELETE FROM outbox_held_routes
             WHERE subscription_id IN (SELECT value FROM {each:$1}) AND (subscription_id, event_type) NOT IN (
                 SELECT CAST(value ->> 0 AS bigint), value ->> 1 FROM {json_rows:$2})",
        ] {
            tx.execute(sql, values![self.subscriptions.as_slice(), taken.as_str()]).await?;
        }
        Ok(())
    }

    /// Needs the lock on the routes, so that no event relayed after a route's `since` has missed it.
    pub async fn add(&self, tx: &mut Tx<'_>) -> Result<()> {
        macro_rules! add_to {
            ($table:literal) => {
                concat!(
                    "INSERT INTO ", $table, " (subscription_id, event_type, prefix, since)
                     SELECT CAST(value ->> 0 AS bigint), value ->> 1, value ->> 2, {now} FROM {json_rows:$1}
                     EXCEPT SELECT subscription_id, event_type, prefix, {now} FROM {all_routes} AS r"
                )
            };
        }
        write_rows(tx, add_to!("outbox_routes"), &self.in_force).await?;
        write_rows(tx, add_to!("outbox_held_routes"), &self.to_hold).await
    }
}
