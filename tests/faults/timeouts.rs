//! A database that refuses statements: for a timeout of the user's, a lock, or a trigger.

use sqlx::Executor;

use crate::support::*;

cases![
    every case: slow;
    batches_shrink_until_they_fit_the_timeout: postgres_only,
    the_server_gives_up_on_a_locked_table_too: postgres_only,
    a_worker_that_cannot_record_says_why_lets_go_and_serves_the_others: dispatch,
    a_refused_settlement_gives_no_attempt_back,
    a_lock_on_the_jobs_costs_a_transaction_no_attempt: postgres_only,
];

async fn batches_shrink_until_they_fit_the_timeout(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    let keyed = |number| Keyed { key: "key".into(), script: Script::new(label(number)) };
    outbox.publish_all((0..150).map(keyed)).await?;
    outbox.publish_all(vec![Once(Script::new("dies").then(fail())); 150]).await?;
    // No statement gets through 100 of these rows in time.
    let slow_rows = "
        CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN PERFORM pg_sleep(0.015); RETURN NULL; END $$;
        CREATE TRIGGER dawdle AFTER UPDATE OR DELETE ON outbox_events FOR EACH ROW EXECUTE FUNCTION dawdle();
        CREATE TRIGGER dawdle AFTER INSERT ON outbox_jobs FOR EACH ROW EXECUTE FUNCTION dawdle()";
    outbox.database().execute(slow_rows).await?;
    let url = url_with(outbox, "options", "-c statement_timeout=1500")?;
    let hasty = outbox.worker(WORKER).env("DATABASE_URL", url).env("OUTBOX_RETENTION", "0s");
    let worker = hasty.start().await?;

    wait_for_rows(outbox, 150, "outbox_jobs WHERE state = 'dead' AND attempts = 1").await?;
    wait_for_rows(outbox, 0, "outbox_events WHERE ordering_key IS NOT NULL").await?;
    assert_eq!(outbox.journal().labels("ordered")?, (0..150).map(label).collect::<Vec<_>>());
    assert_eq!(outbox.journal().runs("once")?.len(), 150);
    assert!(worker.log()?.contains("statement timeout"));
    Ok(())
}

async fn the_server_gives_up_on_a_locked_table_too(outbox: &Outbox) -> Result<()> {
    let (worker, site) = monitored(worker(outbox)).await?;
    let mut load = Load::new(outbox).await?;
    let mut vacuum = postgres_pool(outbox)?.begin().await?;
    vacuum.execute("LOCK outbox_events").await?;
    wait_for_page(&site, "readyz", "relaying events is failing: canceling statement").await?;

    // The worker's deadline is two seconds, and it has under ten loops that read this table.
    let waiting =
        "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    let is_flat = async || Ok(outbox.database().count(waiting).await? < 10);
    holds_for(Duration::from_secs(10), "few backends wait", is_flat).await?;
    vacuum.commit().await?;
    load.publish(3, &[]).await?;
    load.all_done().await?;
    stop_with_short_logs([worker]).await
}

/// Makes the database refuse to take the rows of a handler's jobs out of the queue.
async fn refuse_settling(outbox: &Outbox, handler: &str) -> Result<()> {
    let id =
        format!("SELECT CAST(id AS text) FROM outbox_subscriptions WHERE handler_id = '{handler}'");
    let id = outbox.database().texts(&id).await?.concat();
    let (function, action) = outbox.database().pick(
        (
            "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'audit is full'; END $$;",
            "EXECUTE FUNCTION refuse()",
        ),
        ("", "BEGIN SELECT RAISE(ABORT, 'audit is full'); END"),
    );
    let trigger = format!(
        "{function} CREATE TRIGGER refuse BEFORE DELETE ON outbox_jobs FOR EACH ROW
         WHEN (OLD.subscription_id = {id}) {action}"
    );
    Ok(outbox.database().execute(&trigger).await?)
}

async fn allow_settling(outbox: &Outbox) -> Result<()> {
    let drop = outbox.database().pick("DROP TRIGGER refuse ON outbox_jobs", "DROP TRIGGER refuse");
    Ok(outbox.database().execute(drop).await?)
}

/// How many jobs run before the first refusal is a race, so `scheduler/tests` holds the bound on them.
async fn a_worker_that_cannot_record_says_why_lets_go_and_serves_the_others(
    outbox: &Outbox,
) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    refuse_settling(outbox, "patient").await?;
    outbox.publish_all((0..1000).map(|number| Patient(Script::new(label(number))))).await?;
    let (worker, site) = monitored(worker(outbox)).await?;
    wait_for_page(&site, "readyz", "recording jobs is failing: audit is full").await?;
    wait_for_problem(outbox, "recording jobs is failing: audit is full").await?;

    let mut load = Load::new(outbox).await?;
    load.publish(3, &[]).await?;
    outbox.journal().wait_for_runs("basic", 3).await?;
    wait_for_rows(outbox, 0, "outbox_jobs WHERE state = 'running'").await?;

    allow_settling(outbox).await?;
    load.all_done_without_repeats().await?;
    wait_for_page(&site, "readyz", "ok").await?;
    stop_with_short_logs([worker]).await
}

async fn a_refused_settlement_gives_no_attempt_back(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    refuse_settling(outbox, "once").await?;
    outbox.publish(Once(Script::new("a").then(fail()))).await?;
    let mut worker = outbox.worker(WORKER).env("OUTBOX_LEASE", "5m").start().await?;
    worker.wait_for_log("audit is full").await?;
    allow_settling(outbox).await?;
    outbox.settled().await?;
    assert_eq!(outbox.only_dead_job().await?.attempts, 1);
    assert_eq!(outbox.journal().attempts("once")?, [1]);
    Ok(())
}

async fn a_lock_on_the_jobs_costs_a_transaction_no_attempt(outbox: &Outbox) -> Result<()> {
    let url = url_with(outbox, "options", "-c lock_timeout=1000")?;
    let mut worker = worker(outbox).args(SAFE_LEASE).env("DATABASE_URL", url).start().await?;
    let mut load = Load::new(outbox).await?;
    load.publish(1, &[wait_at("go")]).await?;
    outbox.journal().wait_for_runs("tx", 1).await?;
    let mut vacuum = postgres_pool(outbox)?.begin().await?;
    vacuum.execute("LOCK outbox_jobs").await?;
    outbox.journal().open_gate("go")?;
    worker.wait_for_log("reaching the database for a job failed").await?;
    vacuum.commit().await?;
    load.all_done().await
}
