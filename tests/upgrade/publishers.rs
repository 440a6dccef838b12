//! Applications and the schema are upgraded in either order, and no role needs a new grant.

use std::path::Path;

use outbox_tests::Command;
use sqlx::{Connection, Executor, PgConnection};

use crate::support::*;

cases![
    an_old_publisher_works_through_the_migration: unmigrated,
    a_new_publisher_works_through_the_migration: unmigrated,
    the_released_grants_are_enough_after_the_migration: own_postgres unmigrated dispatch,
];

const PLAIN_INSERT: &str = r#"INSERT INTO outbox_events (event_type, payload) VALUES ('fixture.basic', '{"label": "plain"}')"#;

/// Arguments for `fixture-publisher`, and what it prints for each. `NAME 1` and `NAME 2` remain for
/// `ordered`, and `NAME` for `basic`.
fn every_call(name: &str) -> [(String, &'static str); 7] {
    [
        (format!("publish:{name}"), "published"),
        (format!("publish:{name}"), "duplicate"),
        (format!("keyed:{name}"), "published"),
        (format!("delay:{name} reminder"), "published"),
        (format!("cancel:{name} reminder"), "cancelled true"),
        (format!("keyed:{name} secret"), "published"),
        (format!("erase:{name} secret"), "erased 2"),
    ]
}

async fn assert_calls(publisher: Command<'_>, calls: &[(String, &str)]) -> Result<()> {
    let output = publisher.args(calls.iter().map(|(argument, _)| argument)).run().await?;
    let expected: Vec<_> = calls.iter().map(|(_, outcome)| *outcome).collect();
    assert_eq!(output.stdout.lines().collect::<Vec<_>>(), expected);
    Ok(())
}

/// One connection makes every call before the migration and after it, so its prepared statements
/// must survive too.
async fn works_through_the_migration(outbox: &Outbox, program: &Path) -> Result<()> {
    install_format_1(outbox).await?;
    let calls = [every_call("before"), every_call("later")];
    let arguments = calls.clone().map(|calls| calls.map(|(argument, _)| argument));
    let publisher = outbox.command(program).args(&arguments[0]).args(["wait:migrated"]);
    let mut publisher = publisher.args(&arguments[1]).spawn()?;
    publisher.wait_for_log("waiting at migrated").await?;
    old_worker(outbox).drain().await?;
    assert_eq!(outbox.journal().successes("basic")?, ["before"]);

    migrate(outbox).await?;
    outbox.journal().open_gate("migrated")?;
    let printed = publisher.wait().await?.success()?.stdout;
    let expected: Vec<_> = calls.iter().flatten().map(|(_, outcome)| *outcome).collect();
    assert_eq!(printed.lines().collect::<Vec<_>>(), expected);
    outbox.database().execute(PLAIN_INSERT).await?;

    // These have jobs by the time that they are erased.
    assert_calls(outbox.command(program), &[("keyed:relayed".into(), "published")]).await?;
    outbox.cli(["relay"]).drain().await?;
    assert_calls(outbox.command(program), &[("erase:relayed".into(), "erased 2")]).await?;

    outbox.worker(NEW_WORKER).drain().await?;
    assert_eq!(outbox.journal().successes("basic")?, ["before", "later", "plain"]);
    assert_eq!(outbox.journal().labels("ordered")?, ["before 1", "before 2", "later 1", "later 2"]);
    let status = outbox.status().await?;
    assert_eq!((status.events.pending, status.jobs), (0, JobCounts::NONE));
    Ok(())
}

async fn an_old_publisher_works_through_the_migration(outbox: &Outbox) -> Result<()> {
    works_through_the_migration(outbox, &released("fixture-publisher")).await
}

async fn a_new_publisher_works_through_the_migration(outbox: &Outbox) -> Result<()> {
    works_through_the_migration(outbox, Path::new(NEW_PUBLISHER)).await
}

async fn the_released_grants_are_enough_after_the_migration(outbox: &Outbox) -> Result<()> {
    let (database, journal) = (outbox.database(), outbox.journal());
    let url_of = |role: &str| {
        let url = database.url().replacen("postgres@", &format!("{role}@"), 1);
        url + "?options=-csearch_path%3Devents"
    };
    let as_role = |role, command| Command::env(command, "DATABASE_URL", url_of(role));
    database
        .execute("CREATE SCHEMA events; CREATE ROLE app LOGIN; CREATE ROLE worker LOGIN")
        .await?;
    as_role("postgres", old_cli(outbox, ["migrate"])).run().await?;
    let manual = std::fs::read_to_string(released("servers.md"))?;
    let grants: String = manual.lines().filter(|line| line.starts_with("GRANT ")).collect();
    database.execute(&grants).await?;
    let ledger = "CREATE TABLE events.ledger (entry text); GRANT INSERT ON events.ledger TO worker";
    database.execute(ledger).await?;

    let (old, new) = (released("fixture-publisher"), Path::new(NEW_PUBLISHER));
    let make_every_call = async |program: &Path, name| {
        // The manual gives `cancel` and `erase` the worker's rights.
        let calls = every_call(name);
        assert_calls(as_role("app", outbox.command(program)), &calls[..4]).await?;
        assert_calls(as_role("worker", outbox.command(program)), &calls[4..]).await
    };
    make_every_call(new, "early").await?;
    as_role("postgres", outbox.cli(["migrate"])).run().await?;
    assert_eq!(database.count("events.outbox_migrations").await?, 2);

    make_every_call(&old, "old").await?;
    let mut app = PgConnection::connect(&url_of("app")).await?;
    app.execute(PLAIN_INSERT).await?;
    let drained = as_role("worker", old_worker(outbox)).drain().await?;
    assert!(!drained.stderr.contains("permission"), "{}", drained.stderr);
    assert_eq!(journal.successes("basic")?, ["early", "old", "plain"]);

    make_every_call(new, "new").await?;
    let mut tx = app.begin().await?;
    outbox_core::publish(&mut tx, &PostgresTx(Script::new("posted"))).await?;
    outbox_core::publish(&mut tx, &Once(Script::new("dies").then(Step::Fail("no".into())))).await?;
    let (event, life) = (Optional(Script::new("")), std::time::Duration::from_millis(1));
    outbox_core::publish(&mut tx, &event).debounce("key", life).await?;
    outbox_core::publish(&mut tx, &event).dedupe_key("key").dedupe_for(life).await?;
    tx.commit().await?;
    let worker = outbox.worker(NEW_WORKER).env("OUTBOX_QUEUE", "default,fixture.postgres_tx");
    let drained = as_role("worker", worker).drain().await?;
    assert!(!drained.stderr.contains("permission"), "{}", drained.stderr);
    assert_eq!(journal.successes("basic")?, ["early", "new", "old", "plain", "posted #1"]);
    assert_eq!(journal.successes("ordered")?.len(), 6);

    for command in [
        &["status"][..],
        &["dead", "retry", "--all"],
        &["backfill", "--handler", "basic", "--since", "1h"],
        &["erase", "new", "--yes"],
        &["handlers", "retire", "once", "--discard-jobs"],
    ] {
        as_role("worker", outbox.cli([]).args(command)).run().await?;
    }
    let in_public = "pg_class WHERE relnamespace = 'public'::regnamespace";
    assert_eq!(database.count(in_public).await?, 0);
    assert_eq!(database.count("pg_proc WHERE pronamespace = 'public'::regnamespace").await?, 0);
    Ok(())
}
