//! Everything that faults happen to. Each part has a lock, and so suffers one fault at a time.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use outbox_chaos::database::{Connection, TABLES};
use outbox_chaos::journal::Journal;
use outbox_rig::{Postgres, Proxy, Redis};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use crate::options::Setup;
use crate::worker::Worker;
use crate::workload::ACCOUNTS;

pub const WORKERS: usize = 4;
pub const LEASE: Duration = Duration::from_secs(1);

const POSTGRES_SETTINGS: &[&str] = &[
    "fsync=on",
    // Connections that fell silent stay open on the server.
    "max_connections=600",
    // Commits that do not wait for the disk then stay unwritten for as long as Postgres allows.
    "wal_writer_delay=10s",
];

pub struct Stage {
    pub workers: Vec<Mutex<Worker>>,
    /// One for each worker, then the publishers'.
    pub postgres_links: Vec<Mutex<Proxy>>,
    /// One for each worker.
    pub redis_links: Vec<Mutex<Proxy>>,
    pub postgres: Option<Mutex<Postgres>>,
    pub redis: Option<Mutex<Redis>>,
    /// The database, through no proxy.
    pub direct_url: String,
    pub publishers_url: String,
    pub journal: PathBuf,
}

impl Stage {
    /// Starts the servers and the workers, and waits until those serve.
    pub async fn set(setup: Setup, folder: &Path) -> Result<Self> {
        let file_url = format!("sqlite://{}?mode=rwc", folder.join("outbox.db").display());
        let mut stage = Self {
            workers: Vec::new(),
            postgres_links: Vec::new(),
            redis_links: Vec::new(),
            postgres: None,
            redis: None,
            direct_url: file_url,
            publishers_url: String::new(),
            journal: folder.join("journal"),
        };
        if setup != Setup::Sqlite {
            let postgres = Postgres::start(POSTGRES_SETTINGS).await?;
            stage.direct_url = postgres.url("postgres");
            stage.postgres = Some(Mutex::new(postgres));
        }
        if setup == Setup::Redis {
            stage.redis = Some(Mutex::new(Redis::start().await?));
        }
        Journal::open(&stage.journal)?;
        stage.create_tables().await?;

        for number in 0..WORKERS {
            let command = stage.worker_command().await?;
            let logs = folder.join(format!("worker-{number}"));
            stage.workers.push(Mutex::new(Worker::new(command, logs)));
        }
        stage.publishers_url = stage.link_to_database().await?;
        stage.start_workers().await?;
        Ok(stage)
    }

    async fn create_tables(&self) -> Result<()> {
        let accounts: Vec<_> = (0..ACCOUNTS).map(|id| format!("({id}, 0)")).collect();
        let sql = format!("{TABLES} INSERT INTO accounts VALUES {}", accounts.join(", "));
        Connection::open(&self.direct_url).await?.execute(&sql).await
    }

    /// A URL of the database, through a new proxy if it is a server.
    async fn link_to_database(&mut self) -> Result<String> {
        let Some(postgres) = &mut self.postgres else { return Ok(self.direct_url.clone()) };
        let link = Proxy::start(postgres.get_mut().port()).await?;
        let url = format!("postgres://postgres@127.0.0.1:{}/postgres", link.port());
        self.postgres_links.push(Mutex::new(link));
        Ok(url)
    }

    async fn worker_command(&mut self) -> Result<Command> {
        let program =
            if self.postgres.is_some() { "chaos-postgres-worker" } else { "chaos-sqlite-worker" };
        let mut command = Command::new(std::env::current_exe()?.with_file_name(program));
        // No setting of the caller's may point a worker at a server that is not the run's.
        command.env_clear();
        command.env("CHAOS_JOURNAL", &self.journal);
        command.env("DATABASE_URL", self.link_to_database().await?);
        if let Some(redis) = &mut self.redis {
            let link = Proxy::start(redis.get_mut().port()).await?;
            command.env("REDIS_URL", format!("redis://127.0.0.1:{}", link.port()));
            self.redis_links.push(Mutex::new(link));
        }
        command.args(["run", "--lease", &format!("{}ms", LEASE.as_millis())]);
        command.args(["--shutdown-grace", "200ms", "--pool-size", "4"]);
        Ok(command)
    }

    /// Waits until every worker serves.
    pub async fn start_workers(&self) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(60);
        for worker in &self.workers {
            let mut worker = worker.lock().await;
            while !worker.has_started()? {
                ensure!(Instant::now() < deadline, "a worker did not start");
                worker.revive()?;
                sleep(Duration::from_millis(50)).await;
            }
        }
        Ok(())
    }

    /// Restarts workers that have ended, as an orchestrator would. It returns only an error.
    pub async fn supervise(&self) -> anyhow::Error {
        loop {
            for mut worker in self.workers.iter().filter_map(|worker| worker.try_lock().ok()) {
                if let Err(error) = worker.revive() {
                    return error;
                }
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    pub fn postgres(&self) -> Result<&Mutex<Postgres>> {
        self.postgres.as_ref().context("this set-up has no Postgres")
    }

    pub fn redis(&self) -> Result<&Mutex<Redis>> {
        self.redis.as_ref().context("this set-up has no Redis")
    }
}
