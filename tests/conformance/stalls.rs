//! Work that does not move is a problem to `doctor`, and one stuck duty keeps back no other.

use outbox_tests::Process;
use sqlx::Executor;

use crate::doctor::{examine, said};
use crate::lock_width::postgres;
use crate::support::*;

cases![
    an_event_that_a_running_relay_leaves_for_a_minute_is_a_problem: postgres_only,
    the_holder_of_a_locked_table_is_named: postgres_only slow,
    the_holder_of_a_row_that_is_waited_for_is_named: postgres_only slow,
    a_read_only_database_is_a_problem: postgres_only,
    a_handler_whose_every_attempt_fails_is_a_problem_until_one_succeeds: slow,
    a_few_failures_are_a_problem_once_they_have_lasted: slow,
    a_duty_that_fails_keeps_back_no_other: postgres_only slow,
    a_search_for_duties_that_fails_keeps_back_no_other: postgres_only slow,
];

async fn problems(outbox: &Outbox, check: &str) -> Result<String> {
    Ok(said(&examine(outbox.cli(["doctor"])).await?, check, "problem"))
}

async fn an_event_that_a_running_relay_leaves_for_a_minute_is_a_problem(
    outbox: &Outbox,
) -> Result<()> {
    outbox.publish(basic("held")).await?;
    outbox
        .database()
        .execute("UPDATE outbox_events SET created_at = now() - interval '61 s'")
        .await?;
    let mut holder = postgres(outbox).begin().await?;
    holder.execute("SELECT FROM outbox_events FOR UPDATE").await?;
    let _worker = outbox.worker(WORKER).start().await?;
    assert_mentions(&problems(outbox, "relay").await?, &["has waited 1m", "for the relay"]);
    Ok(holder.rollback().await?)
}

async fn the_holder_of_a_locked_table_is_named(outbox: &Outbox) -> Result<()> {
    for (table, mode) in [("outbox_events", "SHARE"), ("outbox_jobs", "ACCESS EXCLUSIVE")] {
        let mut holder = postgres(outbox).begin().await?;
        let lock = format!("SET LOCAL application_name = 'repack'; LOCK {table} IN {mode} MODE");
        holder.execute(sqlx::AssertSqlSafe(lock)).await?;
        let pid: i32 =
            sqlx::query_scalar("SELECT pg_backend_pid()").fetch_one(&mut *holder).await?;
        let remedy = format!("pg_terminate_backend({pid})");
        assert_mentions(&problems(outbox, "locks").await?, &["repack", table, &remedy]);
        holder.rollback().await?;
    }
    assert_ne!(said(&examine(outbox.cli(["doctor"])).await?, "locks", "ok"), "");
    Ok(())
}

async fn the_holder_of_a_row_that_is_waited_for_is_named(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    let mut holder = postgres(outbox).begin().await?;
    let lock = "SELECT pg_backend_pid() FROM outbox_subscriptions FOR UPDATE";
    let pid: i32 = sqlx::query_scalar(lock).fetch_one(&mut *holder).await?;
    let pausing = outbox.cli(["pause", "--handler", "basic"]).spawn()?;
    let waiting = format!("pg_stat_activity WHERE {pid} = ANY (pg_blocking_pids(pid))");
    wait_until("it to wait", async || Ok(outbox.database().count(&waiting).await? > 0)).await?;

    let found = problems(outbox, "locks").await?;
    assert_mentions(&found, &[&format!("process {pid} "), "wait for"]);
    assert_eq!(found.lines().count(), 1, "{found}");
    holder.rollback().await?;
    pausing.wait().await?.success().map(drop)
}

async fn a_read_only_database_is_a_problem(outbox: &Outbox) -> Result<()> {
    let mut url = url::Url::parse(outbox.database().url())?;
    url.query_pairs_mut().append_pair("options", "-cdefault_transaction_read_only=on");
    let report = examine(outbox.cli(["doctor"]).env("DATABASE_URL", url.as_str())).await?;
    assert_mentions(&said(&report, "database", "problem"), &["no writes", "read_only is on"]);
    Ok(())
}

async fn a_handler_whose_every_attempt_fails_is_a_problem_until_one_succeeds(
    outbox: &Outbox,
) -> Result<()> {
    let fail_in_a_new_worker = async |jobs| {
        outbox
            .publish_all(
                labels(jobs).into_iter().map(|label| Once(Script::new(label).then(fail()))),
            )
            .await?;
        outbox.publish(basic("healthy")).await?;
        outbox.worker(WORKER).drain().await
    };
    fail_in_a_new_worker(9).await?;
    assert_eq!(problems(outbox, "handlers").await?, "");
    fail_in_a_new_worker(1).await?;
    let found = problems(outbox, "handlers").await?;
    assert_mentions(&found, &["once has failed its last 10 attempts", "the bank is closed"]);
    assert_eq!(found.lines().count(), 1, "{found}");

    outbox.publish(Once(Script::new("mended"))).await?;
    outbox.worker(WORKER).drain().await?;
    assert_eq!(problems(outbox, "handlers").await?, "");
    Ok(())
}

async fn a_few_failures_are_a_problem_once_they_have_lasted(outbox: &Outbox) -> Result<()> {
    let database = outbox.database();
    outbox.publish(Patient(Script::new("a").then(fail()))).await?;
    outbox.worker(WORKER).drain().await?;
    let age_by = async |ms: i64| {
        database.execute(&format!("UPDATE outbox_streaks SET began_at = reported_at - {ms}")).await
    };
    age_by(60_000).await?;
    assert_eq!(problems(outbox, "handlers").await?, "", "no job is retrying");

    database.execute("UPDATE outbox_jobs SET state = 'ready'").await?;
    assert_mentions(&problems(outbox, "handlers").await?, &["patient has failed its last 3"]);
    age_by(-600_000).await?;
    assert_eq!(problems(outbox, "handlers").await?, "", "they have only begun");
    Ok(())
}

/// Shows that maintenance goes on after it has logged this, by giving it an event to revive.
async fn assert_revives_after(outbox: &Outbox, mut worker: Process, failure: &str) -> Result<()> {
    worker.wait_for_log(failure).await?;
    let dead = r#"INSERT INTO outbox_events (event_type, payload, status, processed_at)
                  VALUES ('fixture.basic', '{"label": "revived"}', 'dead', now())"#;
    outbox.database().execute(dead).await?;
    outbox.journal().wait_for(Phase::Succeeded, "basic", "revived").await.map(drop)
}

async fn a_duty_that_fails_keeps_back_no_other(outbox: &Outbox) -> Result<()> {
    outbox.worker(WORKER).drain().await?;
    let refuse = "ALTER TABLE outbox_subscriptions ADD CONSTRAINT nobody_is_absent CHECK (absent_since IS NULL)";
    outbox.database().execute(refuse).await?;
    let next = outbox.worker(NEXT).start().await?;
    assert_revives_after(outbox, next, "dealing with a missing handler failed").await
}

async fn a_search_for_duties_that_fails_keeps_back_no_other(outbox: &Outbox) -> Result<()> {
    let worker = outbox.worker(WORKER).start().await?;
    outbox.database().execute("ALTER TABLE outbox_subscriptions RENAME served TO renamed").await?;
    assert_revives_after(outbox, worker, "looking for changes of handlers failed").await
}
