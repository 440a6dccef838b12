//! Connections, and the channels that sinks and questions share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use lapin::options::{ConfirmSelectOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};
use lapin::tcp::OwnedTLSConfig;
use lapin::types::FieldTable;
use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{
    Channel, Connection, ConnectionProperties, DefaultConnectionBuilder, ErrorKind, ExchangeKind,
    Queue,
};
use outbox_broker::within;
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::RabbitMq;

pub(crate) const ASK_DEADLINE: Duration = Duration::from_secs(5);
/// Either side gives a connection up after two or three of these in silence.
const HEARTBEAT_SECONDS: u16 = 5;
const MAX_IDLE_CHANNELS: usize = 8;

#[doc(hidden)]
pub struct Link {
    pub(crate) service: String,
    /// Never empty.
    nodes: Vec<AMQPUri>,
    /// How many connections have failed, each of which passes the turn to the next node.
    failures: AtomicUsize,
    /// In PEM.
    authorities: Option<String>,
    shared: Mutex<Option<Arc<Shared>>>,
}

/// A connection, and those of its channels that nobody is using.
struct Shared {
    connection: Connection,
    idle: parking_lot::Mutex<Vec<Channel>>,
}

/// A channel in confirm mode, for one user at a time. Dropping it closes it.
pub(crate) struct Borrowed {
    pub channel: Channel,
    shared: Arc<Shared>,
}

impl Borrowed {
    /// Only for a channel on which nothing is outstanding.
    pub fn give_back(self) {
        let mut idle = self.shared.idle.lock();
        if idle.len() < MAX_IDLE_CHANNELS {
            idle.push(self.channel);
        }
    }
}

impl Link {
    pub(crate) fn new(settings: &RabbitMq, service: &str) -> Result<Self, String> {
        let urls = settings.url.trim().trim_end_matches(',').split(',');
        let nodes = urls.map(parse_url).collect::<Result<Vec<_>, _>>()?;
        let authorities = match &settings.ca_file {
            Some(_) if nodes.iter().any(|node| node.scheme == AMQPScheme::AMQP) => {
                return Err("a CA file is for TLS, so the URL must start with amqps://".into());
            }
            Some(file) => Some(
                std::fs::read_to_string(file)
                    .map_err(|error| format!("cannot read {file:?}: {error}"))?,
            ),
            None => None,
        };
        let (failures, shared) = Default::default();
        Ok(Self { service: service.to_owned(), nodes, failures, authorities, shared })
    }

    /// A connection of the caller's own.
    pub(crate) async fn connect(&self) -> Result<Connection, String> {
        let failures = self.failures.load(Ordering::Relaxed);
        let node = &self.nodes[failures % self.nodes.len()];
        let connecting = async {
            let properties =
                ConnectionProperties::default().with_connection_name(self.service.as_str().into());
            let tls = OwnedTLSConfig { identity: None, cert_chain: self.authorities.clone() };
            let builder = DefaultConnectionBuilder::new()?.with_uri(node.clone());
            builder.with_properties(properties).with_tls_config(tls).connect().await
        };
        within(ASK_DEADLINE, connecting).await.map_err(|cause| {
            self.failures.fetch_max(failures + 1, Ordering::Relaxed);
            format!("cannot connect to {}:{}: {cause}", node.authority.host, node.authority.port)
        })
    }

    /// A connection that has gone silent is ended by its heartbeat, and then replaced here.
    async fn shared(&self) -> Result<Arc<Shared>, String> {
        let waiting = timeout(ASK_DEADLINE + Duration::from_secs(1), self.shared.lock()).await;
        let mut kept = waiting.map_err(|_| "cannot connect: others are still trying")?;
        let shared = match kept.take().filter(|shared| shared.connection.status().connected()) {
            Some(shared) => shared,
            None => {
                Arc::new(Shared { connection: self.connect().await?, idle: Default::default() })
            }
        };
        Ok(Arc::clone(kept.insert(shared)))
    }

    pub(crate) async fn borrow(&self) -> Result<Borrowed, String> {
        let shared = self.shared().await?;
        if shared.connection.status().blocked() {
            return Err(
                "RabbitMQ has blocked its publishers, as it is short of memory or disk".into()
            );
        }
        let idle = shared.idle.lock().pop().filter(|channel| channel.status().connected());
        let channel = match idle {
            Some(channel) => channel,
            None => within(ASK_DEADLINE, confirming_channel(&shared.connection)).await?,
        };
        Ok(Borrowed { channel, shared })
    }

    pub(crate) async fn find_exchange(&self, name: &str) -> Result<(), String> {
        let borrowed = self.borrow().await?;
        let passive = ExchangeDeclareOptions { passive: true, ..Default::default() };
        let asking = borrowed.channel.exchange_declare(
            name.into(),
            ExchangeKind::Topic,
            passive,
            FieldTable::default(),
        );
        within(ASK_DEADLINE, async {
            asking.await.map_err(|error| explain(&error, "exchange", name))
        })
        .await?;
        borrowed.give_back();
        Ok(())
    }

    /// Its counts of ready messages and of consumers.
    pub(crate) async fn find_queue(&self, name: &str) -> Result<Queue, String> {
        let borrowed = self.borrow().await?;
        let passive = QueueDeclareOptions::default().passive();
        let asking = borrowed.channel.queue_declare(name.into(), passive, FieldTable::default());
        let queue = within(ASK_DEADLINE, async {
            asking.await.map_err(|error| explain(&error, "queue", name))
        })
        .await?;
        borrowed.give_back();
        Ok(queue)
    }
}

/// The error does not quote the URL, as that may hold a password.
fn parse_url(url: &str) -> Result<AMQPUri, &'static str> {
    const FORM: &str = "write each URL as amqp://USER:PASSWORD@HOST[:PORT][/VHOST] or with amqps://, \
                        and percent-encode any of @ , / ? # in the password";
    let mut node: AMQPUri = url.parse().map_err(|_| FORM)?;
    if node.vhost.contains('@') {
        return Err(FORM);
    }
    // No virtual host has an empty name, so a slash at the end can only mean the default one.
    if node.vhost.is_empty() {
        node.vhost.push('/');
    }
    node.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
    Ok(node)
}

async fn confirming_channel(connection: &Connection) -> lapin::Result<Channel> {
    let channel = connection.create_channel().await?;
    channel.confirm_select(ConfirmSelectOptions::default()).await?;
    Ok(channel)
}

/// Whether the server closed the channel for this reason.
pub(crate) fn is_answer(error: &lapin::Error, reason: AMQPSoftError) -> bool {
    matches!(error.kind(), ErrorKind::ProtocolError(answer) if *answer.kind() == AMQPErrorKind::Soft(reason))
}

/// The error of a call about the exchange or queue of this name.
pub(crate) fn explain(error: &lapin::Error, noun: &str, name: &str) -> String {
    match is_answer(error, AMQPSoftError::NOTFOUND) {
        true => format!("RabbitMQ has no {noun} {name}, or its node is down"),
        false => error.to_string(),
    }
}
