//! What nearly every case uses.

pub use std::time::{Duration, Instant};

pub use anyhow::{Context as _, Result};
use anyhow::{bail, ensure};
use outbox_rig::Proxy;
pub use outbox_tests::fixture::events::*;
pub use outbox_tests::fixture::{Phase, Script, Step};
use outbox_tests::{Command, Pool, Site};
pub use outbox_tests::{
    JobCounts, Outbox, Process, cases, holds_for, monitored, wait_for, wait_until,
};
use sqlx::PgPool;
use url::Url;

pub use crate::load::Load;

pub const WORKER: &str = env!("CARGO_BIN_EXE_fixture-worker");
/// The release after [`WORKER`].
pub const NEXT: &str = env!("CARGO_BIN_EXE_fixture-next");
/// Has only `name.new`, and no alias for it.
pub const UNALIASED: &str = env!("CARGO_BIN_EXE_fixture-unaliased");

const LEASE: &str = "2s";
/// For a process whose lease must not run out, even on a machine that stalls.
pub const SAFE_LEASE: [&str; 2] = ["--lease", "8s"];
/// Long enough for a lease that is not renewed to run out and be noticed.
pub const PAST_THE_LEASE: Duration = Duration::from_secs(4);
pub const PAST_THE_SAFE_LEASE: Duration = Duration::from_secs(11);
/// What [`Outbox::worker`] sets.
pub const POOL_SIZE: usize = 4;

/// Logged by whoever ends another's lease.
pub const EVICTED_ANOTHER: &str = "lease ran out";
/// Logged by a worker that finds its own lease ended.
pub const LOST_ITS_LEASE: &str = "lost its lease";

/// A worker with a short lease, which serves every handler that can run on this database.
pub fn worker(outbox: &Outbox) -> Command<'_> {
    let queues = ["default,faults,fixture.postgres_tx", "default,fixture.sqlite_tx"];
    release(outbox, WORKER).env("OUTBOX_QUEUE", outbox.database().pick(queues[0], queues[1]))
}

/// A worker of any program, with a short lease, on the queue `default`.
pub fn release<'a>(outbox: &'a Outbox, program: &str) -> Command<'a> {
    outbox.worker(program).env("OUTBOX_LEASE", LEASE)
}

/// A process without handlers, which relays and ends overdue leases.
pub fn relay(outbox: &Outbox) -> Command<'_> {
    outbox.cli(["relay"]).env("OUTBOX_LEASE", LEASE)
}

pub fn wait_at(gate: &str) -> Step {
    Step::WaitAt(gate.into())
}

pub fn fail() -> Step {
    Step::Fail("the bank is closed".into())
}

/// Labels that sort in the order in which they were made.
pub fn label(number: usize) -> String {
    format!("{number:05}")
}

/// Waits until there are exactly this many rows in `from`.
pub async fn wait_for_rows(outbox: &Outbox, rows: usize, from: &str) -> Result<()> {
    let rows = i64::try_from(rows)?;
    let what = format!("{rows} rows in {from}");
    wait_until(&what, async || Ok(outbox.database().count(from).await? == rows)).await
}

/// Lets a fault last, and checks that it ends none of these processes.
pub async fn outlive(duration: Duration, processes: &mut [Process]) -> Result<()> {
    holds_for(duration, "every process runs", async || {
        processes.iter_mut().try_fold(true, |all, process| Ok(all && process.is_running()?))
    })
    .await
}

/// sqlx warns of whatever is slow, which says more of the machine than of the worker.
fn is_about_slowness(line: &str) -> bool {
    line.contains("exceeded slow threshold") || line.contains("slow statement")
}

/// The lines that a process has logged as warnings or errors.
pub fn complaints(process: &Process) -> Result<Vec<String>> {
    let is_complaint =
        |line: &&str| line.contains("WARN") && !is_about_slowness(line) || line.contains("ERROR");
    Ok(process.log()?.lines().filter(is_complaint).map(str::to_owned).collect())
}

/// Stops processes that have been through a fault, which must not have flooded their logs.
pub async fn stop_with_short_logs(processes: impl IntoIterator<Item = Process>) -> Result<()> {
    for process in processes {
        let log = process.stop().await?.stderr;
        let lines = log.lines().filter(|line| !is_about_slowness(line)).count();
        assert!(lines <= 80, "a process logged {lines} lines");
    }
    Ok(())
}

/// Prints how long something took, if `TEST_TIMES` is set. No case asserts a time.
pub fn note_time(outbox: &Outbox, what: &str, since: Instant) {
    if std::env::var_os("TEST_TIMES").is_some() {
        eprintln!("{:.2} s: {what} ({})", since.elapsed().as_secs_f64(), outbox.setup().name());
    }
}

pub fn postgres_pool(outbox: &Outbox) -> Result<&PgPool> {
    match outbox.database().pool() {
        Pool::Postgres(pool) => Ok(pool),
        Pool::Sqlite(_) => bail!("this case needs Postgres"),
    }
}

/// Gives every new session of the database this setting.
pub async fn set_default(outbox: &Outbox, setting: &str) -> Result<()> {
    let name = outbox.database().texts("SELECT current_database()::text").await?.concat();
    let alter = format!("BEGIN READ WRITE; ALTER DATABASE {name} SET {setting}; COMMIT");
    Ok(outbox.database().execute(&alter).await?)
}

/// Waits until a page of a [`monitored`] worker has this text.
pub async fn wait_for_page(site: &Site, path: &str, text: &str) -> Result<()> {
    let has_text = async || Ok(site.get(path).await?.text.contains(text));
    wait_until(&format!("{path} to say {text:?}"), has_text).await
}

/// Waits until `doctor` finds a problem, and says this.
pub async fn wait_for_problem(outbox: &Outbox, text: &str) -> Result<()> {
    wait_until(&format!("doctor to say {text:?}"), async || {
        let output = outbox.cli(["doctor"]).output().await?;
        Ok(output.status.code() == Some(3) && output.stdout.contains(text))
    })
    .await
}

/// The database's URL with one more parameter.
pub fn url_with(outbox: &Outbox, name: &str, value: &str) -> Result<String> {
    let mut url = Url::parse(outbox.database().url())?;
    url.query_pairs_mut().append_pair(name, value);
    Ok(url.into())
}

/// A proxy to the Postgres server, and the database's URL through it.
pub async fn postgres_proxy(outbox: &Outbox) -> Result<(Proxy, String)> {
    let mut url = Url::parse(outbox.database().url())?;
    let is_local = matches!(url.host_str(), Some("127.0.0.1" | "localhost"));
    ensure!(is_local, "this case needs TEST_DATABASE_URL to be on 127.0.0.1");
    let proxy = Proxy::start(url.port().unwrap_or(5432)).await?;
    url.set_port(Some(proxy.port())).ok().context("the URL takes no port")?;
    Ok((proxy, url.into()))
}

/// Silences the one connection whose last statement meets a condition, and returns its port.
pub async fn silence_connection(outbox: &Outbox, proxy: &Proxy, condition: &str) -> Result<u16> {
    let sql = format!(
        "SELECT client_port::text FROM pg_stat_activity
         WHERE datname = current_database() AND state = 'idle' AND ({condition})"
    );
    let found = async || Ok(outbox.database().texts(&sql).await?.pop());
    let port = wait_for(&format!("a connection where {condition}"), found).await?.parse()?;
    proxy.black_hole_one(port);
    Ok(port)
}
