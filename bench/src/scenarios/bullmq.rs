//! A backlog is handed over to BullMQ, three jobs for each event, with no worker taking them.

use std::time::Instant;

use anyhow::{Result, ensure};
use outbox_core::DomainEvent;

use super::drain::seeded;
use crate::Options;
use crate::lab::{Lab, Setup};
use crate::report::Report;
use crate::rivals::Rival;
use crate::worker::Program;
use crate::workload::Created;

const MEASURE: &str = "relay to BullMQ, jobs/s";
const EVENTS: usize = 50_000;
const QUEUES: [&str; 3] = ["first", "second", "third"];

pub async fn measure(lab: &Lab, options: &Options, report: &mut Report) -> Result<()> {
    let site = seeded::<Created>(lab, Setup::Postgres, EVENTS).await?;
    let routes = QUEUES.map(|queue| format!("{}={queue}", Created::NAME)).join(",");
    let mut relay = Program::Commands.command()?;
    relay.args(["relay", "--until-idle", "--bullmq", &routes, "--bullmq-url", &lab.redis_url()]);
    let started = Instant::now();
    let output = relay.env("DATABASE_URL", &site.url).env_remove("REDIS_URL").output()?;
    let seconds = started.elapsed().as_secs_f64();
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    for queue in QUEUES {
        let waiting = lab.redis.command(&["LLEN", &format!("bull:{queue}:wait")]).await?;
        ensure!(waiting == EVENTS.to_string(), "{waiting} jobs arrived in {queue}");
    }
    report.add(MEASURE, Setup::Postgres.name(), (EVENTS * QUEUES.len()) as f64 / seconds);

    if let Some(rival) = options.rivals().find(|&rival| rival == Rival::OutboxBullmq) {
        let seconds = rival.time(lab, "relay", EVENTS).await?;
        report.add(MEASURE, &rival.name(), (EVENTS * QUEUES.len()) as f64 / seconds);
    }
    Ok(())
}
