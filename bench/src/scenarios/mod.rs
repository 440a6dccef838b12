//! What is measured. Within a round the contenders take turns, so that a slow minute hits them all.

mod bullmq;
mod compile;
mod distance;
mod drain;
mod idle;
#[cfg(feature = "kafka")]
mod kafka;
mod latency;
mod load;
mod migrate;
mod neighbours;
mod order;
mod pages;
mod process;
mod publish;
mod snapshot;
mod steady;
mod tenants;
mod writers;

use anyhow::Result;

use crate::lab::Lab;
use crate::report::Report;
use crate::{Options, Scenario};
use neighbours::Neighbours;

pub async fn run(
    scenario: Scenario,
    options: &Options,
    lab: &Lab,
    report: &mut Report,
) -> Result<()> {
    let is_long = matches!(
        scenario,
        Scenario::Soak
            | Scenario::Steady
            | Scenario::Snapshot
            | Scenario::Idle
            | Scenario::Payloads
            | Scenario::Pages
            | Scenario::Migrate
            | Scenario::Kafka
            | Scenario::Bursts
            | Scenario::Hangs
    );
    let setups = &options.setups;
    for _ in 0..if is_long { 1 } else { options.rounds } {
        match scenario {
            Scenario::Drain => drain::measure(lab, options, report).await?,
            Scenario::Latency => latency::measure(lab, options, report).await?,
            Scenario::Publish => publish::measure(lab, options, report).await?,
            Scenario::Highest => latency::highest_rates(lab, options, report).await?,
            Scenario::FanOut => drain::fan_out(lab, setups, report).await?,
            Scenario::Distance => distance::measure(lab, report).await?,
            Scenario::Sqlite => drain::sqlite(report).await?,
            Scenario::Writers => writers::measure(report).await?,
            Scenario::Features => drain::features(lab, report).await?,
            Scenario::Pages => pages::measure(lab, report).await?,
            Scenario::Bullmq => bullmq::measure(lab, options, report).await?,
            #[cfg(feature = "kafka")]
            Scenario::Kafka => kafka::measure(lab, options.rounds, report).await?,
            #[cfg(not(feature = "kafka"))]
            Scenario::Kafka => {
                anyhow::bail!("run `scripts/bench kafka`, which builds what it needs")
            }
            Scenario::Compile => compile::measure(report)?,
            Scenario::Migrate => migrate::measure(lab, options.kept_events, report).await?,
            Scenario::Transactions => drain::transactions(lab, setups, report).await?,
            Scenario::Batches => drain::batches(lab, setups, report).await?,
            Scenario::Order => order::measure(lab, setups, report).await?,
            Scenario::Fairness => drain::fairness(lab, setups, report).await?,
            Scenario::Bursts => {
                neighbours::measure(lab, setups, Neighbours::Healthy, options.waiting, report)
                    .await?;
            }
            Scenario::Hangs => {
                neighbours::measure(lab, setups, Neighbours::Hanging, options.waiting, report)
                    .await?;
            }
            Scenario::FullTenant => {
                tenants::full_tenant(lab, setups, options.waiting, report).await?
            }
            Scenario::Tenants => tenants::drain(lab, setups, &options.events, report).await?,
            Scenario::Process => process::measure(lab, options, report).await?,
            Scenario::OpenInstances => {
                process::beside_open_instances(lab, setups, options.waiting, report).await?
            }
            Scenario::Backlog => drain::backlog(lab, setups, report).await?,
            Scenario::Payloads => drain::payloads(lab, setups, report).await?,
            Scenario::Idle => idle::measure(lab, setups, report).await?,
            Scenario::Soak => {
                steady::soak(lab, setups, options.minutes.unwrap_or(30), report).await?
            }
            Scenario::Steady => {
                steady::beside_snapshot(lab, setups, options.minutes.unwrap_or(10), report).await?
            }
            Scenario::Snapshot => snapshot::measure(lab, report).await?,
        }
    }
    Ok(())
}
