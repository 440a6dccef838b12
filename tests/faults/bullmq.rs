//! The Node example, on the real BullMQ: a job arrives, once, whatever befalls the relay or Redis.

use std::collections::BTreeSet;

use outbox_rig::{Proxy, Redis};
use outbox_tests::{Command, NODE_EXAMPLE, Signal};
use serde_json::Value;

use crate::streams::info;
use crate::support::*;

cases![
    the_relay_is_killed_between_the_add_and_the_mark: postgres_alone needs_node slow,
    redis_hangs_and_then_is_away: postgres_alone needs_node slow,
    a_slow_link_carries_a_large_batch_once: own_redis heavy,
];

struct Example<'a> {
    outbox: &'a Outbox,
    redis: Redis,
    consumer: Process,
    transactions: usize,
}

impl<'a> Example<'a> {
    async fn start(outbox: &'a Outbox) -> Result<Self> {
        let redis = Redis::start().await?;
        let consumer = node(outbox, "worker.js").env("REDIS_URL", redis.url()).spawn()?;
        Ok(Self { outbox, redis, consumer, transactions: 0 })
    }

    fn relay(&self) -> Command<'a> {
        let settings = format!("{NODE_EXAMPLE}/bullmq.toml");
        relay(self.outbox).args(["--bullmq-config", &settings, "--bullmq-url", &self.redis.url()])
    }

    async fn publish(&mut self, transactions: usize) -> Result<()> {
        self.transactions += transactions;
        node(self.outbox, "publish.js").args([transactions.to_string()]).run().await.map(drop)
    }

    /// Each transaction makes a job in each of two queues.
    async fn all_arrive_once(&self) -> Result<()> {
        let expected = 2 * self.transactions;
        let all_ran = async || Ok(self.consumer.results()?.matches('\n').count() >= expected);
        wait_until("the Node worker to run every job", all_ran).await?;
        let mut jobs = BTreeSet::new();
        for line in self.consumer.results()?.lines() {
            let job: Value = serde_json::from_str(line)?;
            assert!(jobs.insert(format!("{} {}", job["name"], job["data"]["id"])), "twice: {line}");
        }
        assert_eq!(jobs.len(), expected);
        Ok(())
    }

    /// A job of each queue that comes last shows that no repeat is still on its way.
    async fn nothing_is_left(mut self) -> Result<()> {
        assert_eq!(self.outbox.settled().await?.jobs, JobCounts::NONE);
        self.publish(1).await?;
        self.all_arrive_once().await
    }
}

fn node<'a>(outbox: &'a Outbox, script: &str) -> Command<'a> {
    outbox.command("node").args([format!("{NODE_EXAMPLE}/{script}")])
}

async fn the_relay_is_killed_between_the_add_and_the_mark(outbox: &Outbox) -> Result<()> {
    let refuse_marks = "
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'not yet'; END $$;
        CREATE TRIGGER refuse BEFORE DELETE ON outbox_jobs FOR EACH ROW EXECUTE FUNCTION refuse()";
    outbox.database().execute(refuse_marks).await?;
    let mut example = Example::start(outbox).await?;
    example.publish(50).await?;
    let mut relay = example.relay().start().await?;
    example.all_arrive_once().await?;
    relay.signal(Signal::KILL)?;
    assert_eq!(outbox.status().await?.jobs.open, 100);

    outbox.database().execute("DROP FUNCTION refuse CASCADE").await?;
    let _relay = example.relay().start().await?;
    outbox.settled().await?;
    let history = example.redis.command(&["XRANGE", "bull:activity:events", "-", "+"]).await?;
    assert!(history.matches("duplicated").count() >= 50, "the jobs were not sent again");
    example.nothing_is_left().await
}

async fn redis_hangs_and_then_is_away(outbox: &Outbox) -> Result<()> {
    let mut example = Example::start(outbox).await?;
    let mut relay = example.relay().start().await?;
    example.publish(5).await?;
    example.all_arrive_once().await?;
    outbox.settled().await?;

    example.redis.freeze(true)?;
    example.publish(20).await?;
    relay.wait_for_log("did not answer").await?;
    assert_eq!(outbox.status().await?.jobs, JobCounts { open: 40, dead: 0 });
    example.redis.freeze(false)?;
    example.all_arrive_once().await?;
    outbox.settled().await?;

    example.redis.kill().await?;
    example.publish(20).await?;
    // A stop does not wait for Redis, and a start does not need it.
    stop_with_short_logs([relay]).await?;
    let mut relay = example.relay().start().await?;
    relay.wait_for_log("refused").await?;
    assert_eq!(outbox.database().count("outbox_jobs WHERE attempts > 0").await?, 0);
    example.redis.resume().await?;
    example.all_arrive_once().await?;
    example.nothing_is_left().await
}

async fn a_slow_link_carries_a_large_batch_once(outbox: &Outbox) -> Result<()> {
    let redis = Redis::start().await?;
    let proxy = Proxy::throttled(redis.port(), 1 << 20).await?;
    let mut tx = outbox.database().begin().await?;
    for _ in 0..200 {
        outbox_core::enqueue(tx.open(), "mail", "large", &"x".repeat(40_000)).await?;
    }
    tx.commit().await?;
    let url = format!("redis://127.0.0.1:{}", proxy.port());
    outbox.cli(["relay", "--bullmq", "mail", "--bullmq-url", &url]).drain().await?;

    assert_eq!(redis.command(&["LLEN", "bull:mail:wait"]).await?, "200");
    assert_eq!(info(&redis, "cmdstat_evalsha:calls=").await?, 200);
    Ok(())
}
