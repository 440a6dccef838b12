//! `doctor`.

use std::time::Duration;

use outbox_core::__private::AnyPool;
use serde_json::json;

use super::arguments::DoctorOptions;
use super::database::{DatabaseUrl, Missing};
use super::output::{CheckFailed, Output, age, inert};
use crate::builder::require_schema;
use crate::diagnosis::{Findings, Level};
use crate::store::{Precision, Store};
use crate::transport::Address;

pub(super) async fn run(
    database: &DatabaseUrl,
    options: DoctorOptions,
    output: Output,
) -> anyhow::Result<()> {
    database.kind()?;
    let mut findings = Findings::default();
    match database.connect(Missing::Refuse, 1).await {
        Ok(pool) => examine(&pool, options, &mut findings).await?,
        Err(error) => findings.add(
            "database",
            Level::Problem,
            format!("{error:#}"),
            "check DATABASE_URL, and that the server is up",
        ),
    }
    let healthy = findings.worst() < Level::Problem;
    output.show(&json!({ "healthy": healthy, "findings": findings.0 }), |_| {
        let mut lines = Vec::new();
        for finding in &findings.0 {
            let level = match finding.level {
                Level::Ok => "ok",
                Level::Warning => "warning",
                Level::Problem => "PROBLEM",
            };
            lines.push(format!("{level:<9}{:<14}{}", finding.check, inert(&finding.text)));
            lines.extend(
                finding.remedy.iter().map(|remedy| format!("{:23}remedy: {}", "", inert(remedy))),
            );
        }
        lines.join("\n")
    })?;
    if healthy { Ok(()) } else { Err(CheckFailed.into()) }
}

async fn examine(
    pool: &AnyPool,
    options: DoctorOptions,
    findings: &mut Findings,
) -> anyhow::Result<()> {
    let store = Store::patient(pool);
    server(&store, findings).await?;
    findings.otherwise("database", format!("{} answers", pool.kind()));
    if let Err(error) = require_schema(&store, pool).await {
        findings.add(
            "schema",
            Level::Problem,
            error.to_string(),
            "`migrate`, or check the search_path",
        );
        return Ok(());
    }
    findings.otherwise("schema", format!("version {}", store.schema_version().await?));

    let overview = store.overview(Precision::Quick).await?;
    let redis_url = options.redis_url.as_deref().filter(|url| !url.trim().is_empty());
    #[cfg(feature = "bullmq")]
    let redis_url = {
        let mut routes = overview.handlers.iter().filter(|handler| !handler.retired);
        let is_recorded = routes.any(|route| route.id.starts_with(outbox_core::__private::BULLMQ));
        let in_use = options.bullmq.examine(is_recorded, redis_url, findings).await?;
        redis_url.filter(|_| !(in_use && store.is_embedded()))
    };
    match redis_url {
        Some(url) => redis(url, pool, &store, findings).await,
        None if overview.workers.iter().any(|worker| worker.uses_redis) => {
            let text = "workers use Redis, which was not checked".into();
            findings.add("redis", Level::Warning, text, "give `doctor` their REDIS_URL");
        }
        None => {}
    }
    findings.diagnose(&store, &overview).await?;
    if !store.is_embedded() {
        transactions(&store, options.old_transaction, findings).await?;
    }
    Ok(())
}

async fn server(store: &Store, findings: &mut Findings) -> anyhow::Result<()> {
    for name in store.settings_turned_off().await? {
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
    if let Some((used, most)) =
        store.connections().await?.filter(|(used, most)| used * 10 > most * 9)
    {
        let text = format!("{used} of {most} connections are in use");
        findings.add(
            "database",
            Level::Warning,
            text,
            "lower --pool-size, raise max_connections, or add PgBouncer",
        );
    }
    Ok(())
}

async fn redis(url: &str, pool: &AnyPool, store: &Store, findings: &mut Findings) {
    let notes = async { Address::parse(url, pool)?.open(store).await?.examine().await };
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

async fn transactions(store: &Store, old: Duration, findings: &mut Findings) -> anyhow::Result<()> {
    for transaction in store.old_transactions(old).await? {
        let (name, open_for) = (transaction.name.trim(), age(transaction.age_ms));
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
