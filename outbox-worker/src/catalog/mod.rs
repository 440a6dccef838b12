//! What a program publishes and handles, and whether it can take over from an earlier one. No I/O here.

#[cfg(feature = "__brokers")]
mod brokers;
mod check;
mod document;
mod graph;
mod processes;
mod schema;
mod shapes;
#[cfg(test)]
mod tests;

#[cfg(feature = "__brokers")]
pub(crate) use brokers::with_routes;
pub(crate) use check::breaks;
pub(crate) use document::{Catalog, asyncapi};
pub(crate) use graph::mermaid;
