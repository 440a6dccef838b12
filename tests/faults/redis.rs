//! Redis only says where to look: whatever becomes of it, every job runs, once.

use outbox_rig::{Proxy, Redis};

use crate::scene::Scene;
use crate::streams::*;
use crate::support::*;

cases![
    flushed_with_jobs_on_offer: own_redis,
    restarted_empty: own_redis slow,
    full_under_noeviction: own_redis slow,
    full_under_allkeys_lru: own_redis slow,
    demoted_with_its_sockets_open: own_redis slow,
    replaced_by_a_replica_that_lags: own_redis slow,
    frozen_for_seconds: own_redis slow,
    away_at_start_up_and_for_longer_than_the_retry_schedule: own_redis slow,
    an_entry_that_reappears_runs_nothing_again: own_redis slow,
    a_worker_takes_no_offer_of_another_database: own_redis slow,
    a_relay_that_starts_takes_no_offer_away: own_redis slow,
    an_idle_worker_logs_no_complaint: redis_only slow,
    restarts_leave_nothing_behind: own_redis slow,
];

fn url_of(proxy: &Proxy) -> String {
    format!("redis://127.0.0.1:{}", proxy.port())
}

async fn flushed_with_jobs_on_offer(outbox: &Outbox) -> Result<()> {
    let redis = Redis::start().await?;
    let mut scene = Scene::start(outbox, &redis.url()).await?;
    scene.back_up(&redis).await?;
    redis.command(&["FLUSHALL"]).await?;
    scene.work_goes_on().await?;

    let flushes = async {
        for _ in 0..3 {
            wait_until_in_use(&redis).await?;
            redis.command(&["FLUSHALL"]).await?;
        }
        Ok(())
    };
    scene.load.during(flushes).await?;
    scene.returns_to(&redis, "a flush").await
}

async fn restarted_empty(outbox: &Outbox) -> Result<()> {
    let mut redis = Redis::start().await?;
    let mut scene = Scene::start(outbox, &redis.url()).await?;
    scene.back_up(&redis).await?;
    redis.kill().await?;
    redis.resume().await?;
    scene.work_goes_on().await?;
    scene.returns_to(&redis, "a restart").await
}

/// `sign` is the counter in `INFO` which shows that the limit has bitten.
async fn full_under(policy: &str, sign: &str, outbox: &Outbox) -> Result<()> {
    let redis = Redis::start().await?;
    redis.command(&["CONFIG", "SET", "maxmemory-policy", policy]).await?;
    let mut scene = Scene::start(outbox, &redis.url()).await?;
    scene.back_up(&redis).await?;
    redis.command(&["CONFIG", "SET", "maxmemory", "100kb"]).await?;
    wait_until(sign, async || Ok(info(&redis, sign).await? > 0)).await?;
    scene.work_goes_on().await?;

    redis.command(&["CONFIG", "SET", "maxmemory", "0"]).await?;
    scene.returns_to(&redis, policy).await
}

async fn full_under_noeviction(outbox: &Outbox) -> Result<()> {
    full_under("noeviction", "errorstat_OOM:count=", outbox).await
}

async fn full_under_allkeys_lru(outbox: &Outbox) -> Result<()> {
    full_under("allkeys-lru", "evicted_keys:", outbox).await
}

async fn replicate(replica: &Redis, primary: &Redis) -> Result<()> {
    primary.command(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"]).await?;
    replica.command(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]).await?;
    wait_until("the replica to catch up", async || {
        Ok(replica.command(&["INFO", "replication"]).await?.contains("master_link_status:up"))
    })
    .await
}

async fn demoted_with_its_sockets_open(outbox: &Outbox) -> Result<()> {
    let (old, new) = (Redis::start().await?, Redis::start().await?);
    let proxy = Proxy::start(old.port()).await?;
    let mut scene = Scene::start(outbox, &url_of(&proxy)).await?;
    scene.back_up(&old).await?;
    replicate(&old, &new).await?;
    scene.work_goes_on().await?;
    assert!(info(&old, "errorstat_READONLY:count=").await? > 0);

    proxy.retarget(new.port());
    scene.returns_to(&new, "a demotion").await
}

async fn replaced_by_a_replica_that_lags(outbox: &Outbox) -> Result<()> {
    let (mut primary, replica) = (Redis::start().await?, Redis::start().await?);
    let proxy = Proxy::start(primary.port()).await?;
    let mut scene = Scene::start(outbox, &url_of(&proxy)).await?;
    scene.back_up(&primary).await?;
    replicate(&replica, &primary).await?;
    // It keeps offers of jobs that are about to be done, and misses all later ones.
    replica.command(&["REPLICAOF", "NO", "ONE"]).await?;
    scene.work_goes_on().await?;

    let failover = async {
        wait_until_in_use(&primary).await?;
        proxy.retarget(replica.port());
        primary.kill().await
    };
    scene.load.during(failover).await?;
    scene.returns_to(&replica, "a failover").await
}

