//! A command line aimed at one test's outbox.

use std::ffi::OsStr;
use std::path::Path;
use std::{env, process};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

use crate::fixture::Journal;
use crate::{Outbox, Output, Process, wait_for};

/// A program about to be started. Settings are passed as variables, so any flag overrides them.
#[derive(Debug)]
#[must_use = "nothing runs until this is started"]
pub struct Command<'a> {
    outbox: &'a Outbox,
    inner: process::Command,
}

impl<'a> Command<'a> {
    pub(crate) fn new(outbox: &'a Outbox, program: &Path) -> Self {
        let mut inner = process::Command::new(program);
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"OUTBOX_") {
                inner.env_remove(name);
            }
        }
        inner
            .current_dir(outbox.folder())
            .env("DATABASE_URL", outbox.database().url())
            .env_remove("REDIS_URL")
            .envs(outbox.redis_url().map(|url| ("REDIS_URL", url)))
            .env_remove("RUST_LOG")
            .env("RUST_BACKTRACE", "0")
            .env(Journal::VARIABLE, outbox.folder());
        Self { outbox, inner }
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.inner.args(args);
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.inner.env(name, value);
        self
    }

    /// Unsets a variable.
    pub fn without_env(mut self, name: &str) -> Self {
        self.inner.env_remove(name);
        self
    }

    /// Sets the program's wall clock, as `faketime -f` reads it: `+600` or `@2027-03-28 00:00:00`,
    /// in UTC. `faketime` itself would stand between the test and the process, so it is only asked
    /// for its library.
    pub async fn with_clock(self, clock: &str) -> Result<Self> {
        let ask = async || {
            let args = ["-m", "-f", "+0", "printenv", "LD_PRELOAD"];
            let answer = self.outbox.command("faketime").args(args).output().await?;
            // A process that was killed leaves a semaphore named after its id, which may come round again.
            let is_taken = answer.stderr.contains("File exists");
            (!is_taken).then(|| answer.success()).transpose()
        };
        let library = wait_for("faketime to name its library", ask).await?.stdout;
        Ok(self
            .env("LD_PRELOAD", library.trim())
            .env("TZ", "UTC")
            .env("FAKETIME", clock)
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1"))
    }

    /// Starts the program and returns at once.
    pub fn spawn(self) -> Result<Process> {
        let program = Path::new(self.inner.get_program()).file_name().unwrap_or_default();
        let words: Vec<_> = [program].into_iter().chain(self.inner.get_args()).collect();
        let command_line = words.join(OsStr::new(" ")).to_string_lossy().into_owned();
        Process::spawn(self.inner, self.outbox.new_transcript(command_line))
    }

    /// Starts a worker or a relay, and waits until it serves.
    pub async fn start(self) -> Result<Process> {
        let mut process = self.spawn()?;
        process.wait_for_log("worker started").await?;
        Ok(process)
    }

    /// Runs the program to its end, whatever that is.
    pub async fn output(self) -> Result<Output> {
        self.spawn()?.wait().await
    }

    /// Runs the program and expects it to succeed.
    pub async fn run(self) -> Result<Output> {
        self.output().await?.success()
    }

    /// Runs a worker with `--until-idle`. Whatever has not run by then was not going to.
    pub async fn drain(self) -> Result<Output> {
        self.args(["--until-idle"]).run().await
    }

    /// Runs the program and expects a [refusal](Output::refusal).
    pub async fn refusal(self) -> Result<String> {
        self.output().await?.refusal()
    }

    /// Runs the program with `--json`, and parses all of its standard output.
    pub async fn json<T: DeserializeOwned>(self) -> Result<T> {
        let stdout = self.args(["--json"]).run().await?.stdout;
        serde_json::from_str(&stdout).with_context(|| format!("unexpected JSON: {stdout:.500}"))
    }
}
