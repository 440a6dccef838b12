//! Into Kafka beside Debezium, and from Kafka through a handler.

mod topic;

use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use outbox_core::{DomainEvent, publish, publish_all};
use outbox_rig::{Broker, BrokerKind};
use outbox_worker::{Kafka, Worker};
use sqlx::postgres::PgConnectOptions;
use sqlx::{Executor, PgTransaction};
use tokio::time::{sleep, sleep_until};

use super::drain::seeded;
use crate::lab::{Lab, Setup, Site};
use crate::report::{Report, milliseconds, percentile};
use crate::worker::Job;
use crate::workload::{Booked, Numbered, Queued, Tally, insert_business_row};
use topic::Topic;

/// Enough for the JVM to have compiled what it runs.
const WARM_UP: usize = 100_000;
const BACKLOG: usize = 200_000;
const KEYS: usize = 1000;
const SINGLES: usize = 500;
const GAP: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq)]
enum Sender {
    Outbox,
    Debezium,
}

/// A relay's process, which ends with this.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        if let Err(error) = self.0.kill().and_then(|()| self.0.wait()) {
            eprintln!("cannot end a relay: {error}");
        }
    }
}

impl Running {
    fn signal(&self, name: &str) -> Result<()> {
        let status = Command::new("kill").args([name, &self.0.id().to_string()]).status()?;
        ensure!(status.success(), "cannot signal a relay");
        Ok(())
    }
}

pub async fn measure(lab: &Lab, rounds: usize, report: &mut Report) -> Result<()> {
    let kafka = Broker::single(BrokerKind::Kafka, None).await?;
    for round in 0..rounds {
        let topic = async |name| Topic::new(&kafka.address(0), format!("{name}-{round}")).await;
        let ours = send(lab, Sender::Outbox, topic("ours").await?, report).await?;
        let theirs = send(lab, Sender::Debezium, topic("theirs").await?, report).await?;
        report.add("into Kafka ÷ Debezium", Setup::Postgres.name(), ours / theirs);
        receive(lab, topic("back").await?, report).await?;
    }
    Ok(())
}

/// Returns the events a second.
async fn send(lab: &Lab, sender: Sender, topic: Topic, report: &mut Report) -> Result<f64> {
    let (site, topic) = (lab.site(Setup::Postgres).await?, Arc::new(topic));
    let contender =
        if sender == Sender::Outbox { Setup::Postgres.name() } else { "Debezium, tuned" };
    let relay = start(sender, &site, &topic, Queued::NAME).await?;
    let commit = async |first: usize, events: usize| {
        let mut tx = site.pool.begin().await?;
        insert_business_row(&mut tx, first).await?;
        write(sender, &mut tx, &topic, first..first + events).await?;
        let committing = Instant::now();
        tx.commit().await?;
        anyhow::Ok(committing)
    };
    for first in (0..WARM_UP).step_by(1000) {
        commit(first, 1000).await?;
    }
    topic.fills_to(WARM_UP).await?;

    // It is held still while the backlog is committed, so that neither start-up nor publishing is timed.
    sleep(Duration::from_secs(1)).await;
    relay.signal("-STOP")?;
    for first in (0..BACKLOG).step_by(1000) {
        commit(first, 1000).await?;
    }
    site.pool.execute("VACUUM ANALYZE").await?;
    let started = Instant::now();
    relay.signal("-CONT")?;
    topic.fills_to(WARM_UP + BACKLOG).await?;
    let rate = BACKLOG as f64 / started.elapsed().as_secs_f64();
    report.add("into Kafka, events/s", contender, rate);

    site.pool.execute("VACUUM ANALYZE").await?;
    site.pool.execute("CHECKPOINT").await?;
    topic.follow()?;
    let followed = Arc::clone(&topic);
    let receipts = tokio::task::spawn_blocking(move || followed.receipts(SINGLES));
    let (mut commits, mut next) = (Vec::new(), Instant::now() + Duration::from_secs(1));
    for n in 0..SINGLES {
        sleep_until(next.into()).await;
        next += GAP;
        commits.push(commit(n, 1).await?);
    }
    let waits =
        Vec::from_iter(receipts.await??.into_iter().map(|(n, at)| milliseconds(commits[n], at)));
    report.add("commit to Kafka's consumer, p50, ms", contender, percentile(&waits, 0.5));
    report.add("commit to Kafka's consumer, p99, ms", contender, percentile(&waits, 0.99));

    drop(relay);
    // A database cannot be dropped while its slot is in use.
    let free = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots";
    while site.pool.execute(free).await.is_err() {
        ensure!(next.elapsed() < Duration::from_secs(60), "Debezium's slot stays in use");
        sleep(GAP).await;
    }
    Ok(rate)
}

