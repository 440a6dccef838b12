//! Two databases and a cluster of three under faults, judged by the chaos run's checker.
//!
//! Each fault lasts until events have crossed in spite of it, or have piled up behind it.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, ensure};
use outbox_chaos::checker::{Evidence, Kind, check};
use outbox_chaos::database::{Connection, TABLES};
use outbox_chaos::events::{Moved, MovedBack, Paid, Task};
use outbox_chaos::tenancy::Tenancy;
use outbox_core::publish;
use outbox_rig::{Broker, BrokerKind};
use outbox_tests::{Command, Outbox, Pool, Process, Signal, wait_for, wait_until};
use serde_json::json;

use crate::place::Place;
use crate::support::STANDALONE;

broker_cases![
    nothing_is_lost_doubled_or_reordered: postgres_alone heavy,
    nor_through_silence_and_the_loss_of_every_leader: postgres_alone heavy release_only,
];

const RECEIVER: &str = env!("CARGO_BIN_EXE_fixture-chaos");
const ACCOUNTS: i64 = 8;
const PUBLISH_EVERY: Duration = Duration::from_millis(60);
/// The events that must cross, or pile up, for a fault to have been felt.
const SPELL: i64 = 60;
/// Of a process in an unoptimised build, which starts at about 50.
const MAX_MEGABYTES: u64 = 300;
const WAITING_INSERTS: &str =
    "pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE '%origin, last_error%'";

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// A node is killed. In turn that takes every leader.
    Kill(usize),
    Freeze(usize),
    /// No client reaches any node, and nothing says so.
    CutOff,
    /// Every connection is closed as soon as it is made, so that clients meet very many errors.
    Refuse,
    /// A receiver is frozen with a batch in hand until its share has gone to the other, and then goes on.
    Rebalance(usize),
    /// Both receivers are killed after a commit, which the broker is kept from hearing of.
    KillBeforeAcknowledging,
    KillSender,
    DatabaseAway,
}

async fn nothing_is_lost_doubled_or_reordered(outbox: &Outbox, kind: BrokerKind) -> Result<()> {
    use Fault::*;
    run(outbox, kind, &[Rebalance(0), KillBeforeAcknowledging, DatabaseAway, Refuse, Kill(0)]).await
}

async fn nor_through_silence_and_the_loss_of_every_leader(
    outbox: &Outbox,
    kind: BrokerKind,
) -> Result<()> {
    use Fault::*;
    let mut faults =
        vec![CutOff, Rebalance(0), Rebalance(1), KillBeforeAcknowledging, KillSender, DatabaseAway];
    faults.extend((0..3).flat_map(|node| [Kill(node), Freeze(node)]));
    fastrand::Rng::with_seed(1).shuffle(&mut faults);
    run(outbox, kind, &faults).await
}

struct Stage<'o> {
    sender: &'o Outbox,
    receiver: &'o Outbox,
    broker: Broker,
    place: Place<'o>,
    senders: Vec<Process>,
    receivers: Vec<Process>,
}

async fn run(sender: &Outbox, kind: BrokerKind, faults: &[Fault]) -> Result<()> {
    let receiver = Outbox::on_own_postgres(STANDALONE).await?;
    let outcome = play(sender, &receiver, kind, faults).await;
    outcome.map_err(|error| error.context(format!("the receiver:\n{}", receiver.logs())))
}

async fn play(
    sender: &Outbox,
    receiver: &Outbox,
    kind: BrokerKind,
    faults: &[Fault],
) -> Result<()> {
    sender.database().execute(TABLES).await?;
    receiver.database().execute(TABLES).await?;
    receiver.database().migrate().await?;
    let broker = Broker::cluster(kind).await?;
    let place = Place::at(sender, kind, broker.address(0));
    let made = async || Ok(place.create(json!({ "replicas": 3, "partitions": 4 })).await.is_ok());
    wait_until("the cluster to have formed", made).await?;
    let mut stage =
        Stage { sender, receiver, broker, place, senders: Vec::new(), receivers: Vec::new() };
    for client in 0..2 {
        stage.senders.push(stage.start_sender(client).await?);
        stage.receivers.push(stage.start_receiver(client).await?);
    }

    let is_over = Cell::new(false);
    let breaking = async {
        for &fault in faults {
            stage.flows().await?;
            let began = std::time::Instant::now();
            stage
                .suffer(fault)
                .await
                .map_err(|error| error.context(format!("during {fault:?}")))?;
            if std::env::var_os("TEST_TIMES").is_some() {
                eprintln!("{:.2} s: {fault:?} on {kind:?}", began.elapsed().as_secs_f64());
            }
        }
        stage.flows().await?;
        is_over.set(true);
        anyhow::Ok(())
    };
    tokio::try_join!(breaking, publish_until(sender, &is_over))?;
    stage.judge().await
}

