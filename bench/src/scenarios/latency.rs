//! How soon a handler starts: on an idle worker, and up to which rate it stays soon.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::load::{Carried, Embedded, Load};
use crate::Options;
use crate::lab::{Lab, Setup};
use crate::report::Report;
use crate::rivals::Rival;

const TRICKLE: Load = Load { rate: 50, seconds: 11, connections: 1 };
/// More than any contender reaches.
const FLAT_OUT: Load = Load { rate: 100_000, seconds: 6, connections: 16 };
const MAX_P99_MS: f64 = 100.0;
/// So short that pruning is part of the load.
const RETENTION: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum Contender {
    Ours(Setup),
    Rival(Rival),
}

impl Contender {
    fn all(options: &Options) -> impl Iterator<Item = Self> {
        options.setups.iter().copied().map(Self::Ours).chain(options.job_queues().map(Self::Rival))
    }

    fn name(self) -> String {
        match self {
            Self::Ours(setup) => setup.name().to_owned(),
            Self::Rival(rival) => rival.name(),
        }
    }

    async fn carry(self, lab: &Lab, load: Load) -> Result<Carried> {
        let Load { rate, seconds, connections } = load;
        match self {
            Self::Ours(setup) => {
                let site = lab.site(setup).await?;
                let worker = Embedded::start(&site, rate * seconds, RETENTION).await?;
                let carried = worker.carry(load).await?;
                worker.finish().await.map(|()| carried)
            }
            Self::Rival(rival) => rival.run(lab, "load", &[rate, seconds, connections]).await,
        }
    }

    /// The highest load that it carries with p99 under the limit, to within a tenth.
    pub async fn highest_load(self, lab: &Lab) -> Result<Load> {
        let mut carried = self.carry(lab, FLAT_OUT).await?;
        loop {
            let load =
                |share| Load { rate: (carried.events_per_second * share) as usize, ..FLAT_OUT };
            if carried.p99_ms < MAX_P99_MS {
                return Ok(load(1.0));
            }
            // One that has fallen a second behind is far from its rate.
            let lower = load(if carried.p99_ms > 1000.0 { 0.8 } else { 0.9 });
            ensure!(lower.rate >= TRICKLE.rate, "{} carries no load", self.name());
            carried = self.carry(lab, lower).await?;
        }
    }
}

pub async fn measure(lab: &Lab, options: &Options, report: &mut Report) -> Result<()> {
    for contender in Contender::all(options) {
        let Carried { p50_ms, p99_ms, .. } = contender.carry(lab, TRICKLE).await?;
        report.add("commit to handler, p50, ms", &contender.name(), p50_ms);
        report.add("commit to handler, p99, ms", &contender.name(), p99_ms);
    }
    Ok(())
}

pub async fn highest_rates(lab: &Lab, options: &Options, report: &mut Report) -> Result<()> {
    for contender in Contender::all(options) {
        let rate = contender.highest_load(lab).await?.rate as f64;
        report.add("highest rate with p99 under 100 ms, events/s", &contender.name(), rate);
    }
    Ok(())
}
