//! The flags that set up RabbitMQ.

use std::path::PathBuf;

use clap::Args;

use super::{RouteFlags, given, read_file};
use crate::RabbitMq;

#[derive(Args)]
#[command(next_help_heading = "RabbitMQ")]
pub(super) struct RabbitMqOptions {
    /// The amqp:// or amqps:// URLs of some nodes, separated by commas
    #[arg(long, env = "OUTBOX_RABBITMQ_URL", hide_env_values = true, value_name = "URL")]
    rabbitmq_url: Option<String>,

    /// Send the events of a type or a pattern to an exchange; repeat it or separate them by commas
    #[arg(long, env = "OUTBOX_RABBITMQ", value_delimiter = ',', value_name = "PATTERN=EXCHANGE")]
    rabbitmq: Vec<String>,

    /// Receive a queue's CloudEvents, and with a type its plain JSON too
    #[arg(long, env = "OUTBOX_FROM_RABBITMQ", value_delimiter = ',', value_name = "QUEUE[=TYPE]")]
    from_rabbitmq: Vec<String>,

    /// Give the events received from this queue the tenants that they name
    #[arg(long, env = "OUTBOX_RABBITMQ_TRUST_TENANT", value_delimiter = ',', value_name = "QUEUE")]
    rabbitmq_trust_tenant: Vec<String>,

    /// A PEM file of the authorities to trust for TLS
    #[arg(long, env = "OUTBOX_RABBITMQ_CA_FILE", value_name = "FILE")]
    rabbitmq_ca_file: Option<PathBuf>,

    /// A TOML file of these settings. Flags hold over it, and routes add up
    #[arg(long, env = "OUTBOX_RABBITMQ_CONFIG", value_name = "FILE")]
    rabbitmq_config: Option<PathBuf>,
}

impl RabbitMqOptions {
    pub fn read(&self) -> anyhow::Result<RabbitMq> {
        let mut rabbitmq =
            read_file(RabbitMq::new(""), self.rabbitmq_config.as_deref(), RabbitMq::toml)?;
        if let Some(url) = given(self.rabbitmq_url.as_deref()) {
            rabbitmq = rabbitmq.url(url);
        }
        rabbitmq =
            self.rabbitmq_ca_file.iter().fold(rabbitmq, |rabbitmq, file| rabbitmq.ca_file(file));
        let routes = RouteFlags {
            send: &self.rabbitmq,
            receive: &self.from_rabbitmq,
            trust_tenant: &self.rabbitmq_trust_tenant,
        };
        routes.add_to(rabbitmq)
    }
}
