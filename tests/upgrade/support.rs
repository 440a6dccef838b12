//! The programs of both releases, and what several cases do with them.

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use anyhow::{Context as _, Result};
use outbox_tests::Command;
pub use outbox_tests::fixture::events::*;
pub use outbox_tests::fixture::{Phase, Script, Step};
pub use outbox_tests::{JobCounts, Outbox, cases, wait_until};
pub use serde_json::{Value, json};

pub const RELEASED_PROGRAMS: &str = "RELEASED_PROGRAMS";

pub const NEW_WORKER: &str = env!("CARGO_BIN_EXE_fixture-worker");
pub const NEW_PUBLISHER: &str = env!("CARGO_BIN_EXE_fixture-publisher");

/// A program or a file of the last release.
pub fn released(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os(RELEASED_PROGRAMS).unwrap_or_default()).join(name)
}

pub fn old_worker(outbox: &Outbox) -> Command<'_> {
    outbox.worker(released("fixture-worker"))
}

/// Today's fixture service, with the `ordered` handler `audit` for `"*"`, and a tenant's limits on `moved`.
pub fn auditor(outbox: &Outbox) -> Command<'_> {
    outbox.worker(env!("CARGO_BIN_EXE_fixture-audited"))
}

/// A command of the last release's `outbox-worker`.
pub fn old_cli<'a, const N: usize>(outbox: &'a Outbox, args: [&str; N]) -> Command<'a> {
    outbox.command(released("fixture-standalone")).args(args)
}

/// Has the last release make the tables and record the fixture's handlers.
pub async fn install_format_1(outbox: &Outbox) -> Result<()> {
    let migrate = ["migrate", "--service", "fixture"];
    outbox.command(released("fixture-worker")).args(migrate).run().await?;
    assert_eq!(schema_version(outbox).await?, 1);
    Ok(())
}

pub async fn migrate(outbox: &Outbox) -> Result<()> {
    outbox.cli(["migrate"]).run().await?;
    assert_eq!(schema_version(outbox).await?, 2);
    Ok(())
}

pub async fn install_and_migrate(outbox: &Outbox) -> Result<()> {
    install_format_1(outbox).await?;
    migrate(outbox).await
}

pub async fn schema_version(outbox: &Outbox) -> Result<i64> {
    outbox.database().count("outbox_migrations").await
}

pub async fn status(outbox: &Outbox) -> Result<Value> {
    outbox.cli(["status"]).json().await
}

pub async fn oldest_protocol(outbox: &Outbox) -> Result<Value> {
    Ok(status(outbox).await?["schema"]["oldest_protocol"].take())
}

/// What `doctor` prints, whatever its verdict.
pub async fn doctor(outbox: &Outbox) -> Result<String> {
    Ok(outbox.cli(["doctor"]).output().await?.stdout)
}

pub fn basic(label: &str) -> Basic {
    Basic(Script::new(label))
}

pub fn keyed(key: &str, script: Script) -> Keyed {
    Keyed { key: key.to_owned(), script }
}

/// The element of a JSON list that has this value in this field.
pub fn element<'v>(list: &'v Value, field: &str, value: impl Into<Value>) -> Result<&'v Value> {
    let value = value.into();
    let found = list.as_array().into_iter().flatten().find(|element| element[field] == value);
    found.with_context(|| format!("no {field} is {value} in {list:.2000}"))
}

#[track_caller]
pub fn assert_mentions(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in {text:.2000}");
}

/// The rows of every table of the outbox, as text.
pub async fn table_contents(outbox: &Outbox) -> Result<BTreeMap<String, Vec<String>>> {
    let database = outbox.database();
    let tables = database.pick(
        "SELECT tablename::text FROM pg_tables WHERE tablename LIKE 'outbox%'",
        "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'outbox%'",
    );
    let mut contents = BTreeMap::new();
    for table in database.texts(tables).await? {
        let columns = format!("SELECT 'quote(' || name || ')' FROM pragma_table_info('{table}')");
        let row = match database.pick(None, Some(columns)) {
            Some(columns) => database.texts(&columns).await?.join(" || ',' || "),
            None => format!("{table}::text"),
        };
        let rows = database.texts(&format!("SELECT {row} FROM {table} ORDER BY 1")).await?;
        contents.insert(table, rows);
    }
    assert!(contents.contains_key("outbox_events"));
    Ok(contents)
}

/// With no other process running: the last release's worker and relay fail loudly and change nothing.
pub async fn assert_old_programs_are_refused(outbox: &Outbox) -> Result<()> {
    outbox.publish(basic("after the refusal")).await?;
    let mut before = table_contents(outbox).await?;
    for program in ["fixture-worker", "fixture-next"] {
        assert_mentions(&outbox.worker(released(program)).refusal().await?, "too old");
        assert_eq!(table_contents(outbox).await?, before);
    }

    let mut relay = old_cli(outbox, ["relay"]).spawn()?;
    wait_until("the old relay to fail at relaying", async || {
        anyhow::ensure!(relay.is_running()?, "it ended first");
        Ok(relay.log()?.lines().any(|line| line.contains("relaying") && line.contains("too old")))
    })
    .await?;
    drop(relay);
    let mut after = table_contents(outbox).await?;
    // A relay may still note the lag that it sees, for the dashboard's chart.
    for contents in [&mut before, &mut after] {
        contents.remove("outbox_activity");
    }
    assert_eq!(after, before);
    Ok(())
}
