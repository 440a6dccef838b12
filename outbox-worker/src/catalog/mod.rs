//! What a program publishes and handles, and whether it can take over from an earlier one. No I/O here.

mod check;
mod document;
mod graph;
mod processes;
mod schema;
mod shapes;
#[cfg(test)]
mod tests;

pub(crate) use check::breaks;
pub(crate) use document::{Catalog, asyncapi};
pub(crate) use graph::mermaid;
