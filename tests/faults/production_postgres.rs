//! Postgres as it is run in production: over TLS, with few rights, and in its newest and oldest versions.

use outbox_core::{enqueue, publish};
use outbox_rig::Certificates;
use sqlx::{Connection, PgConnection};

use crate::support::*;

cases![
    every case: dispatch slow;
    the_newest_version_through_a_crash: newest_postgres heavy,
    the_oldest_version_through_a_crash: oldest_postgres heavy,
    the_oldest_version_serves_the_roles_and_commands: oldest_postgres postgres_alone unmigrated,
    tls_that_verifies_the_server: own_postgres postgres_alone,
    roles_with_the_documented_rights_in_a_schema: own_postgres unmigrated,
];

async fn the_newest_version_through_a_crash(outbox: &Outbox) -> Result<()> {
    let version = "pg_settings WHERE name = 'server_version_num' AND setting::integer >= 180000";
    assert_eq!(outbox.database().count(version).await?, 1);
    retries_order_and_transactions_through_a_crash(outbox).await
}

async fn the_oldest_version_through_a_crash(outbox: &Outbox) -> Result<()> {
    let version = "pg_settings WHERE name = 'server_version_num' AND setting::integer / 10000 = 13";
    assert_eq!(outbox.database().count(version).await?, 1);
    retries_order_and_transactions_through_a_crash(outbox).await
}

async fn the_oldest_version_serves_the_roles_and_commands(outbox: &Outbox) -> Result<()> {
    roles_with_the_documented_rights_in_a_schema(outbox).await
}

async fn retries_order_and_transactions_through_a_crash(outbox: &Outbox) -> Result<()> {
    let start = || worker(outbox).args(SAFE_LEASE).start();
    let _workers = tokio::try_join!(start(), start())?;
    let mut load = Load::new(outbox).await?;
    outbox.publish(Patient(Script::new("retried").then(fail()).through_attempt(2))).await?;
    let keyed = |number| Keyed { key: "key".into(), script: Script::new(label(number)) };
    outbox.publish_all((0..300).map(keyed)).await?;
    load.during(outbox.journal().wait_for_runs("patient", 3)).await?;
    load.all_done_without_repeats().await?;
    let in_order = outbox.journal().runs("ordered")?.into_iter().map(|run| run.label);
    assert!(in_order.eq((0..300).map(label)));

    load.publish(8, &[wait_at("go")]).await?;
    let mut postgres = outbox.own_postgres().await?;
    postgres.crash().await?;
    postgres.resume().await?;
    outbox.journal().open_gate("go")?;
    load.all_done().await?;
    let is_healthy = async || Ok(outbox.cli(["doctor"]).output().await?.status.success());
    wait_until("the workers to say that the trouble is over", is_healthy).await
}

async fn tls_that_verifies_the_server(outbox: &Outbox) -> Result<()> {
    let (files, stranger) = (Certificates::new()?, Certificates::new()?);
    let settings = [("ssl_cert_file", &*files.certificate), ("ssl_key_file", &files.key)];
    for (name, value) in settings.into_iter().chain([("ssl", "on")]) {
        outbox.database().execute(&format!("ALTER SYSTEM SET {name} = '{value}'")).await?;
    }
    outbox.database().execute("SELECT pg_reload_conf()").await?;
    wait_for_rows(outbox, 1, "pg_settings WHERE name = 'ssl' AND setting = 'on'").await?;
    let trusting = |files: &Certificates| {
        let url = format!("{}?sslmode=verify-full&sslrootcert=", outbox.database().url());
        worker(outbox).env("DATABASE_URL", url + &files.authority)
    };
    let refusal = trusting(&stranger).refusal().await?;
    assert!(refusal.contains("invalid peer certificate"), "{refusal}");

    let _worker = trusting(&files).args(SAFE_LEASE).start().await?;
    let mut load = Load::new(outbox).await?;
    load.publish(8, &[]).await?;
    load.all_done_without_repeats().await?;
    let encrypted = "pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE ssl";
    assert!(outbox.database().count(encrypted).await? >= 2);
    Ok(())
}

async fn roles_with_the_documented_rights_in_a_schema(outbox: &Outbox) -> Result<()> {
    let database = outbox.database();
    let url_of = |role: &str| {
        let url = database.url().replacen("postgres@", &format!("{role}@"), 1);
        url + "?options=-csearch_path%3Devents"
    };
    database
        .execute("CREATE SCHEMA events; CREATE ROLE app LOGIN; CREATE ROLE worker LOGIN")
        .await?;
    let unmigrated = worker(outbox).env("DATABASE_URL", url_of("worker"));
    assert!(unmigrated.refusal().await?.contains("cannot migrate"));
    outbox.cli(["migrate"]).env("DATABASE_URL", url_of("postgres")).run().await?;
    let grants = include_str!("../../docs/servers.md").lines();
    database.execute(&grants.filter(|line| line.starts_with("GRANT ")).collect::<String>()).await?;
    let ledger = "CREATE TABLE events.ledger (entry text); GRANT INSERT ON events.ledger TO worker";
    database.execute(ledger).await?;

    let mut app = PgConnection::connect(&url_of("app")).await?;
    let mut tx = app.begin().await?;
    publish(&mut tx, &PostgresTx(Script::new("posted"))).dedupe_key("key").await?;
    publish(&mut tx, &Once(Script::new("dies").then(fail()))).await?;
    publish(&mut tx, &Keyed { key: "key".into(), script: Script::new("keyed") }).await?;
    enqueue(&mut tx, "unregistered", "job", &()).await?;
    tx.commit().await?;

    let drained = worker(outbox).env("DATABASE_URL", url_of("worker")).drain().await?;
    assert!(!drained.stderr.contains("permission"), "{}", drained.stderr);
    assert_eq!(outbox.journal().successes("basic")?, ["posted #1"]);
    assert_eq!(outbox.journal().successes("ordered")?, ["keyed"]);
    for command in [
        &["status"][..],
        &["dead", "retry", "--all"],
        &["backfill", "--handler", "basic", "--since", "1h"],
        &["erase", "key", "--yes"],
        &["handlers", "retire", "once", "--discard-jobs"],
    ] {
        outbox.cli([]).args(command).env("DATABASE_URL", url_of("worker")).run().await?;
    }
    assert_eq!(database.count("pg_tables WHERE schemaname = 'public'").await?, 0);
    Ok(())
}
