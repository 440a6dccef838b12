//! A case's own topic, stream or queue, with the flags that name it and the other client's view of it.

use std::collections::BTreeMap;

use anyhow::Result;
use outbox_rig::{Broker, BrokerKind, Certificates, Login};
use outbox_tests::{Command, Outbox};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};

/// With a sign that a URL must escape.
const PASSWORD: &str = "open@sesame";

/// One of each kind, started by the first case that needs it.
static SHARED: [Mutex<Option<Broker>>; 3] = [const { Mutex::const_new(None) }; 3];

pub async fn shared_broker(kind: BrokerKind) -> Result<MappedMutexGuard<'static, Broker>> {
    let mut kept = SHARED[kind as usize].lock().await;
    let broker = match kept.take() {
        Some(broker) => broker,
        None => {
            let login =
                Login { certificates: Certificates::new()?, user: "shop", password: PASSWORD };
            Broker::single(kind, Some(login)).await?
        }
    };
    Ok(MutexGuard::map(kept, |kept| kept.insert(broker)))
}

pub fn stop_shared_brokers() {
    SHARED.iter().for_each(|broker| *broker.blocking_lock() = None);
}

/// A message as the other client read it.
#[derive(Debug, Deserialize)]
pub struct Seen {
    /// Kafka's key, NATS's subject or RabbitMQ's routing key.
    pub key: Option<String>,
    pub headers: BTreeMap<String, Value>,
    pub body: String,
    /// As the CloudEvents SDK read it.
    #[serde(default)]
    pub event: Value,
    pub persistent: Option<bool>,
}

#[derive(Clone)]
pub struct Place<'o> {
    outbox: &'o Outbox,
    pub kind: BrokerKind,
    pub address: String,
    pub name: String,
}

impl<'o> Place<'o> {
    /// A new one on the shared broker.
    pub async fn new(outbox: &'o Outbox, kind: BrokerKind) -> Result<Self> {
        let place = Self::missing(outbox, kind).await?;
        place.create(json!({})).await.map(|()| place)
    }

    /// One that is not made yet.
    pub async fn missing(outbox: &'o Outbox, kind: BrokerKind) -> Result<Self> {
        Ok(Self::at(outbox, kind, shared_broker(kind).await?.address(0)))
    }

    pub fn at(outbox: &'o Outbox, kind: BrokerKind, address: String) -> Self {
        Self { outbox, kind, address, name: format!("place-{:x}", fastrand::u64(..)) }
    }

    pub async fn create(&self, options: Value) -> Result<()> {
        self.other_client("create", options).await
    }

    pub async fn send(&self, messages: Value) -> Result<()> {
        self.other_client("send", messages).await
    }

    /// All that it has ever been sent.
    pub async fn read(&self) -> Result<Vec<Seen>> {
        self.other_client("read", Value::Null).await
    }

    async fn other_client<T: DeserializeOwned>(&self, action: &str, argument: Value) -> Result<T> {
        let file = format!("{}.json", fastrand::u64(..));
        std::fs::write(self.outbox.folder().join(&file), argument.to_string())?;
        let arguments = [self.kind.name(), &self.address, action, &self.name, &file];
        let output = self.outbox.node("broker.js").args(arguments).run().await?;
        Ok(serde_json::from_str(&output.stdout)?)
    }

    /// The flag for the server, without its value.
    pub fn server_flag(&self) -> String {
        match self.kind {
            BrokerKind::Kafka => "--kafka-brokers".into(),
            kind => format!("--{}-url", kind.name()),
        }
    }

    pub fn server(&self) -> [String; 2] {
        [self.server_flag(), self.address.clone()]
    }

    /// The flag that sends here.
    pub fn route(&self, pattern: &str) -> [String; 2] {
        [format!("--{}", self.kind.name()), format!("{pattern}={}", self.name)]
    }

    /// The flag that receives from here. `ending` is empty, or `=TYPE`.
    pub fn inbound(&self, ending: &str) -> [String; 2] {
        [format!("--from-{}", self.kind.name()), format!("{}{ending}", self.name)]
    }

    pub fn trusted(&self) -> [String; 2] {
        [format!("--{}-trust-tenant", self.kind.name()), self.name.clone()]
    }

    pub fn sink_id(&self) -> String {
        format!("{}:{}", self.kind.name(), self.name)
    }

    pub fn source_name(&self) -> String {
        format!("{}/{}", self.kind.name(), self.name)
    }

    /// A name for a service that is this case's alone, so that no other case's consumers are in its group.
    pub fn service(&self, role: &str) -> String {
        format!("{role}-{}", self.name)
    }

    /// A relay of this outbox that knows the server, and has no route yet.
    pub fn relay<'a>(&self, outbox: &'a Outbox, role: &str) -> Command<'a> {
        let relay = outbox.cli(["relay", "--service", &self.service(role)]);
        relay.env("OUTBOX_LEASE", "3s").args(self.server())
    }
}
