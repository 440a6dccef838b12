//! Each trouble alone, for as long as it takes the healthy handlers to finish a round of jobs.
//!
//! A random fault ends by itself, so the stall that it causes may be too short to tell from a slow
//! machine. A trial's trouble stays until the round is done, or until the checker will call it a stall.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use outbox_chaos::checker::{Kind, MAX_IDLE_TICKS};
use outbox_chaos::events::Gathered;
use outbox_chaos::journal::{Handler, Journal, Step};
use tokio::time::sleep;

use crate::faults;
use crate::options::{Plan, Setup};
use crate::publisher::Publisher;
use crate::recorder::TICK;
use crate::stage::{LEASE, Stage};
use crate::troubles::{self, Detour};

/// A round has events for every healthy handler, on each of these accounts.
const ACCOUNTS: [i64; 2] = [2, 3];
const WITHOUT_TX: &[(Kind, usize)] =
    &[(Kind::Noted, 10), (Kind::Moved, 3), (Kind::Metered, 4), (Kind::Padded, 1)];
const ERASED_ACCOUNT: i64 = 1;
/// When none of a neighbour's jobs has started for this long, it has all the slots that it will get.
const SETTLED_TICKS: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Trial {
    HangingNeighbour,
    LockedBookings,
    OpenErase,
    AfterStandby,
    AfterNoConnections,
    PgBouncer,
    RoleTimeouts,
}

pub fn trials(plan: &Plan) -> Vec<Trial> {
    use Trial::*;
    if plan.upgrade {
        return Vec::new();
    }
    let mut trials = vec![HangingNeighbour];
    if plan.setup != Setup::Sqlite {
        trials.extend([LockedBookings, OpenErase, AfterStandby, AfterNoConnections]);
        trials.extend(plan.has_pgbouncer.then_some(PgBouncer));
        trials.push(RoleTimeouts);
    }
    trials
}

impl Trial {
    fn describe(self) -> (faults::Kind, &'static str) {
        use faults::Kind::*;
        match self {
            Self::HangingNeighbour => (HangService, "beside a handler that hangs in every slot"),
            Self::LockedBookings => (LockTable, "beside a `tx` handler whose table is locked"),
            Self::OpenErase => (OpenErase, "beside an open `erase` of another key"),
            Self::AfterStandby => (ReachStandby, "after connections had reached a standby"),
            Self::AfterNoConnections => (UseUpConnections, "after connections had been used up"),
            Self::PgBouncer => (ReachPgBouncer, "behind PgBouncer"),
            Self::RoleTimeouts => (RoleTimeouts, "with timeouts on the role"),
        }
    }

    /// Returns the fault that it did.
    pub async fn play(self, stage: &Stage, publisher: &mut Publisher) -> Result<faults::Kind> {
        let (fault, scene) = self.describe();
        stage.recorder.enter(scene);
        stage.start_workers().await?;
        let links = stage.workers_links();
        let mut round = Round { stage, publisher };
        let outage = stage.recorder.excusing(async {
            sleep(LEASE).await;
            Ok(())
        });
        match self {
            Self::HangingNeighbour => {
                let work = async {
                    round.occupy(0, (Kind::Gated, 300), 0).await?;
                    round.finish(&[(Kind::Paid, 3), (Kind::Gathered, Gathered::QUORUM)]).await
                };
                troubles::hanging_service(stage, work).await?;
            }
            Self::LockedBookings => {
                // Sheds the sessions that random faults have left with timeouts, or silent.
                troubles::cut(&stage.postgres_links).await;
                let work = async {
                    round.occupy(0, (Kind::Paid, 40), 0).await?;
                    round.finish(&[]).await
                };
                troubles::locked_table(stage, "bookings", work).await?;
            }
            Self::OpenErase => {
                // A job of the key is still running at the `erase`, and then has to be settled.
                round.occupy(ERASED_ACCOUNT, (Kind::Moved, 1), 1000).await?;
                let work = async {
                    sleep(LEASE).await;
                    round.finish_all().await
                };
                troubles::open_erase(stage, ERASED_ACCOUNT, work).await?;
            }
            Self::AfterStandby => {
                troubles::diverted(stage, Detour::Standby, links, true, outage).await?;
                round.finish_all().await?;
            }
            Self::AfterNoConnections => {
                troubles::no_connections(stage, links, outage).await?;
                round.finish_all().await?;
            }
            Self::PgBouncer => {
                troubles::diverted(stage, Detour::PgBouncer, links, true, round.finish_all())
                    .await?;
            }
            Self::RoleTimeouts => troubles::role_timeouts(stage, links, round.finish_all()).await?,
        }
        Ok(fault)
    }
}

