//! Generated code passes the lints that a careful application turns on. Compiling is the test.

#![forbid(unsafe_code)]
#![deny(warnings, let_underscore, nonstandard_style, rust_2018_idioms, unused)]
#![deny(missing_docs, missing_debug_implementations, single_use_lifetimes, trivial_casts)]
#![deny(unreachable_pub, unused_lifetimes, unused_qualifications, unused_results)]
#![deny(clippy::all, clippy::pedantic, clippy::nursery)]
#![deny(clippy::absolute_paths, clippy::std_instead_of_core, clippy::wildcard_enum_match_arm)]

use core::future::ready;

use outbox_core::{Context, DomainEvent, HandlerResult, State, on_domain_event};
use serde::Deserialize;
use sqlx::{Postgres, Transaction};

/// An event with a key in some variants.
#[derive(Debug, Deserialize, DomainEvent)]
#[domain_event("account.changed", allow_unhandled)]
pub enum Changed {
    /// A key of text.
    Opened(#[domain_event(key)] String),
    /// A key that is a number.
    Closed(#[domain_event(key)] u64),
    /// No key.
    Frozen,
    /// No key either.
    Thawed,
}

#[on_domain_event("account.changed")]
async fn bare(_: Changed) {
    ready(()).await;
}

#[on_domain_event("account.changed", id = "strict", rate = "1000000/s", batch_size = 10_000)]
async fn full(
    _: Vec<Changed>,
    _: Context,
    _: State<String>,
    _: &mut Transaction<'_, Postgres>,
) -> HandlerResult {
    ready(Ok(())).await
}

#[outbox_core::on_dead("strict", discard, ordered, batch_size = 10)]
async fn reacting(_: Vec<Changed>, _: Vec<outbox_core::Death>, _: &mut Transaction<'_, Postgres>) {
    ready(()).await;
}

#[on_domain_event("account.changed")]
#[deprecated = "kept until its jobs are done"]
async fn retiring(_: Changed) {
    ready(()).await;
}

#[on_domain_event("account.changed")]
#[expect(unused_qualifications, reason = "what excuses the function excuses its registration")]
async fn excused(_: Changed, _: outbox_core::Context) {
    ready(()).await;
}
