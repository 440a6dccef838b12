//! From a URL to a connection: with one Redis, the master that sentinels name, or a cluster.
//!
//! The offers of `domain-outbox-engine` and `domain-outbox-bullmq` share it, so that both take the same
//! URLs. It is not for applications, and may change in any release.

#[cfg(feature = "tls")]
mod tls;
mod url;

use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::sentinel::{SentinelClient, SentinelClientBuilder, SentinelServerType};
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, IntoConnectionInfo, Pipeline, RedisFuture,
    RedisResult, TlsMode, Value,
};
use tokio::time::timeout;

use url::{Layout, RedisUrl};

/// Any failure to reach Redis.
pub type Error = Box<dyn std::error::Error + Send + Sync>;
type Result<T, E = Error> = std::result::Result<T, E>;

const CONNECT: Duration = Duration::from_secs(2);
/// Sentinels or a cluster's nodes may be asked one after the other, and some may be away.
const DISCOVER: Duration = Duration::from_secs(8);

/// A URL that has been checked.
#[derive(Clone)]
pub struct Servers {
    url: RedisUrl,
    #[cfg(feature = "tls")]
    /// What the URL says to trust and to present.
    pub certificates: Option<redis::TlsCertificates>,
}

impl Servers {
    /// Checks all that can be checked without connecting.
    pub fn parse(text: &str) -> Result<Self, String> {
        let url = RedisUrl::parse(text)?;
        if url.tls && cfg!(not(feature = "tls")) {
            return Err("this program was built without the `tls` feature".into());
        }
        if let Some(name) = url.unknown_parameter() {
            tracing::warn!(name, "ignoring a parameter of a Redis URL");
        }
        let servers = Self {
            #[cfg(feature = "tls")]
            certificates: tls::certificates(&url)?,
            url,
        };
        for host in &servers.url.hosts {
            servers.client(&servers.url.at(host)).map_err(|error| error.to_string())?;
        }
        Ok(servers)
    }

    /// Whether the URL names a cluster.
    pub fn is_cluster(&self) -> bool {
        self.url.layout == Layout::Cluster
    }

    /// Whether the URL names sentinels.
    pub fn has_sentinels(&self) -> bool {
        matches!(self.url.layout, Layout::Sentinel { .. })
    }

    /// Plain URLs: that of the server which takes writes now, or those of a cluster's seeds.
    pub async fn locate(&self) -> Result<Vec<String>> {
        let Layout::Sentinel { master } = &self.url.layout else {
            return Ok(self.url.hosts.iter().map(|host| self.url.at(host)).collect());
        };
        let mut sentinels = self.sentinels(master)?;
        let found = timeout(DISCOVER, sentinels.async_get_client()).await;
        let found = found.map_err(|_| "the sentinels did not answer")??;
        let (ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. }) =
            found.get_connection_info().addr()
        else {
            return Err("the sentinels named no host".into());
        };
        let address =
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        Ok(vec![self.url.at(&address)])
    }

    /// Each request on the connection gets `deadline`.
    pub async fn connect(&self, deadline: Duration) -> Result<Connection> {
        self.connect_to(&self.locate().await?, deadline).await
    }

    /// Connects to servers that [`locate`](Self::locate) gave.
    pub async fn connect_to(&self, urls: &[String], deadline: Duration) -> Result<Connection> {
        if let ([url], false) = (urls, self.is_cluster()) {
            let config = AsyncConnectionConfig::new()
                .set_connection_timeout(Some(CONNECT))
                .set_response_timeout(Some(deadline));
            let client = self.client(url)?;
            let connection = client.get_multiplexed_async_connection_with_config(&config).await?;
            return Ok(Connection::Single(connection));
        }
        // Enough tries to follow a slot that has moved. After worse, the caller connects anew.
        let builder = ClusterClient::builder(urls.iter().map(String::as_str))
            .retries(2)
            .connection_timeout(CONNECT)
            .response_timeout(deadline)
            .overall_response_timeout(Some(deadline));
        #[cfg(feature = "tls")]
        let builder = match &self.certificates {
            Some(certificates) => builder.certs(certificates.clone()),
            None => builder,
        };
        let connection = timeout(DISCOVER, builder.build()?.get_async_connection()).await;
        Ok(Connection::Cluster(connection.map_err(|_| "the cluster did not answer")??))
    }

    fn client(&self, url: &str) -> RedisResult<Client> {
        #[cfg(feature = "tls")]
        if let Some(certificates) = &self.certificates {
            return Client::build_with_tls(url, certificates.clone());
        }
        Client::open(url)
    }

    /// Built for each question, so that no connection to a sentinel can have gone silent.
    fn sentinels(&self, master: &str) -> RedisResult<SentinelClient> {
        let urls = self.url.hosts.iter().map(|host| self.url.at(host).into_connection_info());
        let urls = urls.collect::<RedisResult<Vec<_>>>()?;
        let addresses = urls.iter().map(|url| url.addr().clone());
        let mut builder =
            SentinelClientBuilder::new(addresses, master, SentinelServerType::Master)?;
        for url in urls.iter().take(1) {
            if let Some(username) = url.redis_settings().username() {
                builder = builder.set_client_to_redis_username(username);
            }
            if let Some(password) = url.redis_settings().password() {
                builder = builder.set_client_to_redis_password(password);
            }
            if let ConnectionAddr::TcpTls { insecure, .. } = url.addr() {
                let mode = if *insecure { TlsMode::Insecure } else { TlsMode::Secure };
                builder = builder.set_client_to_redis_tls_mode(mode);
            }
        }
        if let Some(username) = self.url.parameters.get("sentinel_username") {
            builder = builder.set_client_to_sentinel_username(username);
        }
        if let Some(password) = self.url.parameters.get("sentinel_password") {
            builder = builder.set_client_to_sentinel_password(password);
        }
        #[cfg(feature = "tls")]
        if let Some(certificates) = &self.certificates {
            builder = builder
                .set_client_to_redis_certificates(certificates.clone())
                .set_client_to_sentinel_certificates(certificates.clone());
        }
        builder.build()
    }
}

/// A connection of either kind.
#[derive(Clone)]
pub enum Connection {
    /// To one server.
    Single(MultiplexedConnection),
    /// To a cluster.
    Cluster(ClusterConnection),
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        match self {
            Self::Single(connection) => connection.req_packed_command(command),
            Self::Cluster(connection) => connection.req_packed_command(command),
        }
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        match self {
            Self::Single(connection) => connection.req_packed_commands(pipeline, offset, count),
            Self::Cluster(connection) => connection.req_packed_commands(pipeline, offset, count),
        }
    }

    fn get_db(&self) -> i64 {
        match self {
            Self::Single(connection) => connection.get_db(),
            Self::Cluster(connection) => connection.get_db(),
        }
    }
}

/// A cluster's node that is taken for a single server answers only for some keys.
pub fn explain(error: redis::RedisError) -> Error {
    match error.code() {
        Some("MOVED") => format!("{error}; for a cluster, write redis+cluster://").into(),
        _ => error.into(),
    }
}
