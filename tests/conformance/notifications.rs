//! Postgres' NOTIFY reaches the processes that listen.
//!
//! Polling would deliver every event without it, so these cases read the log line that names it.

use outbox_tests::{Command, Process};

use crate::support::*;

cases![
    a_published_event_wakes_the_relay: postgres_only dispatch,
    a_relayed_job_wakes_another_worker: postgres_only,
];

async fn start_with_debug_log(command: Command<'_>) -> Result<Process> {
    command.env("RUST_LOG", "info,outbox_worker=debug,outbox_engine=debug").start().await
}

/// Publishes until a notification wakes the process, which may start to listen after the first event.
async fn publish_until_woken(outbox: &Outbox, process: &Process, channel: &str) -> Result<()> {
    let names_it = |line: &str| line.contains("woken by a notification") && line.contains(channel);
    let wakings = || anyhow::Ok(process.log()?.lines().filter(|line| names_it(line)).count());
    let before = wakings()?;
    wait_until(&format!("a notification on {channel}"), async || {
        outbox.publish(basic("a")).await?;
        Ok(wakings()? > before)
    })
    .await?;
    outbox.settled().await.map(drop)
}

async fn a_published_event_wakes_the_relay(outbox: &Outbox) -> Result<()> {
    let worker = start_with_debug_log(outbox.worker(WORKER)).await?;
    publish_until_woken(outbox, &worker, "outbox_events").await
}

async fn a_relayed_job_wakes_another_worker(outbox: &Outbox) -> Result<()> {
    let worker = start_with_debug_log(outbox.worker(WORKER).args(["--no-relay"])).await?;
    let _relay = outbox.cli(["relay"]).start().await?;
    publish_until_woken(outbox, &worker, "outbox_jobs").await
}
