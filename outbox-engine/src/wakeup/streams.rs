//! Redis Streams: one stream for each subscription, read by one group.
//!
//! Entries are read without acknowledgement under one consumer name, so nothing piles up in Redis:
//! the relay offers again whatever has not been claimed, and streams are capped.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use outbox_redis::{Connection, Servers, explain};
use parking_lot::Mutex;
use redis::streams::StreamReadReply;
use redis::{InfoDict, Pipeline, RedisResult, Value};

use super::transport::{Result, Transport};
use crate::queue::chunk::MAX_CHUNK_JOBS;
use crate::store::roles::Offer;

const GROUP: &str = "workers";
/// The field that lists an entry's chunks. Workers of protocol 1 read it under this name.
const FIELD: &str = "runs";
/// Twice the window of offers, to leave room for what is left of chunks that were cut.
const STREAM_LENGTH: usize = 1024;
/// Short chunks share an entry, up to this many of them or a full chunk's worth of jobs.
const CHUNKS_PER_ENTRY: usize = 32;
/// The streams of retired handlers and dropped databases go away by themselves.
const KEEP_SECONDS: i64 = 3600;
const DEADLINE: Duration = Duration::from_secs(2);
const BLOCK: Duration = Duration::from_secs(1);

pub(super) struct Streams {
    servers: Servers,
    prefix: String,
    connection: Mutex<Option<Connection>>,
}

impl Streams {
    pub fn new(servers: Servers, installation: &str) -> Self {
        // The braces keep an outbox's keys in one slot of a cluster.
        Self {
            servers,
            prefix: format!("outbox:{{{installation}}}:"),
            connection: Mutex::default(),
        }
    }

    fn key(&self, subscription: i64) -> String {
        format!("{}{subscription}", self.prefix)
    }

    /// Runs a pipeline, whose replies may be errors with one of the `expected` codes. Any other
    /// failure drops the connection: after a failover it is open, but to a replica.
    async fn run(&self, pipeline: &mut Pipeline, expected: &[&str]) -> Result<Vec<Value>> {
        let kept = self.connection.lock().clone();
        let mut connection = match kept {
            Some(connection) => connection,
            None => self.servers.connect(DEADLINE).await?,
        };
        let replies = pipeline.ignore_errors().query_async::<Vec<Value>>(&mut connection).await;
        let replies = replies.and_then(|replies| {
            let checked = replies.into_iter().map(|reply| match reply {
                Value::ServerError(error) if !expected.contains(&error.code()) => Err(error.into()),
                reply => Ok(reply),
            });
            checked.collect::<RedisResult<Vec<_>>>()
        });
        *self.connection.lock() = replies.is_ok().then_some(connection);
        replies.map_err(explain)
    }

    async fn read(&self, wants: &[(i64, usize)]) -> Result<Vec<Value>> {
        let mut pipeline = redis::pipe();
        for &(subscription, jobs) in wants {
            pipeline.cmd("XREADGROUP").arg(&["GROUP", GROUP, "worker", "NOACK", "COUNT"]);
            pipeline
                .arg(jobs.div_ceil(MAX_CHUNK_JOBS))
                .arg("STREAMS")
                .arg(self.key(subscription))
                .arg(">");
        }
        self.run(&mut pipeline, &["NOGROUP"]).await
    }
}

fn chunks_in(reply: Value) -> Result<Vec<i64>> {
    if matches!(reply, Value::ServerError(_)) {
        return Ok(Vec::new());
    }
    let reply: Option<StreamReadReply> = redis::from_redis_value(reply)?;
    let entries = reply.into_iter().flat_map(|reply| reply.keys).flat_map(|stream| stream.ids);
    let mut chunks = Vec::new();
    for list in entries.filter_map(|entry| entry.get::<String>(FIELD)) {
        chunks.extend(serde_json::from_str::<Vec<i64>>(&list)?);
    }
    Ok(chunks)
}