/// One transaction after another, each with its facts. One in ten rolls back.
async fn publish_until(sender: &Outbox, is_over: &Cell<bool>) -> Result<()> {
    let Pool::Postgres(pool) = sender.database().pool() else { anyhow::bail!("it needs Postgres") };
    let mut random = fastrand::Rng::with_seed(1);
    for version in (1_i64..).take_while(|_| !is_over.get()) {
        let (account, mut tx) = (random.i64(0..ACCOUNTS), pool.begin().await?);
        let tenancy = Tenancy { tenant: random.i64(0..3), priority: 0 };
        let tenant = tenancy.name().unwrap_or_default();
        for (place, kind) in (0..).zip([Kind::Moved, Kind::Moved, Kind::Paid]) {
            let task = Task {
                id: tenancy.mark(version * 3 + place),
                work_ms: 0,
                stumbles: random.u8(..20) == 0,
            };
            let fact = sqlx::query("INSERT INTO facts VALUES ($1, $2, $3, $4)");
            fact.bind(task.id)
                .bind(kind.name())
                .bind(account)
                .bind(version)
                .execute(&mut *tx)
                .await?;
            match place {
                0 => publish(&mut tx, &Moved { account, task }).tenant(&tenant).await?,
                1 => publish(&mut tx, &MovedBack(account, task)).tenant(&tenant).await?,
                _ => publish(&mut tx, &Paid(task)).tenant(&tenant).await?,
            };
        }
        if random.u8(..10) == 0 {
            tx.rollback().await?
        } else {
            tx.commit().await?
        }
        tokio::time::sleep(PUBLISH_EVERY).await;
    }
    Ok(())
}

