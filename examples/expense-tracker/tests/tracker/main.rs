//! Tests the application as its users meet it: real `serve` and worker processes, over HTTP.
//! Only `replay` runs the modules in this process, on the test kit.
//!
//! They run on SQLite. With `--features postgres` they run on the servers in `TEST_DATABASE_URL`
//! and `TEST_REDIS_URL`.

mod alerts;
mod api;
mod catalog;
mod email;
mod end_to_end;
mod replay;
#[cfg(not(feature = "postgres"))]
mod story;
mod support;
