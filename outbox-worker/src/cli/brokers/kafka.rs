//! The flags that set up Kafka.

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;

use super::{RouteFlags, given, read_file};
use crate::Kafka;

#[derive(Args)]
#[command(next_help_heading = "Kafka")]
pub(super) struct KafkaOptions {
    /// Some brokers of the cluster, separated by commas
    #[arg(long, env = "OUTBOX_KAFKA_BROKERS", hide_env_values = true, value_name = "HOST:PORT")]
    kafka_brokers: Option<String>,

    /// Send the events of a type or a pattern to a topic; repeat it or separate them by commas
    #[arg(long, env = "OUTBOX_KAFKA", value_delimiter = ',', value_name = "PATTERN=TOPIC")]
    kafka: Vec<String>,

    /// Receive a topic's CloudEvents, and with a type its plain JSON too
    #[arg(long, env = "OUTBOX_FROM_KAFKA", value_delimiter = ',', value_name = "TOPIC[=TYPE]")]
    from_kafka: Vec<String>,

    /// Give the events received from this topic the tenants that they name
    #[arg(long, env = "OUTBOX_KAFKA_TRUST_TENANT", value_delimiter = ',', value_name = "TOPIC")]
    kafka_trust_tenant: Vec<String>,

    /// Set a property of librdkafka; repeat it, or in the variable give each a line
    #[arg(long, env = "OUTBOX_KAFKA_OPTION", hide_env_values = true, value_delimiter = '\n')]
    #[arg(value_name = "NAME=VALUE")]
    kafka_option: Vec<String>,

    /// A TOML file of these settings. Flags hold over it, and routes add up
    #[arg(long, env = "OUTBOX_KAFKA_CONFIG", value_name = "FILE")]
    kafka_config: Option<PathBuf>,
}

impl KafkaOptions {
    pub fn read(&self) -> anyhow::Result<Kafka> {
        let mut kafka = read_file(Kafka::new(""), self.kafka_config.as_deref(), Kafka::toml)?;
        if let Some(brokers) = given(self.kafka_brokers.as_deref()) {
            kafka = kafka.brokers(brokers);
        }
        for option in self.kafka_option.iter().filter_map(|option| given(Some(option))) {
            let (name, value) =
                option.split_once('=').context("write each --kafka-option as NAME=VALUE")?;
            kafka = kafka.option(name.trim(), value.trim());
        }
        let routes = RouteFlags {
            send: &self.kafka,
            receive: &self.from_kafka,
            trust_tenant: &self.kafka_trust_tenant,
        };
        routes.add_to(kafka)
    }
}
