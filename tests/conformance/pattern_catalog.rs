//! Patterns in the catalog, and on the dashboard's flow page.

use std::fs;

use outbox_tests::Command;
use serde_json::{Value, json};

use crate::support::*;

cases![
    the_catalog_joins_a_pattern_to_what_it_matches: sqlite_only unmigrated,
    the_official_parser_accepts_patterns: sqlite_only unmigrated needs_node heavy,
    the_check_passes_a_wider_pattern_and_fails_a_narrower: sqlite_only unmigrated,
    the_flow_page_joins_a_pattern_to_what_it_matches: sqlite_only slow,
];

const CATALOG: &str = "catalog.json";

fn catalog<'o>(outbox: &'o Outbox, program: &str) -> Command<'o> {
    outbox.command(program).args(["catalog"]).without_env("DATABASE_URL")
}

async fn commit_catalog(outbox: &Outbox, program: &str) -> Result<Value> {
    let text = catalog(outbox, program).run().await?.stdout;
    fs::write(outbox.folder().join(CATALOG), &text)?;
    Ok(serde_json::from_str(&text)?)
}

async fn the_catalog_joins_a_pattern_to_what_it_matches(outbox: &Outbox) -> Result<()> {
    let document = commit_catalog(outbox, PATTERNS).await?;
    let operations = document["operations"].as_object().context("no operations")?;
    let channels = |handler: &str| {
        let own = operations.values().filter(|operation| operation["x-handler"]["id"] == handler);
        let references = own.filter_map(|operation| operation["channel"]["$ref"].as_str());
        Vec::from_iter(references.map(|reference| reference.trim_start_matches("#/channels/")))
    };
    assert_eq!(channels("orders"), ["order.*", "order.shipped"]);
    assert_eq!(channels("metrics"), ["metric.*"]);
    assert_eq!(channels("webhook"), ["webhook.received"]);
    let everything = channels("everything");
    assert!(everything.contains(&"webhook.received") && !everything.contains(&"order.*"));
    assert_eq!(document["channels"]["webhook.received"], json!({ "address": "webhook.received" }));
    assert_eq!(document["channels"]["order.*"], json!({ "address": null }));

    let graph = catalog(outbox, PATTERNS).args(["--format", "mermaid"]).run().await?.stdout;
    let node = |name: &str| {
        let line = graph.lines().find(|line| line.contains(&format!("\"{name}\"")));
        line.and_then(|line| line.trim().split(['(', '[']).next()).context("no such node")
    };
    let joins = |event, handler| {
        anyhow::Ok(graph.contains(&format!(" {} --> {}\n", node(event)?, node(handler)?)))
    };
    assert!(joins("order.shipped", "orders")? && joins("order.#42;", "orders")?);
    assert!(joins("webhook.received", "webhook")? && !joins("webhook.received", "orders")?);
    Ok(())
}

async fn the_official_parser_accepts_patterns(outbox: &Outbox) -> Result<()> {
    commit_catalog(outbox, PATTERNS).await?;
    let parsed = outbox.node("asyncapi.js").args([CATALOG]).run().await?.stdout;
    let parsed: Value = serde_json::from_str(&parsed)?;
    assert_eq!(parsed["operations"]["orders:order.shipped"], json!(["order.shipped"]));
    assert_eq!(parsed["operations"]["metrics"], json!([null]));
    Ok(())
}

async fn the_check_passes_a_wider_pattern_and_fails_a_narrower(outbox: &Outbox) -> Result<()> {
    let mut earlier = commit_catalog(outbox, PATTERNS).await?;
    let same: Value = catalog(outbox, PATTERNS).args(["check", CATALOG]).json().await?;
    assert_eq!(same, json!({ "compatible": true, "up_to_date": true, "breaks": [] }));

    for (taken, exit_code, said) in [
        (json!(["metric.cpu", "metric.disk.*"]), 0, "compatible with"),
        (json!(["*"]), 3, "handler metrics no longer takes all of *"),
        (json!(["metric"]), 3, "handler metrics no longer takes metric,"),
    ] {
        earlier["operations"]["metrics"]["x-handler"]["events"] = taken;
        fs::write(outbox.folder().join(CATALOG), earlier.to_string())?;
        let output = catalog(outbox, PATTERNS).args(["check", CATALOG]).output().await?;
        assert_eq!(output.status.code(), Some(exit_code), "{}", output.stdout);
        assert_mentions(&output.stdout, &[said]);
    }
    Ok(())
}

async fn the_flow_page_joins_a_pattern_to_what_it_matches(outbox: &Outbox) -> Result<()> {
    outbox.record_handlers(PATTERNS).await?;
    let (_server, site) = dashboard(outbox.cli(["dashboard"])).await?;
    let page = site.get("flow").await?.text;

    assert_mentions(&page, &[">order.*</text>", ">order.shipped</text>"]);
    // 11 for the names, patterns and schedule as written. `*` matches the three names, and the two
    // handlers of `order.*` match `order.shipped`.
    assert_eq!(page.matches("marker-end=").count(), 11 + 3 + 2);
    Ok(())
}
