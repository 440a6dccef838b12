//! What nearly every case uses.

pub use std::time::Duration;

pub use anyhow::{Context as _, Result};
use outbox_core::PublishError;
use outbox_tests::Command;
pub use outbox_tests::fixture::events::*;
pub use outbox_tests::fixture::{Phase, Script, Step};
pub use outbox_tests::{
    EventCounts, JobCounts, Outbox, Site, cases, dashboard, holds_for, monitored, on_pool,
    wait_until,
};
use serde_json::Value;

pub const WORKER: &str = env!("CARGO_BIN_EXE_fixture-worker");
/// The release after [`WORKER`].
pub const NEXT: &str = env!("CARGO_BIN_EXE_fixture-next");
pub const UNALIASED: &str = env!("CARGO_BIN_EXE_fixture-unaliased");
/// A service of pattern handlers.
pub const PATTERNS: &str = env!("CARGO_BIN_EXE_fixture-patterns");
/// The fixture service, with handlers that need protocol 2.
pub const AUDITED: &str = env!("CARGO_BIN_EXE_fixture-audited");
/// `outbox-worker`.
pub const STANDALONE: &str = env!("CARGO_BIN_EXE_fixture-standalone");

/// Steers a terminal and a page, unless it stays text.
pub const HOSTILE: &str = "\x1b[2J\u{9b}31m\u{202e}<img src=x onerror=alert(1)>\"'</script>";

pub fn basic(label: &str) -> Basic {
    Basic(Script::new(label))
}

pub fn keyed(key: &str, script: Script) -> Keyed {
    Keyed { key: key.to_owned(), script }
}

/// A worker that also serves the handlers of batches, sets and versions, and its database's `tx` ones.
pub fn full_worker(outbox: &Outbox) -> Command<'_> {
    let tx = outbox.database().pick("fixture.postgres_tx", "fixture.sqlite_tx");
    outbox.worker(WORKER).env("OUTBOX_QUEUE", format!("default,features,{tx}"))
}

pub fn fail() -> Step {
    Step::Fail("the bank is closed".into())
}

/// Leaves its job retrying for as long as a case takes.
pub fn fail_for_an_hour() -> Step {
    Step::FailForAnHour("the bank is closed".into())
}

pub fn give_up() -> Step {
    Step::GiveUp("no such account".into())
}

/// Labels that sort in the order in which they were made.
pub fn labels(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("{index:04}")).collect()
}

/// The documented `status` of every event, sorted.
pub async fn event_statuses(outbox: &Outbox) -> Result<Vec<String>> {
    outbox.database().texts("SELECT status FROM outbox_events ORDER BY status").await
}

/// Makes the events whose payload holds `label` look as if they were relayed this long ago.
pub async fn age_events(outbox: &Outbox, label: &str, age: &str) -> Result<()> {
    let database = outbox.database();
    let then =
        database.pick(format!("now() - interval '{age}'"), format!("datetime('now', '-{age}')"));
    let sql = format!(
        "UPDATE outbox_events SET created_at = {then}, processed_at = {then}
         WHERE CAST(payload AS text) LIKE '%{label}%'"
    );
    Ok(database.execute(&sql).await?)
}

/// The same server, asked as by a button of the dashboard's.
pub fn from_its_pages(site: &Site) -> Site {
    site.with("sec-fetch-site", "same-origin")
}

/// Runs the statement as another database library would. Returns whether it wrote a row.
pub async fn run_statement(outbox: &Outbox, event: outbox_core::StatementBuilder) -> Result<bool> {
    let insert =
        if outbox.database().pick(true, false) { event.postgres()? } else { event.sqlite()? };
    let written = on_pool!(outbox.database(), pool => {
        let values = insert.values().iter();
        let query = values.fold(sqlx::query(insert.sql()), |query, value| query.bind(value));
        query.execute(pool).await?.rows_affected()
    });
    Ok(written == 1)
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T, PublishError>, cause: &str) {
    match result {
        Err(PublishError::Refused { reason, .. }) => assert_mentions(&reason, &[cause]),
        other => panic!("expected a refusal for {cause:?}, got {other:?}"),
    }
}

/// For `RUST_LOG`: the default, less sqlx's warnings that a statement or a connection was slow.
pub const NO_SLOWNESS: &str = "info,sqlx::query=error,sqlx::pool=error";

/// A panic that prints nothing, so that those in the output are failures.
pub fn panic_quietly(message: impl Into<String>) -> ! {
    std::panic::resume_unwind(Box::new(message.into()))
}

/// The first element of a JSON list that has this value in this field.
pub fn element<'v>(list: &'v Value, field: &str, value: &str) -> Result<&'v Value> {
    let found = list.as_array().into_iter().flatten().find(|element| element[field] == value);
    found.with_context(|| format!("no {field} is {value} in {list:.2000}"))
}

pub fn json_lines(text: &str) -> Result<Value> {
    let parse =
        |line| serde_json::from_str::<Value>(line).with_context(|| format!("not JSON: {line}"));
    text.lines().map(parse).collect()
}

#[track_caller]
pub fn assert_inert(text: &str) {
    let steers =
        |character: char| character != '\n' && character.is_control() || character == '\u{202e}';
    assert!(!text.contains(steers), "{text:?}");
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in {text:.2000}");
    }
}
