//! Handlers that make bad neighbours, and those most likely to suffer from one.

use std::fs;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use outbox_chaos::events::{Doomed, Gated, Gathered, Hung, Metered, Padded};
use outbox_chaos::journal::{Entry, Handler, Journal, Step};
use outbox_core::{Context, HandlerError, HandlerResult, State, on_domain_event};
use tokio::time::sleep;

use crate::handlers::{Call, journal_path, wrong_tenant};

const LOOK_EVERY: Duration = Duration::from_millis(100);

#[on_domain_event(
    "chaos.metered",
    id = "limited",
    backoff = "20ms",
    concurrency = 4,
    rate = "200/s"
)]
async fn limited(Metered(task): Metered, job: Context, State(log): State<Journal>) -> Result<()> {
    let call = Call::new(Handler::Limited, task, &job, log);
    call.work().await;
    call.succeed_or_stumble()
}

#[on_domain_event("chaos.metered", id = "grouped", backoff = "20ms", concurrency = 1)]
async fn grouped(events: Vec<Metered>, job: Context, State(log): State<Journal>) -> Result<()> {
    sleep(Duration::from_millis(20)).await;
    let (handler, attempt) = (Handler::Grouped, job.attempt());
    let stumbles = attempt == 1 && events.iter().any(|Metered(task)| task.stumbles);
    let step = if stumbles { Step::Failed } else { Step::Succeeded };
    log.append(events.iter().map(|Metered(task)| Entry { handler, step, attempt, id: task.id }))?;
    log.append(events.iter().filter_map(|&Metered(task)| wrong_tenant(handler, task, &job)))?;
    ensure!(!stumbles, "stumbled, as an event of the batch asked");
    Ok(())
}

#[on_domain_event("chaos.padded", id = "large", backoff = "20ms")]
async fn large(Padded(task, text): Padded, job: Context, State(log): State<Journal>) -> Result<()> {
    ensure!(text == Padded::padding(task.id), "the payload is not the one that was published");
    let call = Call::new(Handler::Large, task, &job, log);
    call.work().await;
    call.succeed_or_stumble()
}

#[on_domain_event("chaos.hung", id = "hanging", backoff = "20ms", timeout = "2s")]
async fn hanging(Hung(task): Hung, job: Context, State(log): State<Journal>) -> Result<()> {
    let call = Call::new(Handler::Hanging, task, &job, log);
    if job.attempt() == 1 {
        call.record(Step::Failed)?;
        std::future::pending::<()>().await;
    }
    call.record(Step::Succeeded)
}

#[on_domain_event("chaos.doomed", id = "failing", backoff = "20ms", attempts = 2)]
async fn failing(Doomed(task): Doomed, job: Context, State(log): State<Journal>) -> Result<()> {
    Call::new(Handler::Failing, task, &job, log).record(Step::Failed)?;
    bail!(Doomed::ERROR)
}

#[on_domain_event("chaos.gated", id = "gated", backoff = "20ms")]
async fn gated(Gated(task): Gated, job: Context, State(log): State<Journal>) -> Result<()> {
    let call = Call::new(Handler::Gated, task, &job, log);
    call.record(Step::Started)?;
    let gate = journal_path()?.with_file_name(Gated::GATE);
    while gate.try_exists()? {
        sleep(LOOK_EVERY).await;
    }
    call.record(Step::Succeeded)
}

/// Shows without a clock that a handler has more than a trickle of slots. A call that finds too few
/// others returns, as one that waited for them would itself be hanging.
#[on_domain_event("chaos.gathered", id = "parallel", backoff = "20ms")]
async fn parallel(Gathered(task): Gathered, job: Context, log: State<Journal>) -> HandlerResult {
    if !has_quorum(task.id).await? {
        return Err(HandlerError::retry_after(Duration::from_millis(20)));
    }
    Ok(Call::new(Handler::Parallel, task, &job, log.0).record(Step::Succeeded)?)
}

/// Each running call has a file. Once there are enough they stay, so the later calls succeed too.
async fn has_quorum(id: i64) -> Result<bool> {
    let running = journal_path()?.with_file_name("gathered");
    let ours = running.join(id.to_string());
    fs::create_dir_all(&running)?;
    fs::write(&ours, "")?;
    for _ in 0..5 {
        if fs::read_dir(&running)?.count() >= Gathered::QUORUM {
            return Ok(true);
        }
        sleep(LOOK_EVERY).await;
    }
    fs::remove_file(ours)?;
    Ok(false)
}
