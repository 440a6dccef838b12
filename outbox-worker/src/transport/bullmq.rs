//! BullMQ's queues, reached through its makers' crate.

use std::collections::HashMap;
use std::time::Duration;

use bullmq::options::{RedisConnectionOptions, TlsCerts};
use bullmq::redis_connection::RedisConnection;
use bullmq::{BulkJob, Queue, QueueOptions};
use redis::{InfoDict, Value};
use tokio::sync::Mutex;

use super::Result;
use super::servers::{Servers, explain};

const PROBE: Duration = Duration::from_secs(2);

pub(crate) struct Queues {
    servers: Servers,
    prefix: String,
    link: Mutex<Option<Link>>,
}

struct Link {
    connection: RedisConnection,
    queues: HashMap<String, Queue>,
}

impl Queues {
    /// Connects later, so a Redis that is away does not stop a start.
    pub fn new(url: &str, prefix: &str) -> Result<Self, String> {
        let servers =
            Servers::parse(url).map_err(|error| format!("the BullMQ URL is not valid: {error}"))?;
        Ok(Self { servers, prefix: prefix.to_owned(), link: Mutex::default() })
    }

    /// A cluster runs BullMQ's scripts only if all keys of a queue share a hash tag.
    pub fn check(&self, queue: &str) -> Result<(), String> {
        let key = format!("{}:{queue}", self.prefix);
        let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}'));
        if self.servers.is_cluster() && tag.is_none_or(|(tag, _)| tag.is_empty()) {
            return Err(format!(
                "on a cluster, the BullMQ queue {queue:?} needs a hash tag in its name or in the \
                 prefix, such as {{bull}}"
            ));
        }
        Ok(())
    }

    /// After an error, or if this is cancelled, any of the jobs may have been added.
    pub async fn add(&self, queue: &str, jobs: Vec<BulkJob>) -> Result<()> {
        match self.queue(queue).await?.add_bulk(jobs).await {
            Ok(_) => Ok(()),
            Err(bullmq::Error::Redis(error)) => Err(explain(error)),
            Err(error) => Err(error.into()),
        }
    }

    /// Makes the next `add` connect anew: after a failover the connection is open, but to a replica.
    pub fn disconnect(&self) {
        // Whoever holds the lock is connecting, and keeps nothing if that fails.
        if let Ok(mut link) = self.link.try_lock() {
            *link = None;
        }
    }

    async fn queue(&self, name: &str) -> Result<Queue> {
        let mut kept = self.link.lock().await;
        let mut link = match kept.take() {
            Some(link) => link,
            None => Link { connection: self.connect().await?, queues: HashMap::new() },
        };
        let queue = match link.queues.get(name) {
            Some(queue) => queue.clone(),
            None => {
                let options = QueueOptions::new().prefix(&self.prefix);
                let queue = Queue::with_connection(name, link.connection.clone(), options).await?;
                link.queues.entry(name.to_owned()).or_insert(queue).clone()
            }
        };
        *kept = Some(link);
        Ok(queue)
    }

    async fn connect(&self) -> Result<RedisConnection> {
        // The crate would try again for half a minute before it told the cause.
        redis::cmd("PING").exec_async(&mut self.servers.connect(PROBE).await?).await?;

        let mut options = RedisConnectionOptions::default();
        match self.servers.locate().await? {
            seeds if self.servers.is_cluster() => options.cluster_nodes = seeds,
            master => options.url = master.concat(),
        }
        options.tls_certs = self.servers.certificates.clone().map(|certificates| {
            let client = certificates.client_tls.map(|tls| (tls.client_cert, tls.client_key));
            let (client_cert, client_key) = client.unzip();
            TlsCerts { root_cert: certificates.root_cert, client_cert, client_key }
        });
        Ok(RedisConnection::new_managed_only(&options).await?)
    }

    /// How this Redis could lose a job that it has taken, each with a remedy.
    pub async fn examine(&self) -> Result<Vec<[String; 2]>> {
        let mut connection = self.servers.connect(PROBE).await?;
        // `CONFIG` is often disabled. A cluster answers for each master.
        let answers = match redis::cmd("INFO").query_async(&mut connection).await? {
            Value::Map(masters) => masters.into_iter().map(|(_, answer)| answer).collect(),
            answer => vec![answer],
        };
        let mut risks = Vec::new();
        for answer in answers {
            let info: InfoDict = redis::from_redis_value(answer)?;
            let setting = |name| info.get::<String>(name).unwrap_or_default();
            if setting("role") != "master" {
                risks.push(["is a replica, and takes no jobs".into(), "name its master".into()]);
            }
            if setting("aof_enabled") != "1" {
                let risk = "keeps no append-only file, so a restart loses jobs";
                risks.push([risk.into(), "set appendonly yes".into()]);
            }
            let policy = setting("maxmemory_policy");
            if policy != "noeviction" {
                let risk = format!("may evict jobs ({policy})");
                risks.push([risk, "set maxmemory-policy noeviction".into()]);
            }
        }
        risks.sort_unstable();
        risks.dedup();
        Ok(risks)
    }
}
