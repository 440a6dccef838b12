//! Everything that faults happen to. Each part has a lock, and so suffers one fault at a time.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use outbox_chaos::database::{Connection, TABLES};
use outbox_chaos::journal::Journal;
use outbox_rig::{PgBouncer, Postgres, Proxy, Redis};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};

use crate::options::{Plan, Setup};
use crate::process;
use crate::recorder::Recorder;
use crate::release::Release;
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

/// A worker that takes longer to start is restarted, as by an orchestrator's probe. A link that falls
/// silent while it migrates costs it minutes, as a migration may really take that long.
const START_PROBE: Duration = Duration::from_secs(20);

pub struct Stage {
    setup: Setup,
    /// The workers' role in Postgres.
    role: &'static str,
    pub workers: Vec<Mutex<Worker>>,
    /// One for each worker, then the publishers'.
    pub postgres_links: Vec<Mutex<Proxy>>,
    /// One for each worker.
    pub redis_links: Vec<Mutex<Proxy>>,
    pub postgres: Option<Mutex<Postgres>>,
    pub redis: Option<Mutex<Redis>>,
    pub standby: Option<Postgres>,
    pub pgbouncer: Option<PgBouncer>,
    /// Held while the gated handler's gate is closed.
    pub gate: Mutex<()>,
    pub recorder: Recorder,
    /// Whether the schema is today's.
    pub is_migrated: Arc<AtomicBool>,
    /// The database, through no proxy.
    pub direct_url: String,
    pub publishers_url: String,
    pub journal: PathBuf,
}

impl Stage {
    /// Starts the servers and the workers, and waits until those serve.
    pub async fn set(plan: &Plan, release: Release, folder: &Path) -> Result<Self> {
        let setup = plan.setup;
        let file_url = format!("sqlite://{}?mode=rwc", folder.join("outbox.db").display());
        let mut stage = Self {
            setup,
            // Limits on connections do not hold for a superuser. An upgrade run sets none.
            role: if plan.upgrade { "postgres" } else { "worker" },
            workers: Vec::new(),
            postgres_links: Vec::new(),
            redis_links: Vec::new(),
            postgres: None,
            redis: None,
            standby: None,
            pgbouncer: None,
            gate: Mutex::new(()),
            recorder: Recorder::default(),
            is_migrated: Arc::new(AtomicBool::new(release != Release::Old)),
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
            stage.add_links().await?;
            let command = stage.worker_command(number, release).await?;
            let logs = folder.join(format!("worker-{number}"));
            stage.workers.push(Mutex::new(Worker::new(command, logs)));
        }
        stage.add_postgres_link().await?;
        stage.publishers_url = stage.database_url(WORKERS, "postgres").await;
        stage.start_workers().await?;
        if !plan.upgrade {
            stage.add_detours(plan.has_pgbouncer).await?;
        }
        Ok(stage)
    }

    /// The standby is copied once the workers have migrated, so it looks like an idle outbox.
    async fn add_detours(&mut self, has_pgbouncer: bool) -> Result<()> {
        let Some(postgres) = self.postgres.as_mut().map(Mutex::get_mut) else { return Ok(()) };
        self.standby = Some(postgres.lagging_standby().await?);
        if has_pgbouncer {
            let server = format!("host=127.0.0.1 port={} user={}", postgres.port(), self.role);
            self.pgbouncer = Some(PgBouncer::start("postgres", &server).await?);
        }
        Ok(())
    }

    async fn create_tables(&self) -> Result<()> {
        let accounts: Vec<_> = (0..ACCOUNTS).map(|id| format!("({id}, 0)")).collect();
        let sql = format!("{TABLES} INSERT INTO accounts VALUES {}", accounts.join(", "));
        let mut database = Connection::open(&self.direct_url).await?;
        database.execute(&sql).await?;
        if self.postgres.is_some() {
            let role = "CREATE ROLE worker LOGIN;
                        GRANT ALL ON SCHEMA public TO worker;
                        GRANT ALL ON ALL TABLES IN SCHEMA public TO worker";
            database.execute(role).await?;
        }
        Ok(())
    }

    async fn add_postgres_link(&mut self) -> Result<()> {
        if let Some(postgres) = &mut self.postgres {
            self.postgres_links.push(Mutex::new(Proxy::start(postgres.get_mut().port()).await?));
        }
        Ok(())
    }

    async fn add_links(&mut self) -> Result<()> {
        if let Some(redis) = &mut self.redis {
            self.redis_links.push(Mutex::new(Proxy::start(redis.get_mut().port()).await?));
        }
        self.add_postgres_link().await
    }

    /// A URL of the database, through the link of this number if it is a server.
    async fn database_url(&self, link: usize, role: &str) -> String {
        let Some(link) = self.postgres_links.get(link) else { return self.direct_url.clone() };
        format!("postgres://{role}@127.0.0.1:{}/postgres", link.lock().await.port())
    }

    /// The worker program of a release, without arguments.
    pub fn command(&self, release: Release, database_url: &str) -> Result<Command> {
        let mut command = process::command(&release.worker(self.setup)?, database_url);
        // Handler ids are global, so all releases must be one service.
        command.env("CHAOS_JOURNAL", &self.journal).env("OUTBOX_SERVICE", "chaos");
        if release != Release::Old {
            command.env("CHAOS_NEW_RELEASE", "1");
        }
        Ok(command)
    }

    pub async fn worker_command(&self, number: usize, release: Release) -> Result<Command> {
        let mut command = self.command(release, &self.database_url(number, self.role).await)?;
        if let Some(link) = self.redis_links.get(number) {
            command.env("REDIS_URL", format!("redis://127.0.0.1:{}", link.lock().await.port()));
        }
        command.args(["run", "--lease", &format!("{}ms", LEASE.as_millis())]);
        command.args(["--shutdown-grace", "200ms", "--pool-size", "4"]);
        Ok(command)
    }

    /// Waits until every worker serves.
    pub async fn start_workers(&self) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(120);
        for worker in &self.workers {
            let mut worker = worker.lock().await;
            let mut probe = Instant::now() + START_PROBE;
            while !worker.has_started()? {
                ensure!(Instant::now() < deadline, "a worker did not start");
                if Instant::now() >= probe {
                    worker.end(rustix::process::Signal::KILL).await?;
                    probe = Instant::now() + START_PROBE;
                }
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

    /// Postgres, if the set-up has one, does not crash until this is dropped.
    pub async fn hold_postgres(&self) -> Option<MutexGuard<'_, Postgres>> {
        Some(self.postgres.as_ref()?.lock().await)
    }

    /// The links to Postgres but for the publishers'.
    pub fn workers_links(&self) -> &[Mutex<Proxy>] {
        self.postgres_links.get(..WORKERS).unwrap_or_default()
    }

    pub fn postgres(&self) -> Result<&Mutex<Postgres>> {
        self.postgres.as_ref().context("this set-up has no Postgres")
    }

    pub fn redis(&self) -> Result<&Mutex<Redis>> {
        self.redis.as_ref().context("this set-up has no Redis")
    }
}
