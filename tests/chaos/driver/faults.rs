//! The schedule of faults, and how each is done.

use std::slice;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use outbox_chaos::database::Connection;
use outbox_rig::Proxy;
use rustix::process::Signal;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::options::{Plan, Setup};
use crate::stage::{LEASE, Stage};
use crate::troubles::{self, Detour};
use crate::workload::ACCOUNTS;

const LOCKED_TABLES: [&str; 3] = ["outbox_events", "outbox_jobs", "bookings"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    KillWorker,
    FreezeWorker,
    StopWorker,
    CrashPostgres,
    CutPostgres,
    SilencePostgres,
    FlushRedis,
    FreezeRedis,
    RestartRedis,
    CutRedis,
    SilenceRedis,
    HangService,
    LockTable,
    OpenErase,
    RoleTimeouts,
    UseUpConnections,
    ReachStandby,
    ReachPgBouncer,
}

impl Kind {
    pub fn label(self) -> &'static str {
        match self {
            Self::KillWorker => "worker killed",
            Self::FreezeWorker => "worker frozen",
            Self::StopWorker => "worker stopped",
            Self::CrashPostgres => "Postgres crashed",
            Self::CutPostgres => "Postgres link cut",
            Self::SilencePostgres => "Postgres link black-holed",
            Self::FlushRedis => "Redis flushed",
            Self::FreezeRedis => "Redis frozen",
            Self::RestartRedis => "Redis restarted empty",
            Self::CutRedis => "Redis link cut",
            Self::SilenceRedis => "Redis link black-holed",
            Self::HangService => "a handler's service hung",
            Self::LockTable => "table locked",
            Self::OpenErase => "`erase` left open",
            Self::RoleTimeouts => "timeouts set on the role",
            Self::UseUpConnections => "connections used up",
            Self::ReachStandby => "link led to a standby",
            Self::ReachPgBouncer => "link led through PgBouncer",
        }
    }

    /// Faults are dealt from a shuffled deck, so that even a short run has every kind.
    fn deck(&Plan { setup, upgrade, has_pgbouncer, .. }: &Plan) -> Vec<Self> {
        use Kind::*;
        let mut deck = vec![KillWorker, KillWorker, FreezeWorker, FreezeWorker, StopWorker];
        if setup != Setup::Sqlite {
            deck.extend([KillWorker, FreezeWorker, StopWorker, CrashPostgres]);
            deck.extend([CutPostgres, CutPostgres, CutPostgres, SilencePostgres]);
        }
        if setup == Setup::Redis {
            deck.extend([
                FlushRedis,
                FlushRedis,
                FreezeRedis,
                RestartRedis,
                CutRedis,
                SilenceRedis,
            ]);
        }
        // The last release's workers do not get through these.
        if !upgrade {
            deck.extend([HangService, LockTable]);
            if setup != Setup::Sqlite {
                deck.extend([OpenErase, RoleTimeouts, UseUpConnections, ReachStandby]);
                deck.extend(has_pgbouncer.then_some(ReachPgBouncer));
            }
        }
        deck
    }
}

pub struct Fault {
    pub kind: Kind,
    /// When it is due. It waits if its target is still suffering the one before.
    pub at: Duration,
    /// Chooses among the workers or the links.
    target: usize,
    /// Up to two leases, so that some end before the lease does and some after.
    lasts: Duration,
}

pub fn schedule(plan: &Plan, mut random: Rng) -> Vec<Fault> {
    let mut deck = Vec::new();
    let deal = |number| {
        if deck.is_empty() {
            deck = Kind::deck(plan);
            random.shuffle(&mut deck);
        }
        Some(Fault {
            kind: deck.pop()?,
            at: plan.duration.mul_f64((number as f64 + random.f64()) / plan.faults as f64),
            target: random.u16(..).into(),
            lasts: LEASE.mul_f64(2.0 * random.f64()),
        })
    };
    (0..plan.faults).filter_map(deal).collect()
}

