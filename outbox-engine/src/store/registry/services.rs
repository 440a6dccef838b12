//! Which services use each handler id, and for which function.

use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;

use crate::queue::handler_ids::{IdUser, conflict};
use crate::store::error::Result;
use crate::store::sql::{Tx, values};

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

    /// Records that a service uses the subscription: beside the others, or with `alone` in their place.
    pub async fn add(&self, tx: &mut Tx<'_>, id: i64, user: &IdUser, alone: bool) -> Result<()> {
        let before = self.of(id);
        if alone || before.is_empty() {
            tx.execute(
                "DELETE FROM outbox_handler_services WHERE subscription_id = $1",
                values![id],
            )
            .await?;
        } else if before.contains(user) && before.iter().all(|other| other.function_path.is_some())
        {
            return Ok(());
        }
        // Those of protocol 1 are about to lose their mention on the subscription. Having been
        // admitted beside this function, they are taken to have it too.
        let unlisted = before.iter().filter(|other| !alone && other.function_path.is_none());
        let add = "INSERT INTO outbox_handler_services (subscription_id, service, function_path) VALUES ($1, $2, $3)
                   ON CONFLICT (subscription_id, service) DO UPDATE SET function_path = $3";
        for service in unlisted.chain([user]).map(|user| user.service.as_str()) {
            tx.execute(add, values![id, service, user.function_path.as_deref()]).await?;
        }
        Ok(())
    }

    /// Takes a service off the shared subscriptions that it no longer has, so that it does not find
    /// them missing. One that it had alone stays its own, until that is retired.
    pub async fn leave(
        &self,
        tx: &mut Tx<'_>,
        service: &str,
        has_left: impl Fn(i64) -> bool,
    ) -> Result<()> {
        for (&id, users) in self.0.iter().filter(|(id, users)| users.len() > 1 && has_left(**id)) {
            let (own, others): (Vec<_>, Vec<_>) =
                users.iter().partition(|user| user.service == service);
            let Some(other) = others.first().filter(|_| !own.is_empty()) else { continue };
            let leave =
                "DELETE FROM outbox_handler_services WHERE subscription_id = $1 AND service = $2";
            tx.execute(leave, values![id, service]).await?;
            let pass_on =
                "UPDATE outbox_subscriptions SET service = $3 WHERE id = $1 AND service = $2";
            tx.execute(pass_on, values![id, service, other.service.as_str()]).await?;
        }
        Ok(())
    }
}
