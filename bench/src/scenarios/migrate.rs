//! What `migrate` costs publishers, on a large outbox of the last release whose worker is running.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use outbox_core::{DomainEvent, publish};
use serde::Serialize;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, Executor, PgPool, SqlitePool};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::lab::Lab;
use crate::report::{Report, milliseconds};

const PUBLISHERS: usize = 4;
/// Between one publisher's transactions.
const PAUSE: Duration = Duration::from_millis(20);
/// How long traffic is watched before the migration.
const BASELINE: Duration = Duration::from_secs(5);
const LONG_TRANSACTION: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_secs(120);

/// The worker is that of the release's chaos run, which has three handlers for this.
#[derive(Serialize, DomainEvent)]
#[domain_event("chaos.noted")]
struct Noted {
    id: i64,
    work_ms: u64,
    stumbles: bool,
}

#[derive(Clone)]
enum Pool {
    Postgres(PgPool),
    Sqlite(SqlitePool),
}

macro_rules! on_pool {
    ($either:expr, $pool:ident => $body:expr) => {
        match $either {
            Pool::Postgres($pool) => $body,
            Pool::Sqlite($pool) => $body,
        }
    };
}

impl Pool {
    fn pick<T>(&self, postgres: T, sqlite: T) -> T {
        if matches!(self, Self::Postgres(_)) { postgres } else { sqlite }
    }

    async fn execute(&self, sql: &str) -> Result<()> {
        Ok(on_pool!(self, pool => pool.execute(AssertSqlSafe(sql)).await.map(drop))?)
    }

