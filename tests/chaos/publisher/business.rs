//! One business transaction: it writes facts and publishes their events.
//!
//! The driver includes this file too. It must also compile against the last release.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use outbox_chaos::checker::Kind;
use outbox_chaos::database::Connection;
use outbox_chaos::events::{Moved, MovedBack, Noted, Paid, Task};
use outbox_chaos::on_either;
use outbox_core::OpenTransaction;
use sqlx::{AssertSqlSafe, Connection as _, Executor};
use tokio::time::timeout;

use crate::send::send;

const DEADLINE: Duration = Duration::from_secs(3);

/// What one transaction does. It displays as one line, which parses back.
pub struct Business {
    pub account: i64,
    pub events: Vec<(Kind, Task)>,
    /// Whether it uses `publish_all`.
    pub in_bulk: bool,
    pub rolls_back: bool,
    /// Plain INSERTs of the events whose types the last release's programs lack. Those programs
    /// never get any, so the line leaves this out.
    pub inserts: Option<String>,
}

impl fmt::Display for Business {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {} {}", self.account, self.in_bulk, self.rolls_back)?;
        self.events.iter().try_for_each(|(kind, Task { id, work_ms, stumbles })| {
            write!(formatter, " {} {id} {work_ms} {stumbles}", kind.name())
        })
    }
}

impl FromStr for Business {
    type Err = anyhow::Error;

    fn from_str(line: &str) -> Result<Self> {
        let words: Vec<_> = line.split_whitespace().collect();
        let [account, in_bulk, rolls_back, events @ ..] = &words[..] else {
            bail!("{line:?} is not a transaction");
        };
        let event = |words: &[&str]| {
            let [name, id, work_ms, stumbles] = words else { bail!("{words:?} is not an event") };
            let mut kinds = [Kind::Noted, Kind::Moved, Kind::Paid].into_iter();
            let kind = kinds.find(|kind| kind.name() == *name).context("unknown kind of event")?;
            let (id, work_ms, stumbles) = (id.parse()?, work_ms.parse()?, stumbles.parse()?);
            Ok((kind, Task { id, work_ms, stumbles }))
        };
        Ok(Self {
            account: account.parse()?,
            events: events.chunks(4).map(event).collect::<Result<_>>()?,
            in_bulk: in_bulk.parse()?,
            rolls_back: rolls_back.parse()?,
            inserts: None,
        })
    }
}

/// A connection to the database, which is opened again after any failure.
pub struct Session {
    url: String,
    connection: Option<Connection>,
}

impl Session {
    pub fn new(url: &str) -> Self {
        Self { url: url.to_owned(), connection: None }
    }

    /// After an error the transaction may or may not have committed.
    pub async fn transact(&mut self, business: &Business) -> Result<()> {
        let kept = self.connection.take();
        let attempt = async {
            let mut connection = match kept {
                Some(connection) => connection,
                None => Connection::open(&self.url).await?,
            };
            write(&mut connection, business).await.map(|()| connection)
        };
        self.connection = Some(timeout(DEADLINE, attempt).await.context("no answer")??);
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
        if let Some(inserts) = &business.inserts {
            tx.execute(AssertSqlSafe(inserts.as_str())).await?;
        }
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
    let account = business.account;
    let tasks = |wanted| {
        business.events.iter().filter(move |(kind, _)| *kind == wanted).map(|&(_, task)| task)
    };
    send(tx, business, tasks(Kind::Noted).map(Noted).collect()).await?;
    let moves: Vec<_> = tasks(Kind::Moved).collect();
    let is_back = |id: i64| id % 3 == 0;
    for moves in moves.chunk_by(|one, next| is_back(one.id) == is_back(next.id)) {
        if is_back(moves[0].id) {
            send(tx, business, moves.iter().map(|&task| MovedBack(account, task)).collect())
                .await?;
        } else {
            send(tx, business, moves.iter().map(|&task| Moved { account, task }).collect()).await?;
        }
    }
    send(tx, business, tasks(Kind::Paid).map(Paid).collect()).await
}
