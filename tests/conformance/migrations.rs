//! The schema keeps its own versions and can be applied in any way, any number of times.

use std::fs;

use futures_util::future::try_join_all;
use outbox_tests::Pool;
use sqlx::migrate::Migrator;

use crate::support::*;

cases![
    migrating_again_keeps_everything: unmigrated,
    many_processes_migrate_at_once: unmigrated slow,
    run_migrates_unless_told_not_to: unmigrated slow,
    ours_come_before_an_applications_migrations: unmigrated slow,
    ours_come_after_an_applications_migrations: unmigrated slow,
    ours_run_at_once_with_an_applications_migrations: unmigrated slow,
    the_printed_sql_is_the_whole_schema: unmigrated,
    tables_resolve_through_the_search_path: unmigrated postgres_only dispatch slow,
];

async fn assert_delivers(outbox: &Outbox) -> Result<()> {
    outbox.publish(basic("delivered")).await?;
    outbox.worker(WORKER).args(["--no-migrate"]).drain().await?;
    assert_eq!(outbox.journal().successes("basic")?, ["delivered"]);
    Ok(())
}

async fn migrating_again_keeps_everything(outbox: &Outbox) -> Result<()> {
    outbox.cli(["migrate"]).run().await?;
    outbox.publish(Once(Script::new("kept"))).await?;
    outbox.cli(["migrate"]).json::<serde_json::Value>().await?;
    outbox.database().migrate().await?;

    assert_delivers(outbox).await?;
    assert_eq!(outbox.journal().successes("once")?, ["kept"]);
    Ok(())
}

async fn many_processes_migrate_at_once(outbox: &Outbox) -> Result<()> {
    let programs = [STANDALONE, WORKER, WORKER].repeat(2);
    try_join_all(programs.iter().map(|program| outbox.command(program).args(["migrate"]).run()))
        .await?;
    assert_delivers(outbox).await
}

async fn run_migrates_unless_told_not_to(outbox: &Outbox) -> Result<()> {
    outbox.database().execute("CREATE TABLE accounts (name text)").await?;
    for command in [outbox.worker(WORKER).args(["--no-migrate"]), outbox.cli(["status"])] {
        assert_mentions(&command.refusal().await?, &["migrate"]);
    }
    assert!(outbox.database().count("outbox_events").await.is_err());

    outbox.worker(WORKER).drain().await?;
    assert_delivers(outbox).await
}

async fn migrate_application(outbox: &Outbox) -> Result<()> {
    let folder = outbox.folder().join("migrations");
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("1_accounts.sql"), "CREATE TABLE accounts (name text)")?;
    let migrator = Migrator::new(folder).await?;
    Ok(on_pool!(outbox.database(), pool => migrator.run(pool).await)?)
}

async fn assert_both_are_migrated(outbox: &Outbox) -> Result<()> {
    migrate_application(outbox).await?;
    outbox.database().migrate().await?;
    assert_eq!(outbox.database().count("_sqlx_migrations").await?, 1);
    assert_eq!(outbox.database().count("accounts").await?, 0);
    assert_delivers(outbox).await
}

async fn ours_come_before_an_applications_migrations(outbox: &Outbox) -> Result<()> {
    outbox.database().migrate().await?;
    migrate_application(outbox).await?;
    assert_both_are_migrated(outbox).await
}

async fn ours_come_after_an_applications_migrations(outbox: &Outbox) -> Result<()> {
    migrate_application(outbox).await?;
    outbox.database().migrate().await?;
    assert_both_are_migrated(outbox).await
}

async fn ours_run_at_once_with_an_applications_migrations(outbox: &Outbox) -> Result<()> {
    tokio::try_join!(outbox.database().migrate(), migrate_application(outbox))?;
    assert_both_are_migrated(outbox).await
}

async fn the_printed_sql_is_the_whole_schema(outbox: &Outbox) -> Result<()> {
    let sql = outbox.cli(["migrate", "--print"]).run().await?.stdout;
    assert!(outbox.database().count("outbox_events").await.is_err(), "printing changed something");
    let migrations = match outbox.database().pool() {
        Pool::Postgres(_) => outbox_core::migrations::<sqlx::Postgres>(),
        Pool::Sqlite(_) => outbox_core::migrations::<sqlx::Sqlite>(),
    };
    assert!(migrations.iter().all(|migration| sql.contains(migration.sql().trim())));

    outbox.database().execute(&sql).await?;
    assert_delivers(outbox).await?;
    outbox.cli(["migrate"]).run().await.map(drop)
}

async fn tables_resolve_through_the_search_path(outbox: &Outbox) -> Result<()> {
    let database = outbox.database();
    let worker_in = |schema: &str| {
        let mut url = url::Url::parse(database.url())?;
        url.query_pairs_mut().append_pair("options", &format!("-csearch_path={schema}"));
        anyhow::Ok(outbox.worker(WORKER).env("DATABASE_URL", url.as_str()))
    };
    for schema in ["east", "west"] {
        database.execute(&format!("CREATE SCHEMA {schema}")).await?;
        worker_in(schema)?.drain().await?;
        let insert = format!(
            r#"INSERT INTO {schema}.outbox_events (event_type, payload)
               VALUES ('fixture.basic', '{{"label": "{schema}"}}')"#
        );
        database.execute(&insert).await?;
    }

    worker_in("west")?.drain().await?;
    assert_eq!(outbox.journal().successes("basic")?, ["west"]);
    assert_eq!(database.count("east.outbox_events WHERE status = 'pending'").await?, 1);
    assert_eq!(database.count("pg_tables WHERE schemaname = 'public'").await?, 0);
    Ok(())
}
