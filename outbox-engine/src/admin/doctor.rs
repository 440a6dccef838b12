//! Every check of `doctor`: the server, its locks, the schema, Redis, the work itself and old transactions.

use std::fmt;
use std::time::Duration;

use outbox_core::engine_api::AnyPool;

use super::locks::check_locks;
use super::schema::borrowed_outbox;
use super::{Admin, Diagnosis, Finding, Level, Pending, Result, Status, require_schema};
use crate::ErrorKind;
use crate::convert::duration;
use crate::phrases::age;
use crate::store::Store;
use crate::store::admin::{AdminStore, PostgresChecks, Precision};
use crate::wakeup::transport::RedisAddress;

const DEFAULT_OLD_TRANSACTION: Duration = Duration::from_secs(300);
/// How many of the newest events are searched for types that only `*` takes, and how many are named.
const EVENTS_SEARCHED: i64 = 1_000_000;
const MAX_TYPES_NAMED: i64 = 100;

/// Runs every check when awaited, and gives a [`Diagnosis`]. Made by [`Admin::doctor`].
#[must_use = "it does nothing until it is awaited"]
pub struct Doctor {
    admin: Admin,
    redis_url: Option<String>,
    old_transaction: Duration,
    findings: Vec<Finding>,
}

impl Admin {
    /// Looks for what is stuck, and names each remedy. A database that cannot be reached, or that
    /// lacks the schema, is a finding and not an error.
    pub fn doctor(&self) -> Doctor {
        Doctor {
            admin: self.clone(),
            redis_url: None,
            old_transaction: DEFAULT_OLD_TRANSACTION,
            findings: Vec::new(),
        }
    }

    /// The part of [`doctor`](Self::doctor) that judges a status: the relay, queues, handlers, keys,
    /// tenants and dead letters. It reads the database only for failing handlers and blocked keys.
    pub async fn diagnose(&self, status: &Status) -> Result<Diagnosis> {
        let mut diagnosis = Diagnosis::default();
        diagnosis.check_work(&*self.store().await?, status).await?;
        Ok(diagnosis)
    }
}

impl Doctor {
    /// Checks the Redis that the workers use, too.
    pub fn redis_url(self, url: impl Into<String>) -> Self {
        Self { redis_url: Some(url.into()), ..self }
    }

    /// Names the Postgres transactions that have been open for this long. Five minutes by default.
    pub fn old_transaction(self, age: Duration) -> Self {
        Self { old_transaction: age, ..self }
    }

    /// Adds what checks of your own have found. They are listed after the schema's.
    pub fn findings(mut self, findings: impl IntoIterator<Item = Finding>) -> Self {
        self.findings.extend(findings);
        self
    }

    async fn run(self) -> Result<Diagnosis> {
        let Self { admin, redis_url, old_transaction, findings: added } = self;
        let (store, pool) = (admin.store().await?, &admin.pool);
        let mut findings = Diagnosis::default();
        let is_usable = check_database(&store, pool, &mut findings).await?;
        added.into_iter().for_each(|finding| findings.push(finding));
        if !is_usable {
            return Ok(findings);
        }
        let status = store.status(Precision::Quick).await?;
        match redis_url {
            Some(url) => check_redis(&url, &admin.store, &mut findings).await,
            None if status.workers().iter().any(|worker| worker.uses_redis()) => {
                let text = "workers use Redis, which was not checked".into();
                findings.add("redis", Level::Warning, text, "give `doctor` their REDIS_URL");
            }
            None => {}
        }
        findings.check_work(&store, &status).await?;
        check_catch_all(&store, &status, &mut findings).await?;
        if let Some(postgres) = store.postgres_checks() {
            check_transactions(&postgres, old_transaction, &mut findings).await?;
        }
        Ok(findings)
    }
}

impl IntoFuture for Doctor {
    type Output = Result<Diagnosis>;
    type IntoFuture = Pending<'static, Diagnosis>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

/// Leaves out the URL, which may hold a password.
impl fmt::Debug for Doctor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Doctor")
            .field("old_transaction", &self.old_transaction)
            .finish_non_exhaustive()
    }
}

/// Returns whether the database answers and has a schema that can be read, which the other checks need.
async fn check_database(
    store: &AdminStore,
    pool: &AnyPool,
    findings: &mut Diagnosis,
) -> Result<bool> {
    if let Err(error) = store.ping().await {
        let text = format!("cannot connect to {}: {error}", pool.kind());
        findings.add(
            "database",
            Level::Problem,
            text,
            "check DATABASE_URL, and that the server is up",
        );
        return Ok(false);
    }
    if let Some(postgres) = store.postgres_checks() {
        check_server(&postgres, findings).await?;
    }
    findings.otherwise("database", format!("{} answers", pool.kind()));
    if let Some(postgres) = store.postgres_checks()
        && !check_locks(&postgres, findings).await?
    {
        return Ok(false);
    }
    let version = require_schema(store, pool).await;
    match &version {
        Ok(version) => match store.postgres_checks() {
            Some(postgres) => check_schema(&postgres, *version, findings).await?,
            None => findings.otherwise("schema", format!("version {version}")),
        },
        Err(error) => {
            let remedy = match error.kind() {
                ErrorKind::TooOld => "use the release that migrated the outbox, or a newer one",
                _ => "`migrate`, or check the search_path",
            };
            findings.add("schema", Level::Problem, error.to_string(), remedy);
        }
    }
    Ok(version.is_ok())
}