impl Stage<'_> {
    fn on_broker<'c>(&self, command: Command<'c>, client: usize) -> Command<'c> {
        let options = "session.timeout.ms=4000\nrequest.timeout.ms=3000\nsocket.timeout.ms=4000\n\
                       reconnect.backoff.ms=10\nreconnect.backoff.max.ms=10";
        let command = command.args([self.place.server_flag(), self.broker.address(client)]);
        command.args(["--lease", "3s"]).env("OUTBOX_KAFKA_OPTION", options)
    }

    async fn start_sender(&self, client: usize) -> Result<Process> {
        let relay =
            self.sender.cli(["relay", "--service", "shop"]).args(self.place.route("chaos.*"));
        self.on_broker(relay, client).start().await
    }

    async fn start_receiver(&self, client: usize) -> Result<Process> {
        let worker = self.receiver.worker(RECEIVER).env("CHAOS_JOURNAL", self.journal());
        self.on_broker(worker.args(self.place.inbound("")).args(self.place.trusted()), client)
            .start()
            .await
    }

    fn journal(&self) -> std::path::PathBuf {
        self.receiver.folder().join("chaos-journal")
    }

    /// The receiver's pool may hold connections to a server that has since crashed.
    async fn received(&self) -> Result<i64> {
        let count = "outbox_events WHERE event_type <> 'chaos.booked'";
        wait_for("the receiver's database", async || {
            Ok(self.receiver.database().count(count).await.ok())
        })
        .await
    }

    async fn published(&self) -> Result<i64> {
        self.sender.database().count("facts").await
    }

    /// Waits until more has arrived than had been published.
    async fn flows(&self) -> Result<()> {
        let goal = self.published().await? + SPELL;
        wait_until("events to cross", async || Ok(self.received().await? >= goal)).await
    }

    async fn piles_up(&self) -> Result<()> {
        let goal = self.published().await? + 3 * SPELL;
        wait_until("events to pile up", async || Ok(self.published().await? >= goal)).await
    }

    /// Has the receivers' inserts wait, each with its batch in hand, until the transaction ends.
    async fn hold_inserts(&self) -> Result<Connection> {
        let mut holder = Connection::open(self.receiver.database().url()).await?;
        holder.execute("BEGIN; LOCK outbox_events IN SHARE MODE").await?;
        wait_until("an insert to wait", async || {
            Ok(self.receiver.database().count(WAITING_INSERTS).await? > 0)
        })
        .await?;
        Ok(holder)
    }

    async fn suffer(&mut self, fault: Fault) -> Result<()> {
        match fault {
            Fault::Kill(node) => {
                self.broker.kill(node).await?;
                self.flows().await?;
                self.broker.restart(node).await?;
            }
            Fault::Freeze(node) => {
                self.broker.signal(node, Signal::STOP)?;
                self.flows().await?;
                self.broker.signal(node, Signal::CONT)?;
            }
            Fault::Refuse => {
                self.broker.refuse_clients(true)?;
                self.piles_up().await?;
                self.broker.refuse_clients(false)?;
            }
            Fault::CutOff => {
                (0..3).for_each(|node| self.broker.proxy(node).black_hole());
                self.piles_up().await?;
                // The connections that were open stay silent, so only a deadline can end them.
                (0..3).for_each(|node| self.broker.proxy(node).heal());
            }
            Fault::Rebalance(frozen) => {
                let mut holder = self.hold_inserts().await?;
                self.receivers[frozen].freeze()?;
                // Its transaction would keep the other waiting for the rows that it has inserted.
                let end = format!("SELECT pg_terminate_backend(pid) FROM {WAITING_INSERTS}");
                holder.execute(&end).await?;
                holder.execute("COMMIT").await?;
                self.flows().await?;
                self.receivers[frozen].signal(Signal::CONT)?;
            }
            Fault::KillBeforeAcknowledging => {
                let (mut holder, before) = (self.hold_inserts().await?, self.received().await?);
                (0..3).for_each(|node| self.broker.proxy(node).black_hole());
                holder.execute("COMMIT").await?;
                wait_until("a commit", async || Ok(self.received().await? > before)).await?;
                self.receivers.clear();
                for proxy in (0..3).map(|node| self.broker.proxy(node)) {
                    proxy.heal();
                    proxy.cut();
                }
                self.receivers = vec![self.start_receiver(0).await?, self.start_receiver(1).await?];
            }
            Fault::KillSender => {
                drop(self.senders.remove(0));
                self.flows().await?;
                self.senders.insert(0, self.start_sender(0).await?);
            }
            Fault::DatabaseAway => {
                let mut postgres = self.receiver.own_postgres().await?;
                postgres.crash().await?;
                self.piles_up().await?;
                postgres.resume().await?;
            }
        }
        Ok(())
    }

    async fn judge(mut self) -> Result<()> {
        let published = self.published().await?;
        ensure!(self.sender.settled().await?.jobs.dead == 0, "a fault killed a job of the sender");
        wait_until("the last events", async || Ok(self.received().await? >= published)).await?;
        self.receiver.settled().await?;
        for process in self.senders.iter_mut().chain(&mut self.receivers) {
            ensure!(process.is_running()?, "a worker has ended");
            let Ok(status) = std::fs::read_to_string(format!("/proc/{}/status", process.pid()))
            else {
                ensure!(cfg!(not(target_os = "linux")), "its memory cannot be read");
                continue;
            };
            let peak = status
                .lines()
                .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
            let megabytes = peak.unwrap_or_default().parse::<u64>()? / 1000;
            ensure!(megabytes < MAX_MEGABYTES, "a worker has used {megabytes} MB");
        }

        // The checker compares the sender's facts with what ran in the receiver.
        let rows = "SELECT format('(%s, %L, %s, %s)', id, kind, account, version) FROM facts";
        let rows = self.sender.database().texts(rows).await?.join(",");
        let mut database = Connection::open(self.receiver.database().url()).await?;
        database.execute(&format!("INSERT INTO facts VALUES {rows}")).await?;
        let verdict = check(&Evidence::gather(&mut database, &self.journal()).await?);
        ensure!(verdict.violations.is_empty(), "{:#?}", verdict.violations);
        ensure!(
            verdict.jobs >= usize::try_from(published)?,
            "only {} jobs were checked",
            verdict.jobs
        );
        Ok(())
    }
}
