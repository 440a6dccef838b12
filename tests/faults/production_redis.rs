//! Redis as it is run in production. Each kind carries offers, and is BullMQ's Redis too.

use std::fmt::Write;

use outbox_core::enqueue;
use outbox_rig::{Certificates, Redis, free_port};
use outbox_tests::valkey;
use serde_json::Value;

use crate::load::alongside;
use crate::scene::Scene;
use crate::streams::*;
use crate::support::*;

cases![
    every case: slow;
    a_cluster_that_loses_a_master: own_redis,
    sentinels_that_lose_their_master: own_redis,
    sentinels_that_replace_a_live_master: own_redis,
    a_password_and_a_database: own_redis,
    a_user_with_the_documented_rights: own_redis,
    tls_with_client_certificates: own_redis,
    valkey_flushed_under_load: own_valkey,
];

/// A relay that feeds the BullMQ queue `mail`.
struct Feed<'a> {
    outbox: &'a Outbox,
    prefix: String,
    _relay: Process,
}

impl<'a> Feed<'a> {
    async fn start(outbox: &'a Outbox, url: &str, prefix: &str) -> Result<Self> {
        let flags = ["--bullmq", "mail", "--bullmq-prefix", prefix];
        let relay = relay(outbox).args(flags).env("REDIS_URL", url).start().await?;
        Ok(Self { outbox, prefix: prefix.to_owned(), _relay: relay })
    }

    async fn enqueue(&self, name: &str) -> Result<()> {
        let mut tx = self.outbox.database().begin().await?;
        enqueue(tx.open(), "mail", name, &()).await?;
        Ok(tx.commit().await?)
    }

    /// `options` go to `redis-cli`.
    async fn wait_for(&self, name: &str, redis: &Redis, options: &[&str]) -> Result<()> {
        let names = "local names = {}
                     for _, id in ipairs(redis.call('LRANGE', KEYS[1], 0, -1)) do
                         table.insert(names, redis.call('HGET', ARGV[1] .. id, 'name'))
                     end
                     return names";
        let (queue, waiting) = (self.prefix.clone() + ":mail:", self.prefix.clone() + ":mail:wait");
        let command = [options, &["EVAL", names, "1", &waiting, &queue]].concat();
        let has_it = async || Ok(redis.command(&command).await?.lines().any(|found| found == name));
        wait_until(&format!("BullMQ to have the job {name}"), has_it).await
    }

    async fn reaches(&self, name: &str, redis: &Redis) -> Result<()> {
        self.enqueue(name).await?;
        self.wait_for(name, redis, &[]).await
    }
}

/// What `doctor` says under one of its checks.
async fn diagnosis(outbox: &Outbox, url: &str, check: &str) -> Result<String> {
    let output = outbox.cli(["doctor", "--json"]).env("REDIS_URL", url).output().await?;
    let report: Value = serde_json::from_str(&output.stdout)?;
    let findings = report["findings"].as_array().into_iter().flatten();
    let found = findings.filter(|finding| finding["check"] == check);
    Ok(found.map(|finding| format!("{} {}\n", finding["level"], finding["text"])).collect())
}

async fn assert_diagnosis(outbox: &Outbox, url: &str, check: &str, part: &str) -> Result<()> {
    // It gives Redis two seconds, which a slow machine may not keep.
    wait_until(&format!("doctor to say {part:?}"), async || {
        let said = diagnosis(outbox, url, check).await?;
        assert!(!said.contains("secret"), "{said}");
        Ok(said.contains(part))
    })
    .await
}

async fn carries_offers(outbox: &Outbox, redis: &Redis, url: &str) -> Result<()> {
    Scene::start(outbox, url).await?.returns_to(redis, "a start").await?;
    assert_diagnosis(outbox, url, "redis", "takes offers").await
}

async fn a_password_and_a_database(outbox: &Outbox) -> Result<()> {
    let redis = Redis::start_with("requirepass secret/@,").await?;
    let url = |password| format!("redis://:{password}@127.0.0.1:{}", redis.port());
    carries_offers(outbox, &redis, &url("secret%2F%40,")).await?;
    let feed = Feed::start(outbox, &(url("secret%2F%40,") + "/3"), "bull").await?;
    feed.enqueue("elsewhere").await?;
    feed.wait_for("elsewhere", &redis, &["-n", "3"]).await?;

    for check in ["redis", "bullmq"] {
        assert_diagnosis(outbox, &url("secret"), check, "WRONGPASS").await?;
    }
    Ok(())
}

