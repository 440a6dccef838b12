//! Processes in the catalog.

use std::fs;

use outbox_tests::Command;
use serde_json::json;

use crate::support::*;

cases![
    every case: sqlite_only unmigrated;
    the_check_fails_what_would_strand_an_instance,
    the_graph_draws_the_steps,
    the_official_parser_accepts_processes: needs_node heavy,
];

const CATALOG: &str = "catalog.json";

fn catalog(outbox: &Outbox) -> Command<'_> {
    let program = env!("CARGO_BIN_EXE_fixture-process");
    outbox.command(program).args(["catalog"]).without_env("DATABASE_URL")
}

async fn the_check_fails_what_would_strand_an_instance(outbox: &Outbox) -> Result<()> {
    let today: serde_json::Value = serde_json::from_str(&catalog(outbox).run().await?.stdout)?;
    // Each is what the release before would have had.
    for (place, earlier, exit_code, said) in [
        ("name", json!("labels"), 0, "compatible with"),
        ("version", json!(1), 0, "compatible with"),
        ("steps/2/method", json!("renamed"), 0, "compatible with"),
        ("name", json!("tags"), 3, "process tags is gone"),
        ("steps/1/trigger", json!("fixture.basic"), 3, r#"lost its step `on("fixture.basic")`"#),
        ("steps/2/trigger", json!("remind"), 3, r#"lost its step `on_timer("remind")`"#),
        ("steps/1/kind", json!("on_late"), 3, "for as long as its event can come late"),
        ("version", json!(3), 3, "went back from version 3 to 2"),
        ("oldest_version", json!(0), 3, "no longer reads state of version 0"),
    ] {
        let mut document = today.clone();
        *document.pointer_mut(&format!("/x-processes/0/{place}")).context(place)? = earlier;
        fs::write(outbox.folder().join(CATALOG), document.to_string())?;
        let output = catalog(outbox).args(["check", CATALOG]).output().await?;
        assert_eq!(output.status.code(), Some(exit_code), "{place}: {}", output.stdout);
        assert_mentions(&output.stdout, &[said]);
    }
    Ok(())
}

async fn the_graph_draws_the_steps(outbox: &Outbox) -> Result<()> {
    let graph = catalog(outbox).args(["--format", "mermaid"]).run().await?.stdout;
    assert_mentions(&graph, &["fixture.keyed", "labels", "first", "next", "end"]);
    assert!(!graph.contains("outbox:"), "{graph}");
    Ok(())
}

async fn the_official_parser_accepts_processes(outbox: &Outbox) -> Result<()> {
    fs::write(outbox.folder().join(CATALOG), catalog(outbox).run().await?.stdout)?;
    let parsed = outbox.node("asyncapi.js").args([CATALOG]).run().await?.stdout;
    let parsed: serde_json::Value = serde_json::from_str(&parsed)?;
    assert_eq!(parsed["operations"]["labels"], json!(["fixture.keyed"]));
    Ok(())
}
