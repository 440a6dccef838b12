use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::server::{Server, free_port, unprivileged};

/// A Postgres cluster of its own, which trusts its loopback clients.
#[derive(Debug)]
pub struct Postgres {
    server: Option<Server>,
    programs: PathBuf,
    port: u16,
    settings: Vec<String>,
    folder: TempDir,
}

impl Postgres {
    /// Makes a cluster and starts it with these settings, such as `fsync=off`.
    pub async fn start(settings: &[&str]) -> Result<Self> {
        Self::start_from(Path::new(""), settings).await
    }

    /// The same with the programs in a folder, and not those on `PATH`.
    pub async fn start_from(programs: &Path, settings: &[&str]) -> Result<Self> {
        // Root's own temporary folder may be closed to the user that Postgres runs as.
        let folder = TempDir::with_prefix_in("outbox-postgres.", "/tmp")?;
        let mut initdb = unprivileged(programs.join("initdb"), folder.path())?;
        initdb.args([
            "-D",
            "data",
            "--no-sync",
            "-E",
            "UTF8",
            "--locale=C",
            "-U",
            "postgres",
            "-A",
            "trust",
        ]);
        let made = tokio::task::spawn_blocking(move || initdb.output()).await?;
        let made = made.context("cannot run initdb; run this through scripts/test")?;
        ensure!(made.status.success(), "initdb failed: {}", String::from_utf8_lossy(&made.stderr));

        let settings = settings.iter().map(|&setting| setting.to_owned()).collect();
        let mut postgres = Self {
            server: None,
            programs: programs.to_owned(),
            port: free_port()?,
            settings,
            folder,
        };
        postgres.resume().await?;
        Ok(postgres)
    }

    /// Starts a read-only copy of the cluster as it is now: a standby that lags ever further behind.
    pub async fn lagging_standby(&self) -> Result<Self> {
        let folder = TempDir::with_prefix_in("outbox-standby.", "/tmp")?;
        let mut backup = unprivileged(self.programs.join("pg_basebackup"), folder.path())?;
        backup.args(["-D", "data", "--no-sync", "--checkpoint=fast", "-d", &self.url("postgres")]);
        let made = tokio::task::spawn_blocking(move || backup.output()).await?;
        let made = made.context("cannot run pg_basebackup")?;
        ensure!(made.status.success(), "no backup: {}", String::from_utf8_lossy(&made.stderr));
        std::fs::write(folder.path().join("data/standby.signal"), "")?;

        let (programs, settings) = (self.programs.clone(), self.settings.clone());
        let mut standby = Self { server: None, programs, port: free_port()?, settings, folder };
        standby.resume().await?;
        Ok(standby)
    }

    /// Its port, the same after a restart.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The superuser's URL for a database.
    pub fn url(&self, database: &str) -> String {
        format!("postgres://postgres@127.0.0.1:{}/{database}", self.port)
    }

    /// Ends every process at once, with no checkpoint. What was not yet written to the WAL is lost.
    pub async fn crash(&mut self) -> Result<()> {
        self.server.take().context("Postgres is not running")?.end(Signal::QUIT).await
    }

    /// Shuts down in good order, disconnecting all clients.
    pub async fn stop(&mut self) -> Result<()> {
        self.server.take().context("Postgres is not running")?.end(Signal::INT).await
    }

    /// Starts it after a crash or a stop, and waits until it has recovered.
    pub async fn resume(&mut self) -> Result<()> {
        let mut command = unprivileged(self.programs.join("postgres"), self.folder.path())?;
        command.args(["-D", "data", "-p", &self.port.to_string(), "-h", "127.0.0.1", "-k", ""]);
        command.args(self.settings.iter().flat_map(|setting| ["-c", setting]));
        let log = self.folder.path().join("log");
        self.server = Some(Server::start(command, log, "ready to accept", Signal::QUIT).await?);
        Ok(())
    }
}