#[async_trait]
impl Transport for Streams {
    async fn examine(&self) -> Result<Vec<[String; 2]>> {
        let key = format!("{}examined", self.prefix);
        let mut pipeline = redis::pipe();
        pipeline.cmd("INFO").arg("memory").xadd(&key, "*", &[(FIELD, "[]")]).del(&key);
        let info = self.run(&mut pipeline, &[]).await?.into_iter().next().unwrap_or(Value::Nil);
        let info: InfoDict = redis::from_redis_value(info)?;
        let [used, most] = ["used_memory", "maxmemory"].map(|name| info.get(name).unwrap_or(0_u64));
        let policy: String = info.get("maxmemory_policy").unwrap_or_default();
        let mut notes = Vec::new();
        if most > 0 && used > most / 10 * 9 {
            let state = format!("Redis uses {}% of its maxmemory", used * 100 / most);
            notes.push([
                state,
                "raise maxmemory; while Redis is full, workers claim from SQL".into(),
            ]);
        }
        if most > 0 && policy != "noeviction" {
            let state =
                format!("Redis may evict offers ({policy}), which delays their jobs by seconds");
            notes.push([state, "set maxmemory-policy noeviction".into()]);
        }
        Ok(notes)
    }

    async fn offer(&self, offers: &[Offer]) -> Result<()> {
        let mut pipeline = redis::pipe();
        for offers in offers.chunk_by(|one, next| one.subscription == next.subscription) {
            let key = self.key(offers[0].subscription);
            if offers[0].afresh {
                // Repeats that piled up would outrun a slow handler, whose worker would read little else.
                pipeline.cmd("XTRIM").arg(&key).arg("MAXLEN").arg(0);
            }
            let (mut chunks, mut jobs) = (Vec::new(), 0);
            for (place, offer) in (1..).zip(offers) {
                chunks.push(offer.chunk);
                jobs += offer.jobs;
                if jobs >= MAX_CHUNK_JOBS
                    || chunks.len() == CHUNKS_PER_ENTRY
                    || place == offers.len()
                {
                    pipeline
                        .cmd("XADD")
                        .arg(&key)
                        .arg(&["MAXLEN", "~"])
                        .arg(STREAM_LENGTH)
                        .arg("*");
                    pipeline.arg(FIELD).arg(serde_json::to_string(&chunks)?);
                    (chunks, jobs) = (Vec::new(), 0);
                }
            }
            pipeline.expire(&key, KEEP_SECONDS);
        }
        self.run(&mut pipeline, &[]).await.map(drop)
    }

    async fn take(&self, wants: &[(i64, usize)]) -> Result<Vec<Vec<i64>>> {
        let mut replies = self.read(wants).await?;
        let groupless: Vec<usize> = (0..replies.len())
            .filter(|&place| matches!(replies[place], Value::ServerError(_)))
            .collect();
        if !groupless.is_empty() {
            let wants: Vec<_> = groupless.iter().map(|&place| wants[place]).collect();
            let mut create = redis::pipe();
            for &(subscription, _) in &wants {
                let key = self.key(subscription);
                create.xgroup_create_mkstream(&key, GROUP, 0).expire(&key, KEEP_SECONDS);
            }
            self.run(&mut create, &["BUSYGROUP"]).await?;
            for (place, reply) in groupless.into_iter().zip(self.read(&wants).await?) {
                replies[place] = reply;
            }
        }
        replies.into_iter().map(chunks_in).collect()
    }

    async fn watch(
        &self,
        subscriptions: &[i64],
        hear: &(dyn for<'s> Fn(&'s [i64]) + Sync),
    ) -> Result<Infallible> {
        let mut connection = self.servers.connect(BLOCK + DEADLINE).await?;
        let keys: Vec<String> =
            subscriptions.iter().map(|&subscription| self.key(subscription)).collect();
        let places: HashMap<&String, usize> = keys.iter().zip(0..).collect();
        let mut last_seen = vec!["0".to_owned(); keys.len()];
        let mut probed: Option<Instant> = None;
        loop {
            if probed.is_none_or(|at| at.elapsed() >= BLOCK) {
                // A Redis that is full or read-only answers reads, but takes no offers.
                let probe = redis::Cmd::set_ex(format!("{}probe", self.prefix), 1, 10);
                probe.exec_async(&mut connection).await.map_err(explain)?;
                if probed.replace(Instant::now()).is_none() {
                    hear(subscriptions);
                }
            }
            // A plain read, outside the group: it only says where there is something to take.
            let mut read = redis::cmd("XREAD");
            read.arg("BLOCK").arg(BLOCK.as_secs() * 1000).arg("STREAMS").arg(&keys).arg(&last_seen);
            let reply: Option<StreamReadReply> = read.query_async(&mut connection).await?;
            let mut fresh = Vec::new();
            for mut stream in reply.into_iter().flat_map(|reply| reply.keys) {
                if let (Some(&place), Some(newest)) = (places.get(&stream.key), stream.ids.pop()) {
                    last_seen[place] = newest.id;
                    fresh.push(subscriptions[place]);
                }
            }
            hear(&fresh);
        }
    }
}
