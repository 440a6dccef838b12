//! What is measured. Within a round the contenders take turns, so that a slow minute hits them all.

mod bullmq;
mod compile;
mod drain;
mod idle;
#[cfg(feature = "kafka")]
mod kafka;
mod latency;
mod migrate;
mod neighbours;
mod order;
mod pages;
mod process;
mod publish;
mod steady;
mod tenants;
mod writers;

use anyhow::Result;

use crate::lab::Lab;
use crate::report::Report;
use crate::rivals::{Rivals, figure};
use crate::{Options, Scenario};
use neighbours::Neighbours;

pub async fn run(
    scenario: Scenario,
    options: &Options,
    lab: &Lab,
    rivals: &Rivals,
    report: &mut Report,
) -> Result<()> {
    let is_long = matches!(
        scenario,
        Scenario::Backlog
            | Scenario::Steady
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
            Scenario::Drain => {
                for &events in &options.events {
                    let measure = format!("drain of {events} events, runs/s");
                    for &setup in setups {
                        report.add(
                            &measure,
                            setup.name(),
                            drain::plain(lab, setup, events).await?.rate(),
                        );
                    }
                    for (rival, figures) in rivals.run(lab, "drain", Some(events)).await? {
                        report.add(&measure, &rival, figure(&figures, "runs_per_second")?);
                    }
                }
            }
            Scenario::Latency => {
                let mut results = Vec::new();
                for &setup in setups {
                    results.push((setup.name().to_owned(), latency::measure(lab, setup).await?));
                }
                for (rival, figures) in rivals.run(lab, "latency", None).await? {
                    results
                        .push((rival, [figure(&figures, "p50_ms")?, figure(&figures, "p99_ms")?]));
                }
                for (contender, [p50, p99]) in results {
                    report.add("commit to handler, p50, ms", &contender, p50);
                    report.add("commit to handler, p99, ms", &contender, p99);
                }
            }
            Scenario::Publish => {
                publish::measure(lab, report).await?;
                for (rival, figures) in rivals.run(lab, "publish", None).await? {
                    report.add(publish::OF_BARE, &rival, figure(&figures, "ratio")?);
                }
            }
            Scenario::Sqlite => drain::sqlite(report).await?,
            Scenario::Writers => writers::measure(report).await?,
            Scenario::Features => drain::features(lab, report).await?,
            Scenario::Pages => pages::measure(lab, report).await?,
            Scenario::Bullmq => bullmq::measure(lab, rivals, report).await?,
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
            Scenario::Process => process::measure(lab, setups, rivals, report).await?,
            Scenario::OpenInstances => {
                process::beside_open_instances(lab, setups, options.waiting, report).await?
            }
            Scenario::Backlog => drain::backlog(lab, setups, report).await?,
            Scenario::Payloads => drain::payloads(lab, setups, report).await?,
            Scenario::Idle => idle::measure(lab, setups, report).await?,
            Scenario::Steady => steady::measure(lab, setups, options.minutes, report).await?,
        }
    }
    Ok(())
}
