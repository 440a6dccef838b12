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
//! `postgres` and `sqlite`, both on by default. At least one must be on.

#[cfg(not(any(feature = "postgres", feature = "sqlite")))]
compile_error!("turn on the `postgres` or the `sqlite` feature of domain-outbox-core");

mod check;
mod connection;
mod event;
mod event_id;
mod handler;
mod migrate;
mod publish;

pub use connection::{Database, OpenTransaction};
pub use event::DomainEvent;
pub use handler::{Context, HandlerError, HandlerResult, State};
pub use migrate::{MigrateError, Migration, migrate, migrations};
pub use outbox_macros::{DomainEvent, on_domain_event};
pub use publish::{
    Publish, PublishAll, PublishError, Published, PublishedAll, publish, publish_all,
};

/// What generated code and the worker need. It changes without notice.
#[doc(hidden)]
pub mod __private {
    pub use crate::check::OrderingKey;
    pub use crate::connection::{AnyPool, AnyTransaction, DatabaseKind};
    pub use crate::event::{Derived, StoredEvent};
    pub use crate::event_id::{EventId, JobId};
    pub use crate::handler::argument::{Argument, Invocation, Need, States};
    pub use crate::handler::error::Verdict;
    pub use crate::handler::input::{Input, Subscribable};
    pub use crate::handler::output::{HandlerFuture, Output, boxed};
    pub use crate::handler::registry::{Batch, Handler, HandlerName, Rate, registered};
    #[cfg(feature = "sqlite")]
    pub use crate::migrate::is_sqlite_busy;
    pub use inventory;

    pub mod check {
        pub use crate::check::{batch_option, default_id, event_name, one_transaction};
    }
}
