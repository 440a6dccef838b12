//! The conformance suite: every case runs on SQLite, on Postgres, and on Postgres with Redis.

mod backfill;
mod bad_input;
mod batches;
mod commands;
mod embedding;
mod erasure;
mod failures;
mod jobs;
mod limits;
mod lineage;
mod middleware;
mod migrations;
mod missing_handler;
mod order;
mod pausing;
mod plain_insert;
mod publishing;
mod retention;
mod schedules;
mod shutdown;
mod start_up;
mod subscriptions;
mod support;
mod test_kit;
mod timing;
mod transactions;
mod unhandled;
mod unit_of_work;
mod values;
mod versions;

fn main() -> std::process::ExitCode {
    outbox_tests::run_suite(
        support::STANDALONE,
        &[
            backfill::CASES,
            bad_input::CASES,
            batches::CASES,
            commands::CASES,
            embedding::CASES,
            erasure::CASES,
            failures::CASES,
            jobs::CASES,
            limits::CASES,
            lineage::CASES,
            middleware::CASES,
            migrations::CASES,
            missing_handler::CASES,
            order::CASES,
            pausing::CASES,
            plain_insert::CASES,
            publishing::CASES,
            retention::CASES,
            schedules::CASES,
            shutdown::CASES,
            start_up::CASES,
            subscriptions::CASES,
            test_kit::CASES,
            timing::CASES,
            transactions::CASES,
            unhandled::CASES,
            unit_of_work::CASES,
            values::CASES,
            versions::CASES,
        ],
    )
}
