//! `#[derive(DomainEvent)]` and `#[on_domain_event]`, as an application sees them.

// This lint is only heeded at the root of a crate.
#![deny(unexpected_cfgs)]

mod calls;
mod derive;
mod options;
mod raw_events;
mod raw_validation;
pub mod strict_lints;
mod support;
mod unusual_handlers;

/// `TRYBUILD=overwrite` rewrites the expected errors. Review them as you would a change of API.
#[test]
fn each_misuse_is_explained() {
    trybuild::TestCases::new().compile_fail("tests/ui/fail/*.rs");
}

#[test]
fn each_misuse_gives_one_error() {
    for entry in std::fs::read_dir("tests/ui/fail").unwrap() {
        let path = entry.unwrap().path().with_extension("stderr");
        let expected = std::fs::read_to_string(&path).unwrap();
        let is_heading = |line: &&str| line.starts_with("error") || line.starts_with("warning");
        assert_eq!(expected.lines().filter(is_heading).count(), 1, "{}", path.display());
    }
}

#[test]
fn the_errors_name_the_version_of_sqlx_in_use() {
    let manifest = std::fs::read_to_string("../Cargo.toml").unwrap();
    let (_, version) = manifest.split_once("\nsqlx = { version = \"").unwrap();
    let named = format!("of sqlx {}", Vec::from_iter(version.split('.').take(2)).join("."));
    for case in ["publish_on_mut_pool", "argument_transaction_by_value"] {
        let expected = std::fs::read_to_string(format!("tests/ui/fail/{case}.stderr")).unwrap();
        assert!(expected.contains(&named), "{case}");
    }
}
