//! What 200 handlers add to `cargo check` after an edit that moves every line.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::report::Report;

const EVENT: &str = "#[derive(serde::Deserialize, outbox_core::DomainEvent)]
#[domain_event(\"it.happened\")]
pub struct Happened;
";

fn source(attribute: &str) -> String {
    let handler = |n| {
        format!(
            "{attribute}\npub async fn handler_{n}(_: Happened, _: outbox_core::Context, \
             _: outbox_core::State<u8>) -> outbox_core::HandlerResult {{ Ok(()) }}\n"
        )
    };
    EVENT.to_owned() + &(0..200).map(handler).collect::<String>()
}

fn check(folder: &Path, source: &str) -> Result<f64> {
    fs::write(folder.join("src/lib.rs"), source)?;
    let started = Instant::now();
    let mut cargo = Command::new("cargo");
    cargo.current_dir(folder).args(["check", "--quiet"]).env("CARGO_INCREMENTAL", "1");
    ensure!(cargo.status()?.success(), "cargo check failed");
    Ok(started.elapsed().as_secs_f64())
}

pub fn measure(report: &mut Report) -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let folder = root.join("target/bench-compile");
    fs::create_dir_all(folder.join("src"))?;
    fs::copy(root.join("Cargo.lock"), folder.join("Cargo.lock"))?;
    let manifest = r#"
        [package]
        name = "handlers"
        edition = "2024"
        [workspace]
        [dependencies]
        domain-outbox-core = { path = "../../outbox-core", default-features = false, features = ["postgres"] }
        serde = { version = "1", features = ["derive"] }"#;
    fs::write(folder.join("Cargo.toml"), manifest)?;

    let mut seconds = Vec::new();
    for source in [source("#[outbox_core::on_domain_event(\"it.happened\")]"), source("")] {
        check(&folder, &source)?;
        seconds.push(check(&folder, &format!("pub fn edit() {{}}\n{source}"))?);
    }
    report.add(
        "200 handlers, added to an incremental check, s",
        "domain-outbox",
        seconds[0] - seconds[1],
    );
    Ok(())
}