async fn start(sender: Sender, site: &Site, topic: &Topic, event_type: &str) -> Result<Running> {
    let mut command = match sender {
        Sender::Outbox => {
            let mut relay =
                Command::new(std::env::current_exe()?.with_file_name("standalone-worker"));
            relay.args(["relay", "--kafka-brokers", &topic.brokers, "--kafka"]);
            relay.arg(format!("{event_type}={}", topic.name)).env("DATABASE_URL", &site.url);
            relay.env_remove("REDIS_URL").env("RUST_LOG", "error");
            relay
        }
        Sender::Debezium => {
            let tables = "
                CREATE TABLE outbox (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), aggregatetype text NOT NULL,
                                     aggregateid text NOT NULL, type text NOT NULL, payload text NOT NULL);
                CREATE PUBLICATION debezium FOR TABLE outbox";
            site.pool.execute(tables).await?;
            site.pool
                .execute("SELECT pg_create_logical_replication_slot('debezium', 'pgoutput')")
                .await?;
            let jars = std::env::var("BENCH_DEBEZIUM").context("BENCH_DEBEZIUM is not set")?;
            let mut java = Command::new("java");
            java.args([
                "-Xms2g",
                "-XX:+UseParallelGC",
                "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
            ]);
            java.args([
                "-cp",
                &format!("{jars}/*"),
                concat!(env!("CARGO_MANIFEST_DIR"), "/debezium/Relay.java"),
            ]);
            java.arg(site.url.parse::<PgConnectOptions>()?.get_port().to_string())
                .arg(&topic.brokers);
            java
        }
    };
    Ok(Running(command.spawn()?))
}

/// The same events, in whichever table the sender reads.
async fn write(
    sender: Sender,
    tx: &mut PgTransaction<'_>,
    topic: &Topic,
    numbers: std::ops::Range<usize>,
) -> Result<()> {
    let events = Vec::from_iter(numbers.map(|n| Queued {
        key: n % KEYS,
        n,
        note: Booked::numbered(n).note,
    }));
    match (sender, &events[..]) {
        (Sender::Outbox, [event]) => _ = publish(tx, event).await?,
        (Sender::Outbox, _) => _ = publish_all(tx, &events).await?,
        (Sender::Debezium, _) => {
            let keys = Vec::from_iter(events.iter().map(|event| event.key.to_string()));
            let payloads =
                events.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
            let insert = "INSERT INTO outbox (aggregatetype, type, aggregateid, payload)
                          SELECT $1, $2, * FROM unnest($3::text[], $4::text[])";
            tx.execute(
                sqlx::query(insert).bind(&topic.name).bind(Queued::NAME).bind(keys).bind(payloads),
            )
            .await?;
        }
    }
    Ok(())
}

async fn receive(lab: &Lab, topic: Topic, report: &mut Report) -> Result<()> {
    let name = Setup::Postgres.name();
    let site = seeded::<Booked>(lab, Setup::Postgres, BACKLOG).await?;
    let (relay, started) =
        (start(Sender::Outbox, &site, &topic, Booked::NAME).await?, Instant::now());
    topic.fills_to(BACKLOG).await?;
    report.add(
        "into Kafka without keys, events/s",
        name,
        BACKLOG as f64 / started.elapsed().as_secs_f64(),
    );
    drop(relay);
    let plain =
        Job::at(&seeded::<Booked>(lab, Setup::Postgres, BACKLOG).await?, BACKLOG).drain(1)?.rate();

    let (site, tally) = (lab.site(Setup::Postgres).await?, Tally::new(BACKLOG, false));
    let started = Instant::now();
    let worker = Worker::builder(site.pool).service(&topic.name).state(tally.clone());
    let worker =
        worker.kafka(Kafka::new(&topic.brokers).receive(topic.name.as_str())).build().await?;
    let all_ran = async {
        while tally.runs().is_ok_and(|runs| runs < BACKLOG)
            && started.elapsed() < Duration::from_secs(300)
        {
            sleep(Duration::from_millis(50)).await;
        }
    };
    worker.run(all_ran).await?;
    let rate = BACKLOG as f64 / started.elapsed().as_secs_f64();
    ensure!(tally.runs()? == BACKLOG, "runs are missing");
    report.add("from Kafka through one handler, events/s", name, rate);
    report.add("from Kafka ÷ the plain drain of one handler", name, rate / plain);
    Ok(())
}
