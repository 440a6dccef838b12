//! The TOML form of routes.

use outbox_engine::{Error, ErrorKind};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Inbound, Routes};

/// Where the servers are.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected an address in quotes, or a list of them")]
pub enum Addresses {
    /// With commas between them.
    Joined(String),
    /// As a list.
    Listed(Vec<String>),
}

impl Addresses {
    /// With commas between them.
    pub fn joined(self) -> String {
        match self {
            Self::Joined(addresses) => addresses,
            Self::Listed(addresses) => addresses.join(","),
        }
    }
}

/// A `[[send]]`. Names are values and not keys, where a dot would need quotes.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SendTable {
    events: Vec<String>,
    to: String,
}

/// A `[[receive]]`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReceiveTable {
    from: String,
    #[serde(rename = "type")]
    plain_type: Option<String>,
    #[serde(default)]
    trust_tenant: bool,
}

/// Reads a connector's file. An error gives the line and the cause, but no value, as that may be a password.
pub fn parse_toml<File: DeserializeOwned>(text: &str) -> Result<File, Error> {
    toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let cause = match error.message().trim().rsplit_once(", expected ") {
            Some((found, expected)) if found.starts_with("invalid type") => {
                format!(
                    "expected {}",
                    expected.replace("a sequence", "a list, or [[double brackets]]")
                )
            }
            _ => error.message().trim().replace('\n', ": "),
        };
        Error::new(ErrorKind::Settings, format!("line {}: {cause}", before.split('\n').count()))
    })
}

impl Routes {
    /// Adds the routes of a file.
    pub fn add_tables(
        &mut self,
        sends: Vec<SendTable>,
        receives: Vec<ReceiveTable>,
    ) -> Result<(), Error> {
        for SendTable { events, to } in sends {
            if events.is_empty() {
                let flaw =
                    "a [[send]] has no `events`: name a type, or a pattern such as \"order.*\"";
                return Err(Error::new(ErrorKind::Settings, flaw));
            }
            events.iter().for_each(|pattern| self.send(pattern.trim().into(), to.trim().into()));
        }
        for ReceiveTable { from, plain_type, trust_tenant } in receives {
            let plain_type = plain_type.map(|name| name.trim().to_owned());
            self.receive(Inbound {
                plain_type,
                ..Inbound::new(from.trim()).trust_tenant(trust_tenant)
            });
        }
        Ok(())
    }
}
