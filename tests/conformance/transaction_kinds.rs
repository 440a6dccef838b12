//! Publishing in the kinds of transaction that an application may choose.

use outbox_core::{PublishError, publish, publish_all, statement};
use outbox_tests::Pool;
use sqlx::{AssertSqlSafe, PgPool, Postgres, Transaction};

use crate::support::*;

cases![
    under_repeatable_read_a_relayed_event_still_has_its_key: postgres_only,
    an_event_newer_than_the_snapshot_asks_for_a_retry: postgres_only,
    serializable_publishers_of_different_keys_both_commit: postgres_only,
    a_transaction_that_does_not_notify_can_be_prepared: own_postgres slow,
    an_immediate_transaction_reads_and_writes_beside_a_worker: sqlite_only slow,
];

fn postgres(outbox: &Outbox) -> Result<&PgPool> {
    let Pool::Postgres(pool) = outbox.database().pool() else { anyhow::bail!("not Postgres") };
    Ok(pool)
}

/// A transaction that has taken its snapshot.
async fn begin(outbox: &Outbox, level: &str) -> Result<Transaction<'static, Postgres>> {
    let begin = AssertSqlSafe(format!("BEGIN ISOLATION LEVEL {level}; SELECT 1"));
    Ok(postgres(outbox)?.begin_with(begin).await?)
}

async fn publish_first(outbox: &Outbox) -> Result<()> {
    let mut tx = outbox.database().begin().await?;
    publish(tx.open(), &basic("first")).dedupe_key("first").await?;
    Ok(tx.commit().await?)
}

async fn under_repeatable_read_a_relayed_event_still_has_its_key(outbox: &Outbox) -> Result<()> {
    publish_first(outbox).await?;
    let mut tx = begin(outbox, "REPEATABLE READ").await?;
    outbox.worker(WORKER).drain().await?;

    assert!(publish(&mut tx, &basic("again")).dedupe_key("first").await?.is_duplicate());
    assert!(!publish(&mut tx, &basic("one")).dedupe_key("one").await?.is_duplicate());
    assert!(
        !publish(&mut tx, &Once(Script::new("other"))).dedupe_key("first").await?.is_duplicate()
    );
    let events = ["first", "many", "many", "one"].map(basic);
    let all = publish_all(&mut tx, &events).dedupe_key(|event| event.0.label.clone()).await?;
    assert_eq!((all.written(), all.duplicates()), (1, 3));
    for (key, written) in [("first", 0), ("statement", 1)] {
        let insert = statement(&basic(key)).dedupe_key(key).postgres()?;
        let query = insert
            .values()
            .iter()
            .fold(sqlx::query(insert.sql()), |query, value| query.bind(value));
        assert_eq!(query.execute(&mut *tx).await?.rows_affected(), written);
    }
    tx.commit().await?;

    outbox.worker(WORKER).drain().await?;
    assert_eq!(outbox.journal().successes("basic")?, ["first", "many", "one", "statement"]);
    Ok(())
}

async fn an_event_newer_than_the_snapshot_asks_for_a_retry(outbox: &Outbox) -> Result<()> {
    let mut tx = begin(outbox, "REPEATABLE READ").await?;
    publish_first(outbox).await?;
    let outcome = publish(&mut tx, &basic("again")).dedupe_key("first").await;
    let Err(PublishError::Database(error)) = outcome else { anyhow::bail!("{outcome:?}") };
    assert_eq!(error.as_database_error().and_then(|error| error.code()).as_deref(), Some("40001"));
    tx.rollback().await?;

    let mut tx = begin(outbox, "REPEATABLE READ").await?;
    assert!(publish(&mut tx, &basic("again")).dedupe_key("first").await?.is_duplicate());
    Ok(tx.commit().await?)
}

async fn serializable_publishers_of_different_keys_both_commit(outbox: &Outbox) -> Result<()> {
    let mut one = begin(outbox, "SERIALIZABLE").await?;
    let mut other = begin(outbox, "SERIALIZABLE").await?;
    // Had each read the index of keys, each would now depend on the other.
    for [first, second] in [["a", "b"], ["c", "d"]] {
        publish(&mut one, &basic(first)).dedupe_key(first).await?;
        publish(&mut other, &basic(second)).dedupe_key(second).await?;
    }
    one.commit().await?;
    other.commit().await?;
    assert_eq!(event_statuses(outbox).await?, ["pending"; 4]);
    Ok(())
}

async fn a_transaction_that_does_not_notify_can_be_prepared(outbox: &Outbox) -> Result<()> {
    let database = outbox.database();
    database.execute("ALTER SYSTEM SET max_prepared_transactions = 2").await?;
    let mut server = outbox.own_postgres().await?;
    server.stop().await?;
    server.resume().await?;
    let _worker = outbox.worker(WORKER).start().await?;

    let prepare = async |first: &'static str, name: &str| {
        let mut tx = postgres(outbox)?.begin().await?;
        sqlx::raw_sql(first).execute(&mut *tx).await?;
        publish(&mut tx, &basic("prepared")).await?;
        sqlx::raw_sql(AssertSqlSafe(format!("PREPARE TRANSACTION '{name}'")))
            .execute(&mut *tx)
            .await?;
        anyhow::Ok(tx.commit().await?)
    };
    prepare("SET LOCAL outbox.notify = off", "order").await?;
    // The prepared transaction does not keep the next one from notifying.
    let refusal = prepare("SELECT 1", "next").await.err().context("it did not notify")?;
    assert_mentions(&refusal.to_string(), &["NOTIFY"]);
    assert!(event_statuses(outbox).await?.is_empty());

    database.execute("COMMIT PREPARED 'order'").await?;
    outbox.journal().wait_for(Phase::Succeeded, "basic", "prepared").await.map(drop)
}

async fn an_immediate_transaction_reads_and_writes_beside_a_worker(outbox: &Outbox) -> Result<()> {
    let Pool::Sqlite(pool) = outbox.database().pool() else { anyhow::bail!("not SQLite") };
    let _worker = outbox.worker(WORKER).start().await?;
    for label in labels(200) {
        let mut tx = pool.begin_with("BEGIN IMMEDIATE").await?;
        sqlx::query("SELECT count(*) FROM outbox_events").execute(&mut *tx).await?;
        publish(&mut tx, &basic(&label)).await?;
        tx.commit().await?;
    }
    outbox.settled().await?;
    assert_eq!(outbox.journal().successes("basic")?, labels(200));
    Ok(())
}
