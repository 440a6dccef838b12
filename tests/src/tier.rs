//! How much of the suite a run takes.

use std::{env, fmt};

use anyhow::{Context, Result};

const VARIABLE: &str = "TEST_TIER";

/// A run of one tier takes its cases and those of the tiers before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tier {
    Quick,
    Ordinary,
    Release,
}

impl Tier {
    /// The tier that `TEST_TIER` names, or the ordinary one.
    pub fn from_env() -> Result<Self> {
        let Some(name) = env::var_os(VARIABLE) else { return Ok(Self::Ordinary) };
        [Self::Quick, Self::Ordinary, Self::Release]
            .into_iter()
            .find(|tier| name == *tier.to_string())
            .with_context(|| format!("{VARIABLE} is {name:?}: use quick, ordinary or release"))
    }

    /// The command that runs its cases.
    pub fn command(self) -> &'static str {
        match self {
            Self::Quick => "scripts/test quick",
            Self::Ordinary => "scripts/test",
            Self::Release => "scripts/check-release million",
        }
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Quick => "quick",
            Self::Ordinary => "ordinary",
            Self::Release => "release",
        })
    }
}
