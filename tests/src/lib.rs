//! A harness that tests the outbox as its users meet it: real databases, real worker processes,
//! the command line and the documented columns.
//!
//! A case is an `async fn(&Outbox) -> anyhow::Result<()>`. List it with [`cases!`], and
//! [`run_suite`] runs it on a fresh [`Outbox`] for each of its [`Setup`]s.

mod command;
mod database;
pub mod fixture;
mod http;
mod outbox;
mod process;
mod program;
mod report;
mod setup;
mod suite;
mod tier;
mod wait;

pub use command::Command;
pub use database::{Database, Pool, Tx};
pub use http::{Reply, Site, dashboard, monitored};
pub use outbox::Outbox;
pub use process::{Output, Process, Signal};
pub use program::{NODE_EXAMPLE, valkey};
pub use report::{DeadJob, EventCounts, HandlerRow, JobCounts, Status};
pub use setup::Setup;
pub use suite::{Case, run_suite};
pub use wait::{holds_for, wait_for, wait_until};
