//! A lock is no wider than a key, or at most a subscription.

use outbox_core::erase;
use outbox_tests::Pool;
use sqlx::{Executor, PgPool};

use crate::support::*;

cases![
    every case: postgres_only;
    an_open_erase_holds_up_only_its_key: dispatch,
    an_erase_that_has_taken_its_jobs_holds_up_only_its_subscriptions,
    an_erase_commits_under_another_role_and_search_path: slow,
    pruning_and_reviving_pass_over_an_open_erase: slow,
    a_first_start_holds_up_no_relay,
];

pub fn postgres(outbox: &Outbox) -> &PgPool {
    let Pool::Postgres(pool) = outbox.database().pool() else { unreachable!() };
    pool
}

/// Leaves the key `a` with a dead job, and one behind it.
async fn block_a_key(outbox: &Outbox) -> Result<()> {
    let scripts = [Script::new("dead").then(give_up()), Script::new("blocked")];
    outbox.publish_all(scripts.map(|script| keyed("a", script))).await?;
    outbox.worker(WORKER).drain().await.map(drop)
}

async fn an_open_erase_holds_up_only_its_key(outbox: &Outbox) -> Result<()> {
    block_a_key(outbox).await?;
    let mut erasing = postgres(outbox).begin().await?;
    erasing.execute("SET CONSTRAINTS ALL IMMEDIATE").await?;
    assert_eq!(erase(&mut erasing, "a").await?, 2);

    let _worker = outbox.worker(WORKER).start().await?;
    outbox.publish(keyed("a", Script::new("later"))).await?;
    for label in ["b1", "b2"] {
        outbox.publish(keyed("b", Script::new(label))).await?;
        outbox.journal().wait_for(Phase::Succeeded, "ordered", label).await?;
    }
    let only_a = "outbox_jobs WHERE state <> 'dead' AND ordering_key IS DISTINCT FROM 'a'";
    wait_until("the other jobs to be settled", async || {
        Ok(outbox.database().count(only_a).await? == 0)
    })
    .await?;
    assert_eq!(outbox.journal().successes("ordered")?, ["b1", "b2"]);

    erasing.commit().await?;
    assert_eq!(outbox.settled().await?.jobs, JobCounts::NONE);
    assert_eq!(outbox.journal().successes("ordered")?, ["b1", "b2", "later"]);
    assert_eq!(outbox.database().count("outbox_erasures").await?, 0);
    Ok(())
}

async fn an_erase_that_has_taken_its_jobs_holds_up_only_its_subscriptions(
    outbox: &Outbox,
) -> Result<()> {
    block_a_key(outbox).await?;
    let mut erasing = postgres(outbox).begin().await?;
    erase(&mut erasing, "a").await?;
    erasing.execute("SET CONSTRAINTS ALL IMMEDIATE").await?;

    // `lifecycle` is another ordered handler.
    outbox.publish(Opened(7, Script::new("opened"))).await?;
    outbox.publish(Once(Script::new("retried").then(Step::FailUntil("mended".into())))).await?;
    full_worker(outbox).drain().await?;
    outbox.journal().open_gate("mended")?;
    outbox.cli(["dead", "retry", "--handler", "once"]).run().await?;
    full_worker(outbox).drain().await?;
    assert_eq!(outbox.journal().successes("lifecycle")?, ["opened"]);
    assert_eq!(outbox.journal().successes("once")?, ["retried"]);
    Ok(erasing.commit().await?)
}

async fn an_erase_commits_under_another_role_and_search_path(outbox: &Outbox) -> Result<()> {
    block_a_key(outbox).await?;
    let mut erasing = postgres(outbox).begin().await?;
    erase(&mut erasing, "a").await?;
    // Every server has this role, and it has no rights on the outbox.
    erasing.execute("SET LOCAL ROLE pg_monitor; SET LOCAL search_path = elsewhere").await?;
    erasing.execute("SET CONSTRAINTS ALL IMMEDIATE").await?;
    let session = "SELECT current_user || ' ' || current_setting('search_path')";
    let session: String = sqlx::query_scalar(session).fetch_one(&mut *erasing).await?;
    assert_eq!(session, "pg_monitor elsewhere");
    erasing.commit().await?;
    assert_eq!(outbox.database().count("outbox_jobs").await?, 0);
    Ok(())
}

async fn pruning_and_reviving_pass_over_an_open_erase(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(WORKER).await?;
    let seed = r#"
        INSERT INTO outbox_events (event_type, payload, ordering_key, status, created_at, processed_at)
        SELECT 'fixture.basic', '{"label": "' || key || '"}', key, status, now() - age, now() - age
        FROM (VALUES ('dispatched', interval '8 days'), ('dead', '0')) AS kinds (status, age),
             unnest('{a, b}'::text[]) AS key ORDER BY age DESC, key"#;
    outbox.database().execute(seed).await?;
    let mut erasing = postgres(outbox).begin().await?;
    assert_eq!(erase(&mut erasing, "a").await?, 2);

    outbox.worker(WORKER).drain().await?;
    assert_eq!(outbox.journal().successes("basic")?, ["b"]);
    assert_eq!(outbox.database().count("outbox_events WHERE ordering_key = 'b'").await?, 1);

    erasing.rollback().await?;
    outbox.worker(WORKER).drain().await?;
    assert_eq!(outbox.journal().successes("basic")?, ["a", "b"]);
    assert_eq!(outbox.database().count("outbox_events").await?, 2);
    Ok(())
}

async fn a_first_start_holds_up_no_relay(outbox: &Outbox) -> Result<()> {
    let _worker = outbox.worker(WORKER).start().await?;
    // This stops the newcomer in the middle of its recording, as a slow link would.
    let mut obstacle = postgres(outbox).begin().await?;
    obstacle.execute("LOCK outbox_handler_services IN SHARE MODE").await?;
    let newcomer = outbox.command(UNALIASED).args(["migrate", "--service", "new"]).spawn()?;
    let waiting = "pg_locks WHERE relation = 'outbox_handler_services'::regclass AND NOT granted
                   AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    let is_waiting = async || Ok(outbox.database().count(waiting).await? > 0);
    wait_until("the newcomer to wait", is_waiting).await?;

    outbox.publish(keyed("a", Script::new("meanwhile"))).await?;
    outbox.journal().wait_for(Phase::Succeeded, "ordered", "meanwhile").await?;
    obstacle.rollback().await?;
    newcomer.wait().await?.success().map(drop)
}
