//! The flags that set up NATS.

use std::path::PathBuf;

use clap::Args;

use super::{RouteFlags, given, read_file};
use crate::Nats;

#[derive(Args)]
#[command(next_help_heading = "NATS")]
pub(super) struct NatsOptions {
    /// The nats:// or tls:// URLs of some servers, separated by commas
    #[arg(long, env = "OUTBOX_NATS_URL", hide_env_values = true, value_name = "URL")]
    nats_url: Option<String>,

    /// Send the events of a type or a pattern to a subject; repeat it or separate them by commas
    #[arg(long, env = "OUTBOX_NATS", value_delimiter = ',', value_name = "PATTERN=SUBJECT")]
    nats: Vec<String>,

    /// Receive a stream's CloudEvents, and with a type its plain JSON too
    #[arg(long, env = "OUTBOX_FROM_NATS", value_delimiter = ',', value_name = "STREAM[=TYPE]")]
    from_nats: Vec<String>,

    /// Give the events received from this stream the tenants that they name
    #[arg(long, env = "OUTBOX_NATS_TRUST_TENANT", value_delimiter = ',', value_name = "STREAM")]
    nats_trust_tenant: Vec<String>,

    /// A PEM file of the authorities to trust for TLS
    #[arg(long, env = "OUTBOX_NATS_CA_FILE", value_name = "FILE")]
    nats_ca_file: Option<PathBuf>,

    /// A .creds file to log in with
    #[arg(long, env = "OUTBOX_NATS_CREDENTIALS_FILE", value_name = "FILE")]
    nats_credentials_file: Option<PathBuf>,

    /// A TOML file of these settings. Flags hold over it, and routes add up
    #[arg(long, env = "OUTBOX_NATS_CONFIG", value_name = "FILE")]
    nats_config: Option<PathBuf>,
}

impl NatsOptions {
    pub fn read(&self) -> anyhow::Result<Nats> {
        let mut nats = read_file(Nats::new(""), self.nats_config.as_deref(), Nats::toml)?;
        if let Some(url) = given(self.nats_url.as_deref()) {
            nats = nats.url(url);
        }
        nats = self.nats_ca_file.iter().fold(nats, |nats, file| nats.ca_file(file));
        nats =
            self.nats_credentials_file.iter().fold(nats, |nats, file| nats.credentials_file(file));
        let routes = RouteFlags {
            send: &self.nats,
            receive: &self.from_nats,
            trust_tenant: &self.nats_trust_tenant,
        };
        routes.add_to(nats)
    }
}