async fn a_user_with_the_documented_rights(outbox: &Outbox) -> Result<()> {
    let rights = include_str!("../../docs/servers.md").lines();
    let rights = rights.filter_map(|line| line.strip_prefix("ACL SETUSER outbox "));
    let rights: Vec<_> = rights.map(|line| line.replace("PASSWORD", "secret")).collect();
    let redis = Redis::start_with(&format!("requirepass other\nuser outbox {}", rights[0])).await?;
    let url = format!("redis://outbox:secret@127.0.0.1:{}", redis.port());
    carries_offers(outbox, &redis, &url).await?;
    let more = ["ACL", "SETUSER", "outbox"].into_iter().chain(rights[1].split(' '));
    redis.command(&more.collect::<Vec<_>>()).await?;
    Feed::start(outbox, &url, "bull").await?.reaches("first", &redis).await?;
    // The client announces its version where it may, and needs no answer.
    let refusals = redis.command(&["ACL", "LOG"]).await?.replace("object\nclient|setinfo", "");
    assert!(!refusals.contains("object"), "{refusals}");
    Ok(())
}

async fn tls_with_client_certificates(outbox: &Outbox) -> Result<()> {
    let (files, stranger, port) = (Certificates::new()?, Certificates::new()?, free_port()?);
    let Certificates { authority, certificate, key, .. } = &files;
    let redis = Redis::start_with(&format!(
        "tls-port {port}\ntls-ca-cert-file {authority}\ntls-cert-file {certificate}\ntls-key-file {key}"
    ))
    .await?;
    let url = format!("rediss://127.0.0.1:{port}?cert={certificate}&key={key}");
    let trusting = format!("{url}&cacert={authority}");
    carries_offers(outbox, &redis, &trusting).await?;
    Feed::start(outbox, &trusting, "bull").await?.reaches("first", &redis).await?;

    for check in ["redis", "bullmq"] {
        let url = format!("{url}&cacert={}", stranger.authority);
        assert_diagnosis(outbox, &url, check, "invalid peer certificate").await?;
    }
    let by_system = outbox.cli(["doctor"]).env("REDIS_URL", &url).env("SSL_CERT_FILE", authority);
    assert!(by_system.output().await?.stdout.contains("it takes offers"));
    assert_diagnosis(outbox, &format!("{url}#insecure"), "redis", "takes offers").await
}

async fn valkey_flushed_under_load(outbox: &Outbox) -> Result<()> {
    let valkey = Redis::start_program(valkey()?).await?;
    assert!(valkey.command(&["INFO", "server"]).await?.contains("server_name:valkey"));
    let mut scene = Scene::start(outbox, &valkey.url()).await?;
    scene.back_up(&valkey).await?;
    valkey.command(&["FLUSHALL"]).await?;
    scene.work_goes_on().await?;
    let feed = Feed::start(outbox, &valkey.url(), "bull").await?;
    feed.reaches("first", &valkey).await?;
    scene.returns_to(&valkey, "a flush").await
}

async fn wait_for_reply(redis: &Redis, command: &[&str], part: &str) -> Result<()> {
    let says_so = async || Ok(redis.command(command).await?.contains(part));
    wait_until(&format!("{command:?} to say {part}"), says_so).await
}

/// Kills the master under load, and waits until its replica has taken over from it.
async fn fail_over(
    mut scene: Scene<'_>,
    feed: Feed<'_>,
    master: &mut Redis,
    replica: &Redis,
) -> Result<()> {
    feed.reaches("before", master).await?;
    wait_for_reply(replica, &["INFO", "replication"], "master_link_status:up").await?;
    let failover = async {
        wait_until_in_use(master).await?;
        master.kill().await?;
        feed.enqueue("meanwhile").await?;
        // A sentinel cuts off every client of the replica that it promotes, so it cannot be asked.
        let promoted = async || Ok(replica.log()?.contains("Setting secondary replication ID"));
        wait_until("the replica to be promoted", promoted).await
    };
    scene.load.during(failover).await?;
    // A cluster refuses every command until it has agreed on the new master.
    scene.outbox.settled().await?;
    feed.wait_for("meanwhile", replica, &[]).await?;
    scene.returns_to(replica, "a failover").await
}

/// A master, its replica, three sentinels, and the URL of them all.
async fn watched_pair() -> Result<(Redis, Redis, [Redis; 3], String)> {
    let settings = "requirepass secret\nmasterauth secret\nrepl-diskless-sync-delay 0";
    let master = Redis::start_with(settings).await?;
    let port = master.port();
    let replica = Redis::start_with(&format!("{settings}\nreplicaof 127.0.0.1 {port}")).await?;
    wait_for_reply(&master, &["INFO", "replication"], "state=online").await?;
    let settings = format!(
        "requirepass watchful
         sentinel monitor main 127.0.0.1 {port} 2
         sentinel auth-pass main secret
         sentinel down-after-milliseconds main 5000
         sentinel failover-timeout main 10000"
    );
    let start = || Redis::start_sentinel(&settings);
    let sentinels = [start().await?, start().await?, start().await?];
    // The first that is named is away.
    let mut hosts = format!("127.0.0.1:{}", free_port()?);
    for sentinel in &sentinels {
        write!(hosts, ",127.0.0.1:{}", sentinel.port())?;
        wait_for_reply(sentinel, &["INFO", "sentinel"], "slaves=1,sentinels=3").await?;
    }

    let url = format!("redis+sentinel://:secret@{hosts}/main?sentinel_password=watchful");
    Ok((master, replica, sentinels, url))
}

