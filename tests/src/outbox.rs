//! One test's whole installation: a database, a journal, and the processes aimed at them.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail};
use outbox_core::{DomainEvent, publish, publish_all};
use outbox_rig::Postgres;
use serde::Serialize;
use tempfile::TempDir;

use crate::fixture::Journal;
use crate::process::Transcript;
use crate::program::NODE_FOLDER;
use crate::{Command, Database, DeadJob, HandlerRow, Setup, Status, wait_for};

const LOG_LINES_SHOWN: usize = 40;

/// A fresh outbox on one [`Setup`]. End it with [`destroy`](Self::destroy).
#[derive(Debug)]
pub struct Outbox {
    setup: Setup,
    database: Database,
    redis_url: Option<String>,
    journal: Journal,
    standalone: PathBuf,
    transcripts: Mutex<Vec<Transcript>>,
    folder: TempDir,
    own_postgres: Option<tokio::sync::Mutex<Postgres>>,
}

impl Outbox {
    /// Makes an empty database, not yet migrated. `standalone` is the `outbox-worker` program.
    pub async fn create(setup: Setup, standalone: impl Into<PathBuf>) -> Result<Self> {
        Self::create_on(None, setup, standalone.into()).await
    }

    /// The same on a Postgres server that the test may break.
    pub async fn on_own_postgres(standalone: impl Into<PathBuf>) -> Result<Self> {
        let postgres = Postgres::start(&["fsync=off"]).await?;
        Self::create_on(Some(postgres), Setup::Postgres, standalone.into()).await
    }

    pub(crate) async fn create_on(
        own_postgres: Option<Postgres>,
        setup: Setup,
        standalone: PathBuf,
    ) -> Result<Self> {
        let server = match &own_postgres {
            Some(postgres) => Some(postgres.url("postgres")),
            None => setup.postgres_url()?,
        };
        let folder = TempDir::with_prefix("outbox-test.")?;
        Ok(Self {
            setup,
            redis_url: setup.redis_url()?,
            journal: Journal::open(folder.path())?,
            database: Database::create(server, folder.path()).await?,
            standalone,
            transcripts: Mutex::default(),
            folder,
            own_postgres: own_postgres.map(Into::into),
        })
    }

    /// Removes the database and the files.
    pub async fn destroy(self) -> Result<()> {
        self.database.destroy().await?;
        Ok(self.folder.close()?)
    }

    /// Its set-up.
    pub fn setup(&self) -> Setup {
        self.setup
    }

    /// Its database.
    pub fn database(&self) -> &Database {
        &self.database
    }

    /// The server of a case that has its [own](crate::Case::own_postgres). Leave it running.
    pub async fn own_postgres(&self) -> Result<tokio::sync::MutexGuard<'_, Postgres>> {
        Ok(self.own_postgres.as_ref().context("this case shares its server")?.lock().await)
    }

    /// What its workers take as `REDIS_URL`. All tests share the server, as databases may.
    pub fn redis_url(&self) -> Option<&str> {
        self.redis_url.as_deref()
    }

    /// What its fixture handlers have done.
    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    /// A folder for the test's own files.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Publishes an event in a transaction of its own.
    pub async fn publish<E: DomainEvent + Serialize>(&self, event: E) -> Result<()> {
        let mut tx = self.database.begin().await?;
        publish(tx.open(), &event).await?;
        Ok(tx.commit().await?)
    }

    /// Publishes events in one transaction.
    pub async fn publish_all<E>(&self, events: impl IntoIterator<Item = E>) -> Result<()>
    where
        E: DomainEvent + Serialize,
    {
        let events: Vec<E> = events.into_iter().collect();
        let mut tx = self.database.begin().await?;
        publish_all(tx.open(), &events).await?;
        Ok(tx.commit().await?)
    }

    /// Any program, with this outbox's URLs in its environment.
    pub fn command(&self, program: impl AsRef<Path>) -> Command<'_> {
        Command::new(self, program.as_ref())
    }

    /// `program run`, as a worker of the service `fixture` on the queue `default`.
    pub fn worker(&self, program: impl AsRef<Path>) -> Command<'_> {
        self.command(program)
            .args(["run"])
            .env("OUTBOX_SERVICE", "fixture")
            .env("OUTBOX_QUEUE", "default")
            .env("OUTBOX_POOL_SIZE", "4")
    }

    /// Records a program's handlers without running any.
    pub async fn record_handlers(&self, program: &str) -> Result<()> {
        self.command(program).args(["migrate", "--service", "fixture"]).run().await.map(drop)
    }

    /// A command of `outbox-worker`, which has no handlers.
    pub fn cli<const N: usize>(&self, args: [&str; N]) -> Command<'_> {
        self.command(&self.standalone).args(args)
    }

    /// A script of `tests/node`.
    pub fn node(&self, script: &str) -> Command<'_> {
        self.command("node").args([Path::new(NODE_FOLDER).join(script)])
    }

    /// `status --json`.
    pub async fn status(&self) -> Result<Status> {
        self.cli(["status"]).json().await
    }

    /// Waits until the status meets a condition.
    pub async fn wait_for_status(
        &self,
        what: &str,
        holds: impl Fn(&Status) -> bool,
    ) -> Result<Status> {
        wait_for(what, async || Ok(Some(self.status().await?).filter(&holds))).await
    }

    /// Waits until no event is pending and no job is open.
    pub async fn settled(&self) -> Result<Status> {
        let settled = |status: &Status| status.events.pending == 0 && status.jobs.open == 0;
        self.wait_for_status("every job to be done or dead", settled).await
    }

    /// `handlers --json`.
    pub async fn handlers(&self) -> Result<Vec<HandlerRow>> {
        self.cli(["handlers"]).json().await
    }

    /// `dead list --json`.
    pub async fn dead_jobs(&self) -> Result<Vec<DeadJob>> {
        self.cli(["dead", "list"]).json().await
    }

    /// The dead job, where there must be exactly one.
    pub async fn only_dead_job(&self) -> Result<DeadJob> {
        match self.dead_jobs().await?.as_slice() {
            [job] => Ok(job.clone()),
            jobs => bail!("expected one dead job, found {jobs:?}"),
        }
    }

    /// The end of what each process has written, and of the journal, to explain a failure. Of a
    /// command that was repeated in a row, as when polling, only the last run is shown.
    pub fn logs(&self) -> String {
        let transcripts = self.transcripts();
        let repeats = transcripts.chunk_by(|one, next| {
            one.command_line == next.command_line && one.command_line.ends_with("--json")
        });
        let mut logs = String::new();
        for transcript in repeats.filter_map(<[_]>::last) {
            let (stdout, stderr) = (tail(transcript.stdout()), tail(transcript.stderr()));
            logs += &format!("--- {}\n{stderr}{stdout}", transcript.command_line);
        }
        logs + "--- journal\n" + &tail(self.journal.text())
    }

    pub(crate) fn new_transcript(&self, command_line: String) -> Transcript {
        let mut transcripts = self.transcripts();
        let stem = self.folder().join(format!("process-{}", transcripts.len()));
        let transcript = Transcript::new(command_line, &stem);
        transcripts.push(transcript.clone());
        transcript
    }

    fn transcripts(&self) -> MutexGuard<'_, Vec<Transcript>> {
        self.transcripts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn tail(text: Result<String>) -> String {
    let text = text.unwrap_or_else(|error| format!("(unreadable: {error})"));
    let skipped = text.lines().count().saturating_sub(LOG_LINES_SHOWN);
    text.lines().skip(skipped).map(|line| format!("{line:.400}\n")).collect()
}
