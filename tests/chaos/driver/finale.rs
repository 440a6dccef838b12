//! The last faults of a run, each alone and under a backlog: amid others, their harm is mended by chance.

use std::time::Duration;

use anyhow::{Result, ensure};
use outbox_chaos::checker::backlog;
use outbox_chaos::database::Connection;
use tokio::time::{Instant, sleep};

use crate::faults::{Kind, crash_postgres, flush_redis};
use crate::options::Setup;
use crate::publisher::Publisher;
use crate::stage::{LEASE, Stage};
use crate::troubles::cut;

const FLUSHES: usize = 5;

pub enum Scene {
    /// Undoes claims while their workers live on, and so go on to settle jobs that are not theirs.
    Crash,
    /// Loses offers with no error. After an error workers claim from SQL, and need no offer.
    Flushes,
}

pub fn scenes(setup: Setup) -> &'static [Scene] {
    match setup {
        Setup::Sqlite => &[],
        Setup::Postgres => &[Scene::Crash, Scene::Crash],
        Setup::Redis => &[Scene::Flushes],
    }
}

impl Scene {
    /// Returns the faults that it did.
    pub async fn play(&self, stage: &Stage, publisher: &mut Publisher) -> Result<(Kind, usize)> {
        stage.recorder.enter("under the last backlog");
        stage.start_workers().await?;
        match self {
            Self::Crash => {
                start_backlog(stage, publisher).await?;
                sleep(LEASE / 4).await;
                stage.recorder.excusing(crash_postgres(stage)).await?;
                Ok((Kind::CrashPostgres, 1))
            }
            Self::Flushes => {
                // A connection that fell silent earlier would give its error in the midst of this.
                cut(&stage.redis_links).await;
                // Time for the workers to trust Redis again.
                sleep(LEASE * 2).await;
                start_backlog(stage, publisher).await?;
                for _ in 0..FLUSHES {
                    sleep(LEASE / 5).await;
                    flush_redis(stage).await?;
                }
                Ok((Kind::FlushRedis, FLUSHES))
            }
        }
    }
}

/// Publishes a backlog, and waits until all of it has become jobs.
async fn start_backlog(stage: &Stage, publisher: &mut Publisher) -> Result<()> {
    publisher.publish_backlog().await?;
    let deadline = Instant::now() + Duration::from_secs(60);
    let mut database = Connection::open(&stage.direct_url).await?;
    while backlog(&mut database).await?.iter().any(|(state, _)| state == "pending") {
        ensure!(Instant::now() < deadline, "a backlog was not relayed");
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}
