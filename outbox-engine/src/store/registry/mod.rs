//! Recording handlers as subscriptions.

mod services;
mod terms;

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;

use super::error::Result;
use super::sql::{Access, Sql, Tx, values};
use crate::queue::handler_ids::IdUser;
use crate::queue::subscription::{HandlerSpec, Subscription};
use services::IdUsers;
use terms::{RecordedTerms, Terms};

/// Why handlers were not recorded.
pub(crate) enum Refusal {
    /// The names of these two were once recorded as one handler's.
    OneSubscription([Arc<HandlerSpec>; 2]),
    /// Another service has this handler's `name` for a different function.
    Taken { handler: Arc<HandlerSpec>, name: String, by: IdUser },
}

#[derive(Clone)]
pub(crate) struct Registry {
    sql: Sql,
}

impl Registry {
    pub(super) fn new(sql: Sql) -> Self {
        Self { sql }
    }

    /// Records all of a service's handlers, or none. `take_over` has the ids that it takes from other
    /// services. Relays wait meanwhile, so it writes only what has changed.
    pub async fn record(
        &self,
        service: &str,
        handlers: &[Arc<HandlerSpec>],
        take_over: &[String],
    ) -> Result<std::result::Result<Vec<Subscription>, Refusal>> {
        let mut tx = self.sql.begin(Access::Write).await?;
        tx.execute("SELECT {lock:registry}", &[]).await?;
        let ids = subscriptions_by_name(&mut tx).await?;
        let recorded = RecordedTerms::read(&mut tx).await?;
        let users = IdUsers::read(&mut tx).await?;

        let mut handler_of = HashMap::new();
        let mut saved = Vec::new();
        for handler in handlers {
            let terms = Terms::of(handler, service);
            let claimant = IdUser {
                service: service.into(),
                function_path: Some(handler.function_path.clone()),
            };
            let takes_over =
                handler.names().any(|name| take_over.iter().any(|taken| taken == name));
            let mut known = Vec::new();
            for (name, &id) in handler.names().filter_map(|name| Some((name, ids.get(name)?))) {
                if let Some(other) =
                    handler_of.insert(id, handler).filter(|other| other.id != handler.id)
                {
                    return Ok(Err(Refusal::OneSubscription([
                        Arc::clone(other),
                        Arc::clone(handler),
                    ])));
                }
                let conflict =
                    users.conflict(id, &claimant, &terms.event_types, &recorded.event_types(id));
                if let Some(user) = conflict.filter(|_| !takes_over) {
                    let (handler, name) = (Arc::clone(handler), name.to_owned());
                    return Ok(Err(Refusal::Taken { handler, name, by: user.clone() }));
                }
                known.push(id);
            }
            known.sort_unstable();
            known.dedup();

            let id = recorded.save(&mut tx, known.pop(), &terms, handler).await?;
            users.add(&mut tx, id, &claimant, takes_over).await?;
            for name in handler.names().filter(|name| !ids.contains_key(*name)) {
                let insert =
                    "INSERT INTO outbox_handler_ids (name, subscription_id) VALUES ($1, $2)";
                tx.execute(insert, values![name, id]).await?;
            }
            for older in known {
                merge(&mut tx, older, id).await?;
            }
            saved.push((id, handler));
        }
        users.leave(&mut tx, service, |id| !handler_of.contains_key(&id)).await?;
        let subscriptions = with_merged(&mut tx, saved).await?;
        tx.commit().await?;
        Ok(Ok(subscriptions))
    }
}

async fn subscriptions_by_name(tx: &mut Tx<'_>) -> Result<HashMap<String, i64>> {
    #[derive(Deserialize)]
    struct Row {
        name: String,
        subscription_id: i64,
    }
    let rows: Vec<Row> =
        tx.fetch("SELECT name, subscription_id FROM outbox_handler_ids", &[]).await?;
    Ok(rows.into_iter().map(|row| (row.name, row.subscription_id)).collect())
}

/// Each handler's own subscription, and those that were merged into it.
async fn with_merged(
    tx: &mut Tx<'_>,
    saved: Vec<(i64, &Arc<HandlerSpec>)>,
) -> Result<Vec<Subscription>> {
    #[derive(Deserialize)]
    struct Row {
        id: i64,
        job_name: String,
        successor: i64,
    }
    let all = "SELECT id, job_name, coalesce(successor_id, id) AS successor FROM outbox_subscriptions ORDER BY id";
    let mut by_successor: HashMap<i64, Vec<Row>> = HashMap::new();
    for row in tx.fetch::<Row>(all, &[]).await? {
        by_successor.entry(row.successor).or_default().push(row);
    }
    let subscriptions = saved.into_iter().flat_map(|(id, handler)| {
        let rows = by_successor.remove(&id).into_iter().flatten();
        rows.map(|Row { id, job_name, .. }| Subscription {
            id,
            job_name,
            handler: Arc::clone(handler),
        })
    });
    Ok(subscriptions.collect())
}

/// A handler was renamed without an alias, and has the alias now. The older subscription gets no
/// more jobs, and keeps those that the newer never had, under their old job ids.
async fn merge(tx: &mut Tx<'_>, older: i64, newer: i64) -> Result<()> {
    for sql in [
        "UPDATE outbox_handler_ids SET subscription_id = $2 WHERE subscription_id = $1",
        "UPDATE outbox_subscriptions
         SET successor_id = $2, retired = TRUE, absent_since = NULL, missing_since = NULL
         WHERE id = $1 OR successor_id = $1",
        "DELETE FROM outbox_jobs WHERE subscription_id = $1 AND state <> 'running' AND NOT EXISTS (
             SELECT 1 FROM {each:outbox_jobs.events} AS member WHERE NOT EXISTS (
                 SELECT 1 FROM outbox_events e, {all_routes} AS r
                 WHERE e.id = member.value AND r.subscription_id = $2 AND r.since < {ms:processed_at}
                   AND (r.event_type = e.event_type OR {matches:r,e.event_type})))",
    ] {
        tx.execute(sql, values![older, newer]).await?;
    }
    delete_routes(tx, older).await
}

/// The subscription gets no more jobs. Needs the registry lock.
async fn delete_routes(tx: &mut Tx<'_>, subscription: i64) -> Result<()> {
    for sql in [
        "DELETE FROM outbox_routes WHERE subscription_id = $1",
        "DELETE FROM outbox_held_routes WHERE subscription_id = $1",
    ] {
        tx.execute(sql, values![subscription]).await?;
    }
    Ok(())
}

/// Ends a subscription. Returns its handler's id, unless it had ended before.
pub(super) async fn retire(sql: &Sql, subscription: i64) -> Result<Option<String>> {
    let mut tx = sql.begin(Access::Write).await?;
    tx.execute("SELECT {lock:registry}", &[]).await?;
    delete_routes(&mut tx, subscription).await?;
    let retire = "UPDATE outbox_subscriptions SET retired = TRUE WHERE id = $1 AND NOT retired RETURNING handler_id";
    let handler = tx.column(retire, values![subscription]).await?.pop();
    tx.commit().await?;
    Ok(handler)
}
