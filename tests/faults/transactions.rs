//! A transaction is not always what it seems.

use std::pin::pin;

use outbox_core::{OpenTransaction, publish};
use outbox_tests::on_pool;
use sqlx::{Database, Pool, Transaction};

use crate::load::{create_ledger, ledger};
use crate::support::*;

cases![
    a_swallowed_sql_error_is_a_failed_attempt: postgres_only,
    a_handler_may_change_its_role_and_search_path: postgres_only slow,
    a_begin_that_times_out_costs_the_job_nothing: postgres_alone slow,
    an_event_is_committed_after_a_cancelled_begin,
];

fn statements(sql: &[&str]) -> Statements {
    Statements { script: Script::new("a"), sql: sql.iter().map(|&sql| sql.to_owned()).collect() }
}

async fn a_swallowed_sql_error_is_a_failed_attempt(outbox: &Outbox) -> Result<()> {
    create_ledger(outbox).await?;
    outbox.publish(statements(&["INSERT INTO ledger VALUES ('a')", "SELECT 1 / 0"])).await?;
    worker(outbox).drain().await?;

    assert_eq!(outbox.journal().successes("statements")?, ["a", "a"]);
    let dead = outbox.only_dead_job().await?;
    assert_eq!(dead.attempts, 2);
    assert!(dead.error.contains("statement"), "{}", dead.error);
    assert_eq!(ledger(outbox).await?, [""; 0]);
    Ok(())
}

async fn a_handler_may_change_its_role_and_search_path(outbox: &Outbox) -> Result<()> {
    // Whoever owns the database may take this role, which has no right to the outbox's tables.
    let tenant = "CREATE SCHEMA tenant AUTHORIZATION pg_database_owner;
                  CREATE TABLE tenant.ledger (entry text NOT NULL);
                  GRANT INSERT ON tenant.ledger TO pg_database_owner";
    outbox.database().execute(tenant).await?;
    create_ledger(outbox).await?;
    let (role, path) = ("SET LOCAL ROLE pg_database_owner", "SET LOCAL search_path = tenant");
    let events = [
        statements(&[role, "INSERT INTO tenant.ledger VALUES ('role')"]),
        statements(&[path, "INSERT INTO ledger VALUES ('path')"]),
        statements(&[role, path, "INSERT INTO ledger VALUES ('both')"]),
        statements(&["INSERT INTO ledger VALUES ('neither')"]),
    ];
    outbox.publish_all(events).await?;
    worker(outbox).args(["--pool-size", "1"]).drain().await?;

    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);
    assert_eq!(outbox.journal().attempts("statements")?, [1; 4]);
    let tenants = outbox.database().texts("SELECT entry FROM tenant.ledger ORDER BY 1").await?;
    assert_eq!(tenants, ["both", "path", "role"]);
    assert_eq!(ledger(outbox).await?, ["neither"]);
    Ok(())
}

async fn a_begin_that_times_out_costs_the_job_nothing(outbox: &Outbox) -> Result<()> {
    let (proxy, url) = postgres_proxy(outbox).await?;
    let mut load = Load::new(outbox).await?;
    let _worker = worker(outbox).env("DATABASE_URL", url).start().await?;
    load.publish(1, &[]).await?;
    load.all_done().await?;

    // The connection that the last job's transaction used, and the next one's will.
    silence_connection(outbox, &proxy, "query LIKE 'SET CONSTRAINTS%COMMIT;'").await?;
    load.publish(3, &[]).await?;
    load.all_done().await
}

/// Drops `begin` at each point where it waits, and publishes on the same connection after each.
async fn publish_after_cancelled_begins<DB: Database>(template: &Pool<DB>) -> Result<i64>
where
    for<'t> Transaction<'t, DB>: OpenTransaction,
{
    let options = (*template.connect_options()).clone();
    let pool = template.options().clone().max_connections(1).connect_with(options).await?;
    let mut published = 0;
    for polls in (1..=6).cycle().take(18) {
        {
            let mut begin = pin!(pool.begin());
            for _ in 0..polls {
                if futures_util::FutureExt::now_or_never(&mut begin).is_some() {
                    break;
                }
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        }
        let mut tx = pool.begin().await?;
        publish(&mut tx, &Once(Script::new("a"))).await?;
        tx.commit().await?;
        published += 1;
    }
    pool.close().await;
    Ok(published)
}

async fn an_event_is_committed_after_a_cancelled_begin(outbox: &Outbox) -> Result<()> {
    let published =
        on_pool!(outbox.database(), pool => publish_after_cancelled_begins(pool).await)?;
    assert_eq!(outbox.database().count("outbox_events").await?, published);
    Ok(())
}
