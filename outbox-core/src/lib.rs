//! Domain events that never get lost.
//!
//! Derive [`DomainEvent`], [`publish`] inside your own sqlx transaction, and put
//! [`on_domain_event`] on plain functions. This crate is all that an application crate needs;
//! `domain-outbox-worker` runs the handlers.
//!
//! ```
//! use outbox_core::{DomainEvent, HandlerResult, on_domain_event, publish};
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Serialize, Deserialize, DomainEvent)]
//! #[domain_event("user.registered")]
//! struct UserRegistered {
//!     email: String,
//! }
//!
//! async fn register(pool: &sqlx::PgPool, email: String) -> anyhow::Result<()> {
//!     let mut tx = pool.begin().await?;
//!     sqlx::query("INSERT INTO users (email) VALUES ($1)").bind(&email).execute(&mut *tx).await?;
//!     publish(&mut tx, &UserRegistered { email }).await?;
//!     Ok(tx.commit().await?)
//! }
//!
//! #[on_domain_event("user.registered")]
//! async fn welcome(event: UserRegistered) -> HandlerResult {
//!     println!("welcome, {}", event.email);
//!     Ok(())
//! }
//! ```
//!
//! # Features
//!
//! | feature | gives |
//! |---|---|
//! | `postgres`, `sqlite` | the databases. Both are on by default. A crate that only defines events needs neither |
//! | `schemars` | `#[domain_event("…", schema)]`, which puts an event's JSON Schema in the catalog |
//! | `opentelemetry` | the current trace context in the headers of each published event |

#![cfg_attr(docsrs, feature(doc_cfg))]

mod catalog;
mod check;
mod connection;
mod event;
mod event_id;
mod handler;
mod lineage;
mod migrate;
mod priority;
mod process;
mod publish;
mod remove;
#[cfg(feature = "opentelemetry")]
mod trace;
mod unit_of_work;

pub use connection::{Database, OpenTransaction};
pub use event::DomainEvent;
pub use handler::{
    Context, Death, HandlerError, HandlerResult, Job, Middleware, RawEvent, State, Tick,
};
pub use migrate::{MigrateError, Migration, migrate, migrations};
pub use outbox_macros::{DomainEvent, EventSet, on_dead, on_domain_event, on_schedule, process};
pub use priority::Priority;
pub use process::{Process, Step};
pub use publish::{
    Enqueue, Publish, PublishAll, PublishError, PublishRaw, Published, PublishedAll, Statement,
    StatementBuilder, enqueue, publish, publish_all, publish_raw, statement,
};
pub use remove::{cancel, erase};
pub use unit_of_work::{CurrentTx, UnitOfWorkError, current_tx, unit_of_work};

/// What generated code needs. It changes without notice.
#[doc(hidden)]
pub mod __private {
    pub use crate::catalog::{EventRecord, HasSchema};
    pub use crate::check::{OrderingKey, TenantField};
    pub use crate::event::{Derived, DomainEvent, EventType, StoredEvent};
    pub use crate::handler::HandlerError;
    pub use crate::handler::argument::Argument;
    pub use crate::handler::death::ReactionArgument;
    pub use crate::handler::input::{Input, Readable, Subscribable, UpgradeFrom};
    pub use crate::handler::output::{Output, boxed};
    pub use crate::handler::registry::{Batch, Handler, HandlerName, Rate, Reaction, Schedule};
    pub use crate::handler::tick::{ScheduleArgument, TICK};
    pub use crate::process::Process;
    pub use crate::process::call::{StartOutput, StateSlot, StepArgument, StepEvent, call_step};
    pub use crate::process::instance_id::{IdField, PlainIdField};
    pub use crate::process::record::{By, ProcessRecord, StepKind, StepRecord};
    pub use crate::process::state::{
        OlderState, Storable, UpgradeState, Versioned, unknown_version,
    };
    pub use inventory;

    pub mod check {
        pub use crate::check::{
            batch_option, death_for_each_event, default_id, event_name, every_event_named,
            new_in_set, one_transaction, previous_version, raw_for_pattern, step_argument,
            step_event,
        };
    }
}

#[doc(hidden)]
pub mod engine_api;