struct Round<'r> {
    stage: &'r Stage,
    publisher: &'r mut Publisher,
}

impl Round<'_> {
    /// Publishes the jobs that the trouble will hold, and waits until no more of them start.
    async fn occupy(&mut self, account: i64, events: (Kind, usize), work_ms: u64) -> Result<()> {
        let mut watch = Watch::start(self.stage)?;
        let business = self
            .publisher
            .transact(|workload| workload.exactly(account, &[events], work_ms))
            .await?;
        let handler = events.0.handlers()[0];
        watch.jobs.extend(business.events.iter().map(|(_, task)| (handler, task.id)));
        while watch.jobs.len() == events.1 {
            ensure!(watch.idle_ticks() < 3 * MAX_IDLE_TICKS, "no job of {handler:?} started");
            watch.cross_off(Step::Started).await?;
        }
        while !watch.jobs.is_empty() && watch.idle_ticks() < SETTLED_TICKS {
            watch.cross_off(Step::Started).await?;
        }
        Ok(())
    }

    async fn finish_all(&mut self) -> Result<()> {
        self.finish(&[(Kind::Paid, 3)]).await
    }

    /// Publishes the round, with `more` events, and waits until it is done or has stalled.
    async fn finish(&mut self, more: &[(Kind, usize)]) -> Result<()> {
        let (mut watch, counts) = (Watch::start(self.stage)?, [WITHOUT_TX, more].concat());
        for account in ACCOUNTS {
            let business = self
                .publisher
                .publish_one(|workload| workload.exactly(account, &counts, 0))
                .await?;
            for (kind, task) in business.events {
                watch.jobs.extend(kind.handlers().iter().map(|&handler| (handler, task.id)));
            }
        }
        watch.last_change = self.stage.recorder.ticks();
        // A little longer than the checker bears, as it counts whole ticks.
        while !watch.jobs.is_empty() && watch.idle_ticks() < MAX_IDLE_TICKS + 5 {
            watch.cross_off(Step::Succeeded).await?;
        }
        Ok(())
    }
}

/// Follows the journal for some jobs.
struct Watch<'w> {
    stage: &'w Stage,
    jobs: HashSet<(Handler, i64)>,
    lines_read: usize,
    last_change: usize,
}

impl<'w> Watch<'w> {
    fn start(stage: &'w Stage) -> Result<Self> {
        let (lines_read, last_change) = (Journal::length(&stage.journal)?, stage.recorder.ticks());
        Ok(Self { stage, jobs: HashSet::new(), lines_read, last_change })
    }

    fn idle_ticks(&self) -> usize {
        self.stage.recorder.ticks() - self.last_change
    }

    /// Waits a little, and crosses off the jobs that have reached this step.
    async fn cross_off(&mut self, step: Step) -> Result<()> {
        sleep(TICK / 2).await;
        for entry in Journal::read_after(&self.stage.journal, self.lines_read)? {
            self.lines_read += 1;
            if entry.step == step && self.jobs.remove(&(entry.handler, entry.id)) {
                self.last_change = self.stage.recorder.ticks();
            }
        }
        Ok(())
    }
}
