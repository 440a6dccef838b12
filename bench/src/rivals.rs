//! Other systems on the same workload. Each is a program of `bench/rivals`, which scripts/bench installs.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::lab::Lab;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Rival {
    GraphileWorker,
    GraphileWorkerRs,
    PgBoss,
    River,
    RiverRs,
    OutboxBullmq,
    Dbos,
    DbosRs,
}

#[derive(Deserialize)]
struct Timed {
    seconds: f64,
}

impl Rival {
    /// The others are job queues.
    pub fn runs_processes(self) -> bool {
        matches!(self, Self::Dbos | Self::DbosRs)
    }

    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    fn command(self, folder: &Path) -> Command {
        match self {
            Self::River => Command::new(folder.join("river")),
            Self::GraphileWorkerRs | Self::RiverRs | Self::DbosRs => {
                Command::new(folder.join("release/rust-rivals"))
            }
            Self::GraphileWorker | Self::PgBoss | Self::OutboxBullmq | Self::Dbos => {
                let mut node = Command::new("node");
                node.arg(folder.join("node/run.mjs"));
                node
            }
        }
    }

    /// Runs one of its scenarios on a new database, and returns its answer.
    pub async fn run<T: DeserializeOwned>(
        self,
        lab: &Lab,
        scenario: &str,
        numbers: &[usize],
    ) -> Result<T> {
        let name = self.name();
        let folder = std::env::var_os("BENCH_RIVALS").map(PathBuf::from);
        let mut command = self.command(&folder.context("scripts/bench installs the rivals")?);
        command.args([&name, scenario]).args(numbers.iter().map(usize::to_string));
        command.env("DATABASE_URL", lab.business_database().await?);
        let output = command.env("REDIS_URL", lab.redis_url()).stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("cannot run {name}"))?;
        ensure!(output.status.success(), "{name} failed");
        let answer = str::from_utf8(&output.stdout)?.lines().last().unwrap_or_default();
        serde_json::from_str(answer).with_context(|| format!("{name} answered {answer:?}"))
    }

    /// The seconds that a scenario takes for so many events.
    pub async fn time(self, lab: &Lab, scenario: &str, events: usize) -> Result<f64> {
        Ok(self.run::<Timed>(lab, scenario, &[events]).await?.seconds)
    }
}
