//! A trickle of transactions beside the main load, for a feature that has its own tables and checks.

use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use outbox_chaos::database::Connection;
use tokio::time::{Instant, sleep, timeout};

use crate::options::Plan;

const DEADLINE: Duration = Duration::from_secs(3);
/// A run goes on until this many transactions have committed, so that it never proves nothing.
const FEWEST_COMMITS: usize = 10;
/// Far longer than any fault lasts.
const LONGEST_OUTAGE: Duration = Duration::from_secs(60);

/// Writes for as long as the plan lasts, with pauses of `pause` on average. `write` is told whether to
/// roll back. The last release has none of these features, so an upgrade run leaves them out.
pub async fn run<Written: Future<Output = Result<Connection>>>(
    plan: &Plan,
    url: &str,
    pause: Duration,
    mut random: Rng,
    mut write: impl FnMut(Connection, bool) -> Written,
) -> Result<()> {
    let (started, mut answered) = (Instant::now(), Instant::now());
    let (mut kept, mut commits) = (None, 0);
    while !plan.upgrade && (started.elapsed() < plan.duration || commits < FEWEST_COMMITS) {
        sleep(pause.mul_f64(2.0 * random.f64())).await;
        let rolls_back = random.u8(..10) == 0;
        let attempt = async {
            let connection = match kept.take() {
                Some(connection) => connection,
                None => Connection::open(url).await?,
            };
            write(connection, rolls_back).await
        };
        match timeout(DEADLINE, attempt).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(connection) => {
                (kept, answered) = (Some(connection), Instant::now());
                commits += usize::from(!rolls_back);
            }
            Err(error) => ensure!(answered.elapsed() < LONGEST_OUTAGE, error),
        }
    }
    Ok(())
}

pub fn begin(connection: &Connection) -> &'static str {
    match connection {
        // The timeout frees the locks when this connection falls silent.
        Connection::Postgres(_) => "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '2s'",
        Connection::Sqlite(_) => "BEGIN IMMEDIATE",
    }
}
