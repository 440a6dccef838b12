//! An application that debounces its edits, and gives its alerts' dedupe keys a life.

use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use outbox_chaos::database::Connection;
use outbox_chaos::on_either;
use outbox_chaos::windows::{Alerted, Edited};
use outbox_core::publish;
use sqlx::{AssertSqlSafe, Connection as _, Executor};
use tokio::time::Instant;

use crate::options::Plan;
use crate::side_load;

/// Pauses are up to twice this, so that commits fall on both sides of a burst's end.
const QUIET: Duration = Duration::from_millis(150);
const HOUR: Duration = Duration::from_secs(3600);

/// What one transaction does.
struct Change {
    /// The first of its three ids: the draft's, the edit's and the alert's.
    id: i64,
    document: i64,
    topic: i64,
    rolls_back: bool,
}

pub async fn publish_windows(plan: &Plan, url: &str, mut random: Rng) -> Result<()> {
    let (started, mut id, pauses) = (Instant::now(), 0, random.fork());
    let change = |mut connection, rolls_back| {
        id += 3;
        let change = Change { id, document: id / 15, topic: random.i64(0..3), rolls_back };
        async move { write(&mut connection, &change, started).await.map(|()| connection) }
    };
    side_load::run(plan, url, QUIET, pauses, change).await.context("cannot debounce")
}

async fn write(connection: &mut Connection, change: &Change, started: Instant) -> Result<()> {
    let &Change { id, document, topic, rolls_back } = change;
    let begin = side_load::begin(connection);
    let (edit, alert) = (Edited { document, id: id + 1 }, Alerted(id + 2));
    let life = if topic == 0 { HOUR } else { QUIET * 4 };
    on_either!(connection, link => {
        let mut tx = link.begin_with(begin).await?;
        tx.execute("UPDATE editor SET edits = edits + 1").await?;
        let mut edits = format!("({}, {document}, 0)", edit.id);
        // A deadline could fall between a draft and its edit, so a document has one or the other.
        if document % 2 == 0 {
            publish(&mut tx, &Edited { document, id }).debounce(document, HOUR).await?;
            publish(&mut tx, &edit).debounce(document, QUIET).await?;
            edits += &format!(", ({id}, {document}, 1)");
        } else {
            publish(&mut tx, &edit).debounce(document, QUIET).at_most(QUIET * 2).await?;
        }
        let began = started.elapsed().as_millis();
        let published = publish(&mut tx, &alert).dedupe_key(topic.to_string()).dedupe_for(life).await?;
        let (ended, is_written) = (started.elapsed().as_millis(), u8::from(!published.is_duplicate()));
        tx.execute(AssertSqlSafe(format!(
            "INSERT INTO edits VALUES {edits};
             INSERT INTO alerts VALUES ({}, {topic}, {}, {is_written}, {began}, {ended})",
            alert.0,
            life.as_millis()
        )))
        .await?;
        if rolls_back { tx.rollback().await? } else { tx.commit().await? }
    });
    Ok(())
}
