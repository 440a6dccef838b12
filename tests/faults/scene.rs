//! The processes and the load that a fault of Redis meets.

use outbox_rig::Redis;

use crate::streams::*;
use crate::support::*;

/// A relay, and a worker that learns of jobs through Redis alone.
pub struct Scene<'a> {
    pub outbox: &'a Outbox,
    pub load: Load<'a>,
    pub processes: [Process; 2],
}

impl<'a> Scene<'a> {
    pub async fn start(outbox: &'a Outbox, redis_url: &str) -> Result<Self> {
        let options = ["--no-relay", "--concurrency", "4"];
        let worker = worker(outbox).args(options).args(SAFE_LEASE);
        let worker = worker.env("REDIS_URL", redis_url).start().await?;
        let relay = relay(outbox).args(SAFE_LEASE).env("REDIS_URL", redis_url).start().await?;
        Ok(Self { outbox, load: Load::new(outbox).await?, processes: [worker, relay] })
    }

    /// Leaves the worker busy, and offers waiting that a fault can lose.
    pub async fn back_up(&mut self, redis: &Redis) -> Result<()> {
        self.load.publish(8, &[wait_at("go")]).await?;
        self.outbox.journal().wait_for_runs("once", 1).await?;
        self.load.publish(8, &[wait_at("go")]).await?;
        wait_for_offers(redis).await
    }

    /// The jobs that were waiting run, and so do new ones.
    pub async fn work_goes_on(&mut self) -> Result<()> {
        self.outbox.journal().open_gate("go")?;
        self.load.publish(5, &[]).await?;
        self.load.all_done_without_repeats().await
    }

    pub async fn returns_to(mut self, redis: &Redis, after: &str) -> Result<()> {
        let back = Instant::now();
        self.load.during(wait_until_in_use(redis)).await?;
        note_time(self.outbox, &format!("Redis is in use again after {after}"), back);
        self.load.all_done_without_repeats().await?;
        stop_with_short_logs(self.processes).await
    }
}
