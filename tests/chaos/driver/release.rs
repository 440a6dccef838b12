//! The builds of the worker that a run can deploy.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::options::Setup;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Release {
    /// Built from the last release's source.
    Old,
    New,
    /// Today's, without limits for tenants, after which the last release's workers are refused.
    Compatible,
    /// Today's, with a pattern handler too.
    Audited,
}

impl Release {
    pub fn worker(self, setup: Setup) -> Result<PathBuf> {
        let database = if setup == Setup::Sqlite { "sqlite" } else { "postgres" };
        let role = match self {
            Self::Old | Self::New => "worker",
            Self::Compatible => "compatible",
            Self::Audited => "auditor",
        };
        self.program(&format!("chaos-{database}-{role}"))
    }

    pub fn program(self, name: &str) -> Result<PathBuf> {
        if self != Self::Old {
            return Ok(env::current_exe()?.with_file_name(name));
        }
        let folder = env::var_os("RELEASED_PROGRAMS");
        let folder =
            folder.context("RELEASED_PROGRAMS is not set: run `scripts/chaos --upgrade`")?;
        Ok(PathBuf::from(folder).join(name))
    }
}
