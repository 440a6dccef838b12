//! BullMQ's queues, reached through its makers' crate.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bullmq::options::{RedisConnectionOptions, TlsCerts};
use bullmq::redis_connection::RedisConnection;
use bullmq::{BulkJob, Queue, QueueOptions};
use outbox_redis::{Servers, explain};
use redis::{InfoDict, Role, Value, cmd};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::placement;

type Result<T, E = outbox_redis::Error> = std::result::Result<T, E>;

const PROBE: Duration = Duration::from_secs(2);
const CONNECT: Duration = Duration::from_secs(10);
/// For one call, which gets a second more for each MiB.
const DEADLINE: Duration = Duration::from_secs(5);
const LOCATE_EVERY: Duration = Duration::from_secs(1);
const WAIT_MS: u64 = 1000;
/// The leader sees a promotion within a second, and tells the others within two more.
const SENTINELS_AGREE: Duration = Duration::from_secs(4);

pub(crate) struct Queues {
    servers: Servers,
    prefix: String,
    link: Mutex<Option<Link>>,
}

struct Link {
    connection: RedisConnection,
    queues: HashMap<String, Queue>,
    master: Master,
    located: Instant,
}

#[derive(Clone)]
struct Master {
    urls: Vec<String>,
    /// With sentinels, how many are expected to follow it.
    replicas: usize,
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

    /// Keeps its own deadlines. After an error, any of the jobs may have been added.
    pub async fn add(&self, queue: &str, jobs: Vec<BulkJob>, bytes: usize) -> Result<()> {
        let deadline = DEADLINE + Duration::from_secs(bytes as u64 >> 20);
        let added = async {
            let target = timeout(CONNECT, self.target(queue)).await;
            let (queue, master) = target.map_err(|_| "Redis did not answer")??;
            let add = async { placement::secure(&queue, &queue.add_bulk(jobs).await?).await };
            match timeout(deadline, add).await {
                Ok(Ok(())) => self.confirm(queue.connection(), master).await,
                Ok(Err(bullmq::Error::Redis(error))) => Err(explain(error)),
                Ok(Err(error)) => Err(error.into()),
                Err(_) => Err(format!("Redis did not answer within {deadline:?}").into()),
            }
        };
        let added = added.await;
        if added.is_err() {
            // After a failover the connection is open, but to a replica.
            self.link.lock().await.take();
        }
        added
    }

    async fn target(&self, name: &str) -> Result<(Queue, Master)> {
        let mut kept = self.link.lock().await;
        let mut link = match kept.take() {
            Some(link) => link,
            None => self.connect(self.servers.locate().await?).await?,
        };
        if self.servers.has_sentinels() {
            if link.located.elapsed() > LOCATE_EVERY {
                match self.servers.locate().await {
                    Ok(urls) if urls != link.master.urls => link = self.connect(urls).await?,
                    Ok(_) => {}
                    Err(error) => tracing::debug!(%error, "staying with the last known master"),
                }
                link.located = Instant::now();
            }
            if let Role::Primary { replicas, .. } = link.connection.cmd(&mut cmd("ROLE")).await? {
                link.master.replicas = link.master.replicas.max(replicas.len());
            }
        }
        let queue = match link.queues.get(name) {
            Some(queue) => queue.clone(),
            None => {
                let options = QueueOptions::new().prefix(&self.prefix);
                let queue = Queue::with_connection(name, link.connection.clone(), options).await?;
                link.queues.entry(name.to_owned()).or_insert(queue).clone()
            }
        };
        Ok((queue, kept.insert(link).master.clone()))
    }

    /// A master that sentinels have replaced takes writes for seconds more, and then drops them. The
    /// first sign is a replica that stops following it.
    async fn confirm(&self, connection: &RedisConnection, master: Master) -> Result<()> {
        if master.replicas == 0 {
            return Ok(());
        }
        let copies: usize = connection.cmd(cmd("WAIT").arg(master.replicas).arg(WAIT_MS)).await?;
        if copies >= master.replicas {
            return Ok(());
        }
        sleep(SENTINELS_AGREE).await;
        if self.servers.locate().await? != master.urls {
            return Err("the sentinels have chosen another master".into());
        }
        self.link.lock().await.iter_mut().for_each(|link| link.master.replicas = copies);
        Ok(())
    }

    async fn connect(&self, urls: Vec<String>) -> Result<Link> {
        // The crate would try again for half a minute before it told the cause.
        cmd("PING").exec_async(&mut self.servers.connect_to(&urls, PROBE).await?).await?;

        let mut options = RedisConnectionOptions::default();
        if self.servers.is_cluster() {
            options.cluster_nodes.clone_from(&urls);
        } else {
            options.url = urls.concat();
        }
        options.tls_certs = self.servers.certificates.clone().map(|certificates| {
            let client = certificates.client_tls.map(|tls| (tls.client_cert, tls.client_key));
            let (client_cert, client_key) = client.unzip();
            TlsCerts { root_cert: certificates.root_cert, client_cert, client_key }
        });
        Ok(Link {
            connection: RedisConnection::new_managed_only(&options).await?,
            queues: HashMap::new(),
            master: Master { urls, replicas: 0 },
            located: Instant::now(),
        })
    }

    /// An error unless this Redis takes jobs now; else how it could lose a job, each with a remedy.
    pub async fn examine(&self, needs_append_only: bool) -> Result<Vec<[String; 2]>> {
        let mut connection = self.servers.connect(PROBE).await?;
        let write = "redis.call('HSET', KEYS[1], 'a', 1) redis.call('DEL', KEYS[1])";
        let key = format!("{}:outbox-doctor:probe", self.prefix);
        cmd("EVAL")
            .arg(write)
            .arg(1)
            .arg(key)
            .exec_async(&mut connection)
            .await
            .map_err(explain)?;
        // `CONFIG` is often disabled. A cluster answers for each master.
        let answers = match cmd("INFO").query_async(&mut connection).await? {
            Value::Map(masters) => masters.into_iter().map(|(_, answer)| answer).collect(),
            answer => vec![answer],
        };
        let mut risks = Vec::new();
        for answer in answers {
            let info: InfoDict = redis::from_redis_value(answer)?;
            let setting = |name| info.get::<String>(name).unwrap_or_default();
            if needs_append_only && setting("aof_enabled") != "1" {
                let risk = "keeps no append-only file, so a restart loses jobs";
                let remedy = "set appendonly yes or, if its provider keeps the data in another way, \
                              give `doctor` --bullmq-assume-durable";
                risks.push([risk.into(), remedy.into()]);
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
