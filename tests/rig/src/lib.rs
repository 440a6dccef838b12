//! Servers that belong to one test or benchmark, which may therefore crash, freeze or cut them off.
//!
//! They listen on loopback and end when dropped. Their programs must be on `PATH`, where
//! `scripts/test` puts them.

mod broker;
mod certificates;
mod pgbouncer;
mod postgres;
mod proxy;
mod redis;
mod server;

pub use broker::{Broker, BrokerKind, Login};
pub use certificates::Certificates;
pub use pgbouncer::PgBouncer;
pub use postgres::Postgres;
pub use proxy::Proxy;
pub use redis::Redis;
pub use server::{Server, free_port, unprivileged};
