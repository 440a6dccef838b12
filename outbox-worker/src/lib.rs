//! Runs the handlers of [`outbox_core`]: the relay, the job runner and their command line.
//!
//! A worker binary is one line, naming the crates whose handlers it serves:
//!
//! ```no_run
//! # use std as budgets; use core as notifications;
//! outbox_worker::main!(budgets, notifications);
//! ```
//!
//! To run inside a server of your own, see [`Worker`]. To do from code what the commands do, see
//! [`Admin`].
//!
//! # Features
//!
//! | feature | default | gives |
//! |---|---|---|
//! | `postgres`, `sqlite` | on | the databases |
//! | `redis` | on | offers through Redis Streams, with Postgres |
//! | `tls` | on | TLS to Postgres and Redis, through rustls |
//! | `bullmq` | on | [`BullMq`] and `--bullmq`: jobs and events for BullMQ's workers |
//! | `cli` | on | [`main!`] and the `outbox-worker` binary |
//! | `catalog` | on | the `catalog` command |
//! | `dashboard` | on | [`Dashboard`] and the `dashboard` command |
//! | `telemetry` | on | metrics through the `metrics` crate, [`Health`], and `--metrics-listen` |
//! | `schedules` | on | `#[on_schedule]`, with a time zone database |
//! | `testing` | on | the [test kit](testing) |
//! | `opentelemetry` | off | a job's span continues the trace that published its event |
//! | `sentry` | off | each dead job is reported to Sentry |

#![cfg_attr(docsrs, feature(doc_cfg))]
// With no database, nothing can be called that would reach one.
#![cfg_attr(not(any(feature = "postgres", feature = "sqlite")), allow(unused, unreachable_code))]
// The store has one set of statements, and each of these features uses a part of it.
#![cfg_attr(
    not(all(feature = "cli", feature = "dashboard", feature = "telemetry")),
    allow(dead_code, unused_imports)
)]

pub mod admin;
mod builder;
#[cfg(feature = "bullmq")]
mod bullmq;
#[cfg(feature = "catalog")]
mod catalog;
mod checks;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "dashboard")]
mod dashboard;
mod error;
#[cfg(feature = "telemetry")]
mod health;
mod phrases;
mod provisions;
mod runtime;
mod settings;
mod store;
#[cfg(feature = "testing")]
pub mod testing;
#[cfg(feature = "schedules")]
mod timetable;
mod transport;
mod worker;

#[cfg(feature = "bullmq")]
pub use self::bullmq::BullMq;
pub use admin::Admin;
pub use builder::Builder;
#[cfg(feature = "dashboard")]
pub use dashboard::Dashboard;
pub use error::{Error, ErrorKind};
#[cfg(feature = "telemetry")]
pub use health::Health;
pub use worker::Worker;

/// What [`main!`] needs. It changes without notice.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod __private {
    pub use anyhow;

    pub use crate::cli::{Init, Setup, relay_main, worker_main};
}
