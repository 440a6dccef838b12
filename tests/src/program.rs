//! Programs that some cases start themselves.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use outbox_rig::BrokerKind;

/// A program that a case needs on `PATH`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Program {
    Postgres,
    Redis,
    Faketime,
    PgBouncer,
    Valkey,
    NewestPostgres,
    OldestPostgres,
    /// With the packages of `tests/node` and of the BullMQ example.
    Node,
    /// And Node, which drives it.
    Chromium,
    /// And Node, which has its other clients.
    Broker(BrokerKind),
}

pub(crate) const NODE_FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/node");

/// The folder of the example whose scripts use BullMQ.
pub const NODE_EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/node-bullmq");

/// The folder with the programs of the newest Postgres.
pub(crate) fn newest_postgres() -> Result<PathBuf> {
    Ok(env::var_os("TEST_NEWEST_POSTGRES").context("TEST_NEWEST_POSTGRES is not set")?.into())
}

/// The folder with the programs of the oldest Postgres that works.
pub(crate) fn oldest_postgres() -> Result<PathBuf> {
    Ok(env::var_os("TEST_OLDEST_POSTGRES").context("TEST_OLDEST_POSTGRES is not set")?.into())
}

/// Valkey's server.
pub fn valkey() -> Result<PathBuf> {
    Ok(env::var_os("TEST_VALKEY").context("TEST_VALKEY is not set")?.into())
}

/// The first with `max_prepared_statements`.
const OLDEST_PGBOUNCER: [u32; 2] = [1, 21];

impl Program {
    /// Whether its absence is a failure. `scripts/test` installs the servers anywhere, and the
    /// tools on Debian, and those from conda-forge wherever it finds micromamba.
    pub fn is_required(self) -> bool {
        let variable = match self {
            Self::Postgres | Self::Redis => "TEST_REQUIRE_SERVERS",
            Self::Valkey | Self::NewestPostgres | Self::OldestPostgres => {
                "TEST_REQUIRE_CONDA_SERVERS"
            }
            _ => "TEST_REQUIRE_TOOLS",
        };
        env::var_os(variable).is_some()
    }

    /// An error that says why it cannot be used.
    pub fn check(self) -> Result<()> {
        let name = match self {
            Self::Postgres => "initdb",
            Self::Redis => "redis-server",
            Self::Faketime => "faketime",
            Self::PgBouncer => "pgbouncer",
            Self::Valkey => return valkey().map(drop),
            Self::NewestPostgres => return newest_postgres().map(drop),
            Self::OldestPostgres => return oldest_postgres().map(drop),
            Self::Broker(kind) => return kind.installation().and_then(|_| Self::Node.check()),
            Self::Node => "node",
            Self::Chromium => "chromium",
        };
        let output = Command::new(name).arg("--version").output();
        let output = output.with_context(|| format!("{name} is not on PATH"))?;
        if self == Self::PgBouncer {
            let text = String::from_utf8_lossy(&output.stdout);
            let version = text.split_whitespace().nth(1).unwrap_or_default();
            let numbers: Vec<u32> =
                version.split('.').map_while(|part| part.parse().ok()).collect();
            ensure!(numbers[..] >= OLDEST_PGBOUNCER[..], "pgbouncer {version} is older than 1.21");
        }
        if self == Self::Node {
            for folder in [NODE_FOLDER, NODE_EXAMPLE] {
                let installed = Path::new(folder).join("node_modules").exists();
                ensure!(installed, "`npm ci` has not been run in {folder}");
            }
        }
        if self == Self::Chromium { Self::Node.check() } else { Ok(()) }
    }
}
