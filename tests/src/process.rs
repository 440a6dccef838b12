//! A child process whose output is kept, and which never outlives its test.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{self, Child, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};
pub use rustix::process::Signal;
use rustix::process::{Pid, WaitOptions, kill_process, waitpid};

use crate::wait::{wait_for, wait_until};

/// The files that hold a process's output.
#[derive(Clone, Debug)]
pub(crate) struct Transcript {
    pub command_line: String,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Transcript {
    pub fn new(command_line: String, stem: &Path) -> Self {
        Self {
            command_line,
            stdout: stem.with_extension("out"),
            stderr: stem.with_extension("err"),
        }
    }

    pub fn stdout(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(&self.stdout)?).into_owned())
    }

    pub fn stderr(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(&self.stderr)?).into_owned())
    }
}

/// A running program. Dropping it kills and reaps it.
#[derive(Debug)]
#[must_use = "the process is killed when this is dropped"]
pub struct Process {
    child: Child,
    transcript: Transcript,
}

impl Process {
    pub(crate) fn spawn(mut command: process::Command, transcript: Transcript) -> Result<Self> {
        let child = command
            .stdin(Stdio::null())
            .stdout(File::create(&transcript.stdout)?)
            .stderr(File::create(&transcript.stderr)?)
            .spawn()
            .with_context(|| format!("cannot start `{}`", transcript.command_line))?;
        Ok(Self { child, transcript })
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// What it has written to standard error so far.
    pub fn log(&self) -> Result<String> {
        self.transcript.stderr()
    }

    /// What it has written to standard output so far.
    pub fn results(&self) -> Result<String> {
        self.transcript.stdout()
    }

    /// Whether it has not ended.
    pub fn is_running(&mut self) -> Result<bool> {
        Ok(self.child.try_wait()?.is_none())
    }

    /// Waits until it logs this text. An error if it ends without having done so.
    pub async fn wait_for_log(&mut self, text: &str) -> Result<()> {
        wait_until(&format!("`{}` to log {text:?}", self.transcript.command_line), async || {
            let was_running = self.is_running()?;
            let logged = self.log()?.contains(text);
            ensure!(logged || was_running, "it ended first");
            Ok(logged)
        })
        .await
    }

    /// Sends it a signal. An error if it has ended, since its id may be another's by now.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        ensure!(self.is_running()?, "`{}` has already ended", self.transcript.command_line);
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Sends SIGSTOP, and returns once every thread has stopped. SIGCONT wakes it.
    pub fn freeze(&mut self) -> Result<()> {
        self.signal(Signal::STOP)?;
        let change = waitpid(Some(Pid::from_child(&self.child)), WaitOptions::UNTRACED)?;
        let stopped = change.is_some_and(|(_, status)| status.stopped());
        ensure!(stopped, "`{}` ended instead of stopping", self.transcript.command_line);
        Ok(())
    }

    /// Waits until it ends.
    pub async fn wait(mut self) -> Result<Output> {
        let command_line = self.transcript.command_line.clone();
        let what = format!("`{command_line}` to end");
        let status = wait_for(&what, async || Ok(self.child.try_wait()?)).await?;
        Ok(Output { command_line, status, stdout: self.transcript.stdout()?, stderr: self.log()? })
    }

    /// Sends SIGTERM and expects a clean end.
    pub async fn stop(mut self) -> Result<Output> {
        self.signal(Signal::TERM)?;
        self.wait().await?.success()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Err(error) = self.child.kill().and_then(|()| self.child.wait()) {
            eprintln!("cannot end `{}`: {error}", self.transcript.command_line);
        }
    }
}

/// How a program ended, and what it wrote.
#[derive(Debug)]
pub struct Output {
    command_line: String,
    /// How it ended.
    pub status: ExitStatus,
    /// Its results.
    pub stdout: String,
    /// Its logs.
    pub stderr: String,
}

impl Output {
    /// An error unless it exited with 0.
    pub fn success(self) -> Result<Self> {
        ensure!(self.status.success(), "`{}` ended with {}", self.command_line, self.status);
        Ok(self)
    }

    /// Its standard error, provided that it exited with an error code of its own: not by a signal
    /// or a panic, with no backtrace and with no result.
    pub fn refusal(self) -> Result<String> {
        let Self { command_line, status, stdout, stderr } = self;
        let refused = status.code().is_some_and(|code| code != 0 && code != 101);
        ensure!(refused, "`{command_line}` was not refused: it ended with {status}");
        ensure!(stdout.is_empty(), "`{command_line}` was refused, yet printed a result");
        let crashed = stderr.contains("panicked") || stderr.to_lowercase().contains("backtrace");
        ensure!(!crashed, "`{command_line}` printed a panic or a backtrace");
        Ok(stderr)
    }
}
