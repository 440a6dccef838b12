//! The three ways to deploy, and the servers that each needs.

use std::env;

use anyhow::{Context, Result};

const POSTGRES_VARIABLE: &str = "TEST_DATABASE_URL";
const REDIS_VARIABLE: &str = "TEST_REDIS_URL";

/// Where an outbox keeps its jobs and how they reach the workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setup {
    /// A SQLite file.
    Sqlite,
    /// Postgres alone.
    Postgres,
    /// Postgres, with offers through Redis.
    Redis,
}

impl Setup {
    /// Every set-up.
    pub const ALL: [Self; 3] = [Self::Sqlite, Self::Postgres, Self::Redis];

    /// Its part of a test's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sqlite => "sqlite",
            Self::Postgres => "postgres",
            Self::Redis => "redis",
        }
    }

    /// The URL of the Postgres server, if this set-up has one. An error if none was given.
    pub fn postgres_url(self) -> Result<Option<String>> {
        (self != Self::Sqlite).then(|| server_url(POSTGRES_VARIABLE)).transpose()
    }

    /// The URL of the Redis server, if this set-up has one. An error if none was given.
    pub fn redis_url(self) -> Result<Option<String>> {
        (self == Self::Redis).then(|| server_url(REDIS_VARIABLE)).transpose()
    }
}

fn server_url(variable: &str) -> Result<String> {
    let url = env::var(variable).ok().filter(|url| !url.is_empty());
    url.with_context(|| format!("{variable} is not set"))
}
