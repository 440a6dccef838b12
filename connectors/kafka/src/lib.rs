//! Sends the events of domain-outbox to Kafka, and receives events from it.
//!
//! Applications use it through the `kafka` feature of `domain-outbox-worker`.

mod config;
mod context;
mod inspector;
mod sink;
mod source;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use outbox_broker::{
    Addresses, Binding, Connector, Inbound, ReceiveTable, Risk, Routes, SendTable, check_name,
    parse_toml,
};
use outbox_engine::admin::Finding;
use outbox_engine::{Error, ErrorKind};
use serde::Deserialize;

use config::Configs;
use inspector::Inspector;
use sink::{SharedProducer, TopicSink};
use source::TopicSource;

const BINDING: Binding = Binding { prefix: "ce_", is_percent_encoded: false, reserved: &[] };

/// The Kafka topics that a worker sends to and receives from. Give it to the `kafka` method of a
/// worker's builder.
///
/// ```
/// # use outbox_kafka as outbox_worker;
/// let kafka = outbox_worker::Kafka::new("127.0.0.1:9092").route("order.*", "orders").receive("payments");
/// ```
#[derive(Clone)]
#[must_use = "these settings do nothing until a worker's builder has them"]
pub struct Kafka {
    brokers: String,
    options: BTreeMap<String, String>,
    routes: Routes,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    brokers: Option<Addresses>,
    #[serde(default)]
    options: toml::Table,
    #[serde(default)]
    send: Vec<SendTable>,
    #[serde(default)]
    receive: Vec<ReceiveTable>,
}

impl Kafka {
    /// The cluster of these brokers, each a host and a port, separated by commas. It has no route yet.
    pub fn new(brokers: impl Into<String>) -> Self {
        Self { brokers: brokers.into(), options: BTreeMap::new(), routes: Routes::default() }
    }

    /// Replaces the brokers.
    pub fn brokers(self, brokers: impl Into<String>) -> Self {
        Self { brokers: brokers.into(), ..self }
    }

    /// Sets a property of librdkafka, such as `security.protocol`. The worker refuses one that could
    /// lose a message.
    pub fn option(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.insert(name.into(), value.into());
        self
    }

    /// Sends the events of a type, or of a pattern such as `order.*`, to a topic.
    pub fn route(mut self, pattern: impl Into<String>, topic: impl Into<String>) -> Self {
        self.routes.send(pattern.into(), topic.into());
        self
    }

    /// Receives a topic's messages, in the consumer group that has the service's name.
    pub fn receive(mut self, topic: impl Into<Inbound>) -> Self {
        self.routes.receive(topic.into());
        self
    }

    /// Adds the settings of a file such as `--kafka-config` reads. Its `brokers` and `options`, if any,
    /// replace the present ones.
    ///
    /// # Errors
    ///
    /// The text is not TOML, or has an unknown key or a value of the wrong kind.
    pub fn toml(mut self, text: &str) -> Result<Self, Error> {
        let file: File = parse_toml(text)?;
        self.brokers = file.brokers.map_or(self.brokers, Addresses::joined);
        config::flatten("", file.options, &mut self.options)
            .map_err(|flaw| Error::new(ErrorKind::Settings, flaw))?;
        self.routes.add_tables(file.send, file.receive)?;
        Ok(self)
    }

    /// Asks the cluster about each topic. The findings are for `doctor`.
    ///
    /// # Errors
    ///
    /// A broker's address, an option or a route is not valid.
    pub async fn check(&self) -> Result<Vec<Finding>, Error> {
        self.examine().await
    }
}

/// What the sinks, sources and checks of one cluster share.
#[doc(hidden)]
pub struct Client {
    service: String,
    configs: Configs,
    producer: Arc<SharedProducer>,
    inspector: Arc<Inspector>,
}

impl Connector for Kafka {
    const NAME: &'static str = "kafka";
    const SYSTEM: &'static str = "Kafka";
    const NOUNS: [&'static str; 2] = ["topic", "topic"];

    type Client = Client;
    type Sink = TopicSink;
    type Source = TopicSource;

    fn routes(&self) -> &Routes {
        &self.routes
    }

    fn routes_mut(&mut self) -> &mut Routes {
        &mut self.routes
    }

    fn has_server(&self) -> bool {
        !self.brokers.trim().is_empty()
    }

    fn check_names(&self) -> Result<(), String> {
        let is_allowed =
            |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
        let topics = self.routes.outbound.keys().map(String::as_str);
        let mut topics = topics.chain(self.routes.inbound.iter().map(Inbound::name));
        topics.try_for_each(|topic| check_name("topic", topic, is_allowed))
    }

    fn client(&self, service: &str) -> Result<Client, String> {
        let configs = Configs::new(&self.brokers, &self.options, service)?;
        Ok(Client {
            service: service.to_owned(),
            producer: Arc::new(SharedProducer::new(configs.producer.clone())),
            inspector: Arc::new(Inspector::new(configs.consumer.clone())),
            configs,
        })
    }

    fn sink(client: &Client, topic: &str) -> TopicSink {
        TopicSink::new(Arc::clone(&client.producer), topic, &client.service)
    }

    fn source(client: &Client, inbound: &Inbound) -> TopicSource {
        TopicSource::new(client.configs.consumer.clone(), Arc::clone(&client.inspector), inbound)
    }

    async fn examine_destination(client: &Client, topic: &str) -> Result<Vec<Risk>, String> {
        client.inspector.risks(topic).await
    }

    async fn examine_inbound(client: &Client, topic: &str) -> Result<Vec<Risk>, String> {
        client.inspector.risks(topic).await
    }
}

/// The id of a topic's sink, which is also the place of the events that were received from it.
fn place(topic: &str) -> String {
    format!("{}:{topic}", Kafka::NAME)
}

/// Leaves out the options, which may hold a password.
impl fmt::Debug for Kafka {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Kafka").field("routes", &self.routes).finish_non_exhaustive()
    }
}
