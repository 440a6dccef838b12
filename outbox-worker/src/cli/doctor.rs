//! `doctor`.

use serde_json::json;

use super::arguments::DoctorOptions;
use super::database::{DatabaseUrl, Missing, admin_on};
use super::output::{CheckFailed, Output, inert};
use crate::admin::{Admin, Diagnosis, Finding, Level};

#[cfg(any(feature = "bullmq", feature = "__brokers"))]
const HANDLERS_DEADLINE: std::time::Duration = std::time::Duration::from_secs(5);

pub(super) async fn run(
    database: &DatabaseUrl,
    options: DoctorOptions,
    output: Output,
) -> anyhow::Result<()> {
    database.kind()?;
    let diagnosis = match database.connect(Missing::Refuse, 1).await {
        Ok(pool) => examine(&admin_on(pool), database, options).await?,
        Err(error) => {
            Diagnosis::from_iter([Finding::new("database", Level::Problem, format!("{error:#}"))
                .with_remedy("check DATABASE_URL, and that the server is up")])
        }
    };
    let findings = diagnosis.findings().iter().cloned();
    let diagnosis: Diagnosis =
        database.ignored_parameters("DATABASE_URL").into_iter().chain(findings).collect();
    let healthy = diagnosis.is_healthy();
    output.show(&json!({ "healthy": healthy, "findings": diagnosis.findings() }), |_| {
        let mut lines = Vec::new();
        for finding in diagnosis.findings() {
            let level = match finding.level() {
                Level::Ok => "ok",
                Level::Warning => "warning",
                _ => "PROBLEM",
            };
            lines.push(format!("{level:<9}{:<14}{}", finding.check(), inert(finding.text())));
            lines.extend(
                finding.remedy().map(|remedy| format!("{:23}remedy: {}", "", inert(remedy))),
            );
        }
        lines.join("\n")
    })?;
    if healthy { Ok(()) } else { Err(CheckFailed.into()) }
}

#[cfg_attr(not(feature = "bullmq"), allow(unused_variables))]
async fn examine(
    admin: &Admin,
    database: &DatabaseUrl,
    options: DoctorOptions,
) -> anyhow::Result<Diagnosis> {
    let mut doctor = admin.doctor().old_transaction(options.old_transaction);
    let redis_url = options.redis_url.as_deref().filter(|url| !url.trim().is_empty());
    // Whatever keeps the status from being read is among the other findings.
    #[cfg(feature = "__brokers")]
    {
        let status = admin.clone().statement_timeout(HANDLERS_DEADLINE).status().await;
        doctor = doctor.findings(options.brokers.examine(status.as_ref().ok()).await?);
    }
    // Without a schema there are no handlers to read, and the diagnosis says why. It also names a lock
    // on the tables, so this does not wait long for one.
    #[cfg(feature = "bullmq")]
    if let hasty = admin.clone().statement_timeout(HANDLERS_DEADLINE)
        && hasty.check_schema().await.is_ok()
    {
        let handlers = match hasty.handlers().await {
            Ok(handlers) => handlers,
            Err(error) => {
                let text = format!("cannot tell whether a BullMQ queue is recorded: {error}");
                doctor = doctor.findings([Finding::new("bullmq", Level::Warning, text)]);
                Vec::new()
            }
        };
        let is_recorded = handlers
            .iter()
            .any(|handler| !handler.is_retired() && handler.id().starts_with("bullmq:"));
        let findings = options.bullmq.examine(is_recorded, redis_url).await?;
        // SQLite makes no offers, so there REDIS_URL can only be meant for BullMQ.
        let is_bullmqs_url = !findings.is_empty() && database.is_sqlite();
        doctor = doctor.findings(findings);
        if is_bullmqs_url {
            return Ok(doctor.await?);
        }
    }
    if let Some(url) = redis_url {
        doctor = doctor.redis_url(url);
    }
    Ok(doctor.await?)
}
