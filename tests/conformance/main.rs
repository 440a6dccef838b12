//! The conformance suite: every case runs on SQLite, on Postgres, and on Postgres with Redis.

mod bad_input;
mod commands;
mod embedding;
mod failures;
mod jobs;
mod limits;
mod migrations;
mod missing_handler;
mod order;
mod plain_insert;
mod publishing;
mod retention;
mod shutdown;
mod start_up;
mod subscriptions;
mod support;
mod transactions;
mod unhandled;
mod values;

fn main() -> std::process::ExitCode {
    outbox_tests::run_suite(
        support::STANDALONE,
        &[
            bad_input::CASES,
            commands::CASES,
            embedding::CASES,
            failures::CASES,
            jobs::CASES,
            limits::CASES,
            migrations::CASES,
            missing_handler::CASES,
            order::CASES,
            plain_insert::CASES,
            publishing::CASES,
            retention::CASES,
            shutdown::CASES,
            start_up::CASES,
            subscriptions::CASES,
            transactions::CASES,
            unhandled::CASES,
            values::CASES,
        ],
    )
}
