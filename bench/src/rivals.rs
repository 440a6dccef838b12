//! Other systems' benchmarks of the same workload, each a program that prints a line of JSON last.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::lab::Lab;

/// These have only the drain.
const IN_RUST: [&str; 3] = ["graphile-worker-rs", "riverqueue", "floor-rs"];
/// These have only `process`, which no other has. The second is the crate in `bench/dbos`.
const OF_PROCESSES: [&str; 2] = ["dbos", "dbos-rs"];
const DBOS_CRATE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/dbos/target/release/dbos-rival");

pub struct Rivals {
    folder: PathBuf,
    names: Vec<String>,
}

impl Rivals {
    pub fn new(folder: Option<&Path>, names: &[String]) -> Self {
        Self {
            folder: folder.map(Path::to_owned).unwrap_or_default(),
            names: if folder.is_some() { names.to_vec() } else { Vec::new() },
        }
    }

    /// Runs each rival once, tuned, and returns its name and figures.
    pub async fn run(
        &self,
        lab: &Lab,
        scenario: &str,
        events: Option<usize>,
    ) -> Result<Vec<(String, Value)>> {
        let mut results = Vec::new();
        for name in &self.names {
            let mut command = if OF_PROCESSES.contains(&name.as_str()) != (scenario == "process") {
                continue;
            } else if name == "dbos-rs" {
                Command::new(DBOS_CRATE)
            } else if !IN_RUST.contains(&name.as_str()) {
                let mut node = Command::new("node");
                node.arg("run.mjs");
                node
            } else if scenario == "drain" {
                Command::new(self.folder.canonicalize()?.join("rust/target/release/rust-peers"))
            } else {
                continue;
            };
            if name != "dbos-rs" {
                command.current_dir(&self.folder).args([name, scenario, "--preset", "tuned"]);
            }
            command
                .args(events.iter().flat_map(|events| ["--events".to_owned(), events.to_string()]));
            results.push((format!("{name}, tuned"), figures(lab, name, command).await?));
        }
        Ok(results)
    }

    /// Runs a script of ours on one rival's modules, if that rival was chosen.
    pub async fn script(
        &self,
        lab: &Lab,
        name: &str,
        script: &str,
        events: usize,
    ) -> Result<Option<Value>> {
        if !self.names.iter().any(|chosen| chosen == name) {
            return Ok(None);
        }
        let mut node = Command::new("node");
        node.current_dir(&self.folder).args(["--input-type=module", "--eval", script]);
        node.env("EVENTS", events.to_string());
        figures(lab, name, node).await.map(Some)
    }
}

async fn figures(lab: &Lab, name: &str, mut command: Command) -> Result<Value> {
    command.env("DATABASE_URL", lab.admin_url()).env("REDIS_URL", lab.redis_url());
    lab.clear().await?;
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {name}"))?;
    ensure!(output.status.success(), "{name} failed");
    Ok(serde_json::from_str(
        String::from_utf8(output.stdout)?.lines().last().context("no output")?,
    )?)
}

pub fn figure(figures: &Value, name: &str) -> Result<f64> {
    figures[name].as_f64().with_context(|| format!("a rival gave no {name}"))
}
