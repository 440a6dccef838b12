//! `status --tenant`, and the tenants' part of `status`.

use super::inspect::counts;
use super::output::{Output, age, inert, table};
use crate::admin::{Admin, Status};

/// A row of either table, for a `TenantBacklog` or a `TenantJobs`.
macro_rules! row {
    ($name:expr, $jobs:expr) => {
        [
            $name.to_owned(),
            $jobs.backlog().to_string(),
            if $jobs.backlog() > 0 { age($jobs.waited()) } else { "-".into() },
            $jobs.running().to_string(),
            $jobs.retrying().to_string(),
            $jobs.dead().to_string(),
            if $jobs.is_paused() { "paused".into() } else { String::new() },
        ]
    };
}

fn header(first: &str) -> [&str; 7] {
    [first, "BACKLOG", "WAITED", "RUNNING", "RETRYING", "DEAD", ""]
}

pub(super) async fn status(
    admin: &Admin,
    tenant: &str,
    exact: bool,
    output: Output,
) -> anyhow::Result<()> {
    output.show(&admin.tenant_status(tenant).exact(exact).await?, |status| {
        let mut text = format!("tenant   {}\n", inert(status.tenant()));
        if status.is_paused() {
            text += "paused   for every handler\n";
        }
        text += &counts(status.events(), status.jobs());
        if !status.handlers().is_empty() {
            let rows = status.handlers().iter().map(|jobs| row!(jobs.handler_id(), jobs));
            text += &format!("\n\n{}", table(header("HANDLER"), rows));
        }
        text
    })
}

/// The largest backlogs and the pauses, each after an empty line. Nothing for a program without tenants.
pub(super) fn overview(status: &Status) -> String {
    let mut text = String::new();
    if !status.tenants().is_empty() {
        let rows = status.tenants().iter().map(|jobs| row!(jobs.tenant(), jobs));
        text += &format!("\n\n{}", table(header("TENANT"), rows));
    }
    let pauses = status.paused_tenants();
    if !pauses.is_empty() {
        let rows = pauses.iter().map(|pause| {
            [pause.tenant(), pause.handler_id().unwrap_or("every handler")].map(str::to_owned)
        });
        text += &format!("\n\n{}", table(["PAUSED TENANT", "FOR"], rows));
    }
    match status.paused_tenants_total().saturating_sub(pauses.len() as u64) {
        0 => text,
        more => text + &format!("\nand {more} more"),
    }
}
