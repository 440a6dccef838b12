//! Runs `tenant-worker`, gives it a backlog, and times single events beside that backlog.

use std::collections::HashMap;
use std::fs;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use sqlx::{AssertSqlSafe, PgPool};
use tempfile::NamedTempFile;
use tokio::time::{sleep, sleep_until};

use crate::lab::Site;
use crate::work::Work;

const MAX_PROBES: usize = 500;
const GAP: Duration = Duration::from_millis(20);
const PROBE_DEADLINE: Duration = Duration::from_secs(60);
const SETUP_DEADLINE: Duration = Duration::from_secs(600);

/// The columns that decide where an event waits.
#[derive(Clone, Copy)]
pub struct Line {
    pub event_type: &'static str,
    pub tenant: Option<&'static str>,
    pub priority: i16,
}

impl Line {
    pub const fn of(event_type: &'static str, tenant: Option<&'static str>) -> Self {
        Self { event_type, tenant, priority: 0 }
    }

    /// Commits so many events in one transaction, and returns the id of the last.
    pub async fn publish(self, pool: &PgPool, work: &Work, events: usize) -> Result<i64> {
        let insert = "
            WITH made AS (INSERT INTO outbox_events (event_type, tenant, priority, payload)
                          SELECT $1, $2, $3, $4 FROM generate_series(1, $5) RETURNING id)
            SELECT max(id) FROM made";
        let insert = sqlx::query_scalar(insert).bind(self.event_type).bind(self.tenant);
        let insert = insert.bind(self.priority).bind(serde_json::to_string(work)?);
        Ok(insert.bind(i64::try_from(events)?).fetch_one(pool).await?)
    }
}

/// Whether the query, which starts at its `FROM`, finds a row.
pub async fn exists(pool: &PgPool, rows: &str) -> Result<bool> {
    let query = AssertSqlSafe(format!("SELECT EXISTS (SELECT FROM {rows})"));
    Ok(sqlx::query_scalar(query).fetch_one(pool).await?)
}

/// The process, with default settings. It is killed when dropped, as its jobs may hang.
pub struct TenantWorker {
    process: Child,
    starts: NamedTempFile,
    log: NamedTempFile,
    pool: PgPool,
}

impl TenantWorker {
    pub async fn start(site: &Site) -> Result<Self> {
        let (starts, log) = (NamedTempFile::new()?, NamedTempFile::new()?);
        let mut command = Command::new(std::env::current_exe()?.with_file_name("tenant-worker"));
        command.arg("run").env("DATABASE_URL", &site.url);
        command.env("REDIS_URL", site.redis_url.as_deref().unwrap_or_default());
        command.stdin(Stdio::null()).stdout(starts.reopen()?).stderr(log.reopen()?);
        let process = command.spawn().context("cannot start tenant-worker")?;
        let mut worker = Self { process, starts, log, pool: site.pool.clone() };
        worker.wait_until("outbox_workers", true).await?;
        // It claims through Redis only once that has answered for a while.
        sleep(Duration::from_secs(1)).await;
        Ok(worker)
    }

    /// Waits until [`exists`] gives this answer.
    pub async fn wait_until(&mut self, rows: &str, do_exist: bool) -> Result<()> {
        let started = Instant::now();
        while exists(&self.pool, rows).await? != do_exist {
            self.check()?;
            ensure!(started.elapsed() < SETUP_DEADLINE, "waited in vain on {rows}");
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    /// Publishes events 20 ms apart, and stops early once the event `behind` is relayed. Returns the
    /// milliseconds from just before each was sent until its handler started.
    pub async fn probe(&mut self, line: Line, behind: Option<i64>) -> Result<Vec<f64>> {
        let (mut sent, mut next) = (Vec::new(), Instant::now());
        while sent.len() < MAX_PROBES {
            sleep_until(next.into()).await;
            next += GAP;
            if let Some(id) = behind {
                let pending = format!("outbox_events WHERE id = {id} AND status = 'pending'");
                if !exists(&self.pool, &pending).await? {
                    break;
                }
            }
            let probe = Work::Probe(sent.len());
            sent.push(UNIX_EPOCH.elapsed()?.as_secs_f64());
            line.publish(&self.pool, &probe, 1).await?;
        }
        ensure!(!sent.is_empty(), "the burst was relayed before any event could wait behind it");

        let deadline = Instant::now() + PROBE_DEADLINE;
        while self.starts()?.len() < sent.len() && Instant::now() < deadline {
            sleep(GAP).await;
        }
        self.check()?;
        let (starts, now) = (self.starts()?, UNIX_EPOCH.elapsed()?.as_secs_f64());
        if starts.len() < sent.len() {
            let missing = sent.len() - starts.len();
            eprintln!("{missing} events never started; each counts with its wait so far");
        }
        let waited = |(n, sent): (usize, &f64)| (starts.get(&n).unwrap_or(&now) - sent) * 1000.0;
        Ok(sent.iter().enumerate().map(waited).collect())
    }

    /// When each probe first started.
    fn starts(&self) -> Result<HashMap<usize, f64>> {
        let mut starts = HashMap::new();
        let text = fs::read_to_string(self.starts.path())?;
        for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
            let (n, time) = line.split_once(' ').context("the worker printed something else")?;
            starts.entry(n.parse()?).or_insert(time.parse()?);
        }
        Ok(starts)
    }

    fn check(&mut self) -> Result<()> {
        let log = fs::read_to_string(self.log.path())?;
        ensure!(self.process.try_wait()?.is_none(), "the worker ended:\n{log}");
        // It would have claimed from SQL meanwhile, which is another set-up's figure.
        ensure!(!log.contains("using Redis"), "the worker lost Redis:\n{log}");
        Ok(())
    }
}

impl Drop for TenantWorker {
    fn drop(&mut self) {
        if let Err(error) = self.process.kill().and_then(|()| self.process.wait()) {
            eprintln!("cannot end tenant-worker: {error}");
        }
    }
}