async fn frozen_for_seconds(outbox: &Outbox) -> Result<()> {
    let mut redis = Redis::start().await?;
    let mut scene = Scene::start(outbox, &redis.url()).await?;
    scene.back_up(&redis).await?;
    redis.freeze(true)?;
    tokio::try_join!(outlive(PAST_THE_SAFE_LEASE, &mut scene.processes), async {
        outbox.journal().open_gate("go")?;
        scene.load.all_done_without_repeats().await
    })?;

    redis.freeze(false)?;
    scene.returns_to(&redis, "a freeze").await
}

async fn away_at_start_up_and_for_longer_than_the_retry_schedule(outbox: &Outbox) -> Result<()> {
    let mut redis = Redis::start().await?;
    redis.kill().await?;
    let mut scene = Scene::start(outbox, &redis.url()).await?;
    // Its three attempts take little more than a second, and it needs them all.
    outbox.publish(Patient(Script::new("a").then(fail()).through_attempt(2))).await?;
    scene.load.during(outlive(PAST_THE_LEASE, &mut scene.processes)).await?;
    scene.work_goes_on().await?;
    assert_eq!(outbox.journal().attempts("patient")?, [1, 2, 3]);

    redis.resume().await?;
    scene.returns_to(&redis, "an absence").await
}

async fn an_entry_that_reappears_runs_nothing_again(outbox: &Outbox) -> Result<()> {
    let redis = Redis::start().await?;
    let mut scene = Scene::start(outbox, &redis.url()).await?;
    scene.load.during(wait_until_in_use(&redis)).await?;
    scene.load.all_done_without_repeats().await?;
    let finished = outbox.journal().runs("once")?.len();
    scene.load.publish(1, &[wait_at("go")]).await?;
    outbox.journal().wait_for_runs("once", finished + 1).await?;
    outbox.journal().wait_for_runs("tx", finished + 1).await?;

    let _idle = worker(outbox).env("REDIS_URL", redis.url()).start().await?;
    assert!(repeat_entries(&redis).await? >= 2);
    let all_taken = async || Ok(streams(&redis).await?.iter().all(Stream::is_read_to_the_end));
    wait_until("the old entries to be taken again", all_taken).await?;
    scene.work_goes_on().await
}

async fn a_worker_takes_no_offer_of_another_database(outbox: &Outbox) -> Result<()> {
    let redis = Redis::start().await?;
    outbox.record_handlers(WORKER).await?;
    outbox.publish(Once(Script::new("ours"))).await?;
    let _relay = relay(outbox).env("REDIS_URL", redis.url()).start().await?;
    wait_for_offers(&redis).await?;
    let ours = streams(&redis).await?.pop().context("no stream")?.key;

    // The same handlers and the same first event, so every id in SQL is the same too.
    let other = Outbox::create(outbox.setup(), "").await?;
    let theirs = async {
        other.database().migrate().await?;
        other.publish(Once(Script::new("theirs"))).await?;
        worker(&other).env("REDIS_URL", redis.url()).drain().await?;
        other.journal().successes("once")
    };
    let theirs = theirs.await;
    other.destroy().await?;
    assert_eq!(theirs?, ["theirs"]);
    let streams = streams(&redis).await?;
    assert!(streams.iter().all(|one| one.key != ours || one.last_taken().is_none()), "{streams:?}");

    worker(outbox).env("REDIS_URL", redis.url()).drain().await?;
    assert_eq!(outbox.journal().successes("once")?, ["ours"]);
    Ok(())
}

async fn a_relay_that_starts_takes_no_offer_away(outbox: &Outbox) -> Result<()> {
    let redis = Redis::start().await?;
    outbox.record_handlers(WORKER).await?;
    outbox.publish(Once(Script::new("waits"))).await?;
    let mut newest = None;
    // Each one offers the job again.
    wait_until("one relay's offer to stand beside another's", async || {
        let next = relay(outbox).args(["--lease", "15s"]).env("REDIS_URL", redis.url());
        drop(newest.replace(next.start().await?));
        Ok(streams(&redis).await?.iter().any(|stream| stream.length >= 2))
    })
    .await
}

async fn an_idle_worker_logs_no_complaint(outbox: &Outbox) -> Result<()> {
    let mut worker = [outbox.worker(WORKER).start().await?];
    outlive(Duration::from_secs(5), &mut worker).await?;
    outbox.publish(Once(Script::new("at last"))).await?;
    outbox.journal().wait_for(Phase::Succeeded, "once", "at last").await?;
    assert_eq!(complaints(&worker[0])?, [""; 0]);
    Ok(())
}

async fn restarts_leave_nothing_behind(outbox: &Outbox) -> Result<()> {
    let redis = Redis::start().await?;
    let mut load = Load::new(outbox).await?;
    let start = || worker(outbox).env("REDIS_URL", redis.url());
    for restart in 0..12 {
        let worker = start().start().await?;
        load.during(wait_until_in_use(&redis)).await?;
        // Every third is killed instead.
        if restart % 3 != 0 {
            worker.stop().await?;
        }
    }
    start().drain().await?;
    load.all_done().await?;

    let streams = streams(&redis).await?;
    assert!(streams.len() <= outbox.handlers().await?.len(), "{streams:?}");
    assert!(streams.iter().all(|one| one.pending == 0 && one.consumers <= 2), "{streams:?}");
    Ok(())
}
