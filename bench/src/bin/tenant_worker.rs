//! The worker of the scenarios with tenants. It is a program of its own, so that the other scenarios
//! measure one that uses none of this.

#[path = "../work.rs"]
mod work;

use std::time::{Duration, UNIX_EPOCH};

use outbox_core::{DomainEvent, HandlerResult, on_domain_event};
use serde::Deserialize;

use work::Work;

/// Slower than the relay, so a burst waits both as events and as jobs.
const BRIEF: Duration = Duration::from_millis(5);

#[derive(Deserialize, DomainEvent)]
#[domain_event("hook.due")]
struct HookDue(Work);

#[derive(Deserialize, DomainEvent)]
#[domain_event("reset.due")]
struct ResetDue(Work);

#[derive(Deserialize, DomainEvent)]
#[domain_event("export.due")]
struct ExportDue(Work);

async fn perform(work: Work) -> HandlerResult {
    match work {
        Work::Probe(n) => println!("{n} {}", UNIX_EPOCH.elapsed()?.as_secs_f64()),
        Work::Brief(_) => tokio::time::sleep(BRIEF).await,
        Work::Hang => std::future::pending().await,
    }
    Ok(())
}

#[on_domain_event("hook.due")]
async fn deliver(HookDue(work): HookDue) -> HandlerResult {
    perform(work).await
}

#[on_domain_event("reset.due")]
async fn reset(ResetDue(work): ResetDue) -> HandlerResult {
    perform(work).await
}

#[on_domain_event("export.due", tenant_concurrency = 2, timeout = "1h")]
async fn export(ExportDue(work): ExportDue) -> HandlerResult {
    perform(work).await
}

outbox_worker::main!();
