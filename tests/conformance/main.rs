//! The conformance suite: cases run on SQLite and on Postgres, and those about dispatch with Redis too.

mod admin;
mod admin_dead;
mod admin_waiting;
mod backfill;
mod bad_input;
mod batches;
mod browser;
mod bullmq;
mod bullmq_pause;
mod catalog;
mod commands;
mod costs;
mod dashboard;
mod dashboard_access;
mod dashboard_remedies;
mod dashboard_verdicts;
mod database_url;
mod dead_causes;
mod debounce;
mod dedupe_for;
mod direct_claims;
mod doctor;
mod embedding;
mod environment;
mod erasure;
mod event_list;
mod failures;
mod handler_ids;
mod health;
mod held_handlers;
mod in_process;
mod job_history;
mod jobs;
mod limits;
mod lineage;
mod lock_width;
mod look_ahead;
mod middleware;
mod migrations;
mod missing_handler;
mod notifications;
mod order;
mod other_libraries;
mod pattern_catalog;
mod patterns;
mod pausing;
mod plain_insert;
mod process_catalog;
mod process_commands;
mod process_failures;
mod process_kit;
mod process_model;
mod process_state;
mod process_support;
mod process_trouble;
mod processes;
mod publishing;
mod raw_publishing;
mod reaction_deploys;
mod reaction_support;
mod reactions;
mod released;
mod restores;
mod retention;
mod retries;
mod schedules;
mod shapes;
mod shutdown;
mod sink_settings;
mod sink_support;
mod sinks;
mod sources;
mod stalls;
mod start_up;
mod status;
mod stories;
mod subscriptions;
mod support;
mod telemetry;
mod tenant_commands;
mod tenant_data;
mod tenant_erasure;
mod tenant_limits;
mod tenant_publishing;
mod test_kit;
mod timing;
mod transaction_kinds;
mod transactions;
mod turns;
mod unhandled;
mod unit_of_work;
mod values;
mod versions;

fn main() -> std::process::ExitCode {
    outbox_tests::run_suite(
        support::STANDALONE,
        &[
            admin::CASES,
            admin_dead::CASES,
            admin_waiting::CASES,
            backfill::CASES,
            bad_input::CASES,
            batches::CASES,
            browser::CASES,
            bullmq::CASES,
            bullmq_pause::CASES,
            catalog::CASES,
            commands::CASES,
            costs::CASES,
            dashboard::CASES,
            dashboard_access::CASES,
            dashboard_remedies::CASES,
            dashboard_verdicts::CASES,
            database_url::CASES,
            dead_causes::CASES,
            debounce::CASES,
            dedupe_for::CASES,
            direct_claims::CASES,
            doctor::CASES,
            embedding::CASES,
            environment::CASES,
            erasure::CASES,
            event_list::CASES,
            failures::CASES,
            handler_ids::CASES,
            health::CASES,
            held_handlers::CASES,
            job_history::CASES,
            jobs::CASES,
            limits::CASES,
            lineage::CASES,
            lock_width::CASES,
            look_ahead::CASES,
            middleware::CASES,
            migrations::CASES,
            missing_handler::CASES,
            notifications::CASES,
            order::CASES,
            other_libraries::CASES,
            pattern_catalog::CASES,
            patterns::CASES,
            pausing::CASES,
            plain_insert::CASES,
            process_catalog::CASES,
            process_commands::CASES,
            process_failures::CASES,
            process_kit::CASES,
            process_model::CASES,
            process_state::CASES,
            process_trouble::CASES,
            processes::CASES,
            publishing::CASES,
            raw_publishing::CASES,
            reaction_deploys::CASES,
            reactions::CASES,
            released::CASES,
            restores::CASES,
            retention::CASES,
            retries::CASES,
            schedules::CASES,
            shapes::CASES,
            shutdown::CASES,
            sink_settings::CASES,
            sinks::CASES,
            sources::CASES,
            stalls::CASES,
            start_up::CASES,
            status::CASES,
            stories::CASES,
            subscriptions::CASES,
            telemetry::CASES,
            tenant_commands::CASES,
            tenant_data::CASES,
            tenant_erasure::CASES,
            tenant_limits::CASES,
            tenant_publishing::CASES,
            test_kit::CASES,
            timing::CASES,
            transaction_kinds::CASES,
            transactions::CASES,
            turns::CASES,
            unhandled::CASES,
            unit_of_work::CASES,
            values::CASES,
            versions::CASES,
        ],
    )
}
