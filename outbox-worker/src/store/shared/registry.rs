//! Recording handlers as subscriptions.

use std::collections::{BTreeSet, HashMap};

use outbox_core::__private::Handler;
use serde::Deserialize;

use crate::store::sql::{Access, Tx, flag, values};
use crate::store::{Result, Store, millis};

/// A subscription that one of this binary's handlers answers to.
#[derive(Clone)]
pub(crate) struct Subscription {
    pub id: i64,
    pub job_name: String,
    pub handler: &'static Handler,
}

#[derive(Deserialize)]
struct Name {
    name: String,
    subscription_id: i64,
}

#[derive(Deserialize)]
struct Known {
    id: i64,
    job_name: String,
    heir: i64,
}

/// What is recorded of a handler.
#[derive(Deserialize, PartialEq)]
struct Terms {
    handler_id: String,
    service: String,
    queue: String,
    attempts: i64,
    backoff_ms: i64,
    timeout_ms: i64,
    #[serde(deserialize_with = "flag")]
    ordered: bool,
    concurrency: Option<i64>,
    rate_step_ns: Option<i64>,
    schedule: Option<String>,
    time_zone: Option<String>,
    #[serde(skip)]
    event_types: BTreeSet<String>,
}

impl Terms {
    fn of(handler: &Handler, service: &str) -> Self {
        let rate_step_ns = handler.rate.map(|rate| {
            let step = rate.per.as_nanos().div_ceil(rate.count.max(1).into());
            i64::try_from(step).unwrap_or(i64::MAX).clamp(1, i64::MAX / 4)
        });
        // A tick gets its one job when it is made, and not from the relay.
        let routed = handler.event_types.iter().filter(|_| handler.schedule.is_none());
        Self {
            handler_id: handler.id(),
            service: service.into(),
            queue: handler.queue.into(),
            attempts: handler.attempts.into(),
            backoff_ms: millis(handler.backoff),
            timeout_ms: millis(handler.timeout).max(1),
            ordered: handler.ordered,
            concurrency: handler.concurrency.map(i64::from),
            rate_step_ns,
            schedule: handler.schedule.map(|schedule| schedule.cron.into()),
            time_zone: handler.schedule.map(|schedule| schedule.time_zone.into()),
            event_types: routed.map(|event_type| event_type.name.into()).collect(),
        }
    }
}

