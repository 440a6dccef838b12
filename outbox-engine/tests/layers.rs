//! Holds the source to what docs/architecture.md says about its layout.

use std::fs;
use std::path::{Path, PathBuf};

fn engine() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// Every Rust file under a folder, with its code. Comments may link anywhere, so they are left out.
fn sources(folder: &Path) -> Vec<(PathBuf, String)> {
    let mut files = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            files.extend(sources(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
            files.push((path, code.collect::<Vec<_>>().join("\n")));
        }
    }
    files
}

/// The top-level module of a file of the engine.
fn module_of(file: &Path) -> String {
    let first = file.strip_prefix(engine()).unwrap().iter().next().unwrap();
    first.to_str().unwrap().trim_end_matches(".rs").to_owned()
}

#[track_caller]
fn assert_absent(words: &[&str], files: Vec<(PathBuf, String)>) {
    assert!(!files.is_empty());
    for (file, code) in files {
        let found = words.iter().find(|word| code.contains(*word));
        assert_eq!(found, None, "in {}", file.display());
    }
}

fn engine_files(is_chosen: impl Fn(&str) -> bool) -> Vec<(PathBuf, String)> {
    sources(&engine()).into_iter().filter(|(file, _)| is_chosen(&module_of(file))).collect()
}

#[test]
fn a_module_uses_only_those_declared_before_it() {
    let root = fs::read_to_string(engine().join("lib.rs")).unwrap();
    let declared =
        |line| str::trim_start_matches(line, "pub ").strip_prefix("mod ")?.strip_suffix(';');
    let layers: Vec<&str> = root.lines().filter_map(declared).collect();
    assert!(layers.len() > 10, "{layers:?}");
    for (place, layer) in layers.iter().enumerate() {
        let later: Vec<_> =
            layers[place + 1..].iter().map(|later| format!("crate::{later}")).collect();
        let later: Vec<_> = later.iter().map(String::as_str).collect();
        assert_absent(&later, engine_files(|module| module == *layer));
    }
}

#[test]
fn the_rules_and_the_scheduler_do_no_io_and_read_no_clock() {
    let mut files = engine_files(|module| ["queue", "scheduler"].contains(&module));
    files.retain(|(file, _)| !file.parent().unwrap().ends_with("tests"));
    assert_absent(&["async ", "tokio", "sqlx", "::now(", ".elapsed(", "std::fs"], files);
}

#[test]
fn all_sql_is_in_the_store() {
    let statements = ["FROM outbox_", "FROM pg_", "INSERT INTO", "UPDATE outbox", "DELETE FROM"];
    assert_absent(&statements, engine_files(|module| module != "store"));
    for crate_folder in ["outbox-worker", "outbox-dashboard", "outbox-redis", "connectors/bullmq"] {
        assert_absent(&statements, sources(&engine().join("../..").join(crate_folder).join("src")));
    }
}

#[test]
fn the_dashboard_and_the_connectors_use_only_the_public_api() {
    for crate_folder in ["outbox-dashboard", "connectors"] {
        let files = sources(&engine().join("../..").join(crate_folder));
        assert_absent(&["engine_api", "worker_api", "__private"], files);
    }
}

#[test]
fn the_engine_knows_no_connector() {
    assert_absent(&["bullmq", "BullMq", "BullMQ"], engine_files(|_| true));
}
