//! A worker that could not do its work refuses to start, and says where to look.

use crate::support::*;

cases![
    two_handlers_with_one_id_are_refused,
    a_worker_without_handlers_is_refused,
    missing_state_is_refused,
    a_tx_of_the_other_database_is_refused,
    a_queue_that_no_handler_is_on_is_refused,
];

/// The numbers of the lines of a fixture that hold a text.
macro_rules! lines_with {
    ($file:literal, $text:expr) => {
        (include_str!(concat!("../fixtures/", $file)).lines().zip(1..))
            .filter(|(line, _)| line.contains($text))
            .map(|(_, number): (_, u32)| number)
            .collect::<Vec<_>>()
    };
}

/// A handler's location is that of its attribute, or of the function on the next line.
#[track_caller]
fn assert_points_at(refusal: &str, file: &str, attribute_line: u32) {
    let names = |line| refusal.contains(&format!("fixtures/{file}:{line}"));
    assert!(
        names(attribute_line) || names(attribute_line + 1),
        "no {file}:{attribute_line} in {refusal}"
    );
}

/// Runs a worker that must be refused, and checks that it recorded and relayed nothing.
async fn refusal(outbox: &Outbox, program: &str, queue: &str) -> Result<String> {
    outbox.publish(basic("untouched")).await?;
    let refusal = outbox.worker(program).args(["--queue", queue]).refusal().await?;
    assert!(outbox.handlers().await?.is_empty());
    assert_eq!(event_statuses(outbox).await?, ["pending"]);
    Ok(refusal)
}

async fn two_handlers_with_one_id_are_refused(outbox: &Outbox) -> Result<()> {
    const PROGRAM: &str = env!("CARGO_BIN_EXE_fixture-duplicates");
    let by_migrate = outbox.command(PROGRAM).args(["migrate"]).refusal().await?;
    let by_run = refusal(outbox, PROGRAM, "default").await?;

    let lines = lines_with!("duplicates.rs", "taken.twice");
    assert_eq!(lines.len(), 2);
    for refusal in [by_migrate, by_run] {
        assert_mentions(&refusal, &["taken.twice"]);
        lines.iter().for_each(|&line| assert_points_at(&refusal, "duplicates.rs", line));
    }
    Ok(())
}

async fn a_worker_without_handlers_is_refused(outbox: &Outbox) -> Result<()> {
    let refusal = refusal(outbox, env!("CARGO_BIN_EXE_fixture-empty"), "default").await?;
    assert_mentions(&refusal, &["no handler", "main!"]);
    Ok(())
}

async fn missing_state_is_refused(outbox: &Outbox) -> Result<()> {
    let refusal = refusal(outbox, WORKER, "needy").await?;
    assert_mentions(&refusal, &["needy", "NeverProvided"]);
    assert_points_at(&refusal, "handlers.rs", lines_with!("handlers.rs", "fixture.needy")[0]);
    Ok(())
}

async fn a_tx_of_the_other_database_is_refused(outbox: &Outbox) -> Result<()> {
    let other = outbox.database().pick("fixture.sqlite_tx", "fixture.postgres_tx");
    let refusal = refusal(outbox, WORKER, other).await?;
    assert_mentions(&refusal, &["forget", "Postgres", "SQLite", "fixtures/features.rs:"]);
    Ok(())
}

async fn a_queue_that_no_handler_is_on_is_refused(outbox: &Outbox) -> Result<()> {
    assert_mentions(&outbox.worker(WORKER).args(["--queue", "mial"]).refusal().await?, &["mial"]);
    Ok(())
}
