//! Kafka, NATS or RabbitMQ, as one node or a cluster.

mod kafka;
mod nats;
mod rabbitmq;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::{Certificates, Proxy, Server, free_port};

/// Which broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BrokerKind {
    /// In KRaft mode, with each node a broker and a controller.
    Kafka,
    /// With JetStream.
    Nats,
    /// With the user `guest`.
    RabbitMq,
}

impl BrokerKind {
    /// Its name in flags.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kafka => "kafka",
            Self::Nats => "nats",
            Self::RabbitMq => "rabbitmq",
        }
    }

    /// Its program, or for Kafka the folder of its jars, as `scripts/lib/brokers.sh` has installed it.
    pub fn installation(self) -> Result<PathBuf> {
        let variable = format!("TEST_{}", self.name().to_uppercase());
        Ok(env::var_os(&variable).with_context(|| format!("{variable} is not set"))?.into())
    }
}

/// What a broker's port for TLS asks for.
#[derive(Debug)]
pub struct Login {
    /// The server's certificate, and its authority's.
    pub certificates: Certificates,
    /// The user's name.
    pub user: &'static str,
    /// The user's password.
    pub password: &'static str,
}

#[derive(Clone, Copy, Debug)]
struct Ports {
    /// For clients, with no login.
    plain: u16,
    /// What clients are told: the same, or its proxy's.
    advertised: u16,
    tls: u16,
    /// For the other nodes.
    cluster: u16,
    /// Kafka's controller, or Erlang's port mapper.
    control: u16,
}

/// What a node's configuration is written from.
struct Layout<'l> {
    node: usize,
    ports: &'l [Ports],
    folder: &'l Path,
    login: Option<&'l Login>,
}

/// A broker's nodes. Dropping it kills them.
#[derive(Debug)]
pub struct Broker {
    kind: BrokerKind,
    nodes: Vec<Option<Server>>,
    _port_mapper: Option<Server>,
    ports: Vec<Ports>,
    proxies: Vec<Proxy>,
    login: Option<Login>,
    folder: TempDir,
}

impl Broker {
    /// One node. With a login, it has a port for TLS too.
    pub async fn single(kind: BrokerKind, login: Option<Login>) -> Result<Self> {
        Self::start(kind, 1, login).await
    }

    /// Three nodes, each behind a proxy.
    pub async fn cluster(kind: BrokerKind) -> Result<Self> {
        Self::start(kind, 3, None).await
    }

    async fn start(kind: BrokerKind, size: usize, login: Option<Login>) -> Result<Self> {
        let folder = TempDir::with_prefix("outbox-broker.")?;
        let (mut ports, mut proxies) = (Vec::new(), Vec::new());
        for node in 0..size {
            let plain = free_port()?;
            if size > 1 {
                proxies.push(Proxy::start(plain).await?);
            }
            let advertised = proxies.get(node).map_or(plain, Proxy::port);
            let (tls, cluster, control) = (free_port()?, free_port()?, free_port()?);
            ports.push(Ports { plain, advertised, tls, cluster, control });
        }
        let port_mapper = match kind {
            BrokerKind::RabbitMq => {
                Some(rabbitmq::port_mapper(ports[0].control, folder.path()).await?)
            }
            _ => None,
        };
        let mut broker = Self {
            kind,
            nodes: Vec::new(),
            _port_mapper: port_mapper,
            ports,
            proxies,
            login,
            folder,
        };
        // Together, as none is ready before most are.
        let nodes = try_join_all((0..size).map(|node| broker.launch(node))).await?;
        broker.nodes = nodes.into_iter().map(Some).collect();
        Ok(broker)
    }

    async fn launch(&self, node: usize) -> Result<Server> {
        let folder = self.folder.path().join(node.to_string());
        std::fs::create_dir_all(&folder)?;
        let layout =
            Layout { node, ports: &self.ports, folder: &folder, login: self.login.as_ref() };
        let (command, ready): (Command, _) = match self.kind {
            BrokerKind::Kafka => (kafka::command(&layout).await?, "kafka server started"),
            BrokerKind::Nats => (nats::command(&layout)?, "server is ready"),
            BrokerKind::RabbitMq => (rabbitmq::command(&layout)?, "server startup complete"),
        };
        Server::start(command, folder.join("log"), ready, Signal::KILL).await
    }

    /// What the worker's flag for the server takes: every node, from this one on.
    pub fn address(&self, first: usize) -> String {
        let prefix = match self.kind {
            BrokerKind::Kafka => "",
            BrokerKind::Nats => "nats://",
            BrokerKind::RabbitMq => "amqp://guest:guest@",
        };
        let nodes = self.ports.iter().cycle().skip(first).take(self.ports.len());
        Vec::from_iter(nodes.map(|ports| format!("{prefix}127.0.0.1:{}", ports.advertised)))
            .join(",")
    }

    /// The port on which it speaks TLS, and what it asks for there.
    pub fn secured(&self) -> Result<(u16, &Login)> {
        let Ports { plain, tls, .. } = self.ports[0];
        let port = if self.kind == BrokerKind::Nats { plain } else { tls };
        Ok((port, self.login.as_ref().context("it has no login")?))
    }

    /// The way from clients to a node of a cluster.
    pub fn proxy(&self, node: usize) -> &Proxy {
        &self.proxies[node]
    }

    /// Has the proxies end every connection, open or new, or pass them on again.
    pub fn refuse_clients(&self, refuses: bool) -> Result<()> {
        for (proxy, ports) in self.proxies.iter().zip(&self.ports) {
            proxy.retarget(if refuses { free_port()? } else { ports.plain });
            proxy.cut();
        }
        Ok(())
    }

    /// Sends a node a signal, such as STOP.
    pub fn signal(&mut self, node: usize, signal: Signal) -> Result<()> {
        self.nodes[node].as_mut().context("that node is down")?.signal(signal)
    }

    /// Kills a node, which keeps its files.
    pub async fn kill(&mut self, node: usize) -> Result<()> {
        self.nodes[node].take().context("that node is down")?.end(Signal::KILL).await
    }

    /// Starts a node that was killed.
    pub async fn restart(&mut self, node: usize) -> Result<()> {
        self.nodes[node] = Some(self.launch(node).await?);
        Ok(())
    }
}
