//! Which services use each handler id, and for which function.

use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;

use super::{Entry, Saved, write_rows};
use crate::queue::handler_ids::{IdUser, conflict};
use crate::store::error::Result;
use crate::store::sql::Tx;

/// By subscription, as they were before this recording. A retired subscription has none.
pub(super) struct IdUsers(HashMap<i64, Vec<IdUser>>);

impl IdUsers {
    pub async fn read(tx: &mut Tx<'_>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Row {
            id: i64,
            service: String,
            function_path: Option<String>,
        }
        // A worker of protocol 1 names its service only on the subscription.
        let all = "
            SELECT id, u.service, function_path
            FROM outbox_handler_services u JOIN outbox_subscriptions ON id = subscription_id WHERE NOT retired
            UNION ALL
            SELECT id, service, NULL FROM outbox_subscriptions s WHERE NOT retired AND NOT EXISTS (
                SELECT 1 FROM outbox_handler_services u WHERE subscription_id = s.id AND u.service = s.service)
            ORDER BY 2";
        let mut users: HashMap<i64, Vec<IdUser>> = HashMap::new();
        for Row { id, service, function_path } in tx.fetch(all, &[]).await? {
            users.entry(id).or_default().push(IdUser { service, function_path });
        }
        Ok(Self(users))
    }

    fn of(&self, id: i64) -> &[IdUser] {
        self.0.get(&id).map_or(&[], Vec::as_slice)
    }

    pub fn conflict(
        &self,
        id: i64,
        claimant: &IdUser,
        claimed_types: &BTreeSet<String>,
        recorded_types: &BTreeSet<String>,
    ) -> Option<&IdUser> {
        conflict(claimant, claimed_types, self.of(id), recorded_types)
    }

    /// Records that the service uses these subscriptions, and no others.
    pub async fn save(&self, tx: &mut Tx<'_>, service: &str, saved: &[Saved<'_>]) -> Result<()> {
        self.join(tx, saved).await?;
        self.leave(tx, service, saved).await
    }

    /// It joins the other users of each subscription, or takes their place.
    async fn join(&self, tx: &mut Tx<'_>, saved: &[Saved<'_>]) -> Result<()> {
        let (mut cleared, mut added) = (Vec::new(), BTreeSet::new());
        for &(id, Entry { claimant, takes_over, .. }) in saved {
            let before = self.of(id);
            if *takes_over || before.is_empty() {
                cleared.push(id);
            } else if before.contains(claimant)
                && before.iter().all(|other| other.function_path.is_some())
            {
                continue;
            }
            // Those of protocol 1 are about to lose their mention on the subscription. Having been
            // admitted beside this function, they are taken to have it too.
            let unlisted =
                before.iter().filter(|other| !takes_over && other.function_path.is_none());
            let users = unlisted.chain([claimant]);
            added.extend(users.map(|user| (id, &user.service, &claimant.function_path)));
        }
        let clear = "DELETE FROM outbox_handler_services WHERE subscription_id IN (SELECT value FROM {each:$1})";
        write_rows(tx, clear, &cleared).await?;
        // Without a WHERE, SQLite would read ON as part of a join.
        let add = "INSERT INTO outbox_handler_services (subscription_id, service, function_path)
                   SELECT CAST(value ->> 0 AS bigint), value ->> 1, value ->> 2 FROM {json_rows:$1} WHERE TRUE
                   ON CONFLICT (subscription_id, service) DO UPDATE SET function_path = excluded.function_path";
        write_rows(tx, add, &Vec::from_iter(added)).await
    }

    /// Takes the service off the shared subscriptions that it no longer has, so that it does not find
    /// them missing. One that it had alone stays its own, until that is retired.
    async fn leave(&self, tx: &mut Tx<'_>, service: &str, saved: &[Saved<'_>]) -> Result<()> {
        let kept: BTreeSet<&i64> =
            saved.iter().flat_map(|(id, entry)| entry.older.iter().chain([id])).collect();
        let mut left = Vec::new();
        for (id, users) in self.0.iter().filter(|(id, _)| !kept.contains(id)) {
            let other = users.iter().find(|user| user.service != service);
            if let Some(other) = other.filter(|_| users.iter().any(|user| user.service == service))
            {
                left.push((id, service, &other.service));
            }
        }
        for sql in [
            "DELETE FROM outbox_handler_services WHERE (subscription_id, service) IN (
                 SELECT CAST(value ->> 0 AS bigint), value ->> 1 FROM {json_rows:$1})",
            "UPDATE outbox_subscriptions AS s SET service = one.value ->> 2 FROM {json_rows:$1} AS one
             WHERE s.id = CAST(one.value ->> 0 AS bigint) AND s.service = one.value ->> 1",
        ] {
            write_rows(tx, sql, &left).await?;
        }
        Ok(())
    }
}
