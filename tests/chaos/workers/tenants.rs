//! The handlers at which one tenant has a backlog, and the others a trickle.

use std::time::Duration;

use anyhow::Result;
use outbox_chaos::events::Shared;
use outbox_chaos::journal::{Handler, Journal, Step};
use outbox_chaos::start_times;
use outbox_core::{Context, State, on_domain_event};

use crate::handlers::{Call, journal_path};

#[on_domain_event("chaos.shared", id = "capped", tenant_concurrency = 2, tenant_rate = "25/s")]
async fn capped(Shared(task): Shared, job: Context, State(log): State<Journal>) -> Result<()> {
    let call = Call::new(Handler::Capped, task, &job, log);
    call.record(Step::Started)?;
    start_times::append(&journal_path()?, task.id)?;
    call.work().await;
    call.record(Step::Succeeded)
}

#[on_domain_event("chaos.shared", id = "crowded", concurrency = 2)]
async fn crowded(Shared(task): Shared, job: Context, State(log): State<Journal>) -> Result<()> {
    tokio::time::sleep(Duration::from_millis(30)).await;
    Call::new(Handler::Crowded, task, &job, log).record(Step::Succeeded)
}
