//! Tests the shop on SQLite. With `--features postgres`, it plays the story on the server in
//! `TEST_DATABASE_URL` instead.

mod catalog;
#[cfg(not(feature = "postgres"))]
mod checkout;
#[cfg(not(feature = "postgres"))]
mod kit;
mod programs;
#[cfg(not(feature = "postgres"))]
mod server;
mod signatures;
mod story;
#[cfg(not(feature = "postgres"))]
mod webhooks;
