//! What nearly every case uses.

pub use std::time::Duration;

pub use anyhow::{Context as _, Result};
use outbox_tests::Command;
pub use outbox_tests::fixture::events::*;
pub use outbox_tests::fixture::{Phase, Script, Step};
pub use outbox_tests::{EventCounts, JobCounts, Outbox, cases, holds_for, on_pool, wait_until};

pub const WORKER: &str = env!("CARGO_BIN_EXE_fixture-worker");
/// The release after [`WORKER`].
pub const NEXT: &str = env!("CARGO_BIN_EXE_fixture-next");
/// `outbox-worker`.
pub const STANDALONE: &str = env!("CARGO_BIN_EXE_fixture-standalone");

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

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in {text:.2000}");
    }
}
