//! The troubles of an ordinary bad day. Each lasts for as long as some work does: a sleep when it is
//! a random fault, and the healthy handlers' jobs when it is a trial.

use std::fs;

use anyhow::{Context, Result, bail};
use outbox_chaos::database::Connection;
use outbox_chaos::events::Gated;
use outbox_rig::Proxy;
use sqlx::Connection as _;
use tokio::sync::Mutex;

use crate::stage::Stage;

/// Something to do meanwhile.
pub trait Work: Future<Output = Result<()>> {}

impl<F: Future<Output = Result<()>>> Work for F {}

/// The service that the gated handler calls does not answer.
pub async fn hanging_service(stage: &Stage, work: impl Work) -> Result<()> {
    let _closed = stage.gate.lock().await;
    let gate = stage.journal.with_file_name(Gated::GATE);
    fs::write(&gate, "")?;
    work.await?;
    Ok(fs::remove_file(gate)?)
}

/// A session whose transaction ends when it is dropped. Postgres may crash under it.
async fn open_session(stage: &Stage) -> Result<Connection> {
    let _postgres = stage.hold_postgres().await;
    let mut session = Connection::open(&stage.direct_url).await?;
    if let Connection::Postgres(_) = session {
        session.execute("SET lock_timeout = '3s'").await?;
    }
    Ok(session)
}

/// Nobody can read or write the table, as under `VACUUM FULL`. On SQLite, nobody can write any.
pub async fn locked_table(stage: &Stage, table: &str, work: impl Work) -> Result<()> {
    let mut session = open_session(stage).await?;
    match session {
        Connection::Postgres(_) => session.execute(&format!("BEGIN; LOCK {table}")).await?,
        Connection::Sqlite(_) => session.execute("BEGIN IMMEDIATE").await?,
    }
    work.await
}

/// A transaction has erased an account's events, and stays open. It then rolls back, so that the
/// account's jobs are still owed.
pub async fn open_erase(stage: &Stage, account: i64, work: impl Work) -> Result<()> {
    let Connection::Postgres(mut session) = open_session(stage).await? else {
        bail!("on SQLite an open `erase` is just a long lock");
    };
    let mut tx = session.begin().await?;
    outbox_core::erase(&mut tx, account.to_string()).await?;
    work.await
}

/// New sessions of the workers' role get short timeouts and another isolation level, and keep them.
pub async fn role_timeouts(stage: &Stage, links: &[Mutex<Proxy>], work: impl Work) -> Result<()> {
    let set = "ALTER ROLE worker SET statement_timeout = '1s';
               ALTER ROLE worker SET lock_timeout = '250ms';
               ALTER ROLE worker SET idle_in_transaction_session_timeout = '10s';
               ALTER ROLE worker SET default_transaction_isolation = 'repeatable read'";
    administer(stage, set).await?;
    cut(links).await;
    work.await?;
    administer(stage, "ALTER ROLE worker RESET ALL").await
}

/// The workers' role may open no more connections, and those of `links` are lost.
pub async fn no_connections(stage: &Stage, links: &[Mutex<Proxy>], work: impl Work) -> Result<()> {
    administer(stage, "ALTER ROLE worker CONNECTION LIMIT 0").await?;
    cut(links).await;
    work.await?;
    administer(stage, "ALTER ROLE worker CONNECTION LIMIT -1").await
}

/// Another server than the primary that a link can lead to.
#[derive(Clone, Copy)]
pub enum Detour {
    Standby,
    PgBouncer,
}

/// New connections of `links` take the detour, and stay there afterwards. With `cuts`, the open
/// ones are lost first, as in a failover.
pub async fn diverted(
    stage: &Stage,
    detour: Detour,
    links: &[Mutex<Proxy>],
    cuts: bool,
    work: impl Work,
) -> Result<()> {
    let port = match detour {
        Detour::Standby => stage.standby.as_ref().context("there is no standby")?.port(),
        Detour::PgBouncer => stage.pgbouncer.as_ref().context("there is no PgBouncer")?.port(),
    };
    let primary = stage.postgres()?.lock().await.port();
    let mut held = Vec::new();
    for link in links {
        let link = link.lock().await;
        link.retarget(port);
        if cuts {
            link.cut();
        }
        held.push(link);
    }
    work.await?;
    held.iter().for_each(|link| link.retarget(primary));
    Ok(())
}

pub async fn cut(links: &[Mutex<Proxy>]) {
    for link in links {
        link.lock().await.cut();
    }
}

async fn administer(stage: &Stage, sql: &str) -> Result<()> {
    let _postgres = stage.hold_postgres().await;
    Connection::open(&stage.direct_url).await?.execute(sql).await
}
