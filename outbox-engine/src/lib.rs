//! The engine of domain-outbox: the queue's rules, their SQL, and the services of a running worker.
//!
//! Applications use it through `domain-outbox-worker`. A connector or a tool may depend on this crate
//! alone, for [`connect`], [`admin`] and [`Error`], which keep their promises from release to release.
//! docs/architecture.md explains the rest.

#![cfg_attr(docsrs, feature(doc_cfg))]

// From the bottom up: a module uses only those above it here, and `tests/layers.rs` checks that.
mod convert;

mod error;

#[doc(hidden)]
pub mod phrases;

#[cfg_attr(
    not(feature = "sqlite"),
    allow(dead_code, reason = "Postgres has the hot path's rules in SQL")
)]
mod queue;

#[cfg(any(feature = "sqlite", test))]
mod backlog;

mod scheduler;

mod settings;

pub mod connect;

#[cfg_attr(
    not(any(feature = "postgres", feature = "sqlite")),
    allow(unused, unreachable_code, reason = "with no database, no store can be made")
)]
mod store;

mod observe;

mod executor;

mod wakeup;

#[cfg_attr(
    not(any(feature = "postgres", feature = "sqlite")),
    allow(unused, unreachable_code, reason = "with no database, no pool can be given")
)]
pub mod admin;

mod plan;

mod services;

#[cfg_attr(
    not(any(feature = "postgres", feature = "sqlite")),
    allow(unused, unreachable_code, reason = "with no database, no pool can be given")
)]
mod setup;

#[cfg(feature = "testing")]
mod inline;

pub use admin::Admin;
pub use error::{Error, ErrorKind};

/// What `domain-outbox-worker` is built on. It is not for applications: our crates are pinned to each
/// other exactly, so anything here may change in any release.
#[doc(hidden)]
pub mod worker_api {
    #[cfg(feature = "testing")]
    pub use crate::inline::{FailedAttempt, InlineWorker};
    pub use crate::observe::health::HealthState;
    pub use crate::observe::throttle::Throttle;
    pub use crate::plan::Plan;
    pub use crate::queue::selector::{covers, is_pattern};
    pub use crate::services::{Until, run};
    pub use crate::settings::Settings;
    pub use crate::setup::{Config, check_linked_handlers};
    #[cfg(feature = "testing")]
    pub use crate::{executor::panics::catch_panic, store::test_support::PendingTimer};
}
