//! A place for a worker process, which is filled again whenever its process ends.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

const STOP_DEADLINE: Duration = Duration::from_secs(30);

pub struct Worker {
    command: Command,
    logs: PathBuf,
    starts: u32,
    process: Option<Child>,
}

impl Worker {
    /// Each process logs to `logs` with its own number as the extension.
    pub fn new(command: Command, logs: PathBuf) -> Self {
        Self { command, logs, starts: 0, process: None }
    }

    /// The next process is started with this.
    pub fn set_command(&mut self, command: Command) {
        self.command = command;
    }

    fn log(&self) -> PathBuf {
        self.logs.with_extension(format!("{}.log", self.starts))
    }

    pub fn has_started(&self) -> Result<bool> {
        Ok(self.process.is_some() && fs::read_to_string(self.log())?.contains("worker started"))
    }

    /// Starts a process unless one runs. Only one that could not start may have ended by itself.
    pub fn revive(&mut self) -> Result<&mut Child> {
        if let Some(status) = self.process.as_mut().map(Child::try_wait).transpose()?.flatten() {
            let log = self.log();
            ensure!(!self.has_started()?, "a worker ended by itself, {status}: {}", log.display());
            self.process = None;
        }
        let process = match self.process.take() {
            Some(process) => process,
            None => {
                self.starts += 1;
                let log = File::create(self.log())?;
                let command = self.command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
                command.spawn().context("cannot start a worker")?
            }
        };
        Ok(self.process.insert(process))
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(self.revive()?), signal)?)
    }

    /// Sends a signal, and waits until the process has ended.
    pub async fn end(&mut self, signal: Signal) -> Result<()> {
        self.signal(signal)?;
        let (sent, log) = (Instant::now(), self.log());
        while let Some(process) = &mut self.process
            && process.try_wait()?.is_none()
        {
            ensure!(sent.elapsed() < STOP_DEADLINE, "a worker did not stop: {}", log.display());
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        self.process = None;
        Ok(())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some(process) = &mut self.process
            && let Err(error) = process.kill().and_then(|()| process.wait())
        {
            eprintln!("cannot end a worker: {error}");
        }
    }
}
