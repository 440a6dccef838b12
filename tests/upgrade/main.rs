//! Today's programs beside those of the last release. `scripts/upgrade` builds both and runs this.

mod held_handlers;
mod migration;
mod old_commands;
mod patterns;
mod processes;
mod protocols;
mod publishers;
mod reactions;
mod support;
mod windows;

use std::process::ExitCode;

fn main() -> ExitCode {
    if std::env::var_os(support::RELEASED_PROGRAMS).is_none() {
        eprintln!(
            "{} is not set: run these tests with scripts/upgrade",
            support::RELEASED_PROGRAMS
        );
        return ExitCode::FAILURE;
    }
    outbox_tests::run_suite(
        env!("CARGO_BIN_EXE_fixture-standalone"),
        &[
            publishers::CASES,
            reactions::CASES,
            migration::CASES,
            old_commands::CASES,
            protocols::CASES,
            patterns::CASES,
            processes::CASES,
            held_handlers::CASES,
            windows::CASES,
        ],
    )
}
