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
//! [`Admin`]. To send events to another system or take them from one, see [`connect`].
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
//! | `kafka`, `nats`, `rabbitmq` | off | `Kafka`, `Nats`, `RabbitMq` and their flags: events to and from those brokers |
//! | `opentelemetry` | off | a job's span continues the trace that published its event |
//! | `sentry` | off | each dead job is reported to Sentry |

#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "__brokers")]
mod brokers;
mod builder;
#[cfg(feature = "catalog")]
mod catalog;
#[cfg(feature = "cli")]
#[cfg_attr(
    not(any(feature = "postgres", feature = "sqlite")),
    allow(unused, unreachable_code, reason = "with no database, no command can connect")
)]
mod cli;
#[cfg(feature = "telemetry")]
mod health;
#[cfg(feature = "testing")]
#[cfg_attr(
    not(any(feature = "postgres", feature = "sqlite")),
    allow(unused_variables, reason = "with no database, no pool can be given")
)]
pub mod testing;
mod worker;

pub use builder::Builder;
#[cfg(feature = "telemetry")]
pub use health::Health;
#[cfg(feature = "__brokers")]
#[doc(inline)]
pub use outbox_broker::Inbound;
#[cfg(feature = "bullmq")]
#[doc(inline)]
pub use outbox_bullmq::BullMq;
#[cfg(feature = "dashboard")]
#[doc(inline)]
pub use outbox_dashboard::Dashboard;
#[doc(inline)]
pub use outbox_engine::connect::{Sink, Source};
#[doc(inline)]
pub use outbox_engine::{Admin, Error, ErrorKind, admin, connect};
#[cfg(feature = "kafka")]
#[doc(inline)]
pub use outbox_kafka::Kafka;
#[cfg(feature = "nats")]
#[doc(inline)]
pub use outbox_nats::Nats;
#[cfg(feature = "rabbitmq")]
#[doc(inline)]
pub use outbox_rabbitmq::RabbitMq;
pub use worker::Worker;

/// What [`main!`] needs. It changes without notice.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod __private {
    pub use anyhow;

    pub use crate::cli::{Init, Setup, relay_main, worker_main};
}
