//! Recording handlers as subscriptions.

mod holds;
mod reactions;
mod repair;
mod routes;
mod services;
mod terms;

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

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
    /// services. The number of statements does not depend on the number of handlers, and relays wait
    /// only for the last few, and only if a handler has changed.
    pub async fn record(
        &self,
        service: &str,
        handlers: &[Arc<HandlerSpec>],
        take_over: &[String],
    ) -> Result<std::result::Result<Vec<Subscription>, Refusal>> {
        let mut tx = self.sql.begin(Access::Write).await?;
        tx.execute("SELECT {lock:registry}", &[]).await?;
        repair::restore_lost_rows(&mut tx).await?;
        let ids = subscriptions_by_name(&mut tx).await?;
        let recorded = RecordedTerms::read(&mut tx).await?;
        let users = IdUsers::read(&mut tx).await?;

        let mut handler_of = HashMap::new();
        let mut entries = Vec::new();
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
            let id = known.pop();
            entries.push(Entry { handler, terms, claimant, takes_over, id, older: known });
        }

        let saved = recorded.save_options(&mut tx, &entries).await?;
        users.save(&mut tx, service, &saved).await?;
        add_names(&mut tx, &saved, &ids).await?;
        reactions::save(&mut tx, &saved).await?;
        let merged = merge(&mut tx, &saved).await?;
        let subscriptions = with_merged(&mut tx, &saved).await?;
        holds::update(&mut tx).await?;
        let routes = recorded.changed_routes(&saved);
        if !routes.is_empty() || !merged.is_empty() {
            routes.drop_others(&mut tx).await?;
            tx.execute("SELECT {lock:routes}", &[]).await?;
            routes.add(&mut tx).await?;
            drop_doubled_jobs(&mut tx, &merged).await?;
        }
        tx.commit().await?;
        Ok(Ok(subscriptions))
    }
}

/// A handler that may be recorded.
struct Entry<'h> {
    handler: &'h Arc<HandlerSpec>,
    terms: Terms,
    claimant: IdUser,
    takes_over: bool,
    /// The newest subscription that one of its names stands for.
    id: Option<i64>,
    /// The others, which are merged into that one.
    older: Vec<i64>,
}

/// An entry with its subscription.
type Saved<'e> = (i64, &'e Entry<'e>);

/// Runs a statement that has these rows as a JSON array in `$1`, unless there are none.
async fn write_rows<T: Serialize>(tx: &mut Tx<'_>, sql: &'static str, rows: &[T]) -> Result<()> {
    if !rows.is_empty() {
        tx.execute(sql, values![serde_json::to_string(rows)?.as_str()]).await?;
    }
    Ok(())
}

async fn add_names(
    tx: &mut Tx<'_>,
    saved: &[Saved<'_>],
    known: &HashMap<String, i64>,
) -> Result<()> {
    let mut names = Vec::new();
    for (id, entry) in saved {
        let new = entry.handler.names().filter(|name| !known.contains_key(*name));
        names.extend(new.map(|name| (name, id)));
    }
    let insert = "INSERT INTO outbox_handler_ids (name, subscription_id)
                  SELECT value ->> 0, CAST(value ->> 1 AS bigint) FROM {json_rows:$1}";
    write_rows(tx, insert, &names).await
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
async fn with_merged(tx: &mut Tx<'_>, saved: &[Saved<'_>]) -> Result<Vec<Subscription>> {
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
    let subscriptions = saved.iter().flat_map(|(id, entry)| {
        let rows = by_successor.remove(id).into_iter().flatten();
        rows.map(|Row { id, job_name, .. }| Subscription {
            id,
            job_name,
            handler: Arc::clone(entry.handler),
        })
    });
    Ok(subscriptions.collect())
}

/// A handler was renamed without an alias, and has the alias now. Its older subscriptions get no more
/// jobs. Returns them.
async fn merge(tx: &mut Tx<'_>, saved: &[Saved<'_>]) -> Result<Vec<i64>> {
    let mut pairs = Vec::new();
    for (newer, entry) in saved {
        pairs.extend(entry.older.iter().map(|older| (*older, *newer)));
    }
    for sql in [
        "UPDATE outbox_handler_ids SET subscription_id = CAST(pair.value ->> 1 AS bigint)
         FROM {json_rows:$1} AS pair WHERE subscription_id = CAST(pair.value ->> 0 AS bigint)",
        "UPDATE outbox_subscriptions AS s
         SET successor_id = CAST(pair.value ->> 1 AS bigint), retired = TRUE,
             absent_since = NULL, missing_since = NULL
         FROM {json_rows:$1} AS pair WHERE CAST(pair.value ->> 0 AS bigint) IN (s.id, s.successor_id)",
    ] {
        write_rows(tx, sql, &pairs).await?;
    }
    let older: Vec<i64> = pairs.into_iter().map(|(older, _)| older).collect();
    delete_routes(tx, &older).await?;
    Ok(older)
}

/// Merged subscriptions keep the jobs that their successor never had, under their old job ids.
async fn drop_doubled_jobs(tx: &mut Tx<'_>, merged: &[i64]) -> Result<()> {
    let delete = "
        DELETE FROM outbox_jobs
        WHERE subscription_id IN (SELECT value FROM {each:$1}) AND state <> 'running' AND NOT EXISTS (
            SELECT 1 FROM {each:outbox_jobs.events} AS member WHERE NOT EXISTS (
                SELECT 1 FROM outbox_events e, outbox_subscriptions s, {all_routes} AS r
                WHERE e.id = member.value AND s.id = outbox_jobs.subscription_id
                  AND r.subscription_id = s.successor_id AND r.since < {ms:processed_at}
                  AND (r.event_type = e.event_type OR {matches:r,e.event_type}))
              AND NOT EXISTS (
                SELECT 1 FROM outbox_deaths d, outbox_subscriptions s
                WHERE d.event_id = member.value AND s.id = outbox_jobs.subscription_id
                  AND d.subscription_id = s.successor_id))";
    tx.lock_keys(merged).await?;
    write_rows(tx, delete, merged).await
}

/// The subscriptions get no more jobs. The transaction must lock the routes before it commits.
async fn delete_routes(tx: &mut Tx<'_>, subscriptions: &[i64]) -> Result<()> {
    for sql in [
        "DELETE FROM outbox_routes WHERE subscription_id IN (SELECT value FROM {each:$1})",
        "DELETE FROM outbox_held_routes WHERE subscription_id IN (SELECT value FROM {each:$1})",
    ] {
        write_rows(tx, sql, subscriptions).await?;
    }
    Ok(())
}

/// Ends a subscription. Returns its handler's id, unless it had ended before.
pub(super) async fn retire(sql: &Sql, subscription: i64) -> Result<Option<String>> {
    let mut tx = sql.begin(Access::Write).await?;
    tx.execute("SELECT {lock:registry}", &[]).await?;
    delete_routes(&mut tx, &[subscription]).await?;
    let retire = "UPDATE outbox_subscriptions SET retired = TRUE WHERE id = $1 AND NOT retired RETURNING handler_id";
    let handler = tx.column(retire, values![subscription]).await?.pop();
    holds::update(&mut tx).await?;
    tx.execute("SELECT {lock:routes}", &[]).await?;
    tx.commit().await?;
    Ok(handler)
}
