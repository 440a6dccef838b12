//! A million rows are in nobody's way.

use outbox_core::publish;
use outbox_rig::Redis;

use crate::load::alongside;
use crate::streams::*;
use crate::support::*;

cases![
    a_million_slow_failing_and_unserved_jobs_hold_up_no_others: own_redis heavy release_only,
    a_million_old_events_are_deleted_in_batches_under_traffic: postgres_alone heavy release_only,
    statistics_of_an_empty_queue_do_not_make_each_job_read_the_backlog: postgres_alone slow,
];

const MILLION: u64 = 1_000_000;

/// Waits until no event meets a condition, for as long as the oldest that does keeps changing.
/// Returns how many times it was seen to change.
async fn wait_until_none(outbox: &Outbox, oldest: &str) -> Result<usize> {
    let look = async || Ok::<_, anyhow::Error>(outbox.database().texts(oldest).await?.pop());
    let (mut last, mut steps) = (look().await?, 0);
    while last.is_some() {
        let changed = async || {
            // Looking walks over dead rows, so it would slow down what it waits for.
            tokio::time::sleep(Duration::from_millis(250)).await;
            Ok(Some(look().await?).filter(|now| *now != last))
        };
        last = wait_for(&format!("a change in `{oldest}`"), changed).await?;
        steps += 1;
    }
    Ok(steps)
}

async fn a_million_slow_failing_and_unserved_jobs_hold_up_no_others(outbox: &Outbox) -> Result<()> {
    let redis = Redis::start().await?;
    // Only the next release has `flood.absent`, and it never runs.
    outbox.record_handlers(NEXT).await?;
    outbox.record_handlers(WORKER).await?;
    let seed = format!(
        "INSERT INTO outbox_events (event_type, payload)
         SELECT 'fixture.flood', 'null' FROM generate_series(1, {MILLION})"
    );
    outbox.database().execute(&seed).await?;

    let empty = info(&redis, "used_memory:").await?;
    let patient_relay = outbox.cli(["relay"]).env("REDIS_URL", redis.url()).start().await?;
    let pending = "SELECT id::text FROM outbox_events WHERE status = 'pending'
                   ORDER BY greatest(available_at, created_at) LIMIT 1";
    wait_until_none(outbox, pending).await?;
    patient_relay.stop().await?;
    assert_eq!(outbox.status().await?.jobs, JobCounts { open: 3 * MILLION, dead: 0 });

    // With nobody to take them, the same jobs are offered over and over.
    let _relay = relay(outbox).env("REDIS_URL", redis.url()).start().await?;
    let offered = async || Ok(info(&redis, "cmdstat_xadd:calls=").await? > 9000);
    wait_until("the offers to be repeated", offered).await?;
    let streams = streams(&redis).await?;
    assert!(streams.iter().all(|stream| stream.length < 2000), "{streams:?}");
    let grown = info(&redis, "used_memory:").await?.saturating_sub(empty);
    assert!(grown < 2 << 20, "Redis has grown by {grown} bytes");

    let mut load = Load::new(outbox).await?;
    let through_redis = outbox.worker(WORKER).env("REDIS_URL", redis.url());
    let from_sql = outbox.worker(WORKER).without_env("REDIS_URL");
    for (round, (worker, way)) in (1..).zip([(through_redis, "Redis"), (from_sql, "SQL")]) {
        let slow_runs = outbox.journal().runs("flood.slow")?.len();
        let queues = ["--queue", "default,faults,fixture.postgres_tx", "--shutdown-grace", "0s"];
        let mut worker = worker.args(queues).start().await?;
        worker.wait_for_log("flood.failing").await?;
        outbox.journal().wait_for_runs("flood.slow", slow_runs + 1).await?;

        let published = Instant::now();
        load.publish(10, &[]).await?;
        outbox.journal().wait_for_runs("once", round * 10).await?;
        outbox.journal().wait_for_runs("basic", round * 10).await?;
        note_time(outbox, &format!("30 jobs pass three million, by {way}"), published);
        worker.stop().await?;
    }
    let jobs = outbox.status().await?.jobs;
    assert!(jobs.open + jobs.dead >= 3 * MILLION, "{jobs:?}");
    Ok(())
}

