//! Postgres goes away, or seems to: work resumes by itself, and no job pays for it.

use outbox_rig::Proxy;

use crate::load::{create_ledger, ledger};
use crate::support::*;

cases![
    every case: dispatch slow;
    more_connections_fall_silent_than_the_pool_holds: postgres_only,
    the_handlers_pool_regains_the_connections_that_fell_silent: postgres_alone,
    the_listening_connection_falls_silent: postgres_only,
    restarted: own_postgres,
    crashed: own_postgres,
    connections_are_killed_under_load: postgres_only,
    slow_handlers_hold_every_connection: postgres_only,
];

const LISTENS: &str = "query LIKE 'LISTEN%' OR query = 'SELECT'";

/// Jobs that were running end while it is away, and every lease runs out.
async fn goes_away(outbox: &Outbox, crash: bool) -> Result<()> {
    let mut postgres = outbox.own_postgres().await?;
    let mut load = Load::new(outbox).await?;
    let mut workers = [worker(outbox).start().await?, worker(outbox).start().await?];
    load.publish(10, &[]).await?;
    load.publish(10, &[wait_at("go")]).await?;
    outbox.journal().wait_for_runs("once", 20).await?;
    outbox.journal().wait_for_runs("tx", 12).await?;

    if crash {
        postgres.crash().await?
    } else {
        postgres.stop().await?
    }
    outbox.journal().open_gate("go")?;
    outlive(PAST_THE_LEASE, &mut workers).await?;
    for worker in &workers {
        assert!(!complaints(worker)?.is_empty(), "the outage went unseen");
    }

    postgres.resume().await?;
    let back = Instant::now();
    load.publish(1, &[]).await?;
    outbox.journal().wait_for(Phase::Succeeded, "tx", &label(20)).await?;
    note_time(outbox, "a new job is done after Postgres is back", back);
    load.all_done().await?;
    stop_with_short_logs(workers).await
}

async fn restarted(outbox: &Outbox) -> Result<()> {
    goes_away(outbox, false).await
}

async fn crashed(outbox: &Outbox) -> Result<()> {
    goes_away(outbox, true).await
}

async fn connections_are_killed_under_load(outbox: &Outbox) -> Result<()> {
    let url = url_with(outbox, "application_name", "worker")?;
    let start = || worker(outbox).env("DATABASE_URL", &url).start();
    let workers = [start().await?, start().await?];
    let mut load = Load::new(outbox).await?;

    let kill = "(SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                 WHERE datname = current_database() AND application_name <> '') AS killed";
    let kills = async {
        for _ in 0..5 {
            outbox.journal().wait_for_runs("tx", outbox.journal().runs("tx")?.len() + 2).await?;
            assert!(outbox.database().count(kill).await? > 0);
        }
        Ok(())
    };
    load.during(kills).await?;
    load.all_done().await?;
    stop_with_short_logs(workers).await
}

/// Fills the pool with writes to the ledger, and silences them before they get their answer.
async fn silence_mid_query(
    outbox: &Outbox,
    proxy: &Proxy,
    publish: impl Future<Output = Result<()>>,
) -> Result<()> {
    let mut lock = postgres_pool(outbox)?.begin().await?;
    sqlx::raw_sql("SET LOCAL lock_timeout = '45s'; LOCK ledger").execute(&mut *lock).await?;
    publish.await?;
    let waiting = "pg_stat_activity WHERE datname = current_database()
                   AND wait_event_type = 'Lock' AND query LIKE 'INSERT INTO ledger%'";
    let is_full =
        async || Ok(usize::try_from(outbox.database().count(waiting).await?)? >= POOL_SIZE);
    wait_until("every connection to be in a query", is_full).await?;
    proxy.black_hole();
    Ok(lock.rollback().await?)
}

