//! An application: it writes facts and publishes their events, in one transaction.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use outbox_chaos::checker::Kind;
use outbox_chaos::database::Connection;
use outbox_chaos::events::{Moved, MovedBack, Noted, Paid};
use outbox_chaos::on_either;
use outbox_core::{DomainEvent, OpenTransaction, publish, publish_all};
use serde::Serialize;
use sqlx::{AssertSqlSafe, Connection as _, Executor};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::options::Plan;
use crate::workload::{Business, Workload};

const DEADLINE: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(100);
/// Far longer than any fault lasts.
const LONGEST_OUTAGE: Duration = Duration::from_secs(60);

/// Counts of events, by what their publisher was told.
#[derive(Clone, Copy, Default)]
pub struct Published {
    pub acknowledged: usize,
    pub rolled_back: usize,
    /// Their transaction broke off, and may or may not have committed.
    pub interrupted: usize,
}

pub struct Publisher {
    url: String,
    connection: Option<Connection>,
    workload: Workload,
    pub published: Published,
}

impl Publisher {
    pub fn new(url: &str, workload: Workload) -> Self {
        Self { url: url.to_owned(), connection: None, workload, published: Published::default() }
    }

    /// Publishes until `quota` events have committed, at a pace that fills the plan's time.
    pub async fn run(&mut self, plan: &Plan, quota: usize) -> Result<()> {
        let started = Instant::now();
        // On a slow machine a timed run publishes less, but never so little that it proves nothing.
        let least = if plan.needs_all_events { quota } else { quota / 10 };
        while self.published.acknowledged
            < if started.elapsed() < plan.duration { quota } else { least }
        {
            let progress = self.published.acknowledged as f64 / quota as f64;
            sleep_until(started + plan.duration.mul_f64(progress)).await;
            self.publish_one(Workload::next).await?;
        }
        Ok(())
    }

    pub async fn publish_backlog(&mut self) -> Result<()> {
        self.publish_one(Workload::backlog).await
    }

    /// Takes transactions from the workload until one ends as it meant to.
    async fn publish_one(&mut self, next: fn(&mut Workload) -> Business) -> Result<()> {
        let started = Instant::now();
        loop {
            let business = next(&mut self.workload);
            let Err(error) = self.transact(&business).await else { return Ok(()) };
            ensure!(started.elapsed() < LONGEST_OUTAGE, "cannot publish: {error:#}");
            sleep(PAUSE).await;
        }
    }

    async fn transact(&mut self, business: &Business) -> Result<()> {
        // A connection is kept only after a success.
        let kept = self.connection.take();
        let attempt = async {
            let mut connection = match kept {
                Some(connection) => connection,
                None => Connection::open(&self.url).await?,
            };
            write(&mut connection, business).await.map(|()| connection)
        };
        let outcome = timeout(DEADLINE, attempt).await.unwrap_or(Err(anyhow!("no answer")));
        let count = match outcome {
            Err(_) => &mut self.published.interrupted,
            Ok(_) if business.rolls_back => &mut self.published.rolled_back,
            Ok(_) => &mut self.published.acknowledged,
        };
        *count += business.events.len();
        self.connection = Some(outcome?);
        Ok(())
    }
}

async fn write(connection: &mut Connection, business: &Business) -> Result<()> {
    let begin = match connection {
        // The timeout frees the account when this connection falls silent.
        Connection::Postgres(_) => "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '2s'",
        Connection::Sqlite(_) => "BEGIN IMMEDIATE",
    };
    // The lock on the account is held until the end, so versions rise in the order of commits.
    let lock = "UPDATE accounts SET version = version + 1 WHERE id = $1 RETURNING version";
    on_either!(connection, link => {
        let mut tx = link.begin_with(begin).await?;
        let version = sqlx::query_scalar(lock).bind(business.account).fetch_one(&mut *tx).await?;
        tx.execute(AssertSqlSafe(insert_facts(business, version))).await?;
        publish_events(&mut tx, business).await?;
        if business.rolls_back { tx.rollback().await? } else { tx.commit().await? }
    });
    Ok(())
}

fn insert_facts(Business { account, events, .. }: &Business, version: i64) -> String {
    let rows = events
        .iter()
        .map(|(kind, task)| format!("({}, '{}', {account}, {version})", task.id, kind.name()));
    format!("INSERT INTO facts VALUES {}", rows.collect::<Vec<_>>().join(", "))
}

async fn publish_events(tx: &mut impl OpenTransaction, business: &Business) -> Result<()> {
    let &Business { account, in_bulk, .. } = business;
    let tasks = |wanted| {
        business.events.iter().filter(move |(kind, _)| *kind == wanted).map(|&(_, task)| task)
    };
    send(tx, in_bulk, tasks(Kind::Noted).map(Noted).collect()).await?;
    let moves: Vec<_> = tasks(Kind::Moved).collect();
    let is_back = |id: i64| id % 3 == 0;
    for moves in moves.chunk_by(|one, next| is_back(one.id) == is_back(next.id)) {
        if is_back(moves[0].id) {
            send(tx, in_bulk, moves.iter().map(|&task| MovedBack(account, task)).collect()).await?;
        } else {
            send(tx, in_bulk, moves.iter().map(|&task| Moved { account, task }).collect()).await?;
        }
    }
    send(tx, in_bulk, tasks(Kind::Paid).map(Paid).collect()).await
}

async fn send<E: DomainEvent + Serialize>(
    tx: &mut impl OpenTransaction,
    in_bulk: bool,
    events: Vec<E>,
) -> Result<()> {
    if in_bulk {
        publish_all(tx, &events).await?;
    } else {
        for event in events {
            publish(tx, &event).await?;
        }
    }
    Ok(())
}
