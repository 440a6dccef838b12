//! Compiles and runs the examples in the README and the docs.

#[cfg(doctest)]
mod pages {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("modules.md")]
    struct Modules;
    #[doc = include_str!("testing.md")]
    struct Testing;
    #[doc = include_str!("timing.md")]
    struct Timing;
    #[doc = include_str!("reactions.md")]
    struct Reactions;
    #[doc = include_str!("processes.md")]
    struct Processes;
    #[doc = include_str!("history.md")]
    struct History;
    #[doc = include_str!("context.md")]
    struct Context;
    #[doc = include_str!("tenants.md")]
    struct Tenants;
    #[doc = include_str!("workers.md")]
    struct Workers;
    #[doc = include_str!("dashboard.md")]
    struct Dashboard;
    #[doc = include_str!("admin.md")]
    struct Admin;
    #[doc = include_str!("telemetry.md")]
    struct Telemetry;
    #[doc = include_str!("catalog.md")]
    struct Catalog;
    #[doc = include_str!("bullmq.md")]
    struct BullMq;
    #[doc = include_str!("connectors.md")]
    struct Connectors;
    #[doc = include_str!("brokers.md")]
    struct Brokers;
}

#[test]
fn the_readme_opens_with_the_minimal_example() {
    let (_, program) = include_str!("../examples/minimal/src/main.rs").split_once("\n\n").unwrap();
    assert!(include_str!("../README.md").contains(program));
}

#[test]
fn the_middleware_for_tenants_is_the_code_that_is_tested() {
    let fixture = include_str!("../tests/fixtures/tenants.rs");
    for start in ["async fn own_rows(", "async fn own_schema("] {
        let (_, rest) = include_str!("tenants.md").split_once(start).unwrap();
        let (body, _) = rest.split_once("\n}\n").unwrap();
        assert!(fixture.contains(&format!("{start}{body}\n}}\n")), "{start}");
    }
}