async fn more_connections_fall_silent_than_the_pool_holds(outbox: &Outbox) -> Result<()> {
    let (proxy, url) = postgres_proxy(outbox).await?;
    let mut worker = [worker(outbox).env("DATABASE_URL", url).start().await?];
    let mut load = Load::new(outbox).await?;
    for _ in 0..2 {
        silence_mid_query(outbox, &proxy, load.publish(POOL_SIZE, &[])).await?;
        outlive(Duration::from_secs(2), &mut worker).await?;
        proxy.heal();
        let back = Instant::now();
        load.all_done().await?;
        note_time(outbox, "jobs are done after a black hole", back);
    }

    let runs = outbox.journal().runs("tx")?.len();
    load.publish(POOL_SIZE, &[wait_at("go")]).await?;
    outbox.journal().wait_for_runs("tx", runs + POOL_SIZE).await?;
    outbox.journal().open_gate("go")?;
    load.all_done().await?;
    stop_with_short_logs(worker).await
}

async fn the_handlers_pool_regains_the_connections_that_fell_silent(outbox: &Outbox) -> Result<()> {
    let (proxy, url) = postgres_proxy(outbox).await?;
    create_ledger(outbox).await?;
    let _worker = worker(outbox).env("DATABASE_URL", url).start().await?;
    for round in 0..2 {
        let labels = (0..POOL_SIZE).map(|number| label(round * POOL_SIZE + number));
        let events = labels.map(|label| Querying(Script::new(label)));
        silence_mid_query(outbox, &proxy, outbox.publish_all(events)).await?;
        proxy.heal();
        assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);
    }
    let mut entries = ledger(outbox).await?;
    entries.dedup();
    assert_eq!(entries, (0..2 * POOL_SIZE).map(label).collect::<Vec<_>>());

    outbox.publish_all(vec![Holding(Script::new("a").then(wait_at("go"))); POOL_SIZE]).await?;
    outbox.journal().wait_for_runs("holding", POOL_SIZE).await
}

async fn the_listening_connection_falls_silent(outbox: &Outbox) -> Result<()> {
    let (proxy, url) = postgres_proxy(outbox).await?;
    let mut load = Load::new(outbox).await?;
    let worker = worker(outbox).env("DATABASE_URL", url).start().await?;
    let port = silence_connection(outbox, &proxy, LISTENS).await?;
    load.publish(3, &[]).await?;
    load.all_done().await?;

    let another = format!(
        "pg_stat_activity WHERE datname = current_database() AND client_port <> {port}
         AND ({LISTENS})"
    );
    wait_for_rows(outbox, 1, &another).await?;

    // Listening again makes it look, so only this shows that polling alone delivers.
    outbox.database().execute("ALTER TABLE outbox_events DISABLE TRIGGER USER").await?;
    load.publish(3, &[]).await?;
    load.all_done().await?;
    stop_with_short_logs([worker]).await
}

async fn slow_handlers_hold_every_connection(outbox: &Outbox) -> Result<()> {
    let journal = outbox.journal();
    let mut load = Load::new(outbox).await?;
    let mut processes = [
        worker(outbox).args(SAFE_LEASE).start().await?,
        relay(outbox).args(SAFE_LEASE).start().await?,
    ];
    let jobs = POOL_SIZE + 2;
    load.publish(jobs, &[wait_at("go")]).await?;
    outbox.publish_all(vec![Holding(Script::new("a").then(wait_at("go"))); jobs]).await?;
    outbox.journal().wait_for_runs("tx", POOL_SIZE).await?;
    outbox.journal().wait_for_runs("holding", POOL_SIZE).await?;

    outlive(PAST_THE_SAFE_LEASE, &mut processes).await?;
    outbox.publish(Patient(Script::new("needs no connection"))).await?;
    journal.wait_for(Phase::Succeeded, "patient", "needs no connection").await?;

    journal.open_gate("go")?;
    load.all_done_without_repeats().await?;
    assert_eq!(journal.attempts("holding")?, vec![1; jobs]);
    Ok(())
}
