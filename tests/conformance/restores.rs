//! Databases that were dumped, emptied, renumbered, or share a search path.

use outbox_tests::Command;

use crate::doctor::{examine, said};
use crate::support::*;

cases![
    a_sequence_that_is_behind_is_reported_with_its_remedy: postgres_only,
    a_copy_of_the_schema_alone_gets_its_rows: postgres_only slow,
    a_copy_of_the_last_releases_schema_is_upgraded: unmigrated,
    emptied_tables_get_their_rows,
    another_schemas_outbox_is_named_and_a_tenant_can_have_its_own: postgres_only slow,
    a_missing_index_is_reported_with_its_remedy: postgres_only slow,
];

/// The statements between backticks.
fn statements(remedies: &str) -> String {
    remedies.split('`').skip(1).step_by(2).map(|statement| format!("{statement};")).collect()
}

async fn a_sequence_that_is_behind_is_reported_with_its_remedy(outbox: &Outbox) -> Result<()> {
    let database = outbox.database();
    outbox.publish(Once(Script::new("dead").then(fail()))).await?;
    assert!(!outbox.worker(WORKER).drain().await?.stderr.contains("sequence"));
    let tables = ["outbox_events", "outbox_jobs", "outbox_subscriptions"];
    for table in tables {
        database.execute(&format!("ALTER TABLE {table} ALTER id RESTART")).await?;
    }

    let log = outbox.worker(WORKER).drain().await?.stderr;
    let found = said(&examine(outbox.cli(["doctor"])).await?, "sequences", "problem");
    for table in tables {
        let sequence = format!("public.{table}_id_seq");
        let parts = [&*format!("{sequence} is behind"), &*format!("SELECT setval('{sequence}'")];
        assert_mentions(&log, &parts);
        assert_mentions(&found, &parts);
    }

    database.execute(&statements(&found)).await?;
    assert_ne!(said(&examine(outbox.cli(["doctor"])).await?, "sequences", "ok"), "");
    assert_delivers(outbox).await
}

async fn assert_delivers(outbox: &Outbox) -> Result<()> {
    outbox.publish(basic("delivered")).await?;
    outbox.worker(WORKER).args(["--no-migrate"]).drain().await?;
    assert_eq!(outbox.journal().successes("basic")?, ["delivered"]);
    Ok(())
}

async fn assert_migrate_restores(outbox: &Outbox) -> Result<()> {
    let database = outbox.database();
    let report = examine(outbox.cli(["doctor"])).await?;
    assert_mentions(&said(&report, "schema", "problem"), &["migrate"]);
    outbox.cli(["migrate"]).run().await?;
    assert_eq!(database.count("outbox_migrations").await?, 2);
    assert_eq!(database.count("outbox_migrations WHERE oldest_protocol = 1").await?, 1);
    if database.pick(true, false) {
        assert_eq!(database.count("outbox_installation").await?, 1);
    }
    assert_delivers(outbox).await
}

async fn a_copy_of_the_schema_alone_gets_its_rows(outbox: &Outbox) -> Result<()> {
    outbox.worker(WORKER).drain().await?;
    let url = outbox.database().url();
    let dump = ["--schema-only", "--clean", "--file", "schema.sql", url];
    outbox.command("pg_dump").args(dump).run().await?;
    let load = ["--no-psqlrc", "--set", "ON_ERROR_STOP=1", "--file", "schema.sql", url];
    outbox.command("psql").args(load).run().await?;
    assert_migrate_restores(outbox).await
}

async fn a_copy_of_the_last_releases_schema_is_upgraded(outbox: &Outbox) -> Result<()> {
    let database = outbox.database();
    let migrations = database.pick(
        outbox_core::migrations::<sqlx::Postgres>(),
        outbox_core::migrations::<sqlx::Sqlite>(),
    );
    database.execute(migrations[0].sql()).await?;
    database.execute("DELETE FROM outbox_migrations").await?;
    assert_migrate_restores(outbox).await
}

async fn emptied_tables_get_their_rows(outbox: &Outbox) -> Result<()> {
    let database = outbox.database();
    outbox.worker(WORKER).drain().await?;
    let tables = database.pick(
        "SELECT tablename::text FROM pg_tables WHERE tablename LIKE 'outbox%'",
        "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'outbox%'",
    );
    let tables = database.texts(tables).await?;
    let truncate = format!("TRUNCATE {} RESTART IDENTITY", tables.join(", "));
    let delete = tables.iter().map(|table| format!("DELETE FROM {table};")).collect();
    database.execute(&database.pick(truncate, delete)).await?;
    assert_migrate_restores(outbox).await
}

async fn another_schemas_outbox_is_named_and_a_tenant_can_have_its_own(
    outbox: &Outbox,
) -> Result<()> {
    fn with_path<'o>(outbox: &Outbox, command: Command<'o>, path: &str) -> Result<Command<'o>> {
        let mut url = url::Url::parse(outbox.database().url())?;
        url.query_pairs_mut().append_pair("options", &format!("-csearch_path={path}"));
        Ok(command.env("DATABASE_URL", url.as_str()))
    }
    let as_tenant = |command| with_path(outbox, command, "tenant,public");
    let borrowed = ["in the schema public", "none in tenant", "it alone"];
    let log = outbox.cli(["migrate"]).env("RUST_LOG", NO_SLOWNESS).run().await?.stderr;
    assert!(log.contains("in the schema public") && !log.contains("WARN"), "{log}");

    // Whether or not the tenant's schema exists.
    assert_mentions(&as_tenant(outbox.cli(["migrate"]))?.run().await?.stderr, &borrowed);
    outbox.database().execute("CREATE SCHEMA tenant").await?;
    assert_mentions(&as_tenant(outbox.worker(WORKER))?.drain().await?.stderr, &borrowed);
    let report = examine(as_tenant(outbox.cli(["doctor"]))?).await?;
    assert_mentions(&said(&report, "schema", "warning"), &borrowed);

    with_path(outbox, outbox.cli(["migrate"]), "tenant")?.run().await?;
    outbox.publish(basic("public's")).await?;
    let log = as_tenant(outbox.worker(WORKER))?.drain().await?.stderr;
    assert!(log.contains("in the schema tenant") && !log.contains("none in"), "{log}");
    assert_eq!(event_statuses(outbox).await?, ["pending"]);
    let report = examine(as_tenant(outbox.cli(["doctor"]))?).await?;
    assert_mentions(&said(&report, "schema", "ok"), &["in the schema tenant"]);
    Ok(())
}

async fn a_missing_index_is_reported_with_its_remedy(outbox: &Outbox) -> Result<()> {
    outbox.database().execute("DROP INDEX outbox_jobs_wide").await?;
    let found = said(&examine(outbox.cli(["doctor"])).await?, "schema", "warning");
    outbox.database().execute(found.rsplit('`').nth(1).context("no remedy")?).await?;
    assert_ne!(said(&examine(outbox.cli(["doctor"])).await?, "schema", "ok"), "");
    Ok(())
}
