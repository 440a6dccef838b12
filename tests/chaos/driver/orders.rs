//! An application whose orders are instances of a process.

use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use outbox_chaos::database::Connection;
use outbox_chaos::on_either;
use outbox_chaos::orders::PLANS;
use outbox_core::publish_raw;
use sqlx::{AssertSqlSafe, Connection as _, Executor};

use crate::options::{Plan, Setup};
use crate::side_load;

const PAUSE: Duration = Duration::from_millis(100);

pub async fn publish_orders(plan: &Plan, url: &str, random: Rng) -> Result<()> {
    let mut order = 0;
    let place = |mut connection, rolls_back| {
        order += 1;
        async move { write(&mut connection, order, rolls_back).await.map(|()| connection) }
    };
    // There every step takes the one write lock.
    let pause = if plan.setup == Setup::Sqlite { PAUSE * 4 } else { PAUSE };
    side_load::run(plan, url, pause, random, place).await.context("cannot place orders")
}

async fn write(connection: &mut Connection, order: usize, rolls_back: bool) -> Result<()> {
    let (begin, place) = (side_load::begin(connection), order % PLANS.len());
    on_either!(connection, link => {
        let mut tx = link.begin_with(begin).await?;
        tx.execute(AssertSqlSafe(format!("INSERT INTO orders VALUES ({order}, {place})"))).await?;
        for &event in PLANS[place].events {
            let (kind, amount) = event.parse::<u8>().map_or((event, 0), |amount| ("paid", amount));
            let payload = format!(r#"{{"order":{order},"amount":{amount}}}"#);
            let event = publish_raw(&mut tx, &format!("sale.{kind}"), payload).tenant(["", "shop"][order / 6 % 2]);
            if PLANS[place].is_keyed { event.key(format!("order {order}")).await? } else { event.await? };
        }
        if rolls_back { tx.rollback().await? } else { tx.commit().await? }
    });
    Ok(())
}
