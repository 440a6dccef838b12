//! Programs that some cases start themselves.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// A program that a case needs on `PATH`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Program {
    Postgres,
    Redis,
    Faketime,
    PgBouncer,
    /// With the packages of `tests/node`.
    Node,
    /// And Node, which drives it.
    Chromium,
}

pub(crate) const NODE_FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/node");

/// The first with `max_prepared_statements`.
const OLDEST_PGBOUNCER: [u32; 2] = [1, 21];

impl Program {
    /// Whether its absence is a failure. `scripts/test` installs the servers anywhere, and the
    /// others on Debian.
    pub fn is_required(self) -> bool {
        let variable = match self {
            Self::Postgres | Self::Redis => "TEST_REQUIRE_SERVERS",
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
            let installed = Path::new(NODE_FOLDER).join("node_modules").exists();
            ensure!(installed, "`npm ci` has not been run in tests/node");
        }
        if self == Self::Chromium { Self::Node.check() } else { Ok(()) }
    }
}