impl Fault {
    /// Does it, and returns once it is undone. Returns false if it did not land.
    pub async fn inflict(&self, stage: &Stage) -> Result<bool> {
        let link = || self.pick(stage.workers_links()).map(slice::from_ref);
        let wait = |times| async move {
            sleep(self.lasts * times).await;
            Ok(())
        };
        match self.kind {
            Kind::KillWorker => self.pick(&stage.workers)?.lock().await.end(Signal::KILL).await?,
            Kind::StopWorker => self.pick(&stage.workers)?.lock().await.end(Signal::TERM).await?,
            Kind::FreezeWorker => {
                let mut worker = self.pick(&stage.workers)?.lock().await;
                worker.signal(Signal::STOP)?;
                sleep(self.lasts).await;
                worker.signal(Signal::CONT)?;
            }
            Kind::CrashPostgres => crash_postgres(stage).await?,
            Kind::CutPostgres => self.pick(&stage.postgres_links)?.lock().await.cut(),
            Kind::CutRedis => self.pick(&stage.redis_links)?.lock().await.cut(),
            Kind::SilencePostgres => self.silence(&stage.postgres_links).await?,
            Kind::SilenceRedis => self.silence(&stage.redis_links).await?,
            Kind::FlushRedis => flush_redis(stage).await?,
            Kind::FreezeRedis => {
                let mut redis = stage.redis()?.lock().await;
                redis.freeze(true)?;
                // Twice as long, to pass the worker's deadline for a reply at times.
                sleep(self.lasts * 2).await;
                redis.freeze(false)?;
            }
            Kind::RestartRedis => {
                let mut redis = stage.redis()?.lock().await;
                redis.kill().await?;
                sleep(self.lasts / 2).await;
                redis.resume().await?;
            }
            Kind::HangService => troubles::hanging_service(stage, wait(2)).await?,
            Kind::LockTable => {
                let table = self.pick(&LOCKED_TABLES)?;
                return Ok(self.has_landed(troubles::locked_table(stage, table, wait(2)).await));
            }
            Kind::OpenErase => {
                let account = i64::try_from(self.target)? % ACCOUNTS;
                return Ok(self.has_landed(troubles::open_erase(stage, account, wait(2)).await));
            }
            Kind::RoleTimeouts => troubles::role_timeouts(stage, link()?, wait(1)).await?,
            Kind::UseUpConnections => troubles::no_connections(stage, link()?, wait(1)).await?,
            Kind::ReachStandby => {
                // Without a cut, a worker has connections to both servers.
                let cuts = !self.target.is_multiple_of(3);
                troubles::diverted(stage, Detour::Standby, link()?, cuts, wait(1)).await?;
            }
            Kind::ReachPgBouncer => {
                troubles::diverted(stage, Detour::PgBouncer, link()?, true, wait(1)).await?;
            }
        }
        Ok(true)
    }

    /// Another fault may hold the lock that this one needs, or crash Postgres while it waits.
    fn has_landed(&self, outcome: Result<()>) -> bool {
        let label = self.kind.label();
        outcome.inspect_err(|error| eprintln!("not counted: {label}: {error}")).is_ok()
    }

    fn pick<'t, T>(&self, targets: &'t [T]) -> Result<&'t T> {
        let place = self.target.checked_rem(targets.len()).context("the fault has no target")?;
        Ok(&targets[place])
    }

    async fn silence(&self, links: &[Mutex<Proxy>]) -> Result<()> {
        let link = self.pick(links)?.lock().await;
        link.black_hole();
        sleep(self.lasts).await;
        link.heal();
        Ok(())
    }
}

pub async fn flush_redis(stage: &Stage) -> Result<()> {
    stage.redis()?.lock().await.command(&["FLUSHALL"]).await.map(drop)
}

pub async fn crash_postgres(stage: &Stage) -> Result<()> {
    let mut postgres = stage.postgres()?.lock().await;
    let _stalled = stall_disk(&stage.direct_url).await?;
    postgres.crash().await?;
    postgres.resume().await
}

/// Returns in the middle of a pause in Postgres's writing of its log, as on a slow disk.
///
/// A crash then undoes claims that workers are already acting on, and leaves commits unanswered.
/// Without the pause, some other commit would have written them within a millisecond or two.
async fn stall_disk(url: &str) -> Result<Connection> {
    let mut connection = Connection::open(url).await?;
    connection.execute("SET commit_delay = 100000; SET commit_siblings = 0").await?;
    // Only the session that leads a flush sleeps, so it may take a few commits.
    for _ in 0..100 {
        let commit = connection.execute("CREATE TABLE stall (); DROP TABLE stall");
        match timeout(Duration::from_millis(80), commit).await {
            Ok(committed) => committed?,
            Err(_stalled) => break,
        }
    }
    Ok(connection)
}
