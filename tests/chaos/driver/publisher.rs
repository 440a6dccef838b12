//! An application: it writes facts and publishes their events, in one transaction.

use std::os::fd::OwnedFd;
use std::os::unix::net;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::business::{Business, Session};
use crate::options::Plan;
use crate::process::{self, Process};
use crate::recorder::Recorder;
use crate::release::Release;
use crate::workload::Workload;

const PAUSE: Duration = Duration::from_millis(100);
/// Far longer than any fault lasts.
const LONGEST_OUTAGE: Duration = Duration::from_secs(60);

/// Counts of events, by what their publisher was told.
#[derive(Clone, Copy, Default)]
pub struct Published {
    pub acknowledged: usize,
    pub rolled_back: usize,
    /// Their transaction broke off, and may or may not have committed.
    pub interrupted: usize,
}

/// Where a publisher's transactions run.
enum Application {
    /// In this process, with today's library.
    New(Session),
    /// In a process that is linked to the last release's library.
    Old { pipe: BufReader<UnixStream>, _process: Process },
}

impl Application {
    fn start(release: Release, url: &str) -> Result<Self> {
        if release != Release::Old {
            return Ok(Self::New(Session::new(url)));
        }
        let (ours, theirs) = net::UnixStream::pair()?;
        let mut command = process::command(&release.program("chaos-publisher")?, url);
        command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
        let _process = Process(command.spawn().context("cannot start the old publisher")?);
        ours.set_nonblocking(true)?;
        Ok(Self::Old { pipe: BufReader::new(UnixStream::from_std(ours)?), _process })
    }

    /// The inner error is the transaction's, which a fault may cause. The outer one fails the run.
    async fn transact(&mut self, business: &Business) -> Result<Result<()>> {
        let pipe = match self {
            Self::New(session) => return Ok(session.transact(business).await),
            Self::Old { pipe, .. } => pipe,
        };
        let mut answer = String::new();
        let exchange = async {
            pipe.write_all(format!("{business}\n").as_bytes()).await?;
            pipe.read_line(&mut answer).await
        };
        let read = timeout(LONGEST_OUTAGE, exchange).await.context("the old publisher hangs")??;
        ensure!(read > 0, "the old publisher ended");
        Ok(if answer == "ok\n" { Ok(()) } else { Err(anyhow!(answer)) })
    }
}

pub struct Publisher {
    application: Application,
    workload: Workload,
    recorder: Recorder,
    pub published: Published,
}

impl Publisher {
    pub fn start(
        release: Release,
        url: &str,
        workload: Workload,
        recorder: Recorder,
    ) -> Result<Self> {
        let application = Application::start(release, url)?;
        Ok(Self { application, workload, recorder, published: Published::default() })
    }

    pub fn is_old(&self) -> bool {
        matches!(self.application, Application::Old { .. })
    }

    /// Publishes until `quota` events have committed, at a pace that fills the plan's time. It goes
    /// on at that pace for as long as `deploying` is set.
    pub async fn run(&mut self, plan: &Plan, quota: usize, deploying: &AtomicBool) -> Result<()> {
        let started = Instant::now();
        // On a slow machine a timed run publishes less, but never so little that it proves nothing.
        let least = if plan.needs_all_events { quota } else { quota / 10 };
        while deploying.load(Relaxed)
            || self.published.acknowledged
                < if started.elapsed() < plan.duration { quota } else { least }
        {
            let progress = self.published.acknowledged as f64 / quota as f64;
            sleep_until(started + plan.duration.mul_f64(progress)).await;
            self.publish_one(Workload::next).await?;
        }
        Ok(())
    }

    pub async fn publish_backlog(&mut self) -> Result<()> {
        self.publish_one(Workload::backlog).await.map(drop)
    }

    /// Like `transact`, and from then on the healthy handlers owe progress at what has committed.
    pub async fn publish_one(
        &mut self,
        next: impl Fn(&mut Workload) -> Business,
    ) -> Result<Business> {
        let business = self.transact(next).await?;
        if !business.rolls_back {
            self.recorder.expect(&business);
        }
        Ok(business)
    }

    /// Takes transactions from the workload until one ends as it meant to.
    pub async fn transact(&mut self, next: impl Fn(&mut Workload) -> Business) -> Result<Business> {
        let started = Instant::now();
        loop {
            let business = next(&mut self.workload);
            let outcome = self.application.transact(&business).await?;
            let count = match outcome {
                Err(_) => &mut self.published.interrupted,
                Ok(()) if business.rolls_back => &mut self.published.rolled_back,
                Ok(()) => &mut self.published.acknowledged,
            };
            *count += business.events.len();
            let Err(error) = outcome else { return Ok(business) };
            ensure!(started.elapsed() < LONGEST_OUTAGE, "cannot publish: {error:#}");
            sleep(PAUSE).await;
        }
    }
}
