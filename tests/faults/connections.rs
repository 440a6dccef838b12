//! Connections that cannot be had, that end, or that take no writes.

use crate::load::{create_ledger, ledger};
use crate::support::*;

cases![
    a_job_that_loses_its_own_connection_spends_attempts: postgres_only,
    a_transaction_timeout_is_the_jobs_failure: newest_postgres postgres_alone slow,
    the_users_limit_on_idle_transactions_holds_for_a_job: postgres_only slow,
    read_only_connections_are_dropped_and_cost_no_attempt: postgres_only slow,
    a_server_that_is_slower_to_connect_than_the_deadline_is_reached: postgres_only slow,
    the_cause_of_a_refused_connection_is_named: own_postgres postgres_alone slow,
];

async fn a_job_that_loses_its_own_connection_spends_attempts(outbox: &Outbox) -> Result<()> {
    let mut load = Load::new(outbox).await?;
    let sql =
        ["INSERT INTO ledger VALUES ('lost')", "SELECT pg_terminate_backend(pg_backend_pid())"];
    outbox
        .publish(Statements { script: Script::new("a"), sql: sql.map(String::from).into() })
        .await?;
    load.publish(3, &[]).await?;
    outbox.worker(WORKER).env("OUTBOX_QUEUE", "default,faults,fixture.postgres_tx").drain().await?;

    assert_eq!(outbox.journal().attempts("statements")?, [1, 2]);
    let dead = outbox.only_dead_job().await?;
    assert!(dead.error.contains("lost its connection"), "{}", dead.error);
    assert_eq!(ledger(outbox).await?, [0, 1, 2].map(|number| label(number) + " #1"));
    Ok(())
}

async fn a_server_that_is_slower_to_connect_than_the_deadline_is_reached(
    outbox: &Outbox,
) -> Result<()> {
    let mut load = Load::new(outbox).await?;
    load.publish(2, &[]).await?;
    // In seconds. With this lease, no statement gets more than two.
    let url = url_with(outbox, "options", "-c post_auth_delay=2")?;
    let _worker = worker(outbox).env("DATABASE_URL", url).start().await?;
    load.all_done().await
}

async fn a_transaction_timeout_is_the_jobs_failure(outbox: &Outbox) -> Result<()> {
    create_ledger(outbox).await?;
    let sql = ["SET LOCAL transaction_timeout = 50"];
    let script = Script::new("a").then(Step::Work(Duration::from_millis(500)));
    outbox.publish(Statements { script, sql: sql.map(String::from).into() }).await?;
    outbox.worker(WORKER).env("OUTBOX_QUEUE", "faults").drain().await?;

    assert_eq!(outbox.journal().attempts("statements")?, [1, 2]);
    let dead = outbox.only_dead_job().await?;
    assert!(dead.error.contains("transaction timeout"), "{}", dead.error);
    Ok(())
}

async fn the_users_limit_on_idle_transactions_holds_for_a_job(outbox: &Outbox) -> Result<()> {
    let script = Script::new("a").then(Step::Work(Duration::from_secs(3)));
    outbox.publish(Statements { script, sql: Vec::new() }).await?;
    let url = url_with(outbox, "options", "-c idle_in_transaction_session_timeout=2000")?;
    outbox.worker(WORKER).env("OUTBOX_QUEUE", "faults").env("DATABASE_URL", url).drain().await?;
    let dead = outbox.only_dead_job().await?;
    assert!(dead.error.contains("idle-in-transaction"), "{}", dead.error);
    Ok(())
}

async fn read_only_connections_are_dropped_and_cost_no_attempt(outbox: &Outbox) -> Result<()> {
    let mut load = Load::new(outbox).await?;
    let (_worker, site) = monitored(worker(outbox)).await?;
    load.publish(1, &[]).await?;
    load.all_done().await?;

    // The test's own pool opens all that it will need while that still gets it writes.
    let pool = postgres_pool(outbox)?;
    drop(tokio::try_join!(pool.acquire(), pool.acquire(), pool.acquire())?);
    set_default(outbox, "default_transaction_read_only = on").await?;
    load.publish(POOL_SIZE, &[wait_at("go")]).await?;
    wait_for_page(&site, "readyz", "the connection is read-only").await?;
    set_default(outbox, "default_transaction_read_only = off").await?;
    outbox.journal().open_gate("go")?;
    load.all_done().await?;

    // As behind a pooler, a connection that took writes comes to refuse them.
    let turn = "COMMIT; SET default_transaction_read_only = on; COMMIT; BEGIN";
    let script = Script::new("a").then(Step::FailUntil("writable".into()));
    outbox.publish(Statements { script, sql: vec![turn.into()] }).await?;
    outbox.journal().wait_for_runs("statements", 3).await?;
    assert!(outbox.journal().attempts("statements")?.iter().all(|&attempt| attempt == 1));
    Ok(())
}

async fn the_cause_of_a_refused_connection_is_named(outbox: &Outbox) -> Result<()> {
    outbox.database().execute("CREATE ROLE worker LOGIN; GRANT postgres TO worker").await?;
    let url = outbox.database().url().replacen("postgres@", "worker@", 1);
    let mut load = Load::new(outbox).await?;
    let (mut worker, site) = monitored(worker(outbox).env("DATABASE_URL", url)).await?;
    wait_for_page(&site, "metrics", r#"outbox_worker_ready{service="fixture"} 1"#).await?;

    let end_all = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'worker'";
    outbox.database().execute("ALTER ROLE worker CONNECTION LIMIT 0").await?;
    outbox.database().execute(end_all).await?;
    wait_for_page(&site, "readyz", "too many connections for role").await?;
    wait_for_page(&site, "metrics", r#"outbox_worker_ready{service="fixture"} 0"#).await?;
    worker.wait_for_log("too many connections for role").await?;

    outbox.own_postgres().await?.stop().await?;
    wait_for_page(&site, "readyz", "Connection refused").await?;
    outbox.own_postgres().await?.resume().await?;
    outbox.database().execute("ALTER ROLE worker CONNECTION LIMIT -1").await?;
    load.publish(3, &[]).await?;
    load.all_done().await?;
    wait_for_page(&site, "readyz", "ok").await
}