    async fn wait_until(&self, what: &str, condition: &'static str) -> Result<()> {
        let started = Instant::now();
        while !on_pool!(self, pool => sqlx::query_scalar::<_, bool>(condition).fetch_one(pool).await?)
        {
            ensure!(started.elapsed() < DEADLINE, "gave up waiting for {what}");
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    /// Inserts a business row, publishes, and commits once `meanwhile` has ended.
    async fn transact(&self, meanwhile: impl Future<Output = ()>) -> Result<()> {
        let begin = self.pick("BEGIN", "BEGIN IMMEDIATE");
        on_pool!(self, pool => {
            let mut tx = pool.begin_with(begin).await?;
            tx.execute("INSERT INTO transactions (amount) VALUES (1)").await?;
            publish(&mut tx, &Noted { id: 1, work_ms: 0, stumbles: false }).await?;
            meanwhile.await;
            Ok(tx.commit().await?)
        })
    }
}

/// It is killed when this is dropped.
struct OldWorker(Child);

impl Drop for OldWorker {
    fn drop(&mut self) {
        if let Err(error) = self.0.kill().and_then(|()| self.0.wait()) {
            eprintln!("cannot end the old worker: {error}");
        }
    }
}

fn old_command(pool: &Pool, url: &str, folder: &Path, action: &str) -> Result<Command> {
    let programs = std::env::var_os("RELEASED_PROGRAMS");
    let programs = programs.context("RELEASED_PROGRAMS is not set: run `scripts/bench migrate`")?;
    let program = pool.pick("chaos-postgres-worker", "chaos-sqlite-worker");
    let mut command = Command::new(PathBuf::from(programs).join(program));
    command.env_clear().env("DATABASE_URL", url).env("CHAOS_JOURNAL", folder.join("journal"));
    command.arg(action);
    Ok(command)
}

pub async fn measure(lab: &Lab, events: usize, report: &mut Report) -> Result<()> {
    // On SQLite a long transaction holds up all other writers, with or without a migration.
    for (contender, held_open) in
        [("Postgres", None), ("Postgres, a transaction open for 5 s", Some(LONG_TRANSACTION))]
    {
        let url = lab.empty_database().await?;
        let pool = Pool::Postgres(PgPool::connect(&url).await?);
        Run { pool, url, events, held_open, contender }.measure(report).await?;
    }
    lab.clear().await?;

    let folder = tempfile::tempdir()?;
    let url = format!("sqlite://{}/bench.db?mode=rwc", folder.path().display());
    let options = url.parse::<SqliteConnectOptions>()?.busy_timeout(DEADLINE);
    let pool = Pool::Sqlite(SqlitePool::connect_lazy_with(options));
    Run { pool, url, events, held_open: None, contender: "SQLite" }.measure(report).await
}

struct Run {
    pool: Pool,
    url: String,
    events: usize,
    /// How long one business transaction stays open from just before the migration.
    held_open: Option<Duration>,
    contender: &'static str,
}

impl Run {
    async fn measure(&self, report: &mut Report) -> Result<()> {
        let (pool, folder) = (&self.pool, tempfile::tempdir()?);
        let installed = old_command(pool, &self.url, folder.path(), "migrate")?.output()?;
        ensure!(installed.status.success(), "{}", String::from_utf8_lossy(&installed.stderr));
        self.fill().await?;
        let mut command = old_command(pool, &self.url, folder.path(), "run")?;
        let _worker = OldWorker(command.stderr(File::create(folder.path().join("log"))?).spawn()?);
        pool.wait_until("the old worker", "SELECT EXISTS (SELECT 1 FROM outbox_workers)").await?;

        let (stop, stopped) = watch::channel(false);
        let publishers: JoinSet<_> =
            (0..PUBLISHERS).map(|_| keep_publishing(pool.clone(), stopped.clone())).collect();
        sleep(BASELINE).await;
        let (began, ended) = self.migrate().await?;
        // Statements are planned anew after a migration, which counts as part of its cost.
        sleep(Duration::from_secs(1)).await;
        stop.send(true)?;
        let transactions = publishers.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
        let all_done = "SELECT NOT EXISTS (SELECT 1 FROM outbox_events WHERE status = 'pending')
                           AND NOT EXISTS (SELECT 1 FROM outbox_jobs)";
        pool.wait_until("the old worker to run every job", all_done).await?;

        let (before, during): (Vec<_>, Vec<_>) =
            transactions.concat().into_iter().partition(|&(_, end)| end < began);
        let mut add = |what: &str, sample| {
            report.add(
                &format!("migrating {} events, {what}", self.events),
                self.contender,
                sample,
            );
        };
        add("ms", milliseconds(began, ended));
        for (when, spans) in [("before", before), ("during", during)] {
            let longest =
                spans.iter().map(|&(start, end)| milliseconds(start, end)).reduce(f64::max);
            let longest =
                longest.with_context(|| format!("nothing committed {when} the migration"))?;
            add(&format!("longest business transaction {when}, ms"), longest);
        }
        Ok(())
    }

    /// Adds the kept events: 200 bytes each, and one in ten with an ordering key.
    async fn fill(&self) -> Result<()> {
        let (pool, events) = (&self.pool, self.events);
        let numbers = pool.pick(
            format!("generate_series(1, {events}) AS n"),
            format!(
                "(WITH RECURSIVE series (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < {events})
                  SELECT n FROM series)"
            ),
        );
        let note = "x".repeat(180);
        pool.execute(&format!(
            r#"CREATE TABLE transactions (amount bigint NOT NULL);
               INSERT INTO outbox_events (event_type, status, processed_at, ordering_key, payload)
               SELECT 'chaos.noted', 'dispatched', CURRENT_TIMESTAMP,
                      CASE WHEN n % 10 = 0 THEN CAST(n AS text) END, '{{"note": "{note}"}}'
               FROM {numbers}"#
        ))
        .await?;
        let settle: &[_] =
            pool.pick(&["VACUUM ANALYZE", "CHECKPOINT"], &["PRAGMA wal_checkpoint(TRUNCATE)"]);
        for sql in settle {
            pool.execute(sql).await?;
        }
        Ok(())
    }

    /// Returns when the migration began and ended.
    async fn migrate(&self) -> Result<(Instant, Instant)> {
        let published = Notify::new();
        let long_transaction = async {
            let Some(held_open) = self.held_open else { return Ok(()) };
            let stay_open = async {
                published.notify_one();
                sleep(held_open).await;
            };
            self.pool.transact(stay_open).await
        };
        let migration = async {
            if self.held_open.is_some() {
                published.notified().await;
            }
            let began = Instant::now();
            on_pool!(&self.pool, pool => outbox_core::migrate(pool).await)?;
            Ok((began, Instant::now()))
        };
        let ((), span) = tokio::try_join!(long_transaction, migration)?;
        self.pool
            .wait_until("a new version", "SELECT max(version) > 1 FROM outbox_migrations")
            .await?;
        Ok(span)
    }
}

/// Returns the start and end of each transaction. Any failure ends the benchmark.
async fn keep_publishing(
    pool: Pool,
    stopped: watch::Receiver<bool>,
) -> Result<Vec<(Instant, Instant)>> {
    let mut spans = Vec::new();
    while !*stopped.borrow() {
        let started = Instant::now();
        pool.transact(async {}).await?;
        spans.push((started, Instant::now()));
        sleep(PAUSE).await;
    }
    Ok(spans)
}