/// Two handlers whose names were once recorded as one handler's.
pub(crate) type Clash = [&'static Handler; 2];

impl Store {
    /// Sets this outbox apart from all others, a copy made from it as a template included.
    #[cfg(all(feature = "redis", feature = "postgres"))]
    pub async fn installation(&self) -> Result<String> {
        let sql =
            "SELECT id || '-' || (SELECT oid FROM pg_database WHERE datname = current_database())
                   FROM outbox_installation";
        self.scalar(sql, &[]).await
    }

    /// Records all of the handlers, or none. Relays wait meanwhile, so it writes only what has changed.
    pub async fn record(
        &self,
        service: &str,
        handlers: &[&'static Handler],
    ) -> Result<std::result::Result<Vec<Subscription>, Clash>> {
        let mut tx = self.begin(Access::Write).await?;
        tx.execute("SELECT {lock:registry}", &[]).await?;
        let names: Vec<Name> =
            tx.fetch("SELECT name, subscription_id FROM outbox_handler_names", &[]).await?;
        let names: HashMap<_, _> =
            names.into_iter().map(|row| (row.name, row.subscription_id)).collect();

        let recorded = terms_in_force(&mut tx).await?;

        let mut taken = HashMap::new();
        let mut saved = Vec::new();
        for &handler in handlers {
            let mut own_names = vec![handler.id()];
            own_names.extend(handler.aliases.iter().map(|&alias| alias.to_owned()));
            let mut known: Vec<i64> =
                own_names.iter().filter_map(|name| names.get(name).copied()).collect();
            known.sort_unstable();
            known.dedup();
            if let Some(other) = known.iter().find_map(|&id| taken.insert(id, handler)) {
                return Ok(Err([other, handler]));
            }

            let terms = Terms::of(handler, service);
            let id = match known.pop() {
                Some(id) if recorded.get(&id) == Some(&terms) => id,
                id => save(&mut tx, id, &terms).await?,
            };
            for name in own_names.iter().filter(|name| !names.contains_key(*name)) {
                let insert =
                    "INSERT INTO outbox_handler_names (name, subscription_id) VALUES ($1, $2)";
                tx.execute(insert, values![name.as_str(), id]).await?;
            }
            for older in known {
                merge(&mut tx, older, id).await?;
            }
            saved.push((id, handler));
        }

        let all = "SELECT id, job_name, coalesce(successor_id, id) AS heir FROM outbox_subscriptions ORDER BY id";
        let mut families: HashMap<i64, Vec<Known>> = HashMap::new();
        for member in tx.fetch::<Known>(all, &[]).await? {
            families.entry(member.heir).or_default().push(member);
        }
        tx.commit().await?;
        let subscriptions = saved.into_iter().flat_map(|(id, handler)| {
            let family = families.remove(&id).into_iter().flatten();
            family.map(move |Known { id, job_name, .. }| Subscription { id, job_name, handler })
        });
        Ok(Ok(subscriptions.collect()))
    }
}

/// Those of each subscription that is neither retired nor absent.
async fn terms_in_force(tx: &mut Tx<'_>) -> Result<HashMap<i64, Terms>> {
    #[derive(Deserialize)]
    struct Row {
        id: i64,
        #[serde(flatten)]
        terms: Terms,
    }
    let in_force =
        "SELECT id, handler_id, service, queue, attempts, backoff_ms, timeout_ms, ordered,
                           concurrency, rate_step_ns, schedule, time_zone
                    FROM outbox_subscriptions WHERE NOT retired AND absent_since IS NULL";
    let rows: Vec<Row> = tx.fetch(in_force, &[]).await?;
    let mut terms: HashMap<_, _> = rows.into_iter().map(|row| (row.id, row.terms)).collect();
    let routes = "SELECT event_type AS name, subscription_id FROM outbox_routes WHERE NOT dropped";
    for Name { name, subscription_id } in tx.fetch(routes, &[]).await? {
        terms.entry(subscription_id).and_modify(|terms| _ = terms.event_types.insert(name));
    }
    Ok(terms)
}

async fn save(tx: &mut Tx<'_>, id: Option<i64>, terms: &Terms) -> Result<i64> {
    let sql = match id {
        None => {
            "INSERT INTO outbox_subscriptions (handler_id, job_name, service, queue, attempts,
                 backoff_ms, timeout_ms, ordered, concurrency, rate_step_ns, schedule, time_zone, last_tick)
             VALUES ($2, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, {now}) RETURNING coalesce($1, id)"
        }
        Some(_) => {
            "UPDATE outbox_subscriptions
             SET handler_id = $2, service = $3, queue = $4, attempts = $5, backoff_ms = $6,
                 timeout_ms = $7, ordered = $8, concurrency = $9, rate_step_ns = $10,
                 last_tick = CASE WHEN schedule = $11 AND time_zone = $12 THEN last_tick ELSE {now} END,
                 schedule = $11, time_zone = $12,
                 retired = FALSE, absent_since = NULL, missing_since = NULL
             WHERE id = $1 RETURNING id"
        }
    };
    let options = values![
        id,
        terms.handler_id.as_str(),
        terms.service.as_str(),
        terms.queue.as_str(),
        terms.attempts,
        terms.backoff_ms,
        terms.timeout_ms,
        terms.ordered,
        terms.concurrency,
        terms.rate_step_ns,
        terms.schedule.as_deref(),
        terms.time_zone.as_deref(),
    ];
    let id = tx.column(sql, options).await?.pop().ok_or(sqlx::Error::RowNotFound)?;
    route(tx, id, &terms.event_types).await?;
    Ok(id)
}

/// An event type that the handler no longer takes stays routed while an older worker does.
async fn route(tx: &mut Tx<'_>, id: i64, event_types: &BTreeSet<String>) -> Result<()> {
    tx.execute("UPDATE outbox_routes SET dropped = TRUE WHERE subscription_id = $1", values![id])
        .await?;
    for event_type in event_types {
        let add =
            "INSERT INTO outbox_routes (event_type, subscription_id, since) VALUES ($1, $2, {now})
                   ON CONFLICT (event_type, subscription_id) DO UPDATE SET dropped = FALSE";
        tx.execute(add, values![event_type.as_str(), id]).await?;
    }
    Ok(())
}

/// A handler was renamed without an alias, and has the alias now. The older subscription gets no
/// more jobs and keeps those that the newer never had, under their old job ids.
async fn merge(tx: &mut Tx<'_>, older: i64, newer: i64) -> Result<()> {
    for sql in [
        "UPDATE outbox_handler_names SET subscription_id = $2 WHERE subscription_id = $1",
        "UPDATE outbox_subscriptions
         SET successor_id = $2, retired = TRUE, absent_since = NULL, missing_since = NULL
         WHERE id = $1 OR successor_id = $1",
        "DELETE FROM outbox_jobs WHERE subscription_id = $1 AND state <> 'running' AND NOT EXISTS (
             SELECT 1 FROM {each:outbox_jobs.events} AS member WHERE NOT EXISTS (
                 SELECT 1 FROM outbox_events e JOIN outbox_routes r ON r.event_type = e.event_type
                 WHERE e.id = member.value AND r.subscription_id = $2 AND r.since < {ms:processed_at}))",
    ] {
        tx.execute(sql, values![older, newer]).await?;
    }
    tx.execute("DELETE FROM outbox_routes WHERE subscription_id = $1", values![older]).await?;
    Ok(())
}
