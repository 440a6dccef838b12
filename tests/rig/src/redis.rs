use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::server::{Server, free_port};

/// A Redis of its own, which keeps nothing on disk.
#[derive(Debug)]
pub struct Redis {
    server: Option<Server>,
    program: PathBuf,
    arguments: Vec<String>,
    password: Option<String>,
    port: u16,
    folder: TempDir,
}

const SETTINGS_FILE: &str = "settings.conf";

impl Redis {
    /// Starts an empty server.
    pub async fn start() -> Result<Self> {
        Self::start_with("").await
    }

    /// Starts an empty server with these lines in its settings file.
    pub async fn start_with(settings: &str) -> Result<Self> {
        Self::launch("redis-server".into(), settings, &[]).await
    }

    /// Starts a server that speaks Redis's protocol and takes its flags, such as Valkey.
    pub async fn start_program(program: PathBuf) -> Result<Self> {
        Self::launch(program, "", &[]).await
    }

    /// Starts a sentinel with these lines in its settings file.
    pub async fn start_sentinel(settings: &str) -> Result<Self> {
        Self::launch("redis-server".into(), settings, &["--sentinel"]).await
    }

    async fn launch(program: PathBuf, settings: &str, arguments: &[&str]) -> Result<Self> {
        let folder = TempDir::with_prefix("outbox-redis.")?;
        std::fs::write(folder.path().join(SETTINGS_FILE), settings)?;
        let password = settings.lines().find_map(|line| line.trim().strip_prefix("requirepass "));
        let mut redis = Self {
            server: None,
            program,
            arguments: arguments.iter().map(|&argument| argument.to_owned()).collect(),
            password: password.map(str::to_owned),
            port: free_port()?,
            folder,
        };
        redis.resume().await?;
        Ok(redis)
    }

    /// Its port, the same after a restart.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Its URL.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Runs a command through `redis-cli`, and returns the reply.
    pub async fn command(&self, words: &[&str]) -> Result<String> {
        let mut command = Command::new("redis-cli");
        command.args(["-e", "-h", "127.0.0.1", "-p", &self.port.to_string()]).args(words);
        command.envs(self.password.iter().map(|password| ("REDISCLI_AUTH", password)));
        let run = tokio::task::spawn_blocking(move || command.output());
        let output = tokio::time::timeout(Duration::from_secs(30), run).await???;
        let reply = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        ensure!(
            output.status.success(),
            "{words:?} failed: {reply}{}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(reply)
    }

    /// What it has logged since it last started.
    pub fn log(&self) -> Result<String> {
        self.server.as_ref().context("Redis is not running")?.log()
    }

    /// Stops or continues its process, with its sockets left open.
    pub fn freeze(&mut self, frozen: bool) -> Result<()> {
        let server = self.server.as_mut().context("Redis is not running")?;
        server.signal(if frozen { Signal::STOP } else { Signal::CONT })
    }

    /// Kills it, and so all its data.
    pub async fn kill(&mut self) -> Result<()> {
        self.server.take().context("Redis is not running")?.end(Signal::KILL).await
    }

    /// Starts it again, empty.
    pub async fn resume(&mut self) -> Result<()> {
        let mut command = Command::new(&self.program);
        command.current_dir(self.folder.path()).arg(SETTINGS_FILE).args(&self.arguments);
        command.args(["--bind", "127.0.0.1", "--port", &self.port.to_string(), "--save", ""]);
        let log = self.folder.path().join("log");
        let ready =
            if self.arguments.is_empty() { "ready to accept connections" } else { "+monitor" };
        self.server = Some(Server::start(command, log, ready, Signal::KILL).await?);
        Ok(())
    }
}