async fn check_schema(
    postgres: &PostgresChecks<'_>,
    version: i64,
    findings: &mut Diagnosis,
) -> Result<()> {
    let location = postgres.location().await?;
    if let Some([text, remedy]) = borrowed_outbox(&location) {
        findings.add("schema", Level::Warning, text, remedy);
    }
    if !postgres.has_index_of_wide_chunks().await? {
        let text =
            "the index outbox_jobs_wide is missing or invalid, so `erase` reads every open job";
        let remedy = "drop it if it exists, and `CREATE INDEX CONCURRENTLY outbox_jobs_wide ON outbox_jobs \
                      (last_event) WHERE last_event - first_event > 20000`";
        findings.add("schema", Level::Warning, text.into(), remedy);
    }
    findings.otherwise("schema", format!("version {version}, in the schema {}", location.schema));
    for sequence in postgres.sequences_behind().await? {
        let remedy = format!("as its owner, `{}`", sequence.remedy);
        findings.add("sequences", Level::Problem, sequence.to_string(), remedy);
    }
    findings.otherwise("sequences", "each is ahead of the ids in use");
    Ok(())
}

async fn check_server(postgres: &PostgresChecks<'_>, findings: &mut Diagnosis) -> Result<()> {
    if let Some(cause) = postgres.why_read_only().await? {
        let text = format!("the database takes no writes, as {cause}");
        let remedy = "point DATABASE_URL at a primary that does: no worker can work here";
        findings.add("database", Level::Problem, text, remedy);
    }
    for name in postgres.settings_turned_off().await? {
        let harm = match name.as_str() {
            "autovacuum" => "the outbox's tables only grow",
            _ => "a crash can lose committed events",
        };
        findings.add(
            "database",
            Level::Warning,
            format!("{name} is off, so {harm}"),
            format!("set {name} = on"),
        );
    }
    let (used, max) = postgres.connections().await?;
    if used * 10 > max * 9 {
        let text = format!("{used} of {max} connections are in use");
        findings.add(
            "database",
            Level::Warning,
            text,
            "lower --pool-size, raise max_connections, or add PgBouncer",
        );
    }
    Ok(())
}

async fn check_redis(url: &str, store: &Store, findings: &mut Diagnosis) {
    let notes = async { RedisAddress::parse(url, store)?.open().await?.examine().await };
    match notes.await {
        Ok(notes) => {
            for [text, remedy] in notes {
                findings.add("redis", Level::Warning, text, remedy);
            }
        }
        Err(error) => findings.add(
            "redis",
            Level::Problem,
            format!("Redis takes no offers: {error}"),
            "check REDIS_URL, and that it leads to a master with free memory; meanwhile workers claim from SQL",
        ),
    }
    findings.otherwise("redis", "it takes offers");
}

/// `*` counts as a handler of every type, so a misspelt or forgotten one is no longer a dead event.
async fn check_catch_all(
    store: &AdminStore,
    status: &Status,
    findings: &mut Diagnosis,
) -> Result<()> {
    if status.handlers().iter().flat_map(|handler| handler.event_types()).all(|name| name != "*") {
        return Ok(());
    }
    let types = store.types_only_for_catch_all(EVENTS_SEARCHED, MAX_TYPES_NAMED).await?;
    if !types.is_empty() {
        let text = format!("only \"*\" takes {}", types.join(", "));
        let remedy = "if that is no mistake, mark them `allow_unhandled`; else deploy their handlers and `backfill`";
        findings.add("patterns", Level::Warning, text, remedy);
    }
    findings.otherwise("patterns", "no recent event is taken by \"*\" alone");
    Ok(())
}

async fn check_transactions(
    postgres: &PostgresChecks<'_>,
    old: Duration,
    findings: &mut Diagnosis,
) -> Result<()> {
    for transaction in postgres.old_transactions(old).await? {
        let (name, open_for) = (transaction.name.trim(), age(duration(transaction.age_ms)));
        let text = format!(
            "a transaction ({name}) has been open for {open_for}, and keeps vacuum from the outbox"
        );
        let remedy = match transaction.pid {
            Some(pid) => format!("end it: `SELECT pg_terminate_backend({pid})`"),
            None => "it is a prepared one: `COMMIT PREPARED` or `ROLLBACK PREPARED` it".into(),
        };
        findings.add("transactions", Level::Warning, text, remedy);
    }
    findings.otherwise("transactions", "none that this role can see is old");
    Ok(())
}
