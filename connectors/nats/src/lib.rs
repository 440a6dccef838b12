//! Sends the events of domain-outbox to NATS JetStream, and receives events from it.
//!
//! Applications use it through the `nats` feature of `domain-outbox-worker`.

mod link;
mod sink;
mod source;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use async_nats::jetstream::stream::StorageType;
use outbox_broker::{
    Addresses, Binding, Connector, Inbound, ReceiveTable, Risk, Routes, SendTable, check_name,
    parse_toml,
};
use outbox_engine::Error;
use outbox_engine::admin::{Finding, Level};
use serde::Deserialize;

use link::Link;
use sink::SubjectSink;
use source::StreamSource;

const BINDING: Binding = Binding {
    prefix: "ce-",
    is_percent_encoded: true,
    reserved: &["nats-*", "status", "description"],
};

/// The NATS subjects that a worker sends to, and the streams that it receives from. Give it to the
/// `nats` method of a worker's builder.
///
/// ```
/// # use outbox_nats as outbox_worker;
/// let nats = outbox_worker::Nats::new("nats://127.0.0.1").route("order.*", "orders").receive("PAYMENTS");
/// ```
#[derive(Clone)]
#[must_use = "these settings do nothing until a worker's builder has them"]
pub struct Nats {
    url: String,
    ca_file: Option<PathBuf>,
    credentials_file: Option<PathBuf>,
    routes: Routes,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    url: Option<Addresses>,
    ca_file: Option<PathBuf>,
    credentials_file: Option<PathBuf>,
    #[serde(default)]
    send: Vec<SendTable>,
    #[serde(default)]
    receive: Vec<ReceiveTable>,
}

impl Nats {
    /// The servers at these `nats://` or `tls://` URLs, separated by commas. It has no route yet.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), ca_file: None, credentials_file: None, routes: Routes::default() }
    }

    /// Replaces the URLs.
    pub fn url(self, url: impl Into<String>) -> Self {
        Self { url: url.into(), ..self }
    }

    /// Requires TLS, and trusts the authorities in this PEM file in place of the system's.
    pub fn ca_file(self, path: impl Into<PathBuf>) -> Self {
        Self { ca_file: Some(path.into()), ..self }
    }

    /// Logs in with this `.creds` file, which is read again for each new connection.
    pub fn credentials_file(self, path: impl Into<PathBuf>) -> Self {
        Self { credentials_file: Some(path.into()), ..self }
    }

    /// Sends the events of a type, or of a pattern such as `order.*`, to a subject that a stream takes.
    pub fn route(mut self, pattern: impl Into<String>, subject: impl Into<String>) -> Self {
        self.routes.send(pattern.into(), subject.into());
        self
    }

    /// Receives a stream's messages, through the durable consumer that has the service's name.
    pub fn receive(mut self, stream: impl Into<Inbound>) -> Self {
        self.routes.receive(stream.into());
        self
    }

    /// Adds the settings of a file such as `--nats-config` reads. Its URL and files, if any, replace the
    /// present ones.
    ///
    /// # Errors
    ///
    /// The text is not TOML, or has an unknown key or a value of the wrong kind.
    pub fn toml(mut self, text: &str) -> Result<Self, Error> {
        let file: File = parse_toml(text)?;
        self.url = file.url.map_or(self.url, Addresses::joined);
        self.ca_file = file.ca_file.or(self.ca_file);
        self.credentials_file = file.credentials_file.or(self.credentials_file);
        self.routes.add_tables(file.send, file.receive)?;
        Ok(self)
    }

    /// Asks the server about each subject and stream. The findings are for `doctor`.
    ///
    /// # Errors
    ///
    /// A URL or a route is not valid.
    pub async fn check(&self) -> Result<Vec<Finding>, Error> {
        self.examine().await
    }
}

impl Connector for Nats {
    const NAME: &'static str = "nats";
    const SYSTEM: &'static str = "NATS";
    const NOUNS: [&'static str; 2] = ["subject", "stream"];

    type Client = Arc<Link>;
    type Sink = SubjectSink;
    type Source = StreamSource;

    fn routes(&self) -> &Routes {
        &self.routes
    }

    fn routes_mut(&mut self) -> &mut Routes {
        &mut self.routes
    }

    fn has_server(&self) -> bool {
        !self.url.trim().is_empty()
    }

    fn check_names(&self) -> Result<(), String> {
        for subject in self.routes.outbound.keys() {
            check_name("subject", subject, |character| !"*>".contains(character))?;
            // Subjects that start so are the server's own API.
            if subject.starts_with('$') || subject.split('.').any(str::is_empty) {
                return Err(format!("the subject {subject:?} starts with $, or has an empty part"));
            }
        }
        self.routes
            .inbound
            .iter()
            .try_for_each(|stream| check_name("stream", stream.name(), is_allowed))
    }

    fn client(&self, service: &str) -> Result<Arc<Link>, String> {
        if !self.routes.inbound.is_empty() {
            check_name("service", service, is_allowed).map_err(|flaw| {
                format!("a durable consumer is named as its service, and {flaw}")
            })?;
        }
        Link::new(self, service).map(Arc::new)
    }

    fn sink(link: &Arc<Link>, subject: &str) -> SubjectSink {
        SubjectSink::new(Arc::clone(link), subject)
    }

    fn source(link: &Arc<Link>, inbound: &Inbound) -> StreamSource {
        StreamSource::new(Arc::clone(link), inbound)
    }

    async fn examine_destination(link: &Arc<Link>, subject: &str) -> Result<Vec<Risk>, String> {
        Self::examine_inbound(link, &link.stream_of(subject).await?).await
    }

    async fn examine_inbound(link: &Arc<Link>, stream: &str) -> Result<Vec<Risk>, String> {
        let found = link.stream(stream).await?;
        let config = &found.cached_info().config;
        let risk = if config.storage == StorageType::Memory {
            Some(Risk {
                level: Level::Problem,
                text: "is kept in memory, so a restart loses what NATS has confirmed".into(),
                remedy: "use a stream with file storage",
            })
        } else {
            (config.num_replicas < 2).then(|| Risk {
                level: Level::Warning,
                text: "has one replica, so a power cut can lose what NATS has confirmed".into(),
                remedy: "give its stream three replicas, or the server `sync_interval: always`",
            })
        };
        Ok(Vec::from_iter(risk))
    }
}

/// For the name of a stream or a durable consumer.
fn is_allowed(character: char) -> bool {
    !".*>/\\:".contains(character)
}

/// The place of the events that were received from a stream.
fn place(stream: &str) -> String {
    format!("{}:{stream}", Nats::NAME)
}

/// Leaves out the URL, which may hold a password.
impl fmt::Debug for Nats {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Nats").field("routes", &self.routes).finish_non_exhaustive()
    }
}