/// The old master goes on taking writes for a while, and then drops them.
async fn sentinels_that_replace_a_live_master(outbox: &Outbox) -> Result<()> {
    let (master, replica, sentinels, url) = watched_pair().await?;
    let feed = Feed::start(outbox, &url, "bull").await?;
    feed.reaches("before", &master).await?;
    let failover = async {
        sentinels[2].command(&["SENTINEL", "FAILOVER", "main"]).await?;
        let ask = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main"];
        wait_for_reply(&sentinels[0], &ask, &replica.port().to_string()).await
    };
    alongside(failover, async || feed.enqueue("meanwhile").await).await?;
    feed.reaches("after", &replica).await?;

    let enqueued = outbox.settled().await?.events.dispatched;
    assert_eq!(replica.command(&["LLEN", "bull:mail:wait"]).await?, enqueued.to_string());
    Ok(())
}

async fn sentinels_that_lose_their_master(outbox: &Outbox) -> Result<()> {
    let (mut master, replica, _sentinels, url) = watched_pair().await?;
    let scene = Scene::start(outbox, &url).await?;
    let feed = Feed::start(outbox, &url, "bull").await?;
    fail_over(scene, feed, &mut master, &replica).await
}

async fn a_cluster_that_loses_a_master(outbox: &Outbox) -> Result<()> {
    let mut nodes: Vec<Redis> = Vec::new();
    for slots in [["0", "5000"].as_slice(), &["5001", "10000"], &["10001", "16383"], &[]] {
        let bus = free_port()?.to_string();
        let node = Redis::start_with(&format!(
            "cluster-enabled yes\ncluster-port {bus}\ncluster-node-timeout 5000\nrepl-diskless-sync-delay 0"
        ))
        .await?;
        if !slots.is_empty() {
            node.command(&[&["CLUSTER", "ADDSLOTSRANGE"], slots].concat()).await?;
            node.command(&["CLUSTER", "SET-CONFIG-EPOCH", &(nodes.len() + 1).to_string()]).await?;
        }
        for older in &nodes {
            older
                .command(&["CLUSTER", "MEET", "127.0.0.1", &node.port().to_string(), &bus])
                .await?;
        }
        nodes.push(node);
    }
    for node in &nodes {
        wait_for_reply(node, &["CLUSTER", "INFO"], "cluster_state:ok").await?;
    }
    let replica = nodes.pop().context("no node")?;
    let hosts: Vec<_> = nodes.iter().map(|node| format!("127.0.0.1:{}", node.port())).collect();
    let url = format!("redis+cluster://{}", hosts.join(","));
    let scene = Scene::start(outbox, &url).await?;

    let (place, key) = wait_for("a master to hold the outbox's keys", async || {
        for (place, node) in nodes.iter().enumerate() {
            if let Some(key) = node.command(&["KEYS", "*"]).await?.lines().next() {
                return Ok(Some((place, key.to_owned())));
            }
        }
        Ok(None)
    })
    .await?;
    let mut master = nodes.remove(place);
    let id = master.command(&["CLUSTER", "MYID"]).await?;
    wait_for_reply(&replica, &["CLUSTER", "NODES"], &id).await?;
    replica.command(&["CLUSTER", "REPLICATE", &id]).await?;
    for voter in &nodes {
        wait_for_reply(voter, &["CLUSTER", "NODES"], &format!("slave {id}")).await?;
    }
    assert_diagnosis(outbox, &url, "redis", "takes offers").await?;
    assert_diagnosis(outbox, &nodes[0].url(), "redis", "redis+cluster://").await?;
    let untagged = relay(outbox).args(["--bullmq", "mail"]).env("REDIS_URL", &url);
    assert!(untagged.refusal().await?.contains("hash tag"));

    // The same hash tag puts BullMQ's queue on the master that is about to be lost.
    let feed = Feed::start(outbox, &url, key.split(':').nth(1).context("no hash tag")?).await?;
    assert_diagnosis(outbox, &url, "bullmq", "append-only").await?;
    fail_over(scene, feed, &mut master, &replica).await
}
