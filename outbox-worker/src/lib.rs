//! Runs the handlers of [`outbox_core`]: the relay, the job runner and their command line.
//!
//! A worker binary is one line, naming the crates whose handlers it serves:
//!
//! ```no_run
//! # use std as budgets; use core as notifications;
//! outbox_worker::main!(budgets, notifications);
//! ```
//!
//! To run inside a server of your own, see [`Worker`].
//!
//! # Features
//!
//! All are on by default: `postgres` and `sqlite` (at least one is needed), `redis` (offers through
//! Redis Streams, with Postgres), `cli` ([`main!`] and the `outbox-worker` binary), `schedules`
//! (`#[on_schedule]`, with a time zone database) and `testing` (the [test kit](testing)).

mod builder;
mod checks;
#[cfg(feature = "cli")]
mod cli;
mod error;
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

pub use builder::Builder;
pub use error::Error;
pub use worker::Worker;

/// What [`main!`] needs. It changes without notice.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod __private {
    pub use anyhow;

    pub use crate::cli::{Setup, relay_main, worker_main};
}