async fn a_million_old_events_are_deleted_in_batches_under_traffic(outbox: &Outbox) -> Result<()> {
    let seed = format!(
        "INSERT INTO outbox_events (event_type, payload, status, created_at, processed_at)
         SELECT 'old', 'null', 'dispatched', now() - interval '8 days', now() - interval '8 days'
         FROM generate_series(1, {MILLION})"
    );
    outbox.database().execute(&seed).await?;
    let url = url_with(outbox, "options", "--statement_timeout=500")?;
    let _worker = outbox.worker(WORKER).env("DATABASE_URL", url).start().await?;

    let mut published = 0;
    let traffic = async || {
        let mut tx = postgres_pool(outbox)?.begin().await?;
        sqlx::raw_sql("SET LOCAL lock_timeout = '1s'").execute(&mut *tx).await?;
        publish(&mut tx, &Once(Script::new(label(published)))).await?;
        published += 1;
        Ok(tx.commit().await?)
    };
    let oldest = format!(
        "SELECT id::text FROM outbox_events WHERE id <= {MILLION} ORDER BY outbox_events.id LIMIT 1"
    );
    let steps = alongside(wait_until_none(outbox, &oldest), traffic).await?;
    assert!(steps > 1, "they all went at once");

    let status = outbox.settled().await?;
    assert_eq!((status.events.dispatched, status.jobs), (published.try_into()?, JobCounts::NONE));
    assert_eq!(outbox.journal().successes("once")?, (0..published).map(label).collect::<Vec<_>>());
    Ok(())
}

/// A burst after a quiet time is planned for a table without rows, where any index looks as good.
async fn statistics_of_an_empty_queue_do_not_make_each_job_read_the_backlog(
    outbox: &Outbox,
) -> Result<()> {
    const KEYS: i64 = 100;
    let database = outbox.database();
    outbox.record_handlers(WORKER).await?;
    // Long keys make their index the tallest, and so the least attractive.
    let backlog = |runs| {
        format!(
            "INSERT INTO outbox_jobs (subscription_id, due_at, first_event, last_event, events, state, ordering_key)
             SELECT 0, n, 0, 0, '{{0}}', 'ready', repeat(md5(n::text), 6) FROM generate_series(1, {runs}) AS n;
             SELECT pg_stat_force_next_flush()"
        )
    };
    let mut connection = postgres_pool(outbox)?.acquire().await?;
    for sql in [
        "ALTER TABLE outbox_jobs SET (autovacuum_enabled = off)".into(),
        backlog(100),
        "DELETE FROM outbox_jobs".into(),
        "VACUUM ANALYZE outbox_jobs".into(),
        backlog(60_000),
    ] {
        sqlx::raw_sql(sqlx::AssertSqlSafe(sql)).execute(&mut *connection).await?;
    }
    let mut pages_read = async || {
        let read = "SELECT idx_blks_hit + idx_blks_read FROM pg_statio_user_tables WHERE relname = 'outbox_jobs'";
        sqlx::query_scalar::<_, i64>(read).fetch_one(&mut *connection).await
    };
    let before = pages_read().await?;

    let events = (0..KEYS).map(|key| Keyed { key: key.to_string(), script: Script::new("a") });
    outbox.publish_all(events).await?;
    outbox.worker(WORKER).drain().await?;
    let counted =
        format!("pg_stat_user_tables WHERE relname = 'outbox_jobs' AND n_tup_del > 100 + {KEYS}");
    wait_until("the worker's work to be counted", async || Ok(database.count(&counted).await? > 0))
        .await?;

    let per_key = (pages_read().await? - before) / KEYS;
    assert!(per_key < 200, "{per_key} pages of indexes were read for each key");
    Ok(())
}
