//! The promises under faults: servers and workers are killed, frozen, cut off and overfilled.

mod backlog;
mod bullmq;
mod clocks;
mod connections;
mod deploys;
mod load;
mod neighbours;
mod ownership;
mod pgbouncer;
mod postgres;
mod production_postgres;
mod production_redis;
mod redis;
mod scene;
mod sqlite;
mod streams;
mod support;
mod timeouts;
mod transactions;
mod truncation;
mod workers;

fn main() -> std::process::ExitCode {
    outbox_tests::run_suite(
        env!("CARGO_BIN_EXE_fixture-standalone"),
        &[
            // The longest first, so that the others run beside them.
            postgres::CASES,
            workers::CASES,
            production_redis::CASES,
            production_postgres::CASES,
            timeouts::CASES,
            backlog::CASES,
            bullmq::CASES,
            clocks::CASES,
            connections::CASES,
            deploys::CASES,
            neighbours::CASES,
            ownership::CASES,
            pgbouncer::CASES,
            redis::CASES,
            sqlite::CASES,
            transactions::CASES,
            truncation::CASES,
        ],
    )
}
