//! `catalog` and `catalog check`, which need no database.

use std::fs;

use outbox_tests::Command;
use serde_json::{Value, json};

use crate::support::*;

cases![
    the_official_parser_accepts_it: sqlite_only unmigrated needs_node heavy,
    the_graph_joins_events_to_their_handlers: sqlite_only unmigrated,
    a_vanished_handler_fails_the_check_unless_it_has_an_alias: sqlite_only unmigrated,
    a_payload_that_would_not_decode_fails_the_check: sqlite_only unmigrated slow,
    the_file_is_read_however_it_was_saved: sqlite_only unmigrated slow,
    a_file_that_is_no_catalog_is_refused: sqlite_only unmigrated slow,
];

const UNALIASED: &str = env!("CARGO_BIN_EXE_fixture-unaliased");
const FILE: &str = "catalog.json";

fn catalog<'o>(outbox: &'o Outbox, program: &str) -> Command<'o> {
    outbox.command(program).args(["catalog"]).without_env("DATABASE_URL")
}

async fn commit(outbox: &Outbox, program: &str) -> Result<String> {
    let text = catalog(outbox, program).run().await?.stdout;
    fs::write(outbox.folder().join(FILE), &text)?;
    Ok(text)
}

async fn breaks(outbox: &Outbox, program: &str) -> Result<String> {
    let output = catalog(outbox, program).args(["check", FILE]).output().await?;
    assert_eq!(output.status.code(), Some(3));
    Ok(output.stdout)
}

async fn the_official_parser_accepts_it(outbox: &Outbox) -> Result<()> {
    commit(outbox, WORKER).await?;
    let parsed = outbox.node("asyncapi.js").args([FILE]).run().await?.stdout;
    let parsed: Value = serde_json::from_str(&parsed)?;
    assert_eq!(parsed["operations"]["fan.second"], json!(["fixture.fan_out"]));
    assert_eq!(parsed["fields"]["fixture.priced.v1"], json!(["euros"]));

    let tracker = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/expense-tracker/catalog.json");
    outbox.node("asyncapi.js").args([tracker]).run().await.map(drop)
}

async fn the_graph_joins_events_to_their_handlers(outbox: &Outbox) -> Result<()> {
    let graph = catalog(outbox, WORKER).args(["--format", "mermaid"]).run().await?.stdout;
    let node = |name: &str| {
        let line = graph.lines().find(|line| line.contains(&format!("\"{name}\"")));
        line.and_then(|line| line.trim().split(['(', '[']).next()).context("no such node")
    };
    let joins = |event, handler| {
        anyhow::Ok(graph.contains(&format!(" {} --> {}\n", node(event)?, node(handler)?)))
    };
    assert!(graph.starts_with("flowchart LR"));
    assert!(joins("fixture.fan_out", "fan.third")? && joins("fixture.closed", "lifecycle")?);
    assert!(!joins("fixture.basic", "fan.third")?);
    Ok(())
}

async fn a_vanished_handler_fails_the_check_unless_it_has_an_alias(outbox: &Outbox) -> Result<()> {
    commit(outbox, WORKER).await?;
    let same: Value = catalog(outbox, WORKER).args(["check", FILE]).json().await?;
    assert_eq!(same, json!({ "compatible": true, "up_to_date": true, "breaks": [] }));

    let next = breaks(outbox, NEXT).await?;
    assert_mentions(&next, &["handler removed is gone", "handlers retire removed"]);
    assert!(!next.contains("name.old") && !next.contains("fixture.priced"), "{next}");
    assert_mentions(
        &breaks(outbox, UNALIASED).await?,
        &[r#"give name.new `aliases = ["name.old"]`"#],
    );
    Ok(())
}

async fn a_payload_that_would_not_decode_fails_the_check(outbox: &Outbox) -> Result<()> {
    let earlier = commit(outbox, WORKER).await?.replace(r#""doubles""#, r#""floats""#);
    fs::write(outbox.folder().join(FILE), earlier)?;
    let said = breaks(outbox, WORKER).await?;
    assert_mentions(&said, &["fixture.values", "doubles", "version = 2, upgrade_from"]);
    Ok(())
}

async fn the_file_is_read_however_it_was_saved(outbox: &Outbox) -> Result<()> {
    let text = format!("\u{feff}{}", commit(outbox, WORKER).await?.replace('\n', "\r\n"));
    for bytes in [text.encode_utf16().flat_map(u16::to_le_bytes).collect(), text.into_bytes()] {
        fs::write(outbox.folder().join(FILE), bytes)?;
        let checked: Value = catalog(outbox, WORKER).args(["check", FILE]).json().await?;
        assert_eq!(checked["up_to_date"], true);
    }
    Ok(())
}

async fn a_file_that_is_no_catalog_is_refused(outbox: &Outbox) -> Result<()> {
    let check = || catalog(outbox, WORKER).args(["check", FILE]).refusal();
    assert_mentions(&check().await?, &[FILE]);
    for (text, cause) in [
        (String::new(), "not the JSON"),
        ("[".repeat(100_000), "recursion limit"),
        ("[]".into(), "AsyncAPI 3"),
        (r#"{"asyncapi": "3.0.0"}"#.into(), "operations"),
        (" ".repeat(17 << 20), "16 MiB"),
    ] {
        fs::write(outbox.folder().join(FILE), text)?;
        assert_mentions(&check().await?, &[FILE, cause]);
    }
    Ok(())
}
