//! Sends the events of domain-outbox to RabbitMQ, and receives events from it.
//!
//! Applications use it through the `rabbitmq` feature of `domain-outbox-worker`.

mod link;
mod sink;
mod source;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use outbox_broker::{
    Addresses, Binding, Connector, Inbound, ReceiveTable, Risk, Routes, SendTable, check_name,
    parse_toml,
};
use outbox_engine::Error;
use outbox_engine::admin::Finding;
use serde::Deserialize;

use link::Link;
use sink::ExchangeSink;
use source::QueueSource;

/// CloudEvents has no binding for AMQP 0-9-1. These are the names of its binding for 1.0, whose
/// application properties RabbitMQ makes of these headers.
const BINDING: Binding = Binding {
    prefix: "cloudEvents_",
    is_percent_encoded: false,
    reserved: &[
        "cc",
        "bcc",
        "timestamp_in_ms",
        "x-acquired-count",
        "x-amqp-*",
        "x-death",
        "x-delay",
        "x-delivery-count",
        "x-first-death-*",
        "x-last-death-*",
        "x-opt-*",
        "x-received-from",
        "x-routed-by",
        "x-shovelled*",
        "x-stream-*",
    ],
};

/// The RabbitMQ exchanges that a worker sends to, and the queues that it receives from. Give it to the
/// `rabbitmq` method of a worker's builder.
///
/// ```
/// # use outbox_rabbitmq as outbox_worker;
/// let rabbitmq = outbox_worker::RabbitMq::new("amqp://127.0.0.1").route("order.*", "orders").receive("payments");
/// ```
#[derive(Clone)]
#[must_use = "these settings do nothing until a worker's builder has them"]
pub struct RabbitMq {
    url: String,
    ca_file: Option<PathBuf>,
    routes: Routes,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    url: Option<Addresses>,
    ca_file: Option<PathBuf>,
    #[serde(default)]
    send: Vec<SendTable>,
    #[serde(default)]
    receive: Vec<ReceiveTable>,
}

impl RabbitMq {
    /// The nodes at these `amqp://` or `amqps://` URLs, separated by commas. It has no route yet.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), ca_file: None, routes: Routes::default() }
    }

    /// Replaces the URLs.
    pub fn url(self, url: impl Into<String>) -> Self {
        Self { url: url.into(), ..self }
    }

    /// Trusts the authorities in this PEM file, beside the system's. The URL must be `amqps://`.
    pub fn ca_file(self, path: impl Into<PathBuf>) -> Self {
        Self { ca_file: Some(path.into()), ..self }
    }

    /// Sends the events of a type, or of a pattern such as `order.*`, to an exchange. The routing key is
    /// the event's type.
    pub fn route(mut self, pattern: impl Into<String>, exchange: impl Into<String>) -> Self {
        self.routes.send(pattern.into(), exchange.into());
        self
    }

    /// Receives a queue's messages. One worker does at a time, and the others stand by.
    pub fn receive(mut self, queue: impl Into<Inbound>) -> Self {
        self.routes.receive(queue.into());
        self
    }

    /// Adds the settings of a file such as `--rabbitmq-config` reads. Its `url` and `ca_file`, if any,
    /// replace the present ones.
    ///
    /// # Errors
    ///
    /// The text is not TOML, or has an unknown key or a value of the wrong kind.
    pub fn toml(mut self, text: &str) -> Result<Self, Error> {
        let file: File = parse_toml(text)?;
        self.url = file.url.map_or(self.url, Addresses::joined);
        self.ca_file = file.ca_file.or(self.ca_file);
        self.routes.add_tables(file.send, file.receive)?;
        Ok(self)
    }

    /// Asks the server about each exchange and queue. The findings are for `doctor`.
    ///
    /// # Errors
    ///
    /// The URL or a route is not valid.
    pub async fn check(&self) -> Result<Vec<Finding>, Error> {
        self.examine().await
    }
}

impl Connector for RabbitMq {
    const NAME: &'static str = "rabbitmq";
    const SYSTEM: &'static str = "RabbitMQ";
    const NOUNS: [&'static str; 2] = ["exchange", "queue"];

    type Client = Arc<Link>;
    type Sink = ExchangeSink;
    type Source = QueueSource;

    fn routes(&self) -> &Routes {
        &self.routes
    }

    fn routes_mut(&mut self) -> &mut Routes {
        &mut self.routes
    }

    fn has_server(&self) -> bool {
        !self.url.trim().is_empty()
    }

    /// This also keeps them under the length at which lapin panics.
    fn check_names(&self) -> Result<(), String> {
        self.routes.outbound.keys().try_for_each(|name| check_name("exchange", name, |_| true))?;
        self.routes.inbound.iter().try_for_each(|queue| check_name("queue", queue.name(), |_| true))
    }

    fn client(&self, service: &str) -> Result<Arc<Link>, String> {
        Link::new(self, service).map(Arc::new)
    }

    fn sink(link: &Arc<Link>, exchange: &str) -> ExchangeSink {
        ExchangeSink::new(Arc::clone(link), exchange)
    }

    fn source(link: &Arc<Link>, inbound: &Inbound) -> QueueSource {
        QueueSource::new(Arc::clone(link), inbound)
    }

    async fn examine_destination(link: &Arc<Link>, exchange: &str) -> Result<Vec<Risk>, String> {
        link.find_exchange(exchange).await.map(|()| Vec::new())
    }

    async fn examine_inbound(link: &Arc<Link>, queue: &str) -> Result<Vec<Risk>, String> {
        link.find_queue(queue).await.map(|_| Vec::new())
    }
}

/// The id of an exchange's sink, which is also the place of the events that came through it.
fn place(exchange: &str) -> String {
    format!("{}:{exchange}", RabbitMq::NAME)
}

/// Leaves out the URL, which may hold a password.
impl fmt::Debug for RabbitMq {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("RabbitMq").field("routes", &self.routes).finish_non_exhaustive()
    }
}
